"""A dataset's characters, prepared so that they can be drawn at any size and pen width."""

from functools import cached_property

import numpy as np

from nntrain.data.datasets import Dataset
from nntrain.parallel.shared_memory import allocate_shared_if_large
from nntrain.preprocessing.glyph_style import GlyphStyle
from nntrain.preprocessing.image_stacks import compute_bounding_boxes
from nntrain.preprocessing.resizing import resize_planes
from nntrain.tasks.recognition.synthesis.strokes import Point, draw_stroke
from nntrain.utils.arrays import Array, select_evenly_spaced, split_into_blocks
from nntrain.utils.rng import RandomStream, create_rng

# Bounds the temporary float arrays.
GLYPHS_PER_BLOCK = 2**12
# A glyph's bounding box contains the pixels above this fraction of its maximum.
BOUNDING_BOX_THRESHOLD = 0.3
# The ridge map's blur and the radius of its local maximum, as divisors of the glyph's height.
RIDGE_BLUR_DIVISOR = 55
RIDGE_RADIUS_DIVISOR = 20
RIDGE_BLUR_TRUNCATION = 2.5  # Standard deviations.
# A full-height character is at this quantile of the heights, above punctuation and small letters.
FULL_HEIGHT_QUANTILE = 0.75

# European writers give a 1 an upstroke and a 7 a crossbar, which American datasets such as MNIST
# mostly lack. This fraction of those digits gets one.
EUROPEAN_VARIANT_PROBABILITY = 0.35
MIN_VARIANT_PIXELS = 8
# The added stroke is slightly thinner than the glyph's, and at most height / 8 wide.
VARIANT_WIDTH_FACTOR = 0.8
MAX_VARIANT_WIDTH_DIVISOR = 8
# Uniform ranges, relative to the glyph's height.
UPSTROKE_DROP_RANGE = (0.3, 0.65)
CROSSBAR_POSITION_RANGE = (0.48, 0.62)
CROSSBAR_LEFT_RANGE = (0.15, 0.35)
CROSSBAR_RIGHT_RANGE = (0.15, 0.4)
CROSSBAR_RISE_RANGE = (-0.03, 0.1)
# The upstroke's width over its drop. A flatter upstroke would look like a 7.
UPSTROKE_SLANT_RANGE = (0.45, 0.85)

# Easy glyphs teach little, so the hardest glyph of a class is sampled this many extra times. The
# exponent concentrates the repeats on the hardest few.
MAX_EXTRA_REPEATS = 6
REPEAT_EXPONENT = 4
# Difficulty comes from a cheap probe: ridge regression on random ReLU features of thumbnails.
PROBE_IMAGE_SIDE = 14
PROBE_FEATURE_COUNT = 512
MAX_PROBE_SAMPLES = 12_000
# Few samples need a stronger penalty, or the probe would fit all of them perfectly.
MIN_PROBE_PENALTY = 10
PROBE_PENALTY_NUMERATOR = 1e5


