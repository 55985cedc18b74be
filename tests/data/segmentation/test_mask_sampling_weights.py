import numpy as np
import pandas as pd
import pytest

from endec.data.segmentation.mask_sampling import compute_mask_sampling_weights, subsample_volume_slices

FIRST_VOLUME_ROW = 44


@pytest.fixture
def mixed_samples():
    """Tumor images with and without masks, one normal image, and a normal volume of 120 slices."""
    rows = [
        *(("glioma", "mask.png", None, i, i // 10) for i in range(40)),
        ("meningioma", "mask.png", None, 40, 4),
        ("glioma", "", None, 0, 0),  # a duplicate of an image that has a mask
        ("glioma", "", None, 41, 5),
        ("normal", "", None, 42, 6),
        *(("normal", "", i, 100 + i, 7) for i in range(120)),
    ]
    samples = pd.DataFrame(rows, columns=["label", "mask", "slice", "duplicate_id", "group"])
    return samples.assign(path=samples.index.where(samples["slice"].isna(), -1), is_augmented_copy=False)


def test_compute_mask_sampling_weights_limits_volume_fraction(mixed_samples):
    weights = compute_mask_sampling_weights(mixed_samples)
    fractions = np.add.reduceat(weights / weights.sum(), [0, 40, 41, 42, 43, FIRST_VOLUME_ROW])
    assert fractions == pytest.approx([0.357, 0.223, 0, 0.08, 0.17, 0.17], abs=1e-3)


def test_subsample_volume_slices_affects_only_volumes(mixed_samples):
    is_selected = subsample_volume_slices(mixed_samples)
    assert is_selected[:FIRST_VOLUME_ROW].all()
    assert is_selected[FIRST_VOLUME_ROW:].sum() == 12
