"""Directories and zip archives of images, labeled by subdirectory, pattern or transcript."""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from typing_extensions import override

from nntrain.data.labels import FORGERY_SUFFIX, normalize_label, to_string_array
from nntrain.data.readers.file_tree import FileTree, scan_tree
from nntrain.data.readers.reader import Reader, ReadOptions
from nntrain.data.readers.transcripts import is_transcript, match_transcripts, read_transcript
from nntrain.data.samples import ImageFiles, Samples, split_page_suffix
from nntrain.data.source import Source
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list

# Paths are long, so an error message lists only a few.
MAX_LISTED_PATHS = 3


class PatternMatches(NamedTuple):
    """The result of applying `Source.pattern` to the images of a tree.

    Attributes:
        matches: The match of each image that has one, in order.
        unmatched_paths: The paths of the other images, relative to the source.
    """

    matches: list[re.Match[str]]
    unmatched_paths: list[str]


class DirectoryReader(Reader):
    """Reads the images in a directory or a zip archive, as one block of undecoded files."""

    supported_options = ("pattern",)
    inherited_options = ("rename", "pattern")
    cross_format_options = ()
    has_class_directories = True

    @classmethod
    @override
    def can_read(cls, source: Source) -> bool:
        path = Path(source.path)
        if path.is_dir() or path.suffix.lower() == ".zip":
            return True
        # A training directory that has been moved must still pass its options to later sources.
        return not path.suffix and not path.exists()

    @cached_property
    def tree(self) -> FileTree:
        """All the files below `path`."""
        return scan_tree(self.path)

    @cached_property
    def _parts(self) -> dict[str, FileTree]:
        return self.tree.find_parts()

    @override
    def list_parts(self) -> list[str]:
        return list(self._parts)

    def select_tree(self, part: str | None, options: ReadOptions) -> FileTree:
        """Return the subtree to read. Without labels or a `part`, that includes all parts."""
        tree = self.tree
        if part or options.labeled:
            tree = self._parts.get(part or "train", tree)
        if tree.images.keys().isdisjoint(options.classes):
            return tree.strip_wrappers()
        # Stripping would shorten the nested name of a known class, such as `alphabet/character`.
        return tree

    def match_pattern(self, pattern: str, tree: FileTree) -> PatternMatches:
        """Match each image's path relative to the source, or else relative to the subtree."""
        regex = re.compile(normalize_label(pattern))
        prefix = tree.root.removeprefix(self.tree.root)
        matches = []
        unmatched_paths = []
        for image_path in tree.list_image_paths():
            file_path, _ = split_page_suffix(image_path)
            file_path = normalize_label(file_path)
            match = regex.fullmatch(prefix + file_path) or regex.fullmatch(file_path)
            if match and match["label"] is not None:
                matches.append(match)
            else:
                unmatched_paths.append(prefix + file_path)
        return PatternMatches(matches, unmatched_paths)

    @override
    def apply_layout(self, source: Source, options: ReadOptions) -> Source:
        """Drop the pattern if the images have transcripts, or neither match nor need it."""
        if not source.pattern:
            return source
        tree = self.select_tree(source.part, options)
        if options.labels_are_text and tree.is_transcribed:
            return source.replace(pattern=None)
        needs_pattern = options.labeled and not tree.images.keys() <= set(options.classes)
        if not needs_pattern and self.match_pattern(source.pattern, tree).unmatched_paths:
            return source.replace(pattern=None)
        return source

    @override
    def list_skipped_files(self, source: Source, options: ReadOptions) -> list[str]:
        tree = self.select_tree(source.part, options)
        skipped_files = []
        if _uses_transcripts(tree, source, options):
            matches = match_transcripts(tree.list_image_paths(), tree.other_files)
            skipped_files += [f"{path} (has no image)" for path in matches.unmatched_transcripts]
            skipped_files += [f"{path} (has no text)" for path in matches.unmatched_images]
        for path in tree.other_files:
            if not (options.labels_are_text and is_transcript(path)):
                skipped_files.append(f"{path} (not an image)")
        return [tree.root + description for description in skipped_files]

    @override
    def read(self, source: Source, options: ReadOptions) -> Iterator[Samples]:
        tree = self.select_tree(source.part, options)
        _require_images(tree)
        if source.pattern:
            yield self._label_by_pattern(tree, source.pattern)
        elif _uses_transcripts(tree, source, options):
            yield _label_by_transcript(tree)
        else:
            if options.labeled:
                _require_class_directories(tree)
            yield _label_by_directory(tree)

    def _label_by_pattern(self, tree: FileTree, pattern: str) -> Samples:
        matches, unmatched_paths = self.match_pattern(pattern, tree)
        if unmatched_paths:
            raise InputError(
                f"{self.path}: the pattern '{pattern}' does not match "
                f"{format_list(unmatched_paths, MAX_LISTED_PATHS)}"
            )
        labels = to_string_array([_get_matched_label(match) for match in matches])
        groups = None
        if "group" in matches[0].re.groupindex:
            groups = to_string_array([match["group"] or "" for match in matches])
        images = _create_image_files(tree, tree.list_image_paths())
        return Samples(images, labels, images.names, groups)


def _uses_transcripts(tree: FileTree, source: Source, options: ReadOptions) -> bool:
    needs_texts = options.labels_are_text and options.labeled
    return needs_texts and not source.pattern and tree.is_transcribed


def _get_matched_label(match: re.Match[str]) -> str:
    is_forgery = match.groupdict().get("forged") is not None
    return match["label"] + FORGERY_SUFFIX if is_forgery else match["label"]


def _create_image_files(tree: FileTree, paths: list[str]) -> ImageFiles:
    return ImageFiles(to_string_array([tree.root + path for path in paths]), tree.opener)


def _label_by_transcript(tree: FileTree) -> Samples:
    transcripts = match_transcripts(tree.list_image_paths(), tree.other_files).transcripts
    images = _create_image_files(tree, list(transcripts))
    texts = [read_transcript(tree.root + path, tree.opener) for path in transcripts.values()]
    return Samples(images, to_string_array(texts), images.names, is_transcribed=True)


def _label_by_directory(tree: FileTree) -> Samples:
    labels = []
    for directory, names in tree.images.items():
        labels += [normalize_label(directory)] * len(names)
    images = _create_image_files(tree, tree.list_image_paths())
    return Samples(images, to_string_array(labels) if any(labels) else None, images.names)


def _require_images(tree: FileTree) -> None:
    if tree.images:
        return
    message = f"{tree.root.rstrip('/')}: contains no images"
    if tree.other_files:
        message += f", only {format_list(tree.other_files, MAX_LISTED_PATHS)}"
    raise InputError(f"{message}; pass a directory of images, or one file")


def _require_class_directories(tree: FileTree) -> None:
    if "" not in tree.images:
        return
    root = tree.root.rstrip("/")
    if tree.is_transcribed:
        raise InputError(f"{root}: contains line images with transcripts; use task: transcribe")
    raise InputError(
        f"{root}: these images are not in a class directory: "
        f"{format_list(tree.images[''], MAX_LISTED_PATHS)}. Give each class a subdirectory, "
        "list the paths and labels in a CSV, or set a pattern"
    )
