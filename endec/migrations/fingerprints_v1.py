"""Format 1 of the fingerprint file, which release 0.2.0 wrote: ring fingerprints instead of thumbnails.

A ring fingerprint contains the angular harmonics of an image's fine detail on concentric rings around its center.
Rotation only shifts their phases, and reflection conjugates them. Their magnitudes therefore select candidate pairs,
and one inverse FFT yields a pair's correlation at the best angle. A shifted, scaled or cropped copy does not match.
"""

from collections.abc import Iterable
from itertools import batched

import cv2
import numpy as np
import scipy.fft

IMAGE_SIZE = 224  # The height and width of the images that are fingerprinted.

_DUPLICATE_CORRELATION = 0.95
_NEAR_DUPLICATE_CORRELATION = 0.85

_RING_COUNT = 20
_HARMONIC_COUNT = 32
_FINGERPRINT_SHAPE = (_RING_COUNT, _HARMONIC_COUNT, 2)  # The last axis holds the real and the imaginary part.
_THUMBNAIL_SIZE = 112
_ANGLE_COUNT = 128
_RADII = np.linspace(0.1, 0.97, _RING_COUNT, dtype=np.float32)[:, None]
_ANGLES = np.arange(_ANGLE_COUNT) * 2 * np.pi / _ANGLE_COUNT
_RING_X = (_THUMBNAIL_SIZE - 1 + _THUMBNAIL_SIZE * _RADII * np.cos(_ANGLES)).astype(np.float32) / 2
_RING_Y = (_THUMBNAIL_SIZE - 1 + _THUMBNAIL_SIZE * _RADII * np.sin(_ANGLES)).astype(np.float32) / 2
_MAX_BLANK_AMPLITUDE = 0.1

_ROTATION_COUNT = 256
_CANDIDATE_COUNT = 24
_BATCH_SIZE = 64
# Subtracting the entire mean would leave only noise if all fingerprints are duplicates of one image.
_SUBTRACTED_MEAN_FRACTION = 0.95


def upgrade_arrays(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Convert the arrays of a format 1 file to those of the current format, and return any others unchanged."""
    if "prints" not in arrays:
        return arrays
    return {
        "thumbnails": np.empty(0, np.uint8),
        "lengths": np.empty(0, np.uint16),
        "figshare_slices": np.empty(0, np.uint16),
        "rings": arrays["prints"],
        "incomplete": np.array([False]),
    }


def create_empty_fingerprints() -> np.ndarray:
    """Create an array of zero ring fingerprints."""
    return np.empty((0, *_FINGERPRINT_SHAPE), np.int8)


def has_valid_layout(fingerprints: np.ndarray) -> bool:
    """Return whether `fingerprints` has the shape and the dtype of ring fingerprints."""
    return fingerprints.shape[1:] == _FINGERPRINT_SHAPE and fingerprints.dtype == np.int8


def match_images(images: Iterable[np.ndarray], fingerprints: np.ndarray) -> np.ndarray:
    """Return whether each image of IMAGE_SIZE is at least a near-duplicate of one in `fingerprints`."""
    return compute_best_correlations(images, fingerprints) >= _NEAR_DUPLICATE_CORRELATION


def match_thumbnails(thumbnails: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    """Return whether each of `thumbnails`, enlarged to IMAGE_SIZE, is a duplicate of an image in `fingerprints`."""
    shape = (IMAGE_SIZE, IMAGE_SIZE)
    images = (cv2.resize(thumbnail, shape, interpolation=cv2.INTER_CUBIC) for thumbnail in thumbnails)
    return compute_best_correlations(images, fingerprints) >= _DUPLICATE_CORRELATION


def compute_ring_fingerprint(image: np.ndarray) -> np.ndarray:
    """Compute the int8 ring harmonics of an `image` of IMAGE_SIZE. They are all zero for a blank image."""
    shape = (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE)
    thumbnail = cv2.resize(cv2.medianBlur(image, 3), shape, interpolation=cv2.INTER_AREA).astype(np.float32)
    smoothed = cv2.GaussianBlur(thumbnail, (7, 7), 1.3)
    ring_samples = cv2.remap(smoothed - cv2.blur(smoothed, (11, 11)), _RING_X, _RING_Y, cv2.INTER_LINEAR)
    harmonics = scipy.fft.rfft(ring_samples * np.sqrt(_RADII))[:, 1 : _HARMONIC_COUNT + 1]
    components = np.stack([harmonics.real, harmonics.imag], axis=-1)
    amplitude = np.abs(components).max()
    scale = 127 / amplitude if amplitude > _MAX_BLANK_AMPLITUDE else 0
    return np.rint(components * scale).astype(np.int8)


def compute_best_correlations(images: Iterable[np.ndarray], fingerprints: np.ndarray) -> np.ndarray:
    """Return the highest correlation of each image of IMAGE_SIZE with any of `fingerprints`."""
    mean_descriptor = _compute_invariant_descriptors(fingerprints).mean(axis=0) * _SUBTRACTED_MEAN_FRACTION
    reference_descriptors = _compute_invariant_descriptors(fingerprints, mean_descriptor)
    candidate_count = min(_CANDIDATE_COUNT, len(fingerprints))
    best_correlations = []
    for batch in batched(map(compute_ring_fingerprint, images), _BATCH_SIZE):
        queries = np.stack(batch)
        similarities = _compute_invariant_descriptors(queries, mean_descriptor) @ reference_descriptors.T
        candidates = np.argpartition(similarities, -candidate_count, axis=1)[:, -candidate_count:]
        correlations = _correlate_pairs(queries.repeat(candidate_count, axis=0), fingerprints[candidates.ravel()])
        best_correlations.append(correlations.reshape(-1, candidate_count).max(axis=1))
    return np.concatenate(best_correlations)


def _correlate_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Correlate `first[i]` with `second[i]` at the best rotation, with or without reflection."""
    x = np.ascontiguousarray(np.moveaxis(first, 3, 0), np.float32)  # (real and imaginary, pairs, rings, harmonics)
    y = np.ascontiguousarray(np.moveaxis(second, 3, 0), np.float32)
    real_real = np.einsum("prh,prh->ph", x[0], y[0])
    real_imag = np.einsum("prh,prh->ph", x[0], y[1])
    imag_real = np.einsum("prh,prh->ph", x[1], y[0])
    imag_imag = np.einsum("prh,prh->ph", x[1], y[1])

    cross_spectra = np.zeros((2, len(first), _HARMONIC_COUNT + 1), np.complex64)
    cross_spectra[0, :, 1:] = real_real + imag_imag + 1j * (imag_real - real_imag)
    cross_spectra[1, :, 1:] = real_real - imag_imag + 1j * (imag_real + real_imag)  # Reflected.
    peaks = scipy.fft.irfft(cross_spectra, _ROTATION_COUNT, norm="forward").max(axis=(0, 2)) / 2
    norms = np.sqrt(np.einsum("cprh,cprh->p", x, x) * np.einsum("cprh,cprh->p", y, y))
    return peaks / np.maximum(norms, 1)


def _compute_invariant_descriptors(fingerprints: np.ndarray, mean_descriptor: np.ndarray | float = 0.0) -> np.ndarray:
    """Compute unit vectors that are invariant to rotation and reflection, centered by `mean_descriptor`.

    Centering removes the component that all images of a head have in common.
    """
    magnitudes = np.abs(fingerprints.astype(np.float32).view(np.complex64))
    descriptors = _normalize_rows(np.sqrt(magnitudes).reshape(len(fingerprints), -1))
    return _normalize_rows(descriptors - mean_descriptor)


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Scale each row of `vectors` to unit length."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
