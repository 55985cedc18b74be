"""Detection of a constant background that is brighter than part of the tissue, as z-score normalization leaves it."""

import numpy as np

_MIN_BORDER_FRACTION = 0.5  # of the border pixels that have the background value
_MIN_TISSUE_FRACTION = 0.02  # of the other pixels that are darker than the background, and that are brighter
_STRIDE = 2


def _find_border_value(slices: np.ndarray) -> np.generic | None:
    """Return the value of most pixels on the edges of `slices` (S, H, W), or None if there is none."""
    edges = (slices[:, 0], slices[:, -1], slices[:, :, 0], slices[:, :, -1])
    border_values = np.sort(np.concatenate(edges, axis=None))
    median = border_values[len(border_values) // 2]
    return median if np.mean(border_values == median) > _MIN_BORDER_FRACTION else None


def find_gray_background(slices: np.ndarray) -> np.ndarray | None:
    """Return the mask of a constant background in `slices` (S, H, W) that would scale to gray, or None.

    In a 2D image of integers only zero qualifies, because other values are the page around a screenshot or figure.
    """
    is_float = slices.dtype.kind == "f"
    if len(slices) == 1 and slices.dtype.kind in "bu":
        return None
    background_value = _find_border_value(slices)
    if background_value is None or (len(slices) == 1 and not is_float and background_value != 0):
        return None
    subsampled = slices[:, ::_STRIDE, ::_STRIDE]
    darker_count = np.count_nonzero(subsampled < background_value)
    if not darker_count:
        return None
    brighter_count = np.count_nonzero(subsampled > background_value)
    if min(darker_count, brighter_count) < _MIN_TISSUE_FRACTION * (darker_count + brighter_count):
        return None

    from scipy.ndimage import binary_fill_holes

    # Tissue can have the background's value too, but it is enclosed by other values.
    return np.stack([~binary_fill_holes(image != background_value) for image in slices])
