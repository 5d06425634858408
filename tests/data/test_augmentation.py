"""Random image transforms."""

import numpy as np
import pytest

import nntrain
from nntrain.data.augmentation import Augmentation, Augmenter
from tests.support.configs import create_tiny_config
from tests.support.data import load_digits

IMAGES = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
NOISE_COLUMNS = (
    "rotation",
    "size",
    "aspect",
    "shear",
    "row_shift",
    "column_shift",
    "flip",
    "brightness",
)


def transform_images(images, augmentation, **noise):
    """Apply the geometric transforms with the given noise values, and zero for the others."""
    augmenter = Augmenter(augmentation, images.shape[1:], np.float64)
    noise_row = [noise.get(column, 0) for column in NOISE_COLUMNS]
    coefficients = augmenter.compute_coefficients(np.array([noise_row] * len(images)))
    return augmenter.resample(images, coefficients)


@pytest.mark.parametrize("shape", [(8, 8, 3), (5, 7, 1), (1, 4, 2)])
def test_zero_magnitude_is_identity(shape):
    images = IMAGES[:, : shape[0], : shape[1], : shape[2]]
    augmenter = Augmenter(Augmentation(), shape, np.float32)
    parameters = augmenter.sample_parameters(3, seed=0, step=0)
    assert (augmenter.apply(images, parameters, slice(None)) == images).all()


def test_shift_moves_pixels_and_replicates_edge():
    images = IMAGES[:, :4]
    shifted = transform_images(images, Augmentation(shift=0.25), row_shift=1, column_shift=-1)
    assert (shifted[:, :-1, 2:] == images[:, 1:, :-2]).all()
    assert (shifted[:, :-1, 0] == images[:, 1:, 0]).all()


def test_half_pixel_shift_averages_neighbors():
    images = IMAGES[:, :4]
    shifted = transform_images(images, Augmentation(shift=1 / 16), column_shift=1)
    np.testing.assert_allclose(shifted[:, :, :-1], images[:, :, :-1] / 2 + images[:, :, 1:] / 2)


def test_quarter_rotation_and_flip_are_exact():
    rotated = transform_images(IMAGES, Augmentation(rotate=90), rotation=-1)
    np.testing.assert_allclose(rotated, np.rot90(IMAGES, 1, (1, 2)), atol=1e-9)
    flipped = transform_images(IMAGES, Augmentation(flip=True), flip=-1)
    assert (flipped == IMAGES[:, :, ::-1]).all()


def test_elastic_displacement_is_fraction_of_side():
    ramps = np.broadcast_to(np.arange(40.0)[:, None, None], (500, 40, 40, 1))
    augmenter = Augmenter(Augmentation(elastic=0.02), (40, 40, 1), np.float64)
    parameters = augmenter.sample_parameters(500, seed=0, step=0)
    displacements = augmenter.apply(ramps, parameters, slice(None)) - ramps
    assert displacements[:, 5:-5].std() == pytest.approx(0.8, rel=0.05)


def test_lighting_is_linear_and_leaves_geometry_unchanged():
    with_lighting = Augmenter(Augmentation(rotate=5, lighting=0.2), (9, 9, 1), float)
    without_lighting = Augmenter(Augmentation(rotate=5, lighting=0), (9, 9, 1), float)
    parameters = with_lighting.sample_parameters(50, seed=0, step=0)
    expected = without_lighting.sample_parameters(50, seed=0, step=0)
    assert (parameters.coefficients == expected.coefficients).all()
    images = with_lighting.apply(np.full((50, 9, 9, 1), 100), parameters, slice(None))[..., 0]
    np.testing.assert_allclose(images + images[:, ::-1, ::-1], 200, atol=1e-3)
    assert 115 < images[:, 4].max() <= 120


def test_fit_does_not_flip_glyphs_by_default():
    letters_b = load_digits(600)[0][360:420]  # Sixes, which resemble the letter b.
    images = np.concatenate([letters_b, letters_b[:, :, ::-1]])
    data = {"train": (images, np.repeat(["b", "d"], 60))}
    run = nntrain.fit(create_tiny_config(train={"steps": 200}, data=data))
    augmentation = nntrain.load(run).metadata.config["augment"]
    assert augmentation["rotate"]
    assert not augmentation["flip"]
    assert run.metrics["test"]["accuracy"] > 0.9


def test_fit_does_not_augment_held_out_data():
    plain_run = nntrain.fit(create_tiny_config(train={"steps": 0}, augment=False))
    augmented_run = nntrain.fit(create_tiny_config(train={"steps": 0}, augment={"rotate": 180}))
    assert plain_run.metrics == augmented_run.metrics
