"""Out-of-distribution (OOD) detection, by the Mahalanobis distance of features and by background intensity."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from endec.nets.base import UINT8_MAX

OOD_DISTANCE_THRESHOLD = 1  # `OODDetector` scales both of its tests to this limit.

_IN_DISTRIBUTION_QUANTILE = 0.98  # The fraction of held-out validation images that pass the feature test.
_FOLD_COUNT = 10
_MIN_DISTANCE_LIMIT = 1e-6
_SHRINKAGE = 0.05
_MEAN_VARIANCE_WEIGHT = 0.1
_MIN_VARIANCE = 1e-8

_BACKGROUND_QUANTILE = 0.95
_MIN_BACKGROUND_LIMIT = 0.3
_BLANK_BACKGROUND_INTENSITY = 1e4  # Assigned to a constant image, so that it exceeds every limit.
_MIN_INTENSITY_RANGE = 5 / UINT8_MAX  # An image with a smaller range counts as constant.
_POOLED_SIZE = 56
_FRAME_DIVISOR = 28  # Published images often have a thin white frame, so the corners are measured inside it.
_CORNER_DIVISOR = 18


def compute_background_intensity(images: Tensor) -> Tensor:
    """Compute the intensity of the second-darkest corner of `images`, floats of shape (N, 1, H, W).

    The result has shape (N,) and is scaled so that 0 is the image's minimum and 1 the mean of its center. The
    background of an MRI slice is dark, and the feature distance alone accepts about one photograph in six.
    """
    pooled = F.avg_pool2d(images, max(images.shape[-1] // _POOLED_SIZE, 1))[:, 0]
    size = pooled.shape[-1]
    frame_width = size // _FRAME_DIVISOR
    corner_size = max(size // _CORNER_DIVISOR, 1)
    edges = (
        slice(frame_width, frame_width + corner_size),
        slice(size - frame_width - corner_size, size - frame_width),
    )
    corner_maxima = torch.stack([pooled[:, rows, columns].amax((1, 2)) for rows in edges for columns in edges], dim=1)
    minimum = pooled.amin((1, 2)) - 1 / UINT8_MAX  # The offset keeps the denominator positive.
    margin = size // 4
    center_mean = pooled[:, margin:-margin, margin:-margin].mean((1, 2))
    second_darkest_corner = corner_maxima.topk(2, largest=False).values[:, 1]
    background_intensity = (second_darkest_corner - minimum) / (center_mean - minimum)
    is_blank = pooled.amax((1, 2)) - minimum < _MIN_INTENSITY_RANGE
    return background_intensity.masked_fill(is_blank, _BLANK_BACKGROUND_INTENSITY)


def _fit_gaussian(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (F,) mean of (N, F) `features`, and the (F, F) matrix that whitens them."""
    mean = features.mean(0)
    centered = (features - mean).double()
    variance = centered.square().mean(0)
    # The mean variance also regularizes the filters that no validation image activates.
    regularizer = _SHRINKAGE * (variance + _MEAN_VARIANCE_WEIGHT * variance.mean()) + _MIN_VARIANCE
    covariance = centered.T @ centered / len(centered) + regularizer.diag()
    return mean, torch.linalg.cholesky(torch.linalg.inv(covariance)).float()


def _compute_mahalanobis_distance(features: Tensor, mean: Tensor, whitening_matrix: Tensor) -> Tensor:
    """Compute the (N,) distances of (N, F) `features` from a Gaussian."""
    return ((features - mean) @ whitening_matrix).square().sum(1).sqrt()


def _fit_distance_limit(features: Tensor, groups: Tensor) -> Tensor:
    """Estimate the in-distribution distance limit by grouped cross-validation, as in-sample distances are too low."""
    fold_indices = groups.unique(return_inverse=True)[1] % _FOLD_COUNT
    if not fold_indices.any():  # There is only one group.
        fold_indices = torch.arange(len(features)) % _FOLD_COUNT
    distances = []
    for fold_index in fold_indices.unique():
        is_held_out = fold_indices == fold_index
        mean, whitening_matrix = _fit_gaussian(features[~is_held_out])
        distances.append(_compute_mahalanobis_distance(features[is_held_out], mean, whitening_matrix))
    return torch.cat(distances).quantile(_IN_DISTRIBUTION_QUANTILE).clamp(min=_MIN_DISTANCE_LIMIT)


def _fit_background_limit(background_intensity: Tensor) -> float:
    """Return the highest in-distribution background intensity. Constant images do not raise it."""
    is_blank = background_intensity == _BLANK_BACKGROUND_INTENSITY
    quantile = background_intensity.masked_fill(is_blank, 0).quantile(_BACKGROUND_QUANTILE).item()
    return max(_MIN_BACKGROUND_LIMIT, quantile)


class OODDetector(nn.Module):
    """A detector of images that differ from the validation set in their features or their background.

    Attributes:
        mean: The (F,) mean of the validation features. The buffer names are stored in model files.
        whiten: The (F, F) whitening matrix, scaled so that the distance limit is `OOD_DISTANCE_THRESHOLD`.
        background_limit: The highest in-distribution value of `compute_background_intensity`.
    """

    mean: Tensor
    whiten: Tensor

    def __init__(self, mean: Tensor, whitening_matrix: Tensor, background_limit: float) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("whiten", whitening_matrix)
        self.background_limit = background_limit

    @classmethod
    def fit(cls, features: Tensor, groups: Tensor, background_intensity: Tensor) -> Self:
        """Fit both tests on in-distribution (N, F) `features`, their (N,) `groups` and background intensities."""
        mean, whitening_matrix = _fit_gaussian(features)
        distance_limit = _fit_distance_limit(features, groups)
        return cls(mean, whitening_matrix / distance_limit, _fit_background_limit(background_intensity))

    @classmethod
    def create_unfitted(cls, feature_count: int, background_limit: float = _MIN_BACKGROUND_LIMIT) -> Self:
        """Create a detector whose feature distance is always 0, so that only the background test applies."""
        return cls(torch.zeros(feature_count), torch.zeros(feature_count, feature_count), background_limit)

    @property
    def is_fitted(self) -> bool:
        """Whether the feature test has been fitted."""
        return bool(self.whiten.any())

    def forward(self, features: Tensor, background_intensity: Tensor) -> Tensor:
        """Return the (N,) OOD distances, which exceed `OOD_DISTANCE_THRESHOLD` if either test fails."""
        feature_distance = _compute_mahalanobis_distance(features, self.mean, self.whiten)
        return feature_distance.maximum(background_intensity / self.background_limit)
