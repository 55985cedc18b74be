"""Operations that the mask-based transforms share. Images and masks are square uint8 arrays; a tumor pixel is 255."""

from typing import NamedTuple

import cv2
import numpy as np

from endec.data.augment.spatial_maps import compute_brain_weights, compute_distance_map, sample_brain_intensities

_UINT8_MASK_THRESHOLD = 128
_SKULL_OFFSET = 1.5
_MIN_TISSUE_INTENSITY = 8


class ImageMaskPair(NamedTuple):
    """An image and its tumor mask."""

    image: np.ndarray
    mask: np.ndarray


class BrainRegion(NamedTuple):
    """Weights in [0, 1] for the approximate region inside the skull, and the median intensity of that region."""

    weights: np.ndarray
    intensity: float


def estimate_brain_region(image: np.ndarray) -> BrainRegion:
    """Estimate the region of `image` inside the skull from the convex hull of its foreground."""
    weights = compute_brain_weights(compute_distance_map(image), len(image), _SKULL_OFFSET)
    median_intensity = float(np.median(sample_brain_intensities(image, weights)))
    return BrainRegion(weights, max(median_intensity, _MIN_TISSUE_INTENSITY))


def binarize_mask(mask: np.ndarray) -> np.ndarray:
    """Convert a uint8 mask, whose edges may be interpolated, to a boolean mask."""
    return mask >= _UINT8_MASK_THRESHOLD


def blur_mask(mask: np.ndarray, sigma: float) -> np.ndarray:
    """Convert a uint8 mask to float32 weights in [0, 1] with a Gaussian edge."""
    kernel_size = 2 * int(2 * sigma) + 3
    return cv2.GaussianBlur(mask.astype(np.float32) / 255, (kernel_size, kernel_size), sigma)


def to_uint8(image: np.ndarray) -> np.ndarray:
    """Round `image` and clip it to [0, 255]."""
    return cv2.convertScaleAbs(np.maximum(image, 0))
