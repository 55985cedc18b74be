import numpy as np
import pytest
from helpers import make_phantom
from scipy import ndimage

from endec.data.augment import AugmentationPipeline

DISABLED_SETTINGS = {"mirror": False, "flip": False, "rotate": 0}


@pytest.fixture(scope="module")
def images():
    return np.stack([make_phantom(0)] * 12)


def test_augmentation_pipeline_is_identity_when_disabled(images):
    assert np.array_equal(AugmentationPipeline(**DISABLED_SETTINGS)(images, [0]), images)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("mirror", True),
        ("flip", True),
        ("rotate", 20),
        ("equalize", 0.5),
        ("zoom", 0.2),
        ("shift", 0.1),
        ("crop", 0.3),
        ("gamma", 0.3),
        ("restyle", 1),
    ],
)
def test_augmentation_pipeline_output_is_determined_by_seed(images, name, value):
    augment = AugmentationPipeline(**DISABLED_SETTINGS | {name: value})
    assert np.array_equal(augment(images, [1]), augment(images, [1]))
    assert not np.array_equal(augment(images, [1]), augment(images, [2]))


def test_augmentation_pipeline_samples_flips_independently():
    images = np.tile(np.uint8([[0, 1], [2, 3]]), (400, 1, 1))
    corner_values = AugmentationPipeline(mirror=True, flip=True)(images, [0])[:, 0, 0]
    assert np.bincount(corner_values, minlength=4) == pytest.approx([100] * 4, abs=30)


@pytest.mark.parametrize(
    "settings", [{"rotate": 36}, {"rotate": 180, "zoom": 0.5, "shift": 0.3}, {"zoom": 0.3, "shift": 0.3, "crop": 0.5}]
)
def test_random_affine_adds_no_black_border(settings):
    assert AugmentationPipeline(**settings)(np.full((100, 64, 64), 200, np.uint8), [0]).min() == 200


def test_random_affine_rotation_matches_scipy_with_reflected_border():
    image = ndimage.gaussian_filter(np.random.default_rng(0).uniform(-500, 755, (64, 64)), 3).astype(np.uint8)
    angles = np.arange(-80, 80, 0.25)
    expected = np.stack(
        [ndimage.rotate(image.astype(float), angle, reshape=False, order=1, mode="reflect") for angle in angles]
    )
    rotated_images = AugmentationPipeline(mirror=False, rotate=72)([image] * 60, [0])
    absolute_errors = [abs(expected - rotated_image).mean((1, 2)) for rotated_image in rotated_images]
    assert np.min(absolute_errors, axis=1).max() < 0.7
    sampled_angles = angles[np.argmin(absolute_errors, axis=1)]
    assert -72.3 < sampled_angles.min() < -55
    assert 55 < sampled_angles.max() < 72.3
