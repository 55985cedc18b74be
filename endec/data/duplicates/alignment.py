"""Registering two fingerprints by their keypoints, and scoring the correlation of their fine detail."""

from typing import NamedTuple

import cv2
import numpy as np

from endec.data.duplicates.keypoints import (
    DESCRIPTOR_NORM,
    KEYPOINT_COUNT,
    THUMBNAIL_SIZE,
    KeypointFeatures,
    apply_bandpass_filter,
)

# Estimating the affine transform.
_MIN_DESCRIPTOR_SIMILARITY = 0.8 * DESCRIPTOR_NORM**2  # The dot product above which two keypoints may correspond.
_MIN_INLIER_COUNT = 6
_RANSAC_THRESHOLD = 1.2  # Pixels.
_RANSAC_ITERATION_COUNT = 200
_MAX_SCALE = 2
_MAX_PREALIGNED_SHIFT = 1  # Pixels.
_MAX_PREALIGNED_SCALE_ERROR = 0.05

# Scoring.
_MAX_BACKGROUND_INTENSITY = 16  # The background contains only noise.
_MIN_OVERLAP_AREA = 150  # Pixels of foreground that both images must share.
_FULL_OVERLAP_AREA = 1000  # Smaller overlaps correlate by chance more often, so their differences are amplified.
_BORDER_WIDTH = 2  # The filters are inexact within this distance from the edge.
_INTERIOR_MASK = np.pad(np.ones((THUMBNAIL_SIZE - 2 * _BORDER_WIDTH,) * 2, np.uint8), _BORDER_WIDTH)

# Only a score between these bounds is worth an intensity-based refinement of the transform.
_MIN_REFINED_SCORE = 0.55
_MAX_REFINED_SCORE = 0.9
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 4, 0.002)


class AlignmentResult(NamedTuple):
    """The similarity of two images after registration.

    Attributes:
        score: The correlation of the fine detail in their overlap, or 0 if they cannot be registered.
        is_prealigned: Whether the transform neither shifts nor scales, as between the slices of one scan.
    """

    score: float
    is_prealigned: bool


def align_and_score(
    first: KeypointFeatures, first_index: int, second: KeypointFeatures, second_index: int
) -> AlignmentResult:
    """Register image `first_index` of `first` with image `second_index` of `second`, and score their similarity."""
    matrix = _estimate_affine_transform(first, first_index, second, second_index)
    if matrix is None:
        return AlignmentResult(0.0, is_prealigned=False)
    is_prealigned = _is_prealigned(matrix)

    fixed = first.fingerprints[first_index].astype(np.float32)
    moving = second.fingerprints[second_index].astype(np.float32)
    if abs(np.linalg.det(matrix[:, :2])) < 1:  # Compare at the smaller scale, at which both images resolve all detail.
        fixed, moving = moving, fixed
        matrix = cv2.invertAffineTransform(matrix)

    score = _compute_similarity(fixed, moving, matrix)
    if _MIN_REFINED_SCORE < score < _MAX_REFINED_SCORE:
        refined_matrix = _refine_transform(fixed, moving, matrix)
        if refined_matrix is not None:
            score = max(score, _compute_similarity(fixed, moving, refined_matrix))
    return AlignmentResult(score, is_prealigned)


def _estimate_affine_transform(
    first: KeypointFeatures, first_index: int, second: KeypointFeatures, second_index: int
) -> np.ndarray | None:
    """Fit a (2, 3) transform, possibly a reflection, to the mutually nearest keypoints by RANSAC, or return None."""
    first_descriptors = first.descriptors[first_index].astype(np.float32)
    similarities = first_descriptors @ second.descriptors[second_index].T.astype(np.float32)
    keypoint_indices = np.arange(KEYPOINT_COUNT)
    nearest_indices = similarities.argmax(axis=1)
    is_mutual = similarities.argmax(axis=0)[nearest_indices] == keypoint_indices
    is_match = is_mutual & (similarities[keypoint_indices, nearest_indices] > _MIN_DESCRIPTOR_SIMILARITY)
    if is_match.sum() < _MIN_INLIER_COUNT:
        return None

    matrix, is_inlier = cv2.estimateAffine2D(
        first.points[first_index][is_match],
        second.points[second_index][nearest_indices[is_match]],
        ransacReprojThreshold=_RANSAC_THRESHOLD,
        maxIters=_RANSAC_ITERATION_COUNT,
        refineIters=1,
    )
    if matrix is None or is_inlier.sum() < _MIN_INLIER_COUNT or not np.isfinite(matrix).all():
        return None
    max_scale, min_scale = _compute_scale_factors(matrix)
    return matrix if max_scale < _MAX_SCALE and min_scale > 1 / _MAX_SCALE else None


