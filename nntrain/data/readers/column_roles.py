"""The roles of a table's columns, and their conversion from and to the options of a `Source`."""

from dataclasses import dataclass, replace

from nntrain.data.readers.reader import ReadOptions
from nntrain.data.readers.table_view import Table
from nntrain.data.samples import find_columns
from nntrain.data.source import ColumnKey, Source


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """The indices of the columns of one table, by role.

    Attributes:
        label: The label column, several for a one-hot label, or none.
        group: The column of group names.
        id: The column of sample names.
        ignored: The columns that `Source.ignore` lists.
        image: The column of images or image paths.
        named_features: The columns that have the names of the model's features.
        unassigned: The remaining columns.
    """

    label: tuple[int, ...]
    group: int | None
    id: int | None
    ignored: frozenset[int]
    image: int | None
    named_features: tuple[int, ...] = ()
    unassigned: tuple[int, ...]

    @property
    def inputs(self) -> tuple[int, ...]:
        """The columns that the network receives. Any other unassigned column is ignored."""
        if self.image is not None:
            return (self.image,)
        return self.named_features or self.unassigned


def locate_roles(
    table: Table, source: Source, options: ReadOptions, *, required: bool
) -> ColumnRoles:
    """Find the columns that `source` and `options.columns` name.

    Args:
        table: The table.
        source: The options that name the columns.
        options: The model's feature names, and whether the label column must exist.
        required: Whether the group, ID and ignored columns must exist.

    Raises:
        InputError: A column that must exist is missing.
    """
    ignored = table.locate_columns(source.ignore, required=required)
    group = table.locate_column(source.group, required=required)
    id_column = table.locate_column(source.id, required=required)
    label = table.locate_columns(source.label_columns, required=options.labeled)
    assigned = {*ignored, *label, group, id_column}
    remaining = [index for index in table.list_columns() if index not in assigned]
    image = table.find_image_column(remaining)
    roles = ColumnRoles(
        label=tuple(label),
        group=group,
        id=id_column,
        ignored=frozenset(ignored),
        image=image,
        unassigned=tuple(index for index in remaining if index != image),
    )
    if image is None and options.columns and table.header:
        return _assign_features(roles, find_columns(table.header, options.columns, table.path))
    return roles


def _assign_features(roles: ColumnRoles, features: list[int]) -> ColumnRoles:
    """Make the model's feature columns features, whatever other role the source gives them."""
    feature_set = set(features)
    return replace(
        roles,
        label=tuple(index for index in roles.label if index not in feature_set),
        group=None if roles.group in feature_set else roles.group,
        id=None if roles.id in feature_set else roles.id,
        named_features=tuple(features),
        unassigned=tuple(index for index in roles.unassigned if index not in feature_set),
    )


def store_roles(table: Table, source: Source, roles: ColumnRoles) -> Source:
    """Return `source` with explicit options for every column that is not an input.

    The decimal mark is detected here too, because it depends on which columns are features.
    """
    label_keys = tuple(map(table.get_column_key, roles.label))
    label = label_keys if len(label_keys) > 1 else next(iter(label_keys), None)
    group: ColumnKey = False if source.group is False else None
    if roles.group is not None:
        group = table.get_column_key(roles.group)
    used = {*roles.inputs, *roles.label, roles.group, roles.id}
    unused = [index for index in table.list_columns() if index not in used]
    decimal_mark = source.decimal
    if decimal_mark is None and roles.image is None:
        decimal_mark = table.detect_decimal_mark(roles.inputs, source)
    return source.replace(
        label=label,
        group=group,
        id=False if roles.id is None else table.get_column_key(roles.id),
        ignore=tuple(map(table.get_column_key, unused)),
        decimal=decimal_mark,
    )


def adapt_column_keys(table: Table, source: Source, options: ReadOptions) -> Source:
    """Adjust the training table's column keys to a later table that lacks some of its columns."""
    if isinstance(source.id, str):
        id_column = table.locate_column(source.id, required=False)
        if id_column not in table.list_columns():
            source = source.replace(id=None)

    label_indices = [key for key in source.label_columns if type(key) is int]
    if not label_indices or not options.sample_sizes:
        return source
    feature_count = options.sample_sizes[0]
    metadata_count = sum(type(key) is int for key in (source.group, source.id, *source.ignore))
    input_count = table.column_count - metadata_count - len(label_indices)
    is_image_list = input_count == 1 and table.find_image_column(table.list_columns()) is not None
    if input_count == feature_count or is_image_list:
        return source
    if table.column_count == feature_count:
        return source.replace(label=None, group=None, id=False, ignore=())
    if table.column_count == feature_count + metadata_count:
        return _remove_label_indices(source, label_indices, table.column_count)
    return source.replace(id=None)


def _remove_label_indices(source: Source, label_indices: list[int], column_count: int) -> Source:
    """Shift column indices for a table that has every training column except the label."""
    training_column_count = column_count + len(label_indices)
    removed_indices = [index % training_column_count for index in label_indices]

    def shift_key(key: ColumnKey) -> ColumnKey:
        if type(key) is not int:
            return key
        index = key % training_column_count
        return index - sum(removed < index for removed in removed_indices)

    return source.replace(
        label=None,
        group=shift_key(source.group),
        id=shift_key(source.id),
        ignore=tuple(map(shift_key, source.ignore)),
    )


def is_layout_complete(
    table: Table, source: Source, roles: ColumnRoles, options: ReadOptions
) -> bool:
    """Return whether `roles` leaves no label or ID column to be found in a later table."""
    if options.labeled and not roles.label:
        return False
    if not roles.unassigned or (roles.label and source.id is not None):
        return True
    # Columns without names match the model's features by position.
    is_positional = (
        roles.inputs == roles.unassigned and table.get_unique_titles(roles.unassigned) is None
    )
    has_feature_count = len(roles.unassigned) in options.sample_sizes
    return is_positional and has_feature_count and not table.find_text_columns(roles.unassigned)
