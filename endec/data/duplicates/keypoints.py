"""An image's fingerprint, which is a small thumbnail, and its keypoint features.

Keypoints are the strongest bright and dark blobs at three scales. The descriptor of a keypoint's neighborhood is
invariant to translation, rotation and reflection, so even a cropped duplicate shares many descriptors with its source.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import cv2
import numpy as np

from endec.runtime.parallel import map_in_threads

INPUT_SIZE = 224  # The height and width of the images that are fingerprinted.
THUMBNAIL_SIZE = 64  # The height and width of a fingerprint.

# Detection runs on a pyramid of the fingerprint, with a fixed number of keypoints for each level's size.
_KEYPOINT_COUNT_BY_SIZE = {THUMBNAIL_SIZE: 36, 53: 26, 44: 18}
_DETECTION_SIGMA = 0.7
_MIN_RESPONSE = 0.01
_BORDER_WIDTH = 2  # No keypoint is detected within this distance from the edge.
_BATCH_SIZE = 16

# A descriptor is computed from samples on concentric rings around the keypoint.
_RING_RADII = np.array([1.5, 3.0, 4.7, 6.8], np.float32)  # Pixels.
_RING_COUNT = len(_RING_RADII)
_ANGLE_COUNT = 16
_HARMONIC_COUNT = 4
_ANGLES = np.arange(_ANGLE_COUNT) * 2 * np.pi / _ANGLE_COUNT
_RING_OFFSETS_X = (_RING_RADII[:, None] * np.cos(_ANGLES)).ravel().astype(np.float32)
_RING_OFFSETS_Y = (_RING_RADII[:, None] * np.sin(_ANGLES)).ravel().astype(np.float32)
_SINUSOIDS = [wave(harmonic * _ANGLES) for harmonic in range(1, _HARMONIC_COUNT + 1) for wave in (np.cos, np.sin)]
_FOURIER_BASIS = np.array([np.ones(_ANGLE_COUNT), *_SINUSOIDS], np.float32) / _ANGLE_COUNT
_SAME_RING_WEIGHT = 2
_CROSS_RING_WEIGHT = 8**0.5

KEYPOINT_COUNT = sum(_KEYPOINT_COUNT_BY_SIZE.values())
DESCRIPTOR_LENGTH = _RING_COUNT + _RING_COUNT * (_RING_COUNT + 1) // 2 * _HARMONIC_COUNT
DESCRIPTOR_NORM = 127


class KeypointFeatures(NamedTuple):
    """N fingerprints with their keypoints. An image with fewer than KEYPOINT_COUNT is padded with zero descriptors.

    Attributes:
        fingerprints: (N, THUMBNAIL_SIZE, THUMBNAIL_SIZE) uint8.
        points: (N, KEYPOINT_COUNT, 2) float32, the x and y coordinates in the fingerprint.
        descriptors: (N, KEYPOINT_COUNT, DESCRIPTOR_LENGTH) int8, each with the norm DESCRIPTOR_NORM.
    """

    fingerprints: np.ndarray
    points: np.ndarray
    descriptors: np.ndarray


def compute_fingerprint(image: np.ndarray) -> np.ndarray:
    """Reduce a uint8 `image` of INPUT_SIZE to a min-max normalized thumbnail."""
    denoised = cv2.medianBlur(image, 3)  # Removes salt-and-pepper noise.
    thumbnail = cv2.resize(denoised, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    return cv2.normalize(thumbnail, thumbnail, 0, 255, cv2.NORM_MINMAX)


def extract_keypoint_features(fingerprints: np.ndarray) -> KeypointFeatures:
    """Detect and describe the keypoints of all `fingerprints`, in threads."""
    points = np.empty((len(fingerprints), KEYPOINT_COUNT, 2), np.float32)
    descriptors = np.empty((len(fingerprints), KEYPOINT_COUNT, DESCRIPTOR_LENGTH), np.int8)
    batches = [slice(start, start + _BATCH_SIZE) for start in range(0, len(fingerprints), _BATCH_SIZE)]
    results = map_in_threads(lambda batch: _extract_batch_features(fingerprints[batch]), batches, chunk_size=4)
    for batch, (batch_points, batch_descriptors) in zip(batches, results, strict=True):
        points[batch] = batch_points
        descriptors[batch] = batch_descriptors
    return KeypointFeatures(fingerprints, points, descriptors)


def apply_bandpass_filter(
    image: np.ndarray, fine_sigma: float = 0.8, coarse_sigma: float = 2.2, noise_floor: float = 0.2
) -> np.ndarray:
    """Apply a difference of Gaussians and local contrast normalization to each channel of a float32 `image`.

    Regions whose power is below `noise_floor` times the channel's mean power stay attenuated, so that noise is not
    amplified.
    """
    band = _apply_gaussian_blur(image, fine_sigma) - _apply_gaussian_blur(image, coarse_sigma)
    power = cv2.blur(band * band, (7, 7))
    mean_power = cv2.mean(power)[0] if image.ndim == 2 else power.mean(axis=0).mean(axis=0)
    return band / np.sqrt(power + (noise_floor * mean_power + 0.01))


def _apply_gaussian_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Blur `image` with a Gaussian that is truncated at about 2.2 `sigma`."""
    kernel_size = 2 * round(2.2 * sigma) + 1
    return cv2.GaussianBlur(image, (kernel_size, kernel_size), sigma)