def _refine_transform(fixed: np.ndarray, moving: np.ndarray, matrix: np.ndarray) -> np.ndarray | None:
    """Refine `matrix` by maximizing the enhanced correlation coefficient, or return None if that does not converge."""
    try:
        _, refined_matrix = cv2.findTransformECC(
            apply_bandpass_filter(fixed),
            apply_bandpass_filter(moving),
            matrix.astype(np.float32),
            cv2.MOTION_AFFINE,
            _ECC_CRITERIA,
            _INTERIOR_MASK,
            1,
        )
    except cv2.error:
        return None
    return refined_matrix


def _compute_scale_factors(matrix: np.ndarray) -> np.ndarray:
    """Return the largest and the smallest singular value of the linear part of the affine `matrix`."""
    return cv2.SVDecomp(matrix[:, :2], flags=cv2.SVD_NO_UV)[0].ravel()


def _is_prealigned(matrix: np.ndarray) -> bool:
    """Return whether the affine `matrix` preserves the image center and the scale."""
    center = np.full(2, (THUMBNAIL_SIZE - 1) / 2)
    shift = np.abs(matrix[:, :2] @ center + matrix[:, 2] - center).max()
    if shift >= _MAX_PREALIGNED_SHIFT:
        return False
    return bool(np.abs(_compute_scale_factors(matrix) - 1).max() < _MAX_PREALIGNED_SCALE_ERROR)


def _compute_similarity(fixed: np.ndarray, moving: np.ndarray, matrix: np.ndarray) -> float:
    """Return the corner-weighted correlation of the fine detail of `fixed` and of `moving` warped by `matrix`."""
    shape = (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    warped = cv2.warpAffine(
        moving, matrix, shape, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    warped_interior = cv2.warpAffine(_INTERIOR_MASK, matrix, shape, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_NEAREST)
    is_foreground = cv2.blur(np.minimum(fixed, warped), (3, 3)) > _MAX_BACKGROUND_INTENSITY
    overlap_mask = (warped_interior * _INTERIOR_MASK > 0) & is_foreground
    overlap_area = int(np.count_nonzero(overlap_mask))
    if overlap_area < _MIN_OVERLAP_AREA:
        return 0.0

    x = _extract_fine_detail(fixed)
    y = _extract_fine_detail(warped)
    weights = _compute_cornerness(x + y) * overlap_mask
    weighted_x = x * weights
    correlation = np.vdot(weighted_x, y) / np.sqrt(np.vdot(weighted_x, x) * np.vdot(y * weights, y) + 1e-9)
    return float(1 - (1 - correlation) * max(1, _FULL_OVERLAP_AREA / overlap_area))


def _extract_fine_detail(image: np.ndarray) -> np.ndarray:
    """Band-pass filter `image` at a finer scale than that of the keypoints."""
    return apply_bandpass_filter(image, fine_sigma=0.5, coarse_sigma=1.1, noise_floor=3)


def _compute_cornerness(image: np.ndarray) -> np.ndarray:
    """Return the isotropy of the structure tensor, from 0 on a straight edge to 1 at a blob or a corner.

    Any two skulls can be aligned, so matching edges are weak evidence of a duplicate.
    """
    dx = cv2.Scharr(image, -1, 1, 0)
    dy = cv2.Scharr(image, -1, 0, 1)
    xx = cv2.blur(dx * dx, (5, 5))
    yy = cv2.blur(dy * dy, (5, 5))
    xy = cv2.blur(dx * dy, (5, 5))
    return 4 * np.maximum(xx * yy - xy * xy, 0) / ((xx + yy) ** 2 + 1e-6)
