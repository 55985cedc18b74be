"""Grayscale conversion, robust intensity scaling to uint8, and resizing."""

import numpy as np
from PIL import Image

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601, as in Pillow
_ALPHA_EPSILON = 1e-9
# The fraction of the values at each end that may be outliers. The remaining values span the percentile range.
_TAIL_FRACTION = 0.002
# Values beyond an empty interval of this size, relative to the range of the other values, are outliers.
_OUTLIER_GAP_RATIO = 0.5
# MR intensities are rarely negative, so a much smaller gap identifies padding if it is the only negative value.
_NEGATIVE_PADDING_GAP_RATIO = 0.02
_MIN_FRACTION_INSIDE_WINDOW = 0.9
# In 8-bit MR images, the full range is at most about this multiple of the percentile range.
_MAX_UNCLIPPED_RANGE_RATIO = 2.25
_FULLY_CLIPPED_RANGE_RATIO = 3


def rgb_to_grayscale(rgb: np.ndarray) -> np.ndarray:
    """Convert RGB or RGBA values of shape (..., 3) or (..., 4) to luma, compositing transparency onto black."""
    gray = rgb[..., :3] @ _LUMA_WEIGHTS
    if rgb.shape[-1] == 4:
        alpha = rgb[..., 3]
        gray *= alpha / max(float(alpha.max()), _ALPHA_EPSILON)
    if rgb.dtype == np.uint8:
        return np.rint(gray).astype(np.uint8)
    return gray


def _remove_padding_values(sorted_values: np.ndarray) -> np.ndarray:
    """Remove an isolated negative minimum, which is padding, and an isolated maximum, which is burned-in text."""
    inner_start = np.searchsorted(sorted_values, sorted_values[0], "right")
    inner_stop = np.searchsorted(sorted_values, sorted_values[-1])
    inner_values = sorted_values[inner_start:inner_stop]  # all values except the two extremes
    if not inner_values.size or inner_values[0] == inner_values[-1]:
        return sorted_values
    inner_min = float(inner_values[0])
    inner_max = float(inner_values[-1])

    gap_ratio = _NEGATIVE_PADDING_GAP_RATIO if inner_min >= 0 else _OUTLIER_GAP_RATIO
    minimum = float(sorted_values[0])
    start = inner_start if minimum < 0 and inner_min - minimum > gap_ratio * (inner_max - inner_min) else 0
    if float(sorted_values[-1]) - inner_max > inner_max - float(sorted_values[start]):
        return sorted_values[start:inner_stop]
    return sorted_values[start:]


def _find_last_inlier(tail: np.ndarray, max_gap: float) -> float:
    """Return the last value before the first gap wider than `max_gap` in `tail`, which is ordered outward."""
    gap_indices = np.flatnonzero(np.abs(np.diff(tail.astype(float))) > max_gap)
    return float(tail[gap_indices[0] if gap_indices.size else -1])


def compute_intensity_range(sorted_values: np.ndarray, window_max: float | None = None) -> tuple[float, float]:
    """Compute the intensities that map to 0 and 255, given all finite values in ascending order.

    They are the minimum and maximum unless those are outliers, so that a high-bit-depth copy of an 8-bit image scales
    back to that image. `window_max` from a header is used unless it would clip more than a tenth of the values.
    """
    sorted_values = _remove_padding_values(sorted_values)
    tail_length = int(_TAIL_FRACTION * len(sorted_values)) + 1
    lower_percentile = float(sorted_values[tail_length - 1])
    upper_percentile = float(sorted_values[-tail_length])
    if lower_percentile == upper_percentile:
        return float(sorted_values[0]), float(sorted_values[-1])

    max_gap = _OUTLIER_GAP_RATIO * (upper_percentile - lower_percentile)
    lower_bound = _find_last_inlier(sorted_values[:tail_length][::-1], max_gap)
    upper_bound = _find_last_inlier(sorted_values[-tail_length:], max_gap)
    if window_max is not None:
        window_quantile = sorted_values[int(_MIN_FRACTION_INSIDE_WINDOW * len(sorted_values))]
        if window_quantile <= window_max and lower_bound < window_max < upper_bound:
            return lower_bound, window_max

    # A longer bright tail is fat or vessels. Clipping increases continuously with its length, so that similar images
    # never differ by a step in brightness.
    range_ratio = (upper_bound - lower_bound) / (upper_percentile - lower_bound)
    if range_ratio > _MAX_UNCLIPPED_RANGE_RATIO:
        clipped_ratio = np.interp(
            range_ratio, [_MAX_UNCLIPPED_RANGE_RATIO, _FULLY_CLIPPED_RANGE_RATIO], [_MAX_UNCLIPPED_RANGE_RATIO, 1]
        )
        upper_bound = lower_bound + (upper_percentile - lower_bound) * float(clipped_ratio)
    return lower_bound, upper_bound


def _sort_finite_values(slices: np.ndarray, padding_mask: np.ndarray | None) -> np.ndarray:
    """Return the finite values of `slices` outside `padding_mask` as float32 in ascending order."""
    if padding_mask is not None and not padding_mask.all():
        slices = slices[~padding_mask]
    values = slices.astype(np.float32).ravel("K")
    values.sort()  # NaN sorts last
    infinity = np.float32(np.inf)
    finite_values = values[np.searchsorted(values, -infinity, "right") : np.searchsorted(values, infinity)]
    if not finite_values.size:
        raise ValueError("the image has no finite values")
    return finite_values


def to_uint8(slices: np.ndarray, padding_mask: np.ndarray | None = None, window_max: float | None = None) -> np.ndarray:
    """Scale `slices` (S, H, W) to uint8 with one intensity range, and set padding to 0; uint8 input is unchanged."""
    if slices.dtype == np.uint8:
        return np.ascontiguousarray(slices)
    intensity_range = compute_intensity_range(_sort_finite_values(slices, padding_mask), window_max)
    lower_bound, upper_bound = np.array(intensity_range, np.float32)
    scale = 255 / (upper_bound - lower_bound) if upper_bound > lower_bound else 0
    scaled_slices = np.empty(slices.shape, np.uint8)
    for index, image in enumerate(slices):  # per slice, to avoid a second float32 copy of a large volume
        values = np.nan_to_num(image.astype(np.float32), copy=False, nan=lower_bound)
        scaled_slices[index] = np.rint((values.clip(lower_bound, upper_bound) - lower_bound) * scale)
    if padding_mask is not None:
        scaled_slices[padding_mask] = 0
    return scaled_slices


def resize_image(image: np.ndarray, size: int) -> np.ndarray:
    """Stretch `image` (H, W) to (size, size) as in the papers, with antialiased bilinear filtering that ONNX has."""
    if image.shape == (size, size):
        return image
    # Each pass rounds its output, and the order of the passes differs between Pillow releases. This is the order of
    # Pillow 13, which resamples a tall image vertically first.
    height, width = image.shape
    is_vertical_first = height - size > max(0, 2 * (width - size))
    intermediate_size = (width, size) if is_vertical_first else (size, height)
    intermediate = Image.fromarray(image).resize(intermediate_size, Image.Resampling.BILINEAR)
    return np.asarray(intermediate.resize((size, size), Image.Resampling.BILINEAR))
