"""Listing the labels that cross-validation suggests are wrong."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nntrain.models.head import TaskHead
from nntrain.models.metadata import SuspectLabel
from nntrain.tasks.calibrator import EvaluationOutputs
from nntrain.utils.csv_output import write_csv_rows
from nntrain.utils.files import open_atomic

# The checkpoint stores as many as the report shows; the CSV file lists all of them.
MAX_STORED_SUSPECTS = 48
# At this disagreement, the prediction and the label are equally likely.
MIN_DISAGREEMENT = 0.5


class _SuspectRow(NamedTuple):
    name: str
    label: str
    suspect: SuspectLabel


def write_suspect_labels(
    path: Path, head: TaskHead, unseen_outputs: Sequence[EvaluationOutputs]
) -> tuple[SuspectLabel, ...]:
    """Write a CSV file of the samples whose label disagrees with a model that never saw them.

    Args:
        path: The file to write.
        head: The final head, whose calibration is applied to every model's outputs.
        unseen_outputs: Models' outputs on samples that they were not trained on.

    Returns:
        The most confident disagreements, most confident first.
    """
    rows = []
    for model, dataset, outputs in unseen_outputs:
        evaluator = model.with_head(head).create_evaluator()
        results = evaluator.compute_sample_results(dataset, outputs)
        is_suspect = ~results.correct & (results.disagreement >= MIN_DISAGREEMENT)
        for index in np.flatnonzero(is_suspect).tolist():
            suspect = SuspectLabel(
                sample_hash=int(dataset.hashes[results.indices[index]]),
                predicted=results.predictions[index],
                score=float(results.disagreement[index]),
            )
            rows.append(_SuspectRow(results.names[index], results.targets[index], suspect))
    rows.sort(key=lambda row: -row.suspect.score)

    table = [
        (row.name, row.label, row.suspect.predicted, f"{row.suspect.score:.6g}") for row in rows
    ]
    with open_atomic(path, text=True) as file:
        write_csv_rows(file, [("name", "label", "predicted", "score"), *table])
    return tuple(row.suspect for row in rows[:MAX_STORED_SUSPECTS])
