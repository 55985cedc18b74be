"""The evidence for a tumor in a volume, from the predictions for its slices.

Most slices of a head with a tumor show none, so a majority vote would miss it. The evidence is instead the strongest
detection that persists over adjacent slices. A false positive on one slice is ignored, and any number of normal slices
leaves a detection unchanged.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from endec.inference.prediction import Prediction

TUMOR_THRESHOLD = 0.5

_MAX_UNSEGMENTED_PROBABILITY = 0.49  # Below `TUMOR_THRESHOLD`: a volume without a segmented lesion is normal.
_MIN_SLICE_COUNT = 6  # In a volume with fewer foreground slices, a detection on one slice counts.
_MIN_SLICE_FRACTION = 0.05  # The fraction of the foreground slices that a detection must span.
_MIN_WINDOW_LENGTH = 2


class TumorEvidence(NamedTuple):
    """The evidence for a tumor in a volume of S slices.

    Attributes:
        probability: The probability that the volume contains a tumor.
        slice_weights: The (S,) weight of each slice in the vote on the tumor type.
        predicted_mask: The (S, size, size) boolean mask of all lesions, or None without a segmentation head.
    """

    probability: float
    slice_weights: np.ndarray
    predicted_mask: np.ndarray | None


def _compute_window_length(foreground_slice_count: int) -> int:
    """Return the number of adjacent slices that a detection must span."""
    if foreground_slice_count < _MIN_SLICE_COUNT:
        return 1
    return max(_MIN_WINDOW_LENGTH, round(_MIN_SLICE_FRACTION * foreground_slice_count))


def _find_best_window(probabilities: np.ndarray, window_length: int) -> tuple[float, int]:
    """Return the highest probability that `window_length` adjacent slices all reach, and the index of the first."""
    window_minima = np.lib.stride_tricks.sliding_window_view(probabilities, window_length).min(1)
    return float(window_minima.max()), int(window_minima.argmax())


def _compute_classification_evidence(tumor_probabilities: np.ndarray, window_length: int) -> TumorEvidence:
    """Compute the evidence from the (S,) `tumor_probabilities` alone. The run of slices at the best window votes."""
    from scipy import ndimage

    probability, start_index = _find_best_window(tumor_probabilities, window_length)
    run_labels, _ = ndimage.label(tumor_probabilities >= min(probability, TUMOR_THRESHOLD))
    slice_weights = np.where(run_labels == run_labels[start_index], tumor_probabilities, 0)
    return TumorEvidence(probability, slice_weights, None)


def _compute_segmentation_evidence(
    predictions: Sequence[Prediction], has_foreground: np.ndarray, tumor_probabilities: np.ndarray, window_length: int
) -> TumorEvidence:
    """Compute the evidence from the heaviest lesion in the probability maps. Its slices vote by area."""
    from endec.inference.lesion_components import find_lesions  # Only a volume needs SciPy.

    empty_map = np.zeros_like(predictions[0].source.pixels, np.float32)
    probability_maps = (
        np.asarray(prediction.probability_map) if is_foreground else empty_map
        for prediction, is_foreground in zip(predictions, has_foreground, strict=True)
    )
    lesions = find_lesions(probability_maps, (len(predictions), *empty_map.shape), window_length)
    if not lesions.main_lesion_areas.any():
        probability, _ = _find_best_window(tumor_probabilities, window_length)
        probability = min(probability, _MAX_UNSEGMENTED_PROBABILITY)
        return TumorEvidence(probability, tumor_probabilities, lesions.predicted_mask)
    probability, _ = _find_best_window(np.where(lesions.main_lesion_areas > 0, tumor_probabilities, 0), window_length)
    return TumorEvidence(probability, lesions.main_lesion_areas, lesions.predicted_mask)


def compute_tumor_evidence(predictions: Sequence[Prediction], has_foreground: np.ndarray) -> TumorEvidence:
    """Compute the evidence from the ordered slice `predictions` for which the (S,) `has_foreground` is true."""
    window_length = _compute_window_length(int(has_foreground.sum()))
    if predictions[0].tumor_probability is None:  # The model has no class `normal`.
        tumor_probabilities = np.ones(len(predictions))
    else:
        tumor_probabilities = np.array([prediction.tumor_probability for prediction in predictions])
    tumor_probabilities[~has_foreground] = 0
    if predictions[0].segmentation_logits is None:
        return _compute_classification_evidence(tumor_probabilities, window_length)
    return _compute_segmentation_evidence(predictions, has_foreground, tumor_probabilities, window_length)
