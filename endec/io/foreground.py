"""Measurement of the foreground area of each slice of a volume."""

import numpy as np

# Relative to the largest foreground area in the volume. A slice with less shows only the vertex or background.
MIN_FOREGROUND_FRACTION = 0.25
_INTENSITY_PERCENTILES = (1, 99.5)
_PERCENTILE_STRIDE = 4
_RELATIVE_FOREGROUND_THRESHOLD = 0.15  # of the range between the two percentiles


def compute_foreground_fractions(slices: np.ndarray, *, stride: int) -> np.ndarray:
    """Compute the foreground fraction (S,) of `slices` (S, H, W), sampling every `stride`-th row and column."""
    subsampled = slices[:, ::_PERCENTILE_STRIDE, ::_PERCENTILE_STRIDE]
    background_intensity, peak_intensity = np.percentile(subsampled, _INTENSITY_PERCENTILES)
    threshold = background_intensity + _RELATIVE_FOREGROUND_THRESHOLD * (peak_intensity - background_intensity)
    return (slices[:, ::stride, ::stride] > threshold).mean(axis=(1, 2))
