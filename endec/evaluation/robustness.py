"""Accuracy under image corruptions, for `evaluate --robustness`."""

from functools import partial

import cv2
import numpy as np
import pandas as pd

from endec.data.image_cache import ImageCache
from endec.evaluation.aggregate import compute_accuracy
from endec.evaluation.metrics_schema import AccuracyMetrics
from endec.evaluation.prediction_table import Corruption, predict_samples
from endec.inference.classifier import Classifier
from endec.runtime.progress import track

_NOISE_SIGMAS = (10, 25)  # In gray levels.
_BLUR_SIGMAS = (1, 2)  # In pixels.
_CONTRAST_FACTORS = (0.6, 1.5)
_ROTATION_DEGREES = (15, 45)


def _to_uint8(values: np.ndarray) -> np.ndarray:
    """Round `values` and clip them to the range of uint8."""
    return np.rint(values).clip(0, 255).astype(np.uint8)


def _add_noise(image: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Add Gaussian noise with standard deviation `sigma`."""
    return _to_uint8(image + sigma * rng.standard_normal(image.shape, np.float32))


def _blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian filter with standard deviation `sigma`."""
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _adjust_contrast(image: np.ndarray, factor: float) -> np.ndarray:
    """Scale the deviations from the mean intensity by `factor`."""
    return _to_uint8(image.mean() + factor * (image - image.mean()))


def _rotate_image(image: np.ndarray, degrees: float) -> np.ndarray:
    """Rotate a square image counterclockwise about its center."""
    center = (len(image) - 1) / 2
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((center, center), degrees, 1), image.shape)


def build_corruptions() -> dict[str, Corruption]:
    """Return the corruptions by their keys in metrics.json."""
    rng = np.random.default_rng(0)
    corruptions: dict[str, Corruption] = {}
    for sigma in _NOISE_SIGMAS:
        corruptions[f"noise, SD {sigma} grey levels"] = partial(_add_noise, sigma=sigma, rng=rng)
    for sigma in _BLUR_SIGMAS:
        corruptions[f"blur, SD {sigma} px"] = partial(_blur_image, sigma=sigma)
    for factor in _CONTRAST_FACTORS:
        corruptions[f"contrast x {factor}"] = partial(_adjust_contrast, factor=factor)
    for degrees in _ROTATION_DEGREES:
        corruptions[f"rotation by {degrees} degrees"] = partial(_rotate_image, degrees=degrees)
    return corruptions


def measure_robustness(
    classifier: Classifier, samples: pd.DataFrame, image_cache: ImageCache, classes: list[str]
) -> dict[str, AccuracyMetrics]:
    """Compute the accuracy on `samples` under each corruption."""
    return {
        name: compute_accuracy(predict_samples(classifier, samples, image_cache, classes, corruption))
        for name, corruption in track(build_corruptions().items(), "Robustness")
    }
