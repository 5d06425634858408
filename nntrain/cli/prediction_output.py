"""Writing predictions as they are produced, so that memory use stays bounded."""

import contextlib
import json
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from nntrain.cli.streams import is_json_requested, print_message
from nntrain.models.prediction import Prediction
from nntrain.utils.csv_output import FORMULA_ESCAPE_NOTICE, write_csv_rows
from nntrain.utils.errors import InputError
from nntrain.utils.files import open_atomic
from nntrain.visualization.png import encode_png

# The label of a sample that matches no class of the gallery.
UNKNOWN_LABEL = "unknown"
MAX_REPORTED_FILE_ERRORS = 20
# Longer JSON output is buffered in a temporary file.
MAX_JSON_BUFFER_BYTES = 2**22
MAX_SAVED_STEM_LENGTH = 40


class _CsvWriter:
    """Writes predictions as rows of `name,label,score[,label_2,score_2...],review`."""

    def __init__(self, file: IO[Any], label_count: int, custom_titles: str | None) -> None:
        self.has_escaped_cells = False
        self._file = file
        self._label_count = label_count
        self._header = _create_header(label_count, custom_titles)
        self._has_written_header = False

    def write_prediction(self, prediction: Prediction) -> None:
        # The header waits for the first row, so that an error in the input leaves a pipe empty.
        if not self._has_written_header:
            write_csv_rows(self._file, [self._header])
            self._has_written_header = True
        label = prediction.label
        if label is None:
            label = UNKNOWN_LABEL if prediction.top else ""
        row = [prediction.name, label, f"{prediction.score:.6g}"]
        for other_label, score in prediction.top[1:]:
            row += [other_label, f"{score:.6g}"]
        missing_label_count = self._label_count - max(1, len(prediction.top))
        row += ["", ""] * missing_label_count
        row.append(prediction.review or "")
        self.has_escaped_cells |= write_csv_rows(self._file, [row[: len(self._header)]])


def _create_header(label_count: int, custom_titles: str | None) -> list[str]:
    titles = ["name", "label", "score"]
    for rank in range(2, label_count + 1):
        titles += [f"label_{rank}", f"score_{rank}"]
    titles.append("review")
    if not custom_titles:
        return titles
    header = [title.strip() for title in custom_titles.split(",")]
    if not 2 <= len(header) <= len(titles):
        raise InputError(
            f"--columns takes from 2 to {len(titles)} titles, for {','.join(titles)}; "
            f"got {len(header)}"
        )
    return header


def _format_prediction(prediction: Prediction) -> str:
    if not prediction.top:
        return f"{prediction.name}  -  {prediction.review}"
    # A recognized text is quoted, because it may be empty or contain spaces and line breaks.
    is_text = prediction.characters is not None
    candidates = [
        f"{json.dumps(label, ensure_ascii=False) if is_text else label}  {score:.4f}"
        for label, score in prediction.top
    ]
    if prediction.label is None:
        return f"{prediction.name}  {UNKNOWN_LABEL}  (nearest: {', '.join(candidates)})"
    fields = [prediction.name, candidates[0]]
    if len(candidates) > 1:
        fields.append(f"(then {', '.join(candidates[1:])})")
    if prediction.review:
        fields.append(prediction.review)
    return "  ".join(fields)


def write_predictions(
    predictions: Iterable[Prediction],
    output: Path | None,
    custom_titles: str | None,
    label_count: int,
) -> None:
    """Write predictions to a CSV file or as text to stdout, and as JSON if that was requested.

    Args:
        predictions: The predictions.
        output: The CSV file, if any.
        custom_titles: The value of `--columns`.
        label_count: Number of label and score columns.

    Raises:
        InputError: After writing everything, if some files were unreadable.
    """
    as_json = is_json_requested()
    review_counts = Counter[str | None]()
    file_errors: list[str] = []
    with contextlib.ExitStack() as stack:
        csv_writer = None
        if output:
            file = stack.enter_context(open_atomic(output, text=True))
            csv_writer = _CsvWriter(file, label_count, custom_titles)
        # JSON is printed only at the end, so that a failure cannot leave an incomplete document.
        json_buffer = stack.enter_context(
            tempfile.SpooledTemporaryFile(MAX_JSON_BUFFER_BYTES, "w+")
        )
        for index, prediction in enumerate(predictions):
            review_counts[prediction.review] += 1
            if prediction.fault and len(file_errors) < MAX_REPORTED_FILE_ERRORS:
                file_errors.append(prediction.fault)
            if csv_writer:
                csv_writer.write_prediction(prediction)
            if as_json:
                separator = ", " if index else ""
                json_buffer.write(separator + json.dumps(prediction.to_dict(), allow_nan=False))
            elif not csv_writer:
                print(_format_prediction(prediction))
        if as_json:
            _print_json_document(json_buffer)

    if output and csv_writer:
        _print_summary(output, review_counts, has_escaped_cells=csv_writer.has_escaped_cells)
    if file_errors:
        summary = (
            f"{review_counts['unreadable']:,} of {review_counts.total():,} samples are marked "
            "unreadable; the others have predictions"
        )
        raise InputError("\n".join([*file_errors, summary]))


def _print_json_document(entries: IO[str]) -> None:
    entries.seek(0)
    print('{"predictions": [', end="")
    shutil.copyfileobj(entries, sys.stdout)
    print("]}")


def _print_summary(
    output: Path, review_counts: Counter[str | None], *, has_escaped_cells: bool
) -> None:
    message = f"wrote {review_counts.total():,} predictions to {output}"
    print_message(f"{message}; {FORMULA_ESCAPE_NOTICE}" if has_escaped_cells else message)
    flag_counts = [f"{count:,} {flag}" for flag, count in review_counts.most_common() if flag]
    if flag_counts:
        print_message(f"to review: {', '.join(flag_counts)}")


def save_input_images(named_images: Iterable[tuple[str, Any]], directory: Path) -> None:
    """Save the results of `Model.as_seen`, numbered because two inputs may have the same name."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory}: is in use; give --save-inputs a new or an empty directory")
    image_count = 0
    for name, image in named_images:
        image_count += 1
        directory.mkdir(parents=True, exist_ok=True)
        stem = re.sub(r"[^\w-]", "_", Path(name).stem)[:MAX_SAVED_STEM_LENGTH]
        (directory / f"{image_count:04}-{stem}.png").write_bytes(encode_png(image))
    noun = "image" if image_count == 1 else "images"
    print_message(f"saved {image_count:,} {noun} in {directory}")
