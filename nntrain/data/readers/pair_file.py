"""Pair files: tables with two image paths per row, and whether they show the same identity."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nntrain.data.images.formats import has_image_suffix
from nntrain.data.labels import FORGERY_SUFFIX, format_label, to_string_array
from nntrain.data.readers.image_file import read_image_files
from nntrain.data.readers.table import TextTable, create_text_table
from nntrain.data.readers.table_view import join_image_path
from nntrain.data.readers.text_layout import read_text_layout
from nntrain.data.readers.unsupported import reject_unsupported_file
from nntrain.data.samples import ImageFiles, Samples
from nntrain.data.source import PairSource
from nntrain.utils.arrays import Array, label_connected_components
from nntrain.utils.errors import InputError

# Cells that state whether a pair is genuine.
EXPLICIT_TARGETS = {"same": 1, "genuine": 1, "different": 0, "forged": 0, "impostor": 0}
# The meaning of the other cells depends on the column: it could be `same` or `is_forged`.
TARGETS = {"1": 1, "true": 1, "yes": 1, "0": 0, "-1": 0, "false": 0, "no": 0, **EXPLICIT_TARGETS}
# Fewer directories are categories, such as `genuine/` and `forged/`, and not identities.
MIN_IDENTITY_DIRECTORIES = 8
# An impostor that is paired this often with one writer, and with no other, is a forgery.
MIN_FORGERY_PAIRS = 3
# Only the file name and its two parent directories can mark an image as a forgery.
FORGERY_PATH_DEPTH = 3


class PairList(NamedTuple):
    """The contents of a pair file.

    Attributes:
        image_paths: The distinct images, in order of first occurrence.
        pairs: `[pairs, 3]`: two indices into `image_paths`, and the file's target, 0 or 1.
        declares_polarity: Whether the header or the cells state that 1 marks a genuine pair.
    """

    image_paths: list[str]
    pairs: Array
    declares_polarity: bool


def parse_pair_file(source: PairSource) -> PairList:
    """Parse the file `source.pairs`.

    Raises:
        InputError: The file does not have two image columns and one target column.
    """
    path = Path(source.pairs)
    reject_unsupported_file(path)
    layout = read_text_layout(path)
    has_header = not any(map(has_image_suffix, layout.top_row))
    table = create_text_table(path, layout, has_header=has_header)
    image_columns = list(filter(table.is_image_column, table.list_columns()))
    target_columns = _find_target_columns(table)
    if len(image_columns) != 2 or len(target_columns) != 1:
        raise InputError(f"{path}: needs the columns a,b,same: two image paths, and 1 for the same")
    [target_column] = target_columns

    directory = table.find_image_directory(image_columns[0], Path(source.path))
    image_indices: dict[str, int] = {}
    pairs = []
    for record in table.iterate_records():
        cells = table.split_record(record)
        target = TARGETS.get(_normalize_target(cells[target_column]))
        if target is None:
            raise InputError(f"{path}: row {record[0]}: {cells[target_column]!r} should be 1 or 0")
        pair = []
        for column in image_columns:
            image_path = os.path.normpath(join_image_path(directory, cells[column]))
            pair.append(image_indices.setdefault(image_path, len(image_indices)))
        pairs.append([*pair, target])

    has_explicit_cells = not _list_targets(table, target_column).isdisjoint(EXPLICIT_TARGETS)
    has_default_title = _get_title(table, target_column) in ("same", "")
    return PairList(list(image_indices), np.array(pairs), has_explicit_cells or has_default_title)


def _normalize_target(cell: str) -> str:
    return format_label(cell).lower()


def _get_title(table: TextTable, index: int) -> str:
    return table.header[index].lower() if table.header else ""


def _list_targets(table: TextTable, index: int) -> set[str]:
    return {_normalize_target(cell) for cell in table.get_preview(index)}


def _find_target_columns(table: TextTable) -> list[int]:
    columns = table.list_columns()
    titled_columns = [index for index in columns if _get_title(table, index) == "same"]
    if titled_columns:
        return titled_columns
    return [index for index in columns if _list_targets(table, index) <= TARGETS.keys()]


def read_pair_samples(source: PairSource, directory_samples: Samples | None) -> Samples:
    """Return the images of a pair file with their pairs, labeled and grouped by identity.

    Images have one identity if genuine pairs link them or they share a class directory.

    Args:
        source: The pair file, with `same` set.
        directory_samples: The images of `source.path` with their classes, if it is a directory.
    """
    paths, pairs, _ = parse_pair_file(source)
    pairs[:, 2] = pairs[:, 2] == source.same
    genuine_pairs = pairs[pairs[:, 2] == 1, :2]
    classes = _lookup_classes(paths, directory_samples)
    # An identity is represented by the index of one of its images.
    identities = _link_identities(genuine_pairs, classes)

    directed_pairs = np.concatenate([pairs[:, [0, 1]], pairs[:, [1, 0]]])
    groups = _group_impostors(identities, genuine_pairs, directed_pairs)
    is_forgery = _find_forgeries(paths, identities, groups, directed_pairs)

    names = to_string_array([name or path for name, path in zip(classes, paths, strict=True)])
    labels = names[identities]
    labels[is_forgery] = [writer + FORGERY_SUFFIX for writer in names[groups[is_forgery]]]
    return replace(
        read_image_files(paths),
        labels=labels,
        groups=names[groups],
        identities=names[identities],
        pairs=pairs,
    )


def _lookup_classes(paths: list[str], samples: Samples | None) -> list[str | None]:
    """Return the class directory of each image, if the directories are identities."""
    classes_by_path = {}
    if samples and samples.labels is not None and isinstance(samples.x, ImageFiles):
        real_paths = map(os.path.realpath, samples.x.names)
        classes_by_path = dict(zip(real_paths, samples.labels, strict=True))
    classes = [classes_by_path.get(os.path.realpath(path)) for path in paths]
    if len(set(classes)) < MIN_IDENTITY_DIRECTORIES:
        return [None] * len(paths)
    return classes


def _link_identities(genuine_pairs: Array, classes: list[str | None]) -> Array:
    first_indices: dict[str, int] = {}
    edges = [genuine_pairs]
    for index, name in enumerate(classes):
        if name:
            edges.append(np.array([[index, first_indices.setdefault(name, index)]]))
    return label_connected_components(np.concatenate(edges), len(classes))


def _group_impostors(identities: Array, genuine_pairs: Array, directed_pairs: Array) -> Array:
    """Return each image's group: without a genuine partner, the first identity it is paired with.

    A forgery then stays in the same split as the writer that it imitates.
    """
    has_genuine_pair = np.isin(identities, identities[genuine_pairs.ravel()])
    groups = identities.copy()
    for image, partner in directed_pairs[::-1]:
        if has_genuine_pair[partner] and not has_genuine_pair[image]:
            groups[image] = identities[partner]
    return groups


def _find_forgeries(
    paths: list[str], identities: Array, groups: Array, directed_pairs: Array
) -> Array:
    """Return a mask of the impostors of a single writer that recur or have `forg` in their path."""
    images, partners = directed_pairs.T
    pair_counts = np.bincount(images, minlength=len(paths))
    is_group_pair = identities[partners] == groups[images]
    group_pair_counts = np.bincount(images, weights=is_group_pair, minlength=len(paths))
    imitates_one_writer = (groups != identities) & (group_pair_counts == pair_counts)

    path_endings = ["/".join(Path(path).parts[-FORGERY_PATH_DEPTH:]) for path in paths]
    has_marker = np.array(["forg" in ending.lower() for ending in path_endings])
    is_marked = has_marker & ~has_marker[groups]
    return np.asarray(imitates_one_writer & ((pair_counts >= MIN_FORGERY_PAIRS) | is_marked))
