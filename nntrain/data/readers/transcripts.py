"""Line images with their text in `NAME.gt.txt`, the layout of tesstrain, kraken and Calamari."""

import re
from typing import NamedTuple

from nntrain.data.labels import normalize_transcription
from nntrain.data.samples import FileOpener
from nntrain.utils import limits
from nntrain.utils.errors import InputError

TRANSCRIPT_SUFFIX = ".gt.txt"
_IMAGE_NAME = re.compile(r"(?P<line_id>.*?)(?:\.(nrm|bin|raw))?\.[^./]*", re.IGNORECASE | re.DOTALL)


class TranscriptMatches(NamedTuple):
    """The result of matching images with transcripts.

    Attributes:
        transcripts: The transcript's path by image path, with one image per line.
        unmatched_images: The images that have no transcript.
        unmatched_transcripts: The transcripts that have no image.
    """

    transcripts: dict[str, str]
    unmatched_images: list[str]
    unmatched_transcripts: list[str]


def get_line_id(image_path: str) -> str:
    """Return the `NAME` that `NAME.png`, `NAME.bin.png` and `NAME.nrm.png` have in common."""
    match = _IMAGE_NAME.fullmatch(image_path)
    return match["line_id"] if match else image_path


def is_transcript(path: str) -> bool:
    """Return whether `path` ends with `.gt.txt`, in any case."""
    return path.lower().endswith(TRANSCRIPT_SUFFIX)


def match_transcripts(image_paths: list[str], other_paths: list[str]) -> TranscriptMatches:
    """Match each transcript among `other_paths` with one image.

    Of several images of one line, the one with the shortest name is used, and a binarized one
    only if there is no other.
    """
    transcripts_by_line = {}
    for path in filter(is_transcript, other_paths):
        stem = path[: -len(TRANSCRIPT_SUFFIX)]
        transcripts_by_line[get_line_id(f"{stem}.png")] = path
    images_by_line: dict[str, str] = {}
    for path in sorted(image_paths, key=lambda path: (".bin." in path.lower(), len(path))):
        images_by_line.setdefault(get_line_id(path), path)

    transcripts = {}
    unmatched_images = []
    for path in image_paths:
        line_id = get_line_id(path)
        if line_id not in transcripts_by_line:
            unmatched_images.append(path)
        elif images_by_line[line_id] == path:
            transcripts[path] = transcripts_by_line[line_id]
    unmatched_transcripts = [
        path for line_id, path in transcripts_by_line.items() if line_id not in images_by_line
    ]
    return TranscriptMatches(transcripts, unmatched_images, unmatched_transcripts)


def read_transcript(name: str, opener: FileOpener) -> str:
    """Return the normalized text of a transcript.

    Raises:
        InputError: The file is too large, or is not UTF-8.
    """
    with opener(name) as file:
        content = file.read(limits.MAX_TEXT_BYTES + 1)
    if len(content) > limits.MAX_TEXT_BYTES:
        raise InputError(
            f"{name}: has more than {limits.MAX_TEXT_BYTES:,} bytes; "
            "it should contain the text of one line"
        )
    try:
        return normalize_transcription(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{name}: is not UTF-8 text; save it as UTF-8") from None
