import tracemalloc

import numpy as np
import pytest
import torch
from scipy import ndimage

from endec.inference.inputs import InputSlice
from endec.inference.lesion_components import find_lesions
from endec.inference.prediction import Prediction, Status
from endec.inference.volume_aggregation import aggregate_slice_predictions

IMAGE_SIZE = 224
FLOAT_MAP_BYTES = 4 * IMAGE_SIZE**2


def find_reference_lesions(probability_maps, min_slice_count):
    """Apply the documented rule to the complete 3D array. Return the mask and the areas of the main lesion."""
    if min_slice_count > 1:
        probability_maps = ndimage.correlate1d(probability_maps, [0.2, 0.6, 0.2], axis=0, mode="nearest")
    labels, _ = ndimage.label(probability_maps >= 0.65)
    voxel_weights = -np.log1p(-np.minimum(probability_maps, 0.999))
    weights = np.zeros(labels.max() + 1)
    for label, (slice_range, *_) in enumerate(ndimage.find_objects(labels), start=1):
        if slice_range.stop - slice_range.start >= min_slice_count:
            weights[label] = voxel_weights[labels == label].sum()
    predicted_mask = (weights > 0.25 * weights.max())[labels]
    return predicted_mask, (predicted_mask & (labels == weights.argmax())).sum((1, 2))


@pytest.mark.parametrize("seed", range(30))
def test_find_lesions_matches_3d_labeling(seed):
    rng = np.random.default_rng(seed)
    noise = ndimage.gaussian_filter(rng.normal(size=(rng.integers(1, 20), 24, 24)), rng.uniform(0.5, 2))
    probability_maps = (1 / (1 + np.exp(rng.uniform(0, 8) - 4 * noise / noise.std()))).astype(np.float32)
    probability_maps[rng.random(len(probability_maps)) < 0.15] = 0
    min_slice_count = rng.integers(1, 5)
    expected_mask, expected_areas = find_reference_lesions(probability_maps, min_slice_count)
    lesions = find_lesions(iter(probability_maps), probability_maps.shape, min_slice_count)
    np.testing.assert_array_equal(lesions.predicted_mask, expected_mask)
    np.testing.assert_array_equal(lesions.main_lesion_areas, expected_areas)


def measure_aggregation_bytes(slice_count):
    """Return the peak allocation of aggregating a volume with a tumor on every slice."""
    pixels = np.pad(np.full((IMAGE_SIZE - 40,) * 2, 100, np.uint8), 20)
    logits = torch.nn.functional.pad(torch.full((8, 8), 5.0), (24,) * 4, value=-5)
    predictions = [
        Prediction(
            InputSlice("v.nii", index, pixels, volume_path="v.nii"),
            Status.OK,
            label="glioma",
            probabilities={"glioma": 0.99, "normal": 0.01},
            segmentation_logits=logits,
        )
        for index in range(slice_count)
    ]
    tracemalloc.start()
    try:
        aggregate_slice_predictions(predictions)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_volume_aggregation_does_not_retain_probability_maps():
    bytes_per_slice = (measure_aggregation_bytes(140) - measure_aggregation_bytes(40)) / 100
    assert bytes_per_slice < FLOAT_MAP_BYTES / 3  # The boolean mask, which is a result, takes a quarter.
