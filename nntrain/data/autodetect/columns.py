"""Assignment of the label, ID and group roles to the columns of a table."""

from dataclasses import replace

from nntrain.data.autodetect.id_columns import ID_TITLE, find_group_column, find_id_columns
from nntrain.data.autodetect.label_column import find_label_columns
from nntrain.data.readers.column_roles import ColumnRoles, locate_roles, store_roles
from nntrain.data.readers.reader import ReadOptions
from nntrain.data.readers.table_view import Table, TextColumns
from nntrain.data.readers.tabular import TabularReader
from nntrain.data.source import Source
from nntrain.utils.formatting import format_list


def detect_table_options(
    reader: TabularReader, source: Source, options: ReadOptions
) -> tuple[Source, list[str]]:
    """Return a training table's source with the role of every column set, and notes.

    Raises:
        InputError: A named column is missing, or the label or the decimal mark is ambiguous.
    """
    source = reader.resolve_header(source)
    table = reader.open_table(source)
    roles = locate_roles(table, source, options, required=True)
    id_columns = _detect_id_columns(table, source, roles, options)
    roles = _assign_id_and_label(table, source, roles, id_columns, options)
    if source.group is None and len(roles.label) == 1:
        roles = replace(roles, group=find_group_column(table, id_columns, roles.label[0]))
    notes = [f"{table.path.name}: {note}" for note in _describe_roles(table, roles, id_columns)]
    return store_roles(table, source, roles), notes


def detect_missing_roles(reader: TabularReader, source: Source, options: ReadOptions) -> Source:
    """Find the ID and the label among the columns of a later table that have no stored role."""
    table, source, roles = reader.locate_stored_roles(source, options)
    id_columns = _detect_id_columns(table, source, roles, options)
    roles = _assign_id_and_label(table, source, roles, id_columns, options)
    return store_roles(table, source, roles)


def _detect_id_columns(
    table: Table, source: Source, roles: ColumnRoles, options: ReadOptions
) -> TextColumns:
    are_all_features = not table.header and len(roles.unassigned) in options.sample_sizes
    is_transcription = options.labels_are_text and not roles.label and len(roles.unassigned) == 1
    if source.id is not None or are_all_features or is_transcription:
        return {}
    return find_id_columns(table, roles.unassigned)


def _assign_id_and_label(
    table: Table, source: Source, roles: ColumnRoles, id_columns: TextColumns, options: ReadOptions
) -> ColumnRoles:
    id_column = roles.id
    if id_column is None:
        unique_ids = (index for index, cells in id_columns.items() if len(set(cells)) == len(cells))
        id_column = next(unique_ids, None)

    remaining = [index for index in roles.unassigned if index not in id_columns]
    are_all_features = len(remaining) in options.sample_sizes and all(
        map(table.is_numeric, remaining)
    )
    label = roles.label
    if not label and (options.labeled or not are_all_features):
        # A repeating ID with a title, such as `subject`, can be the label.
        columns = roles.unassigned if table.header else remaining
        candidates = [index for index in columns if index != id_column]
        has_images = roles.image is not None
        label = find_label_columns(table, candidates, source, options, has_images=has_images)

    unassigned = tuple(index for index in remaining if index not in label)
    roles = replace(roles, label=label, id=id_column, unassigned=unassigned)
    if roles.inputs or id_column not in id_columns:
        return roles
    if table.header and ID_TITLE.fullmatch(table.header[id_column]):
        return roles
    # The table's only feature happens to look like a counter.
    return replace(roles, id=None, unassigned=(id_column,))


def _describe_roles(table: Table, roles: ColumnRoles, id_columns: TextColumns) -> list[str]:
    header = "a header" if table.header else "no header"
    notes = [f"row {table.first_row_number} is the first sample; there is {header}"]
    if roles.label:
        note = f"the label is column {table.describe_column(roles.label[0])}"
        if len(roles.label) > 1:
            note += f" to {table.describe_column(roles.label[-1])}, one-hot"
        notes.append(note)
    if roles.group is not None:
        notes.append(f"column {table.describe_column(roles.group)} is the group")

    columns = table.list_columns()
    excluded_ids = {*id_columns, roles.id} - {*roles.inputs, *roles.label, roles.group}
    id_titles = [table.describe_column(index) for index in columns if index in excluded_ids]
    if id_titles:
        notes.append(
            f"ids and counters are not features: {format_list(id_titles)}; "
            "id: false would keep them"
        )
    if roles.ignored:
        titles = [table.describe_column(index) for index in columns if index in roles.ignored]
        notes.append(f"ignored: {format_list(titles)}")
    return notes
