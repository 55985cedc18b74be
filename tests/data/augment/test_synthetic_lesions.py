import numpy as np
import pytest
from helpers import CLASSES, make_phantom
from hypothesis import given
from hypothesis import strategies as st

from endec.data.augment.synthetic_lesions import LESION_TYPES, add_lesions, compute_class_ratio_shift, synthesize_lesion
from endec.io.intensity import resize_image


@given(st.integers(0, 1000), st.sampled_from(LESION_TYPES), st.sampled_from([150, 224]))
def test_synthesize_lesion_changes_region_inside_foreground(seed, lesion_type, size):
    image = resize_image(make_phantom(seed, "normal"), size)
    difference = abs(synthesize_lesion(image, lesion_type, np.random.default_rng(seed)).astype(int) - image)
    assert 0.001 < (difference > 20).mean() < 0.4
    assert not difference[:8, :8].any()
    assert not difference[-8:, -8:].any()


@pytest.mark.parametrize("stripe_offset", [None, 0, 100])
def test_synthesize_lesion_accepts_image_without_head(stripe_offset):
    image = np.zeros((224, 224), np.uint8)
    if stripe_offset is not None:
        image[stripe_offset : stripe_offset + 14, stripe_offset:] = 255
    assert synthesize_lesion(image, "glioma", np.random.default_rng(0)).shape == image.shape


@pytest.mark.parametrize(
    ("classes", "expected_classes"), [(CLASSES, {"glioma", "meningioma"}), (["normal", "tumor"], {"tumor"})]
)
def test_add_lesions_converts_only_normal_images(classes, expected_classes):
    original_images = np.stack([make_phantom(0, "normal")] * 80)
    original_targets = np.arange(80) % len(classes)
    images = original_images.copy()
    targets = original_targets.copy()
    add_lesions(images, targets, classes, 0.5, np.random.default_rng(0))
    is_changed = (images != original_images).any(axis=(1, 2))
    assert np.array_equal(is_changed, targets != original_targets)
    assert {classes[target] for target in original_targets[is_changed]} == {"normal"}
    assert {classes[target] for target in targets[is_changed]} == expected_classes


@pytest.mark.parametrize("classes", [CLASSES, ["normal", "tumor"]])
def test_compute_class_ratio_shift_matches_add_lesions(classes, monkeypatch):
    monkeypatch.setattr("endec.data.augment.synthetic_lesions.synthesize_lesion", lambda image, *_: image)
    class_counts = 2000 * np.arange(1, len(classes) + 1)
    targets = np.repeat(np.arange(len(classes)), class_counts)
    add_lesions(np.zeros(len(targets)), targets, classes, 0.4, np.random.default_rng(0))
    expected = compute_class_ratio_shift(class_counts, classes, 0.4)
    assert np.bincount(targets) / class_counts == pytest.approx(expected, abs=0.04)
