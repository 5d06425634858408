"""The listing of the images in a directory or a zip archive, and its division into parts."""

import io
import os
import posixpath
import re
import zipfile
from collections import deque
from pathlib import Path
from typing import IO, NamedTuple

from nntrain.data.images.formats import list_pages, open_local_file
from nntrain.data.labels import get_natural_sort_key
from nntrain.data.readers.transcripts import is_transcript
from nntrain.data.samples import FileOpener
from nntrain.data.source import PART_ALIASES
from nntrain.utils import limits
from nntrain.utils.errors import InputError

# The names, in lowercase, of the metadata that operating systems and NAS devices leave behind.
SYSTEM_FILE_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
# Splits `seg_test` and `trainingset` into words.
_WORD_BOUNDARY = re.compile(r"[ _-]|(?<=.)(?=(?:set|data)$)")


class FileTree(NamedTuple):
    """The files below a root. Relative paths use forward slashes on every platform.

    Attributes:
        root: A prefix, ending with a slash, that turns a relative path into a sample name.
        images: The image names, with page suffixes, by the relative path of their directory.
        other_files: The relative paths of the files that are not images.
        opener: Opens a file, given `root` followed by its relative path.
    """

    root: str
    images: dict[str, list[str]]
    other_files: list[str]
    opener: FileOpener

    @property
    def is_transcribed(self) -> bool:
        """Whether the tree contains `.gt.txt` files."""
        return any(map(is_transcript, self.other_files))

    def list_image_paths(self) -> list[str]:
        """Return the relative path of every image."""
        paths = []
        for directory, names in self.images.items():
            prefix = f"{directory}/" if directory else ""
            paths += [prefix + name for name in names]
        return paths

    def get_subtree(self, directory: str) -> "FileTree":
        """Return the tree whose root is one of this tree's directories."""
        prefix = f"{directory}/"
        images = {
            path[len(prefix) :]: names
            for path, names in self.images.items()
            if f"{path}/".startswith(prefix)
        }
        other_files = [path[len(prefix) :] for path in self.other_files if path.startswith(prefix)]
        return FileTree(self.root + prefix, images, other_files, self.opener)

    def strip_wrappers(self) -> "FileTree":
        """Descend through directories that only wrap the classes, as an archive's root does."""
        top_directories = {path.partition("/")[0] for path in self.images}
        if len(top_directories) != 1:
            return self
        [top_directory] = top_directories
        if top_directory in self.images:
            return self
        return self.get_subtree(top_directory).strip_wrappers()

    def find_parts(self) -> dict[str, "FileTree"]:
        """Return the subtrees `train`, `validation` and `test`; none unless `train` exists."""
        tree = self.strip_wrappers()
        part_directories = _find_part_directories(tree)
        top_directories = {path.partition("/")[0] or "." for path in tree.images}
        unused_directories = sorted(top_directories - set(part_directories.values()))
        # Each part lists the unused directories, so that they are reported as skipped.
        unused_paths = [f"../{directory}/" for directory in unused_directories]
        parts = {}
        for part, directory in part_directories.items():
            subtree = tree.get_subtree(directory)
            parts[part] = subtree._replace(other_files=unused_paths + subtree.other_files)
        return parts


def _find_part_directories(tree: FileTree) -> dict[str, str]:
    # A part contains class directories, unless none does: then labels are in the file names.
    directory_names = {path.lower() for path in tree.images if path}
    all_aliases = {alias for aliases in PART_ALIASES.values() for alias in aliases}
    has_flat_parts = len(directory_names) > 1 and directory_names <= all_aliases
    candidates = {path.partition("/")[0] for path in tree.images if "/" in path or has_flat_parts}
    words = {name: set(_WORD_BOUNDARY.split(name.lower())) for name in sorted(candidates)}

    part_directories = {}
    for part, aliases in PART_ALIASES.items():
        for name in words:
            if words[name].intersection(aliases):
                part_directories[part] = name
    if "train" not in part_directories:
        return {}
    # Without other parts, a name such as `toy_train` is more likely a group of classes.
    if len(part_directories) == 1 and len(words[part_directories["train"]]) > 1:
        return {}
    return part_directories


class ZipOpener:
    """A `FileOpener` for names of the form `ARCHIVE/MEMBER`. Unpickling reopens the archive."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            # macOS writes UTF-8 names without setting the flag that declares them.
            self._archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
        except UnicodeDecodeError:
            raise InputError(
                f"{path}: its file names are not UTF-8; extract it, and pass the directory"
            ) from None
        except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
            raise InputError(f"{path}: cannot be read as a zip archive: {error}") from None
        self._members = {
            member.filename.replace("\\", "/").lstrip("/"): member
            for member in self._archive.infolist()
        }

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return ZipOpener, (self._path,)

    def __call__(self, name: str) -> IO[bytes]:
        """Extract a member into memory, and return it as a stream."""
        member = self._members[name.removeprefix(f"{self._path}/")]
        if member.file_size > limits.MAX_IMAGE_FILE_BYTES:
            raise ValueError(f"it unpacks to more than {limits.MAX_IMAGE_FILE_BYTES:,} bytes")
        with self._archive.open(member) as stream:
            return io.BytesIO(stream.read(member.file_size))

    def list_files(self) -> dict[str, list[str]]:
        """Return the file names by directory, without hidden and system files."""
        files: dict[str, list[str]] = {}
        for member_path in self._members:
            directory, name = posixpath.split(member_path)
            if name and not any(map(_is_system_file, member_path.split("/"))):
                files.setdefault(directory, []).append(name)
        return files


def scan_tree(path: Path) -> FileTree:
    """List a directory or a zip archive in natural order.

    Raises:
        InputError: A directory or the archive cannot be read.
    """
    opener: FileOpener
    if path.is_dir():
        opener = open_local_file
        files = _walk_directory(path)
    else:
        opener = ZipOpener(path)
        files = opener.list_files()

    images: dict[str, list[str]] = {}
    other_files = []
    for directory in sorted(files, key=get_natural_sort_key):
        prefix = f"{directory}/" if directory else ""
        for name in sorted(files[directory], key=get_natural_sort_key):
            pages = list_pages(f"{path}/{prefix}{name}", opener)
            if pages:
                images.setdefault(directory, []).extend(name + page for page in pages)
            else:
                other_files.append(prefix + name)
    return FileTree(f"{path}/", images, other_files, opener)


def _is_system_file(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FILE_NAMES


def _walk_directory(root: Path) -> dict[str, list[str]]:
    """Return the file names by directory. Links to ancestors of `root` are not followed."""
    files = {}
    visited = set(root.resolve().parents)
    pending = deque([""])
    while pending:
        directory = pending.popleft()
        real_path = (root / directory).resolve()
        if real_path in visited:
            continue
        visited.add(real_path)
        try:
            entries = [entry for entry in os.scandir(real_path) if not _is_system_file(entry.name)]
        except OSError as error:
            raise InputError(f"{root / directory}: {error.strerror}") from None
        files[directory] = [entry.name for entry in entries if not entry.is_dir()]
        subdirectories = [entry for entry in entries if entry.is_dir()]
        for entry in sorted(subdirectories, key=lambda entry: entry.name):
            # Links are visited last, so that a directory is listed under its real name.
            if entry.is_symlink():
                pending.append(posixpath.join(directory, entry.name))
            else:
                pending.appendleft(posixpath.join(directory, entry.name))
    return files
