"""Transforms that simulate another sequence, resolution or field of view.

Images and masks are square uint8 arrays. A constant named `_RANGE` is sampled uniformly.
"""

import cv2
import numpy as np

from endec.data.segmentation.image_operations import ImageMaskPair, estimate_brain_region, to_uint8

# invert_brain_contrast
_INVERSION_GAIN_RANGE = (0.7, 1.5)

# simulate_contrast_agent
_VARIATION_WINDOW_SIZE = (13, 13)
_VARIATION_OFFSET = 0.2  # relative to the tissue intensity; bounds the variation in dark regions
_VARIATION_THRESHOLD_RANGE = (0.05, 0.09)
_VARIATION_TRANSITION_WIDTH = 0.06
_BRAIN_SMOOTHING_RANGE = (0, 0.6)
_SHARPEN_AMOUNT_RANGE = (0, 1.5)
_ENHANCEMENT_GAIN_RANGE = (0.3, 1.5)
_MAX_TISSUE_INTENSITY = 80

# simulate_low_resolution
_RESOLUTION_RANGE = (0.4, 0.67)

# zoom_out
_WIDTH_SCALE_RANGE = (0.65, 1)
_HEIGHT_SCALE_RANGE = (0.8, 1)

# crop_patch
_TUMOR_PATCH_PROBABILITY = 0.75
_TUMOR_POSITION_RANGE = (0.2, 0.8)  # the tumor's centroid, relative to the patch


def invert_brain_contrast(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Reflect the intensities inside the skull about the tissue intensity, so that fluid is bright as in T2."""
    brain = estimate_brain_region(image)
    gain = rng.uniform(*_INVERSION_GAIN_RANGE)
    inverted_image = brain.intensity + gain * (brain.intensity - image.astype(np.float32))
    return to_uint8(image + brain.weights * (inverted_image - image))


def simulate_contrast_agent(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Brighten fat, vessels, glands and mucosa, and smooth the brain, as in a contrast-enhanced image."""
    tissue_intensity = estimate_brain_region(image).intensity
    pixels = image.astype(np.float32)

    # Enhancing tissue is recognized by its high local variation.
    local_mean = cv2.GaussianBlur(pixels, ksize=(15, 15), sigmaX=4)
    local_deviation = cv2.blur(np.abs(pixels - local_mean), _VARIATION_WINDOW_SIZE)
    variation = local_deviation / (local_mean + _VARIATION_OFFSET * tissue_intensity)
    weights = np.clip((variation - rng.uniform(*_VARIATION_THRESHOLD_RANGE)) / _VARIATION_TRANSITION_WIDTH, 0, 1)

    smoothed = pixels + rng.uniform(*_BRAIN_SMOOTHING_RANGE) * (local_mean - pixels)
    detail = pixels - cv2.GaussianBlur(pixels, ksize=(9, 9), sigmaX=2)
    enhanced = np.maximum(pixels + rng.uniform(*_SHARPEN_AMOUNT_RANGE) * detail, 0)
    enhanced *= 1 + rng.uniform(*_ENHANCEMENT_GAIN_RANGE) * np.minimum(enhanced / tissue_intensity, 1)
    output_scale = min(1, _MAX_TISSUE_INTENSITY / tissue_intensity)
    return to_uint8((smoothed + weights * (enhanced - smoothed)) * output_scale)


def simulate_low_resolution(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Downsample and upsample `image`, so that the blur of a normal dataset is not a shortcut for its class."""
    reduced_size = round(len(image) * rng.uniform(*_RESOLUTION_RANGE))
    reduced_image = cv2.resize(image, (reduced_size, reduced_size), interpolation=cv2.INTER_AREA)
    return cv2.resize(reduced_image, image.shape)


def zoom_out(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> ImageMaskPair:
    """Add background around the head, because volumes are often cropped tightly and their slices stretched."""
    scale = np.array([rng.uniform(*_WIDTH_SCALE_RANGE), rng.uniform(*_HEIGHT_SCALE_RANGE)])
    matrix = np.column_stack([np.diag(scale), (1 - scale) * len(image) / 2])
    return ImageMaskPair(cv2.warpAffine(image, matrix, image.shape), cv2.warpAffine(mask, matrix, image.shape))


def crop_patch(image: np.ndarray, mask: np.ndarray, patch_size: int, rng: np.random.Generator) -> ImageMaskPair:
    """Crop a random square of `patch_size` pixels, usually around the tumor if there is one."""
    max_offset = len(image) - patch_size
    offset = rng.integers(max_offset + 1, size=2)
    if mask.any() and rng.random() < _TUMOR_PATCH_PROBABILITY:
        centroid = np.argwhere(mask).mean(axis=0)
        offset = (centroid - patch_size * rng.uniform(*_TUMOR_POSITION_RANGE, size=2)).clip(0, max_offset).astype(int)
    top, left = offset
    window = np.s_[top : top + patch_size, left : left + patch_size]
    return ImageMaskPair(image[window], mask[window])
