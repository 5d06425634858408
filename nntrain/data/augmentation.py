"""Random augmentation of training images.

All geometric transforms are composed into one resampling. The source coordinate of each output
pixel is a linear combination of fixed basis functions: the pixel's row, its column, a constant,
and for elastic distortion a smooth bump around each control point. A sample's transform is thus a
few coefficients, and one matrix product gives the coordinates for a whole shard.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from pydantic import Field
from typing_extensions import override

from nntrain.utils.arrays import Array, Shape
from nntrain.utils.rng import RandomStream, create_rng
from nntrain.utils.settings import Fraction, Settings

# Control points per side of the elastic grid. More points give a less smooth warp.
ELASTIC_GRID_SIZE = 5
# Estimated multiply-adds per image value, from which the shard count is chosen.
AUGMENTATION_COST_PER_VALUE = 250

# Layout of a sample's noise: the affine parameters, the brightness, then the control points.
AFFINE_NOISE = slice(0, 7)
BRIGHTNESS_NOISE = 7
ELASTIC_NOISE = slice(8, None)


class Augmentation(Settings):
    """The `augment` section: the magnitude of each transform. It is falsy if all are off.

    Attributes:
        rotate: Maximum rotation in either direction, in degrees.
        scale: Maximum relative change of size and aspect ratio.
        shear: Maximum horizontal slope.
        shift: Maximum translation, as a fraction of the image's side.
        elastic: Standard deviation of a smooth warp, as a fraction of the image's side.
        brightness: Maximum relative change of brightness.
        lighting: Maximum relative brightness gradient, across the image and across its tones.
        flip: Whether half of the images are mirrored horizontally.
    """

    rotate: Annotated[float, Field(strict=True, ge=0, le=180)] = 0
    scale: Fraction = 0
    shear: Fraction = 0
    shift: Fraction = 0
    elastic: Fraction = 0
    brightness: Fraction = 0
    lighting: Fraction = 0
    flip: bool = False

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @override
    def to_config(self) -> Any:
        return self.to_dict() if self else False


class AugmentationParameters(NamedTuple):
    """The random transforms of one batch.

    Attributes:
        coefficients: `[2, samples, basis functions]`, for the source row and the source column.
        brightness: `[samples]`, a factor.
        lighting: `[samples, 3]`: the vertical, horizontal and tonal gradient. None if it is off.
    """

    coefficients: Array
    brightness: Array
    lighting: Array | None


class Augmenter:
    """Samples and applies random transforms for images of one shape.

    Args:
        augmentation: The magnitudes of the transforms.
        shape: `(height, width, channels)` of the images.
        dtype: Floating-point type of the augmented images.
    """

    def __init__(self, augmentation: Augmentation, shape: Shape, dtype: DTypeLike) -> None:
        self._augmentation = augmentation
        self._shape = shape
        self._dtype = dtype
        height, width = shape[:2]
        self._center = (np.array([height, width]) - 1) / 2
        offsets = np.mgrid[:height, :width].reshape(2, -1) - self._center[:, None]
        basis = [offsets, np.ones((1, height * width))]
        if augmentation.elastic:
            basis.append(np.kron(_compute_elastic_basis(height), _compute_elastic_basis(width)))
        self._basis = np.vstack(basis).astype(dtype)
        self._normalized_offsets = (offsets / self._center.clip(1)[:, None]).astype(dtype)

    def sample_parameters(self, sample_count: int, seed: int, step: int) -> AugmentationParameters:
        """Sample the transforms of the batch of training step `step`."""
        augmentation = self._augmentation
        rng = create_rng(seed, RandomStream.AUGMENT, step)
        noise_count = 2 * len(self._basis) + 2
        noise = rng.random((sample_count, noise_count), np.float32) * 2 - 1  # From -1 to 1.
        lighting = None
        if augmentation.lighting:
            lighting = augmentation.lighting * (rng.random((sample_count, 3), np.float32) * 2 - 1)
        brightness = 1 + augmentation.brightness * noise[:, BRIGHTNESS_NOISE]
        return AugmentationParameters(self.compute_coefficients(noise), brightness, lighting)

    def compute_coefficients(self, noise: Array) -> Array:
        """Convert noise to the coefficients of the geometric transforms.

        Args:
            noise: `[samples, 2 * basis functions + 2]`, from -1 to 1.

        Returns:
            `[2, samples, basis functions]`.
        """
        augmentation = self._augmentation
        sides = np.array(self._shape[:2], float)
        affine_noise = noise[:, AFFINE_NOISE].T.astype(float)
        rotation, size, aspect, shear, row_shift, column_shift, flip = affine_noise

        angle = math.radians(augmentation.rotate) * rotation
        cos = np.cos(angle)
        sin = np.sin(angle)
        slope = augmentation.shear * shear
        # The two axes have `size` in common, so the size varies more than the aspect ratio.
        row_scale = 1 + augmentation.scale * size
        column_scale = 1 + augmentation.scale * (size + aspect) / 2
        if augmentation.flip:
            column_scale = np.copysign(column_scale, flip)
        translation = augmentation.shift * sides[:, None] * (row_shift, column_shift)

        coefficients = np.empty((2, len(noise), len(self._basis)), self._dtype)
        coefficients[0, :, 0] = cos * row_scale
        coefficients[0, :, 1] = -sin * column_scale
        coefficients[1, :, 0] = (sin + slope * cos) * row_scale
        coefficients[1, :, 1] = (cos - slope * sin) * column_scale
        coefficients[:, :, 2] = self._center[:, None] + translation
        if augmentation.elastic:
            # Uniform noise from -1 to 1 has a standard deviation of 1 / sqrt(3).
            amplitude = math.sqrt(3) * augmentation.elastic * sides
            displacements = noise[:, ELASTIC_NOISE].reshape(len(noise), 2, -1).swapaxes(0, 1)
            coefficients[:, :, 3:] = displacements * amplitude[:, None, None]
        return coefficients

    def apply(self, images: Array, parameters: AugmentationParameters, shard: slice) -> Array:
        """Return augmented copies of one shard's images.

        Args:
            images: `[shard samples, height, width, channels]`.
            parameters: The transforms of the whole batch.
            shard: The position of `images` in the batch.
        """
        augmented = self.resample(images, parameters.coefficients[:, shard])
        if self._augmentation.brightness:
            augmented *= parameters.brightness[shard, None, None, None]
        if parameters.lighting is not None:
            lighting = parameters.lighting[shard]
            peaks = abs(augmented).max((1, 2, 3), keepdims=True)
            darkness = 1 - abs(augmented) / (peaks + 1e-30)
            spatial_gain = lighting[:, :2] @ self._normalized_offsets
            spatial_gain = spatial_gain.reshape(*augmented.shape[:3], 1)
            augmented *= 1 + spatial_gain + 2 * lighting[:, 2, None, None, None] * darkness
        return augmented

    def resample(self, images: Array, coefficients: Array) -> Array:
        """Apply only the geometric transforms, given by `compute_coefficients`."""
        return sample_bilinear(images, coefficients @ self._basis, self._shape[:2])


def sample_bilinear(images: Array, coordinates: Array, output_size: Shape) -> Array:
    """Interpolate images at fractional coordinates, replicating their edges.

    Args:
        images: `[samples, height, width, channels]`.
        coordinates: `[2, samples, output pixels]`: source rows and columns. It is overwritten.
        output_size: `(output height, output width)`.

    Returns:
        `[samples, output height, output width, channels]`, with the dtype of `coordinates`.
    """
    sample_count, height, width, channel_count = images.shape
    pixel_count = sample_count * height * width
    dtype = coordinates.dtype
    coordinates[0].clip(0, height - 1, coordinates[0])
    coordinates[1].clip(0, width - 1, coordinates[1])

    # Split each coordinate into the flat index of its top-left neighbor and a fractional part.
    corners = np.floor(coordinates)
    coordinates -= corners
    row_weights, column_weights = coordinates
    corners[0] *= width
    corners[0] += corners[1]
    indices = corners[0].astype(np.intp)
    indices += np.arange(0, pixel_count, height * width)[:, None]

    # A neighbor beyond the edge has weight zero, so the padding only keeps its index in range.
    channels = np.zeros((channel_count, pixel_count + width + 1), dtype)
    channels[:, :pixel_count] = images.reshape(-1, channel_count).T
    output = np.empty((channel_count, *indices.shape), dtype)
    top_left, top, bottom_left = np.empty((3, *indices.shape), dtype)
    for channel, bottom in zip(channels, output, strict=True):
        neighbors = ((top_left, 0), (top, 1), (bottom_left, width), (bottom, width + 1))
        for neighbor, offset in neighbors:
            channel[offset:].take(indices, out=neighbor, mode="wrap")
        _interpolate_in_place(top_left, top, column_weights)
        _interpolate_in_place(bottom_left, bottom, column_weights)
        _interpolate_in_place(top, bottom, row_weights)
    return np.moveaxis(output.reshape(channel_count, sample_count, *output_size), 0, 3)


def _interpolate_in_place(start: Array, end: Array, weight: Array) -> None:
    """Overwrite `end` with `start + weight * (end - start)`."""
    end -= start
    end *= weight
    end += start


def _compute_elastic_basis(pixel_count: int) -> Array:
    """Return a Gaussian bump for each control point along one axis: `[control points, pixels]`.

    Each column has unit norm, so that the displacement has the same variance at every pixel.
    """
    positions = np.linspace(0, ELASTIC_GRID_SIZE - 1, pixel_count)
    offsets = positions - np.arange(ELASTIC_GRID_SIZE)[:, None]  # [grid points, pixels]
    bumps = np.exp(-2 * offsets**2)  # Gaussians with a standard deviation of half a grid cell.
    return np.asarray(bumps / np.sqrt((bumps**2).sum(axis=0)))
