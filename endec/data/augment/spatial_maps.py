"""Noise and distance maps for the transforms that synthesize or modify tumors."""

import cv2
import numpy as np

DISTANCE_MAP_SIZE = 56
STATISTICS_STRIDE = 4  # intensity statistics are computed from every fourth row and column

_FOREGROUND_PERCENTILES = (10, 90)
_FOREGROUND_THRESHOLD = 0.3  # of the range between `_FOREGROUND_PERCENTILES`
_BRAIN_WEIGHT_SLOPE = 12


def generate_smooth_noise(rng: np.random.Generator, size: int, grid_size: int) -> np.ndarray:
    """Upsample a (grid_size, grid_size) standard normal sample to shape (size, size)."""
    coarse_noise = rng.standard_normal((grid_size, grid_size), np.float32)
    return cv2.resize(coarse_noise, (size, size), interpolation=cv2.INTER_CUBIC)


def compute_distance_map(image: np.ndarray) -> np.ndarray:
    """Compute the depth inside the convex hull of the foreground, scaled to [0, 1], at `DISTANCE_MAP_SIZE`."""
    thumbnail = cv2.resize(image, (DISTANCE_MAP_SIZE, DISTANCE_MAP_SIZE), interpolation=cv2.INTER_AREA)
    thumbnail = cv2.medianBlur(thumbnail, ksize=3)
    low, high = np.percentile(thumbnail, _FOREGROUND_PERCENTILES)
    foreground_points = np.argwhere(thumbnail >= low + _FOREGROUND_THRESHOLD * (high - low))[:, ::-1].astype(np.int32)
    # A border of one pixel provides background for a foreground that fills the image.
    hull_mask = np.zeros((DISTANCE_MAP_SIZE + 2, DISTANCE_MAP_SIZE + 2), np.uint8)
    cv2.fillConvexPoly(hull_mask, cv2.convexHull(foreground_points + 1), [1])
    distance_map = cv2.distanceTransform(hull_mask, cv2.DIST_L2, maskSize=3)[1:-1, 1:-1]
    return distance_map / distance_map.max()


def compute_brain_weights(distance_map: np.ndarray, size: int, skull_offset: float) -> np.ndarray:
    """Compute (size, size) weights that rise from 0 to 1 inside the skull. A larger `skull_offset` excludes more."""
    return cv2.resize(np.clip(distance_map * _BRAIN_WEIGHT_SLOPE - skull_offset, 0, 1), (size, size))


def sample_brain_intensities(image: np.ndarray, brain_weights: np.ndarray) -> np.ndarray:
    """Return the pixels of `image` inside the skull, subsampled by `STATISTICS_STRIDE`."""
    subsample = np.s_[::STATISTICS_STRIDE, ::STATISTICS_STRIDE]
    return image[subsample][brain_weights[subsample] > 0.5]
