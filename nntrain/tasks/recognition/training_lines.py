"""Splitting transcribed samples into single lines that CTC can be trained on."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nntrain.data.datasets import Dataset
from nntrain.data.labels import encode_labels, to_string_array
from nntrain.nn.losses.ctc import count_required_columns
from nntrain.preprocessing.line_format import LineImage
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list

# The fraction of a canvas that packing fills on average, which gives the canvases per epoch.
PACKING_EFFICIENCY = 0.96
MAX_LISTED_SAMPLES = 20


def extract_training_lines(
    dataset: Dataset, stride: int, canvas_width: int, note: Callable[[str], None]
) -> Dataset:
    """Return a dataset with one sample per text line, without the samples that cannot be aligned.

    Args:
        dataset: The training split.
        stride: Input pixels per output column.
        canvas_width: The width of the network's input, in pixels.
        note: Receives the names of the excluded samples.

    Raises:
        InputError: If more than half of the samples would be excluded.
    """
    lines: list[LineImage] = []
    line_texts: list[str] = []
    sample_indices = []
    excluded_names = defaultdict(list)
    for index, sample_lines in enumerate(dataset.get_inputs(slice(None))):
        text = dataset.classes[dataset.labels[index]]
        texts = text.split("\n") if text else [""] * len(sample_lines)
        problem = _find_alignment_problem(sample_lines, texts, stride)
        if problem:
            excluded_names[problem].append(dataset.names[index])
            continue
        lines += sample_lines
        line_texts += texts
        sample_indices += [index] * len(sample_lines)

    messages = [
        f"images with {problem}: {format_list(names, MAX_LISTED_SAMPLES)}"
        for problem, names in excluded_names.items()
    ]
    excluded_count = sum(len(names) for names in excluded_names.values())
    if not lines or excluded_count > len(dataset) / 2:
        title = (
            f"data.train: {excluded_count:,} of {len(dataset):,} images cannot be trained on; "
            "check that each transcription belongs to its image"
        )
        raise InputError("\n".join([title, *messages]))
    for message in messages:
        note(f"excluded from training: {message}")

    classes, labels = encode_labels(to_string_array(line_texts))
    total_width = sum(line.pixels.shape[1] for line in lines)
    return replace(
        dataset.select(np.array(sample_indices)),
        x=np.fromiter(((line,) for line in lines), object, len(lines)),
        row_indices=np.arange(len(lines)),
        classes=tuple(classes),
        labels=labels,
        packed_input_count=math.ceil(total_width / canvas_width / PACKING_EFFICIENCY),
    )


def _find_alignment_problem(
    lines: Sequence[LineImage], texts: list[str], stride: int
) -> str | None:
    if not lines and texts:
        return "a transcription but no visible text"
    if len(lines) != len(texts):
        return "a different number of lines than their transcription"
    for line, text in zip(lines, texts, strict=True):
        if count_required_columns(text) > math.ceil(line.pixels.shape[1] / stride):
            return "a transcription that is too long for their width"
    return None
