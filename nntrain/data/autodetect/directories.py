"""Detection of how the paths in a directory encode classes, groups and forgeries."""

import re
from collections import Counter

import numpy as np

from nntrain.data.readers.directory import DirectoryReader
from nntrain.data.readers.file_tree import FileTree
from nntrain.data.readers.reader import ReadOptions
from nntrain.data.source import Source
from nntrain.preprocessing.resizing import resize_images
from nntrain.utils.arrays import Array
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list

GROUP_AND_CLASS_PATTERN = "(?:.*/)?(?P<group>[^/]+)/(?P<label>[^/]+)/[^/]+"
INNER_CLASS_PATTERN = "(?:.*/)?(?P<label>[^/]+)/[^/]+"
_GENUINE_OR_FORGED_DIRECTORY = "(?i)(?:.*/)?(?:(?P<forged>[^/]*forg[^/]*)|[^/]+)/"
FORGERY_DIRECTORY_PATTERN = _GENUINE_OR_FORGED_DIRECTORY + "(?P<label>[^/]+)/[^/]+"
NUMBERED_FORGERIES_PATTERN = _GENUINE_OR_FORGED_DIRECTORY + r"[^/\d]*(?P<label>\d+)[^/]*"
PATTERN_NOTES = {
    GROUP_AND_CLASS_PATTERN: "the inner directories are classes, and the outer ones are groups",
    INNER_CLASS_PATTERN: (
        "the inner directories are classes; the outer ones are too few to be held out"
    ),
    FORGERY_DIRECTORY_PATTERN: (
        "the inner directories are writers, and one outer directory contains their forgeries"
    ),
}
CLASS_IN_FILE_NAME_PATTERNS = (
    r"(?P<label>[^/]+)[-_ .]\(?\d+\)?\.[^./]+",  # Ann_Lee_0001.jpg
    r"(?P<label>[^-_ ./]+)[-_ .][^/]*",  # 7_meter1.jpg
    r"[^/]*[-_ ](?P<label>[^-_ ./]+)\.[^./]+",  # meter1_7.jpg
    r"(?P<label>[^\d/]+)\d+\.[^./]+",  # cat12.jpg
)
TEXT_IN_FILE_NAME_PATTERN = r"(?P<label>[^_/]*?)(?:_[^/]*)?\.[^./]+"

# Inner names that recur less often than this, on average, are not shared classes.
MIN_DIRECTORIES_PER_INNER_NAME = 1.5
# Splitting by group needs one group for each split.
MIN_GROUP_COUNT = 3
# These bound the time of comparing images: all pairs of this many thumbnails are compared.
MAX_COMPARED_IMAGES = 400
THUMBNAIL_SHAPE = (10, 10, 1)
# The nearest-neighbor accuracy must exceed chance by this margin and this many standard errors.
MIN_ACCURACY_MARGIN = 0.1
MIN_STANDARD_ERRORS = 4


class LabelsInFileNamesError(InputError):
    """A directory has no class subdirectories, but its file names appear to contain labels.

    Attributes:
        pattern: The value of `Source.pattern` that extracts those labels.
    """

    def __init__(self, message: str, pattern: str) -> None:
        super().__init__(message)
        self.pattern = pattern


def detect_directory_options(
    reader: DirectoryReader, source: Source, options: ReadOptions
) -> tuple[Source, list[str]]:
    """Return the source with a pattern if its nested directories need one, and notes.

    Raises:
        LabelsInFileNamesError: The labels appear to be in the file names.
    """
    tree = reader.select_tree(source.part, options)
    if options.labels_are_text and tree.is_transcribed and not source.pattern:
        return source.replace(pattern=None), []
    if source.pattern is None:
        if len(tree.images) == 1 and options.labeled and not tree.is_transcribed:
            _check_file_names(reader, tree, source, options)
        elif tree.images:
            source = source.replace(pattern=_detect_nested_pattern(tree))

    if source.pattern:
        note = PATTERN_NOTES.get(source.pattern, "the labels follow the pattern")
        return source, [f"{reader.path.name}: {note}"]
    nested_directories = [directory for directory in tree.images if "/" in directory]
    if not nested_directories:
        return source, []
    note = f"each inner directory, such as {nested_directories[0]}, is a class"
    return source, [f"{reader.path.name}: {note}; if not, set a pattern"]


