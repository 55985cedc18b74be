"""Rejection of masks that cannot mark a tumor because they cover the background around the head."""

import numpy as np

_INTENSITY_PERCENTILES = (1, 99.5)
_STRIDE = 2
_RELATIVE_BACKGROUND_THRESHOLD = 0.1  # of the range between the two percentiles
_MIN_BACKGROUND_FRACTION = 0.05  # an image with less is a patch from inside the head
_MAX_COVERED_BACKGROUND_FRACTION = 0.5
_MAX_MASK_FRACTION_IN_BACKGROUND = 0.8
_IN_PLANE_STRUCTURE = np.array([[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], bool)


def _is_covering_background(mask: np.ndarray, is_background: np.ndarray) -> bool:
    """Return whether `mask` covers most of the background, or lies almost entirely in it."""
    overlap_count = np.count_nonzero(mask & is_background)
    max_overlap_count = min(
        _MAX_COVERED_BACKGROUND_FRACTION * np.count_nonzero(is_background),
        _MAX_MASK_FRACTION_IN_BACKGROUND * np.count_nonzero(mask),
    )
    return bool(overlap_count > max_overlap_count and is_background.mean() >= _MIN_BACKGROUND_FRACTION)


def check_plausible_mask(mask: np.ndarray, slices: np.ndarray) -> None:
    """Raise `ValueError` if `mask` covers its entire image or the air around the head; both are (S, H, W)."""
    if mask.all():
        raise ValueError("the mask covers the entire image; its background must be 0")
    slices = slices[:, ::_STRIDE, ::_STRIDE]
    mask = mask[:, ::_STRIDE, ::_STRIDE]
    has_mask = mask.any(axis=(1, 2))
    if not has_mask.any():
        return
    low, high = np.percentile(slices, _INTENSITY_PERCENTILES)
    is_dark = slices[has_mask] < low + _RELATIVE_BACKGROUND_THRESHOLD * (high - low)
    if not _is_covering_background(mask[has_mask], is_dark):
        return
    from scipy import ndimage

    # A dark region inside the head may be a cyst or a resection cavity.
    is_background = ~ndimage.binary_fill_holes(~is_dark, _IN_PLANE_STRUCTURE)
    if _is_covering_background(mask[has_mask], is_background):
        raise ValueError("the mask covers the air around the head; it is inverted, misplaced or of another image")