class GlyphBank:
    """The glyphs that lines are synthesized from. Sizes are in pixels of the glyph images.

    Attributes:
        characters: Each glyph's character.
        ridge_maps: uint8 `[glyphs, height, width]`, near 255 along the middle of every stroke, so
            that thresholding at any level gives a pen of even width.
        full_height: The height of a full-height character.
        widths: `[glyphs]`, the width of each bounding box.
        centers: `[glyphs, 2]`, the row and the column of each glyph's anchor point.
        indices_by_class: The glyph indices of each class that has any.
        has_punctuation: Whether any character is not a letter or a digit.
    """

    def __init__(self, dataset: Dataset, style: GlyphStyle) -> None:
        self._labels = dataset.labels
        self.characters = [dataset.classes[label] for label in dataset.labels]
        self.has_punctuation = any(not character.isalnum() for character in set(self.characters))
        # The border of background lets a glyph be sampled beyond its edges.
        frame = (dataset.x.shape[1] + 2, dataset.x.shape[2] + 2)
        self.ridge_maps = allocate_shared_if_large((len(dataset), *frame), np.uint8)
        boxes = np.empty((len(dataset), 2, 2))  # [glyph, start or end, row or column]
        for block in split_into_blocks(len(dataset), GLYPHS_PER_BLOCK):
            glyphs = style.compute_intensity(dataset.get_inputs(block)).clip(0, 1)
            glyphs = np.pad(glyphs, ((0, 0), (1, 1), (1, 1)))
            rng = create_rng(0, RandomStream.AUGMENT, block.start)
            for glyph, character in zip(glyphs, self.characters[block], strict=True):
                if character in ("1", "7"):
                    _add_european_stroke(glyph, character, rng)
            mask = glyphs > BOUNDING_BOX_THRESHOLD * glyphs.max((1, 2), keepdims=True)
            boxes[block] = np.stack(compute_bounding_boxes(mask), axis=1) * np.array(frame)
            self.ridge_maps[block] = _compute_ridge_maps(glyphs)
        self.ridge_maps[:, [0, -1]] = 0
        self.ridge_maps[:, :, [0, -1]] = 0

        heights, self.widths = (boxes[:, 1] - boxes[:, 0]).T
        self.full_height = float(np.sort(heights)[int(FULL_HEIGHT_QUANTILE * len(heights))])
        self.centers = boxes.mean(axis=1) - 0.5
        # All glyphs share the median row, so that a comma stays low on the line.
        self.centers[:, 0] = np.sort(self.centers[:, 0])[len(heights) // 2]
        class_ends = np.cumsum(np.bincount(dataset.labels))
        class_indices = np.split(np.argsort(dataset.labels, kind="stable"), class_ends[:-1])
        self.indices_by_class = [indices for indices in class_indices if len(indices)]

    @cached_property
    def weighted_indices_by_class(self) -> list[Array]:
        """Like `indices_by_class`, but with the glyphs that are hard to classify repeated."""
        margins = self._compute_probe_margins()
        weighted_indices = []
        for indices in self.indices_by_class:
            easiest_first = indices[np.argsort(-margins[indices], kind="stable")]
            difficulty = np.arange(len(indices)) / len(indices)
            repeats = np.rint(1 + MAX_EXTRA_REPEATS * difficulty**REPEAT_EXPONENT).astype(int)
            weighted_indices.append(np.repeat(easiest_first, repeats))
        return weighted_indices

    def _compute_probe_margins(self) -> Array:
        """Return each glyph's probe score for its own class, minus the best other score."""
        glyph_count = len(self.ridge_maps)
        thumbnails = resize_planes(self.ridge_maps, PROBE_IMAGE_SIDE, PROBE_IMAGE_SIDE)
        inputs = thumbnails.reshape(glyph_count, -1)
        inputs = (inputs - inputs.mean(axis=0)) / 255
        rng = create_rng(0, RandomStream.ORDER)
        projection = rng.standard_normal((inputs.shape[1], PROBE_FEATURE_COUNT), np.float32)

        train_indices = select_evenly_spaced(glyph_count, MAX_PROBE_SAMPLES)
        features = (inputs[train_indices] @ projection).clip(0)
        class_sums = np.zeros((self._labels.max() + 1, PROBE_FEATURE_COUNT))
        np.add.at(class_sums, self._labels[train_indices], features)
        penalty = MIN_PROBE_PENALTY + PROBE_PENALTY_NUMERATOR / len(train_indices)
        gram_matrix = features.T @ features + penalty * np.eye(PROBE_FEATURE_COUNT)
        weights = np.linalg.solve(gram_matrix, class_sums.T).astype(np.float32)

        margins = np.empty(glyph_count)
        for block in split_into_blocks(glyph_count, GLYPHS_PER_BLOCK):
            scores = (inputs[block] @ projection).clip(0) @ weights
            target_cells = (np.arange(len(scores)), self._labels[block])
            margins[block] = scores[target_cells]
            scores[target_cells] = -np.inf
            margins[block] -= scores.max(axis=1)
        return margins


def _compute_ridge_maps(glyphs: Array) -> Array:
    """Divide blurred `[glyphs, height, width]` images by their local maximum, on a scale of 255."""
    from scipy import ndimage  # Slow to import.

    height = glyphs.shape[1]
    blurred = ndimage.gaussian_filter(
        glyphs, height / RIDGE_BLUR_DIVISOR, axes=(1, 2), truncate=RIDGE_BLUR_TRUNCATION
    )
    window_size = 2 * max(1, round(height / RIDGE_RADIUS_DIVISOR)) + 1
    local_maxima = ndimage.maximum_filter(blurred, window_size, axes=(1, 2))
    # Without a floor, weak noise far from any stroke would be amplified to full intensity.
    floor = 0.5 * blurred.max((1, 2), keepdims=True) + 1e-6
    return np.asarray(255 * blurred / np.maximum(local_maxima, floor))


def _add_european_stroke(glyph: Array, character: str, rng: "np.random.Generator") -> None:
    """Randomly draw an upstroke on a 1, or a crossbar on a 7, in place."""
    rows, columns = np.nonzero(glyph > 0.5)
    if len(rows) < MIN_VARIANT_PIXELS or rng.random() > EUROPEAN_VARIANT_PROBABILITY:
        return
    top = rows[0]
    height = rows[-1] - top
    # The pen width is estimated as the glyph's area over the length of its strokes.
    stroke_length = height + np.ptp(columns) if character == "7" else height
    pen_width = min(
        VARIANT_WIDTH_FACTOR * len(rows) / (stroke_length + 1), height / MAX_VARIANT_WIDTH_DIVISOR
    )
    if character == "1":
        tip_x = columns[rows <= top + 1].mean()
        lean = max(0, columns[0] - columns[-1])
        drop = rng.uniform(*UPSTROKE_DROP_RANGE)
        reach = drop * rng.uniform(*UPSTROKE_SLANT_RANGE)
        end = Point(tip_x - reach * height - drop * lean, top + 1 + drop * height)
        draw_stroke(glyph, Point(tip_x, top + 1), end, pen_width)
        return
    y = int(top + height * rng.uniform(*CROSSBAR_POSITION_RANGE))
    stem_columns = columns[rows == y]
    if len(stem_columns):
        x = stem_columns[-1] - pen_width / 2
        left = height * rng.uniform(*CROSSBAR_LEFT_RANGE)
        right = height * rng.uniform(*CROSSBAR_RIGHT_RANGE)
        rise = height * rng.uniform(*CROSSBAR_RISE_RANGE)
        draw_stroke(glyph, Point(x - left, y + rise / 2), Point(x + right, y - rise / 2), pen_width)
