"""The built-in albumentations transforms, for square uint8 grayscale images."""

from typing import Any

import cv2
import numpy as np

from endec.data.augment.albumentations_import import A

_INTERPOLATION_MARGIN = 2  # pixels

# A range is sampled uniformly.
_BLUR_PROBABILITY = 0.4
_BLUR_AMOUNT_RANGE = (-1, 0)  # an unsharp mask with a negative amount blurs
_SHARPEN_AMOUNT_RANGE = (0, 2)
_UNSHARP_SIGMA_RANGE = (0.7, 2.2)
_UNSHARP_KERNEL_SIZE = (7, 7)
_NOISE_PROBABILITY = 0.25
_NOISE_STD_RANGE = (0, 0.15)  # relative to the pixel value
_CURVE_SEGMENT_COUNT = 6
_CURVE_LOG_SLOPE_STD = 0.4
_WINDOW_MAX_RANGE = (2, 7)  # relative to the mean intensity
_MEAN_STRIDE = 4


class RandomAffine(A.DualTransform):
    """A random rotation, zoom, shift and crop with a reflected border, twice as fast as `A.Rotate` or `A.Affine`."""

    def __init__(self, max_angle: float, max_zoom: float, max_shift: float, max_crop: float, p: float = 1) -> None:
        """Store the limits: `max_angle` in degrees, and the others as fractions of the image size."""
        super().__init__(p=p)
        self.max_angle = max_angle
        self.max_zoom = max_zoom
        self.max_shift = max_shift
        self.max_crop = max_crop

    def get_params(self) -> dict[str, Any]:
        """Sample the angle, the zoom, the (x, y) shift and the (x, y) fractions that the crop retains."""
        uniform = self.py_random.uniform
        angle = uniform(-self.max_angle, self.max_angle)
        zoom = uniform(-self.max_zoom, self.max_zoom)
        shift = [uniform(-self.max_shift, self.max_shift) for _ in range(2)]
        crop_scale = None
        if self.max_crop:
            crop_scale = np.array([[1 - uniform(0, self.max_crop)] for _ in range(2)])
        return {"angle": angle, "zoom": zoom, "shift": shift, "crop_scale": crop_scale}

    def apply(self, img: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        """Warp an image or mask of any size with the parameters from `get_params`."""
        size = len(img)
        center = (size - 1) / 2
        # The matrix maps output coordinates to input coordinates.
        matrix = cv2.getRotationMatrix2D((center, center), params["angle"], 1 / (1 + params["zoom"]))
        crop_scale = params["crop_scale"]
        if crop_scale is not None:
            matrix = matrix * crop_scale + (1 - crop_scale) * [0, 0, center]
        # warpAffine is slow wherever it samples outside the image, so the reflected border is added beforehand.
        max_stretch = abs(matrix[:, :2]).sum(axis=1).max()
        padding = int(max(0, (max_stretch - 1) * center + self.max_shift * size)) + _INTERPOLATION_MARGIN
        matrix[:, 2] += [padding + fraction * size for fraction in params["shift"]]
        padded_image = cv2.copyMakeBorder(img, padding, padding, padding, padding, cv2.BORDER_REFLECT)
        return cv2.warpAffine(padded_image, matrix, (size, size), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


class RandomIntensity(A.ImageOnlyTransform):
    """A random sharpness, noise level and tone curve, which simulate another scanner or export pipeline."""

    def apply(self, img: np.ndarray, *args: Any, **params: Any) -> np.ndarray:
        """Blur or sharpen `img`, add noise with probability `_NOISE_PROBABILITY`, and apply a tone curve."""
        rng = self.random_generator
        image = _randomize_sharpness(img, rng)
        if rng.random() < _NOISE_PROBABILITY:
            image = _add_multiplicative_noise(image, rng)
        return _randomize_tone_curve(image, rng)


def _randomize_sharpness(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply an unsharp mask with a random amount and radius."""
    amount_range = _BLUR_AMOUNT_RANGE if rng.random() < _BLUR_PROBABILITY else _SHARPEN_AMOUNT_RANGE
    amount = rng.uniform(*amount_range)
    blurred_image = cv2.GaussianBlur(image, _UNSHARP_KERNEL_SIZE, rng.uniform(*_UNSHARP_SIGMA_RANGE))
    return cv2.addWeighted(image, 1 + amount, blurred_image, -amount, 0)


def _add_multiplicative_noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Multiply `image` by Gaussian noise with mean 1 and a random standard deviation."""
    noise = 1 + rng.uniform(*_NOISE_STD_RANGE) * rng.standard_normal(image.shape, np.float32)
    return (image * noise).clip(0, 255).astype(np.uint8)


def _randomize_tone_curve(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random increasing piecewise linear curve, which may saturate the brightest pixels."""
    slopes = np.exp(rng.normal(0, _CURVE_LOG_SLOPE_STD, _CURVE_SEGMENT_COUNT))
    knots = np.cumsum([0, *slopes])
    mean_intensity = float(image[::_MEAN_STRIDE, ::_MEAN_STRIDE].mean())
    window_max = min(255, (mean_intensity + 1) * rng.uniform(*_WINDOW_MAX_RANGE))
    lookup_table = np.interp(np.arange(256), np.linspace(0, window_max, len(knots)), 255 * knots / knots[-1])
    return cv2.LUT(image, lookup_table.astype(np.uint8))