def _extract_batch_features(fingerprints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the points and descriptors of up to _BATCH_SIZE fingerprints, filtered as the channels of one image."""
    image_count = len(fingerprints)
    stacked = np.zeros((THUMBNAIL_SIZE, THUMBNAIL_SIZE, _BATCH_SIZE), np.float32)
    stacked[..., :image_count] = fingerprints.transpose(1, 2, 0)
    points = np.zeros((_BATCH_SIZE, KEYPOINT_COUNT, 2), np.float32)
    ring_samples = np.zeros((_BATCH_SIZE, KEYPOINT_COUNT, _RING_COUNT * _ANGLE_COUNT), np.float32)
    detected_counts = np.zeros(_BATCH_SIZE, int)

    for size, max_count in _KEYPOINT_COUNT_BY_SIZE.items():
        resized = cv2.resize(stacked, (size, size), interpolation=cv2.INTER_CUBIC)
        filtered = _apply_gaussian_blur(apply_bandpass_filter(resized), _DETECTION_SIGMA)
        channels, level_points = _detect_keypoints(filtered, max_count)
        positions = detected_counts[channels] + _count_preceding_equals(channels)
        detected_counts += np.bincount(channels, minlength=_BATCH_SIZE)
        points[channels, positions] = (level_points + 0.5) * (THUMBNAIL_SIZE / size) - 0.5

        ring_x = level_points[:, :1] + _RING_OFFSETS_X
        ring_y = level_points[:, 1:] + _RING_OFFSETS_Y
        for channel in np.unique(channels):
            is_in_channel = channels == channel
            ring_samples[channel, positions[is_in_channel]] = cv2.remap(
                filtered[..., channel], ring_x[is_in_channel], ring_y[is_in_channel], cv2.INTER_LINEAR
            )
    return points[:image_count], _compute_descriptors(ring_samples[:image_count])


def _detect_keypoints(images: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Find the `max_count` strongest maxima of the Hessian's determinant in each channel of the (H, W, C) `images`.

    Returns the (K,) sorted channel indices and the (K, 2) subpixel x and y coordinates.
    """
    dxx = cv2.Sobel(images, -1, 2, 0)
    dyy = cv2.Sobel(images, -1, 0, 2)
    dxy = cv2.Sobel(images, -1, 1, 1)
    response = dxx * dyy - dxy * dxy
    is_peak = (response == cv2.dilate(response, np.ones((3, 3), np.uint8))) & (response > _MIN_RESPONSE)
    is_peak[:_BORDER_WIDTH] = False
    is_peak[-_BORDER_WIDTH:] = False
    is_peak[:, :_BORDER_WIDTH] = False
    is_peak[:, -_BORDER_WIDTH:] = False

    _, width, channel_count = images.shape
    flat_response = response.ravel()
    peaks = np.flatnonzero(is_peak)
    peaks = peaks[np.lexsort((-flat_response[peaks], (peaks % channel_count).astype(np.uint8)))]
    peaks = peaks[_count_preceding_equals(peaks % channel_count) < max_count]
    y, x, channels = np.unravel_index(peaks, images.shape)

    # The subpixel offset is the vertex of a parabola through the peak and its two neighbors, in x and in y.
    strides = np.array([1, width]) * channel_count
    previous_response = flat_response[peaks[:, None] - strides]
    peak_response = flat_response[peaks[:, None]]
    next_response = flat_response[peaks[:, None] + strides]
    curvature = 4 * peak_response - 2 * (previous_response + next_response) + 1e-6
    offsets = (next_response - previous_response) / curvature
    return channels, (np.column_stack([x, y]) + offsets).astype(np.float32)


def _count_preceding_equals(sorted_values: np.ndarray) -> np.ndarray:
    """Return, for each of `sorted_values`, the number of equal values before it."""
    return np.arange(len(sorted_values)) - np.searchsorted(sorted_values, sorted_values)


def _compute_descriptors(ring_samples: np.ndarray) -> np.ndarray:
    """Convert (N, KEYPOINT_COUNT, rings * angles) samples to int8 descriptors.

    A rotation shifts the phase of a harmonic equally on every ring, so the products between rings are invariant.
    """
    samples = ring_samples.reshape(-1, _RING_COUNT, _ANGLE_COUNT).transpose(1, 2, 0)
    coefficients = _FOURIER_BASIS @ samples  # (rings, the mean and each harmonic's cosine and sine, keypoints)
    ring_means = coefficients[:, 0]
    harmonics = coefficients[:, 1:].reshape(_RING_COUNT, _HARMONIC_COUNT, 2, -1)
    harmonics = harmonics / np.sqrt(np.sqrt(np.square(harmonics).sum(axis=(0, 2), keepdims=True) + 1e-6))

    products = []
    for inner_ring, outer_ring in combinations_with_replacement(range(_RING_COUNT), 2):
        weight = _SAME_RING_WEIGHT if inner_ring == outer_ring else _CROSS_RING_WEIGHT
        products.append((harmonics[inner_ring] * harmonics[outer_ring]).sum(axis=1) * weight)
    descriptors = np.concatenate([ring_means, *products])
    descriptors *= DESCRIPTOR_NORM / np.maximum(np.linalg.norm(descriptors, axis=0), 1e-6)
    return np.rint(descriptors).astype(np.int8).T.reshape(-1, KEYPOINT_COUNT, DESCRIPTOR_LENGTH)
