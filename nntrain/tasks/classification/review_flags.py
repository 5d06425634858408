"""A classifier's review flags, including `blank` and `several` for images of characters.

Those two flags come from a glyph's outline, a row of `(aspect ratio, component count)`, where the
components are the groups of strokes that lie side by side. Each outline is compared with the
limits of the predicted class, a row of `(max aspect ratio, max component count, blank fraction)`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nntrain.models.network_outputs import InputGetter
from nntrain.models.state import ModelState
from nntrain.preprocessing.characters import is_plain_character
from nntrain.tasks.classification.head import ClassificationHead
from nntrain.tasks.classification.outputs import get_logits, get_ood_scores
from nntrain.utils.arrays import Array

# The key of the outline limits in `model.statistics`.
OUTLINE_LIMITS_KEY = "outlines"
# A class's limits ignore its most extreme 1 in 40 samples, which may be mislabeled.
OUTLIER_PERIOD = 40
# Margin on the widest glyph of a class.
ASPECT_MARGIN = 1.25
# Two characters side by side are at least this wide relative to their height.
MIN_PAIR_ASPECT = 1.3
# If more samples than this differ from their class's component count, a few samples per class
# cannot show the true maximum, and the limits are widened.
VARIABLE_OUTLINE_FRACTION = 0.05
# A class with more blank samples than this is a legitimate label for a blank image.
BLANK_CLASS_FRACTION = 0.3

# Limits for a model without statistics, as (max aspect ratio, max component count).
PLAIN_CHARACTER_LIMITS = (1.6, 1)
OTHER_CLASS_LIMITS = (3, 4)
BLANK_CLASS_NAMES = ("blank", "empty", "none", "space", "background")


class ReviewFlags(NamedTuple):
    """The review decision for each sample.

    Attributes:
        flags: `[samples]`, the reason for review, or an empty string.
        has_label: `[samples]`, False where the image cannot be given any one label.
    """

    flags: Array
    has_label: Array


def compute_review_flags(
    model: ModelState[ClassificationHead],
    get_inputs: InputGetter,
    known_outlines: Array | None,
    outputs: Array,
) -> ReviewFlags:
    """Decide which predictions a person should check.

    Args:
        model: The classifier.
        get_inputs: Returns the preprocessed samples.
        known_outlines: `[samples, 2]`, measured during preprocessing; NaN where that was skipped.
        outputs: The classifier's outputs for the samples.
    """
    head = model.head
    logits = get_logits(outputs)
    scores = head.compute_probabilities(logits).max(axis=1)
    score_flags = head.compute_review_flags(scores, get_ood_scores(outputs))
    outlines = measure_outlines(model, get_inputs, known_outlines)
    if outlines is None or known_outlines is None:
        return ReviewFlags(score_flags, np.ones(len(outputs), bool))

    limits = model.statistics.get(OUTLINE_LIMITS_KEY)
    if limits is None:
        limits = _create_default_limits(head.classes)
    outline_flags, is_blank_class = _check_outlines(
        outlines, limits[head.activation.predict_classes(logits)]
    )
    if model.statistics:
        # At the network's resolution a stroke can break in two, so an outline that was measured
        # there counts as `several` only if the scores are doubtful as well.
        is_low_resolution = np.isnan(known_outlines[:, 0])
        outline_flags[(outline_flags == "several") & is_low_resolution & (score_flags == "")] = ""
    has_valid_outline = outline_flags == ""
    flags = np.where(has_valid_outline, score_flags, outline_flags)
    return ReviewFlags(flags, has_valid_outline | is_blank_class)


def measure_outlines(
    model: ModelState[Any], get_inputs: InputGetter, known_outlines: Array | None
) -> Array | None:
    """Return the `[samples, 2]` outlines, or None if the samples have no foreground to measure."""
    preprocessor = model.preprocessor
    outlines = preprocessor.measure_outlines(get_inputs, known_outlines)
    if outlines is not None and preprocessor.is_word_shaped:
        # A word or a signature may have any width and any number of components.
        return outlines.clip(0, 1)
    return outlines


def fit_outline_limits(outlines: Array, labels: Array, class_count: int) -> Array:
    """Return the `[classes, 3]` limits of the training samples' `[samples, 2]` outlines."""
    limits = np.zeros((class_count, 3), np.float32)
    class_ends = np.cumsum(np.bincount(labels, minlength=class_count))
    outlines_by_class = np.split(outlines[np.argsort(labels, kind="stable")], class_ends[:-1])
    for class_limits, class_outlines in zip(limits, outlines_by_class, strict=True):
        if len(class_outlines):
            outlier_count = len(class_outlines) // OUTLIER_PERIOD
            class_limits[:2] = np.sort(class_outlines, axis=0)[-1 - outlier_count]
            class_limits[2] = (class_outlines[:, 1] == 0).mean()

    is_variable = (outlines[:, 1] != limits[labels, 1]).mean() > VARIABLE_OUTLINE_FRACTION
    extra_margin_count = np.int64(1 if is_variable else 0)
    limits[:, 0] = limits[:, 0] * ASPECT_MARGIN ** (1 + extra_margin_count)
    limits[:, 1] = limits[:, 1].clip(1) + extra_margin_count
    return limits


def _create_default_limits(classes: Sequence[str]) -> Array:
    """Infer `[classes, 3]` limits from the class names alone."""
    rows = []
    for name in classes:
        if is_plain_character(name):
            rows.append((*PLAIN_CHARACTER_LIMITS, False))
        else:
            may_be_blank = not name.isalnum() or name.lower() in BLANK_CLASS_NAMES
            rows.append((*OTHER_CLASS_LIMITS, may_be_blank))
    return np.array(rows, np.float32)


def _check_outlines(outlines: Array, limits: Array) -> tuple[Array, Array]:
    """Compare each sample's outline with the limits of its predicted class.

    Returns:
        `blank`, `several` or an empty string for each sample; and a mask of the samples without
        components whose predicted class allows that.
    """
    aspect_ratios, component_counts = outlines.T
    max_aspect_ratios, max_component_counts, blank_fractions = limits.T
    has_components = component_counts > 0
    is_too_wide = aspect_ratios > np.maximum(max_aspect_ratios, MIN_PAIR_ASPECT)
    is_several = has_components & ((component_counts > max_component_counts) | is_too_wide)
    is_blank_class = ~has_components & (blank_fractions > BLANK_CLASS_FRACTION)
    # A period or a minus sign has an extent, but is too small to count as a component.
    is_small_symbol = is_blank_class & (aspect_ratios > 0)
    is_blank = ~has_components & ~is_small_symbol
    return np.select([is_blank, is_several], ["blank", "several"], ""), is_blank_class
