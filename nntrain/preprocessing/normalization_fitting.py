"""Selection and fitting of the normalization, from the training split alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nntrain.metrics.verification import PairDistances
from nntrain.preprocessing.fit_inputs import FitOptions, ParentPreprocessor, TrainingValues
from nntrain.preprocessing.local_contrast import normalize_local_contrast
from nntrain.preprocessing.normalization import IMAGENET_MEAN, IMAGENET_STD, Normalization, Scale
from nntrain.preprocessing.preprocessor import ImagePreprocessor, Preprocessor
from nntrain.preprocessing.resizing import to_grayscale
from nntrain.utils.arrays import Array, select_evenly_spaced, split_into_blocks
from nntrain.utils.errors import InputError
from nntrain.utils.formatting import format_list

SCALE_DESCRIPTIONS: dict[Scale, str] = {
    "none": "values are not normalized",
    "unit": "values are scaled to the range from 0 to 1",
    "standard": "values are scaled to a mean of 0 and a standard deviation of 1",
    "robust": "heavy tails are compressed, and values are then standardized",
    "imagenet": "values are normalized as in the backbone's training",
    "local": "illumination is removed by local contrast normalization",
}

# Bounds the float64 temporaries while statistics are accumulated.
VALUES_PER_BLOCK = 2**20
# Relative to the offset. A smaller spread is the rounding error of a constant feature's mean.
MIN_RELATIVE_SPREAD = 1e-12
# Weights that expect raw values still get normalized images if white is above this.
MAX_RAW_WHITE_LEVEL = 2

# Detection of uneven illumination.
MAX_COMPARED_IMAGES = 500  # Bounds the number of pairs.
MAX_IMAGES_PER_CLASS = 20  # Keeps a large class from dominating them.
MIN_RAW_ERROR = 0.1  # With a lower 1 - AUC, the raw pixels separate the classes well enough.
MAX_ERROR_RATIO = 0.7  # Local contrast discards skin and hair tones, so it must be clearly better.
NORM_EPSILON = 1e-9

# Detection of heavy tails. A feature's core is the shortest interval with half of its values.
MAX_SAMPLED_ROWS = 2000  # Bounds the cost of sorting.
MAX_STD_TO_CORE_RATIO = 4  # Beyond this, standardization would flatten the typical values.
LINEAR_REGION_DIVISOR = 10  # The compression is linear on the densest tenth of the values.
MIN_OUTLIER_CORE_WIDTHS = 20  # Values further from the center are listed as outliers,
MAX_OUTLIER_FRACTION = 0.05  # unless there are so many that they are part of the distribution.
MAX_LISTED_OUTLIERS = 5
MAX_LISTED_FEATURES = 10


def fit_normalization(
    preprocessor: Preprocessor, training: TrainingValues, options: FitOptions
) -> tuple[Preprocessor, list[str]]:
    """Complete a preprocessor from `fit_preprocessor` with what depends on the training split.

    Returns:
        The preprocessor, and notes for the user on what was inferred.

    Raises:
        InputError: `options.scale` does not apply to this kind of sample.
    """
    preprocessor = preprocessor.fit_to_training_split(training.x, training.train_rows)
    notes: list[str] = []
    if isinstance(preprocessor, ImagePreprocessor):
        normalization = _fit_image_normalization(preprocessor, training, options)
    else:
        normalization, notes = _fit_feature_normalization(preprocessor, training, options)

    parent = options.parent
    if parent and _can_inherit_normalization(parent, preprocessor, options.scale):
        # The initial weights were trained with the parent's normalization.
        normalization = parent.normalization
        notes = []
    notes.append(f"scale: {normalization.method}, so {SCALE_DESCRIPTIONS[normalization.method]}")
    return preprocessor.with_normalization(normalization), notes


def _can_inherit_normalization(
    parent: ParentPreprocessor, preprocessor: Preprocessor, scale: Scale | None
) -> bool:
    if parent.shape != preprocessor.shape or scale not in (None, parent.normalization.method):
        return False
    if isinstance(parent, ImagePreprocessor) and isinstance(preprocessor, ImagePreprocessor):
        return parent.value_range == preprocessor.value_range
    return True


def _fit_image_normalization(
    preprocessor: ImagePreprocessor, training: TrainingValues, options: FitOptions
) -> Normalization:
    """Fit one offset and gain per channel, or one for all channels."""
    method = options.scale or _choose_image_scale(preprocessor, training, options)
    normalization = Normalization(method)
    low, high = preprocessor.value_range
    if method == "robust":
        raise InputError(
            "data.scale: robust applies to tabular features, not to images; use unit or standard"
        )
    if method == "none":
        return normalization
    if method == "standard":
        return _fit_standardization(normalization, training)
    if method == "imagenet":
        statistics = np.array([IMAGENET_MEAN, IMAGENET_STD])
        mean, std = statistics if preprocessor.shape[2] == 3 else statistics.mean(axis=1)
        return _set_affine_parameters(normalization, low + (high - low) * mean, (high - low) * std)
    return _set_affine_parameters(normalization, offset=low, spread=high - low)


def _choose_image_scale(
    preprocessor: ImagePreprocessor, training: TrainingValues, options: FitOptions
) -> Scale:
    _, white_level = preprocessor.value_range
    if options.expects_raw_values and white_level <= MAX_RAW_WHITE_LEVEL:
        return "none"
    if (
        options.hints.detect_uneven_lighting
        and preprocessor.content == "photo"
        and not training.is_placeholder
        and _has_uneven_lighting(training, preprocessor.value_range)
    ):
        return "local"
    return "imagenet" if options.hints.pretrained else "unit"


def _has_uneven_lighting(training: TrainingValues, value_range: tuple[float, float]) -> bool:
    """Return whether local contrast separates the classes much better than raw pixels do."""
    order = np.argsort(training.train_labels, kind="stable")
    sorted_labels = training.train_labels[order]
    ranks_in_class = np.arange(len(order)) - sorted_labels.searchsorted(sorted_labels)
    indices = order[ranks_in_class < MAX_IMAGES_PER_CLASS][:MAX_COMPARED_IMAGES]
    labels = training.train_labels[indices]
    low, high = value_range
    gray = to_grayscale(training.x[training.train_rows[indices]])
    gray = (gray - low) / np.float32(high - low or 1)
    raw_error = _compute_ranking_error(gray, labels)
    local_error = _compute_ranking_error(normalize_local_contrast(gray), labels)
    return raw_error > MIN_RAW_ERROR and local_error < MAX_ERROR_RATIO * raw_error


def _compute_ranking_error(images: Array, labels: Array) -> float:
    """Return 1 - AUC of the cosine similarity, for telling same-class pairs from other pairs."""
    vectors = images.reshape(len(images), -1) - images.mean(axis=0).ravel()
    vectors /= np.sqrt(np.vecdot(vectors, vectors))[:, None] + NORM_EPSILON
    first, second = np.triu_indices(len(vectors), 1)
    similarities = (vectors @ vectors.T)[first, second]
    is_genuine = labels[first] == labels[second]
    if is_genuine.all() or not is_genuine.any():
        return 0
    return 1 - PairDistances.from_pairs(-similarities, is_genuine).compute_auc()


def _fit_feature_normalization(
    preprocessor: Preprocessor, training: TrainingValues, options: FitOptions
) -> tuple[Normalization, list[str]]:
    """Fit one offset and gain per feature, and return notes on the heavy-tailed features."""
    method = options.scale or ("none" if options.expects_raw_values else None)
    if method in ("imagenet", "local"):
        raise InputError(
            f"data.scale: {method} applies to images, not to tabular features; "
            "use standard or robust"
        )
    normalization = Normalization(method or "standard")
    if method == "none":
        return normalization, []
    if method == "unit":
        return _fit_unit_range(normalization, training), []
    notes: list[str] = []
    if method != "standard" and training.x.dtype != np.uint8:
        centers, widths, notes = _detect_heavy_tails(training, preprocessor.columns)
        if notes:
            normalization = Normalization("robust", centers=centers, widths=widths)
    return _fit_standardization(normalization, training), notes[:MAX_LISTED_FEATURES]


def _detect_heavy_tails(
    training: TrainingValues, columns: tuple[str, ...] | None
) -> tuple[tuple[float, ...], tuple[float, ...], list[str]]:
    """Return the `centers` and `widths` of a `Normalization`, and a note per compressed feature."""
    x = training.x
    rows = training.train_rows
    sampled_rows = rows[select_evenly_spaced(len(rows), MAX_SAMPLED_ROWS)]
    linear_regions = np.empty((2, x.shape[1]))
    is_heavy_tailed = np.zeros(x.shape[1], bool)
    notes = []
    for index in range(x.shape[1]):
        distinct_values = np.unique(x[sampled_rows, index])
        _, core_width = _find_shortest_interval(distinct_values, 2)
        center, width = _find_shortest_interval(distinct_values, LINEAR_REGION_DIVISOR)
        linear_regions[:, index] = center, width
        std = x[rows, index].astype(float).std()
        if core_width > 0 and std > MAX_STD_TO_CORE_RATIO * core_width:
            is_heavy_tailed[index] = True
            name = f"'{columns[index]}'" if columns else index + 1
            description = _describe_tail(x[:, index], training.names, center, core_width)
            notes.append(f"feature {name} {description}; it is converted to a logarithmic scale")
    centers, widths = (linear_regions * is_heavy_tailed).tolist()
    return tuple(centers), tuple(widths), notes


def _find_shortest_interval(sorted_values: Array, divisor: int) -> tuple[float, float]:
    """Return the center and the width of the shortest interval with 1/`divisor` of the values."""
    last_index = len(sorted_values) - 1
    lag = min(max(1, last_index // divisor), last_index)
    widths = sorted_values[lag:].astype(float) - sorted_values[: len(sorted_values) - lag]
    return float(sorted_values[widths.argmin()] + widths.min() / 2), float(widths.min())


def _describe_tail(values: Array, names: Array, center: float, core_width: float) -> str:
    outliers = np.flatnonzero(np.abs(values - center) > MIN_OUTLIER_CORE_WIDTHS * core_width)
    if not 0 < len(outliers) / len(values) < MAX_OUTLIER_FRACTION:
        return "spans orders of magnitude"
    cells = (f"{values[index]:g} in sample {names[index]}" for index in outliers)
    return f"has outliers: {format_list(cells, max_items=MAX_LISTED_OUTLIERS)}"


def _iterate_blocks(normalization: Normalization, training: TrainingValues) -> Iterator[Array]:
    """Yield the training values after tail compression, as float64 `[values, last axis of x]`."""
    x = training.x
    rows = training.train_rows
    for block in split_into_blocks(len(rows), max(1, VALUES_PER_BLOCK // x[0].size)):
        values = normalization.compress_tails(x[rows[block]])
        yield values.reshape(-1, x.shape[-1]).astype(float)


def _fit_standardization(normalization: Normalization, training: TrainingValues) -> Normalization:
    x = training.x
    value_count = len(training.train_rows) * x[0].size // x.shape[-1]
    total = sum(block.sum(axis=0) for block in _iterate_blocks(normalization, training))
    mean = total / value_count
    sum_of_squares = sum(
        ((block - mean) ** 2).sum(axis=0) for block in _iterate_blocks(normalization, training)
    )
    return _set_affine_parameters(normalization, mean, np.sqrt(sum_of_squares / value_count))


def _fit_unit_range(normalization: Normalization, training: TrainingValues) -> Normalization:
    blocks = _iterate_blocks(normalization, training)
    block_ranges = np.array([(block.min(axis=0), block.max(axis=0)) for block in blocks])
    low = block_ranges[:, 0].min(axis=0)
    high = block_ranges[:, 1].max(axis=0)
    return _set_affine_parameters(normalization, offset=low, spread=high - low)


def _set_affine_parameters(
    normalization: Normalization, offset: Array | float, spread: Array | float
) -> Normalization:
    """Return a copy that maps `offset` to 0 and `offset + spread` to 1. Constants get gain 1."""
    gain = 1 / np.where(spread > MIN_RELATIVE_SPREAD * np.abs(offset), spread, 1)
    return replace(normalization, offset=_to_floats(offset), gain=_to_floats(gain))


def _to_floats(values: Array | float) -> tuple[float, ...]:
    return tuple(np.atleast_1d(values).astype(float).tolist())