def _check_file_names(
    reader: DirectoryReader, tree: FileTree, source: Source, options: ReadOptions
) -> None:
    """Raise `LabelsInFileNamesError` with the first pattern that gives plausible labels."""
    patterns: tuple[str, ...]
    if options.labels_are_text:
        patterns = (TEXT_IN_FILE_NAME_PATTERN,)
        min_images_per_label = 1
        missing_item = "transcripts"
    else:
        patterns = CLASS_IN_FILE_NAME_PATTERNS
        min_images_per_label = 2
        missing_item = "class directories"
    are_images_at_root = tree.root == reader.tree.root and "" in tree.images
    for name_pattern in patterns:
        pattern = name_pattern if are_images_at_root else f"(?:.*/)?{name_pattern}"
        matches, unmatched_paths = reader.match_pattern(pattern, tree)
        labels = Counter(match["label"] for match in matches)
        if not unmatched_paths and 1 < len(labels) <= len(matches) / min_images_per_label:
            raise LabelsInFileNamesError(
                f"{reader.path}: has no {missing_item}. If the labels are in the file names "
                f"({format_list(labels)}), use: {source.format_with_options(pattern=pattern)}",
                pattern,
            )


def _detect_nested_pattern(tree: FileTree) -> str | None:
    """Return a pattern if inner directories of one name are one class, as `w1/7` and `w2/7` are."""
    outer_names = {directory.rpartition("/")[0] for directory in tree.images}
    inner_names = {directory.rpartition("/")[2] for directory in tree.images}
    max_inner_count = len(tree.images) / MIN_DIRECTORIES_PER_INNER_NAME
    if "" in outer_names or not 1 < len(inner_names) <= max_inner_count:
        return None
    if len(outer_names) == 2 and sum("forg" in name.lower() for name in outer_names) == 1:
        return FORGERY_DIRECTORY_PATTERN

    # Numbered outer names above words, as in `writer1/cat`, need no look at the images.
    outer_stems = {re.sub(r"\d+", "", name) for name in outer_names}
    are_outer_numbered = len(outer_stems) == 1 and not any(map(str.isdecimal, outer_names))
    are_inner_words = not any(re.search(r"\d", name) for name in inner_names)
    if not (are_outer_numbered and are_inner_words) and not _has_similar_inner_directories(tree):
        return None
    return GROUP_AND_CLASS_PATTERN if len(outer_names) >= MIN_GROUP_COUNT else INNER_CLASS_PATTERN


def _has_similar_inner_directories(tree: FileTree) -> bool:
    """Return whether inner directories of the same name contain similar images.

    Names alone cannot decide this: `greek/character01` differs from `latin/character01`. The test
    is whether an image's nearest neighbor in another outer directory has the same inner name.
    """
    all_paths = tree.list_image_paths()
    indices = np.random.default_rng(0).permutation(len(all_paths))[:MAX_COMPARED_IMAGES]
    paths = [all_paths[index] for index in indices]
    outer_names, inner_names, _ = np.array([path.rsplit("/", 2) for path in paths]).T
    is_other_outer = outer_names[:, None] != outer_names
    is_same_inner = inner_names[:, None] == inner_names

    correlations = _correlate_thumbnails(tree, paths)
    nearest_indices = np.where(is_other_outer, correlations, -np.inf).argmax(axis=1)
    accuracy = is_same_inner[np.arange(len(paths)), nearest_indices].mean()
    chance = is_same_inner[is_other_outer].mean()
    standard_error = np.sqrt(chance * (1 - chance) / len(paths))
    # Among few alphabets, the characters with the same number can be similar by coincidence.
    coincidence_margin = (1 - chance) / len(set(outer_names))
    margin = max(MIN_ACCURACY_MARGIN, MIN_STANDARD_ERRORS * standard_error, coincidence_margin)
    return bool(accuracy > chance + margin)


def _correlate_thumbnails(tree: FileTree, paths: list[str]) -> Array:
    """Return the correlation matrix `[images, images]` of downscaled images."""
    from nntrain.data.images.decoding import decode_image  # Imports Pillow.

    thumbnails = []
    for path in paths:
        image = decode_image(tree.root + path, tree.opener)
        thumbnails.append(resize_images(image[None], THUMBNAIL_SHAPE))
    vectors = np.array(thumbnails, np.float64).reshape(len(paths), -1)
    vectors -= vectors.mean(axis=1, keepdims=True)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    return vectors @ vectors.T
