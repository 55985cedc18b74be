"""Transforms that insert, modify and remove real tumors using their masks.

Public tumor images and public normal images come from different scanners and sequences. These transforms create images
that differ only by a tumor, so that acquisition appearance cannot separate the classes. Images and masks are square
uint8 arrays, in which a tumor pixel is 255. A constant named `_RANGE` is sampled uniformly.
"""

import cv2
import numpy as np

from endec.data.augment.spatial_maps import generate_smooth_noise
from endec.data.segmentation.image_operations import (
    BrainRegion,
    ImageMaskPair,
    binarize_mask,
    blur_mask,
    estimate_brain_region,
    to_uint8,
)

# paste_tumor
_PASTE_LOCATION_STRIDE = 4
_PASTE_MIN_BRAIN_WEIGHT = 0.99
_PASTE_CANDIDATE_COUNT = 3
_PASTE_WINDOW_DIVISOR = 8  # the homogeneity of a location is measured in a window of 1/8 of the image size
_PASTE_MAX_DEVIATION = 0.25  # relative to the tissue intensity
_PASTE_MIN_BRAIN_FRACTION = 0.12
_PASTE_MAX_TUMOR_FRACTION = 0.2  # of the brain's area
_PASTE_MIN_SCALE = 0.7
_PASTE_MAX_SCALE = 2.6
_PASTE_TUMOR_SIGMA_RANGE = (0.3, 1.2)
_PASTE_EDGE_SIGMA_RANGE = (1, 3)
_PASTE_EDGE_GAIN = 2
_PASTE_MIN_CONTRAST = 0.2  # relative to the tissue intensity

# randomize_tumor_intensity
_BRIGHT_TUMOR_PROBABILITY = 0.75
_BRIGHT_TUMOR_RANGE = (1.25, 2.3)  # relative to the tissue intensity
_DARK_TUMOR_RANGE = (0.4, 0.8)
_TUMOR_MAX_NOISE_AMPLITUDE = 0.3
_TUMOR_NOISE_GRID_SIZE_RANGE = (14, 70)
_TUMOR_DETAIL_RANGE = (-1, 1)
_TUMOR_EDGE_SIGMA_RANGE = (0.8, 3)
_TUMOR_EDGE_GAIN = 1.4

# add_edema
_EDEMA_COARSE_NOISE_AMPLITUDE = 0.7
_EDEMA_COARSE_NOISE_GRID_SIZE = 7
_EDEMA_FINE_NOISE_AMPLITUDE = 0.4
_EDEMA_FINE_NOISE_GRID_SIZE = 24
_EDEMA_WIDTH_RANGE = (0.01, 0.06)  # relative to the image size
_EDEMA_EDGE_WIDTH_RANGE = (1, 5)  # pixels
_EDEMA_INTENSITY_RANGE = (1.4, 2.3)  # relative to the tissue intensity
_EDEMA_TISSUE_DETAIL = 0.3
_MAX_FLUID_INTENSITY = 0.55  # relative to the tissue intensity

# mirror_hemisphere
_FOREGROUND_THRESHOLD = 0.5  # relative to the mean intensity
_MIDLINE_MARGIN_DIVISOR = 40  # the tumor must be 1/40 of the image size away from the midline
_SYMMETRY_THUMBNAIL_SHAPE = (28, 28)
_MIN_SYMMETRY_CORRELATION = 0.85

# shrink_tumor
_TUMOR_RADIUS_IN_STDS = 2.2
_SHRUNKEN_RADIUS_RANGE = (0.005, 0.016)  # relative to the image size
_MAX_SHRUNKEN_SCALE = 0.5
_DEFORMATION_RADIUS = 3  # in tumor radii; tissue beyond it does not move
_MAX_RADIUS = 1000  # in tumor radii; larger than any image
_RADIUS_EPSILON = 1e-3


def paste_tumor(image: np.ndarray, donor: ImageMaskPair, rng: np.random.Generator) -> ImageMaskPair | None:
    """Blend the tumor of `donor` into a normal `image` at a random location, angle and scale, matching its intensity.

    Returns None if `image` shows too little brain, or if the tumor would have too little contrast.
    """
    brain = estimate_brain_region(image)
    location = _sample_paste_location(image, brain, rng)
    if location is None:
        return None

    tumor_points = np.argwhere(donor.mask)
    center = tumor_points.mean(axis=0)[::-1]
    max_area_ratio = _PASTE_MAX_TUMOR_FRACTION * brain.weights.sum() / len(tumor_points)
    max_scale = np.clip(np.sqrt(max_area_ratio), 1, _PASTE_MAX_SCALE)
    angle = rng.uniform(0, 360)
    scale = rng.uniform(_PASTE_MIN_SCALE, max_scale)
    matrix = cv2.getRotationMatrix2D(tuple(center), angle, scale)
    matrix[:, 2] += location[::-1] - center
    tumor = cv2.warpAffine(donor.image, matrix, image.shape)
    mask = cv2.warpAffine(donor.mask, matrix, image.shape)

    intensity_ratio = np.float32(brain.intensity / estimate_brain_region(donor.image).intensity)
    tumor = cv2.GaussianBlur(tumor, ksize=(5, 5), sigmaX=rng.uniform(*_PASTE_TUMOR_SIGMA_RANGE)) * intensity_ratio
    weights = np.minimum(blur_mask(mask, rng.uniform(*_PASTE_EDGE_SIGMA_RANGE)) * _PASTE_EDGE_GAIN, 1) * brain.weights
    difference = weights * (tumor - image)
    mask = to_uint8(mask * brain.weights)
    if cv2.mean(np.abs(difference), mask)[0] > _PASTE_MIN_CONTRAST * brain.intensity:
        return ImageMaskPair(to_uint8(image + difference), mask)
    return None


def _sample_paste_location(image: np.ndarray, brain: BrainRegion, rng: np.random.Generator) -> np.ndarray | None:
    """Return the (y, x) of the most homogeneous of a few random locations, or None if it is not in brain tissue."""
    # Brain is the most homogeneous tissue in a head, so this keeps tumors out of the face and the neck.
    window_size = len(image) // _PASTE_WINDOW_DIVISOR
    deviation = cv2.blur(cv2.absdiff(image, np.full_like(image, brain.intensity)), (window_size, window_size))
    is_interior = brain.weights[::_PASTE_LOCATION_STRIDE, ::_PASTE_LOCATION_STRIDE] > _PASTE_MIN_BRAIN_WEIGHT
    candidates = rng.choice(np.argwhere(is_interior) * _PASTE_LOCATION_STRIDE, _PASTE_CANDIDATE_COUNT)
    location = min(candidates, key=lambda candidate: deviation[tuple(candidate)])
    if deviation[tuple(location)] > _PASTE_MAX_DEVIATION * brain.intensity:
        return None
    if brain.weights.mean() < _PASTE_MIN_BRAIN_FRACTION:
        return None
    return location


def randomize_tumor_intensity(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give the tumor the intensity that it may have in another sequence, usually bright and diffuse as in FLAIR."""
    tissue_intensity = estimate_brain_region(image).intensity
    intensity_range = _BRIGHT_TUMOR_RANGE if rng.random() < _BRIGHT_TUMOR_PROBABILITY else _DARK_TUMOR_RANGE
    tumor_intensity = tissue_intensity * rng.uniform(*intensity_range)
    noise_amplitude = _TUMOR_MAX_NOISE_AMPLITUDE * rng.random() ** 2
    noise = generate_smooth_noise(rng, len(image), int(rng.integers(*_TUMOR_NOISE_GRID_SIZE_RANGE)))
    detail = image - np.float32(cv2.mean(image, mask)[0])
    tumor = tumor_intensity * (1 + noise_amplitude * noise) + rng.uniform(*_TUMOR_DETAIL_RANGE) * detail
    weights = np.minimum(blur_mask(mask, rng.uniform(*_TUMOR_EDGE_SIGMA_RANGE)) * _TUMOR_EDGE_GAIN, 1)
    return to_uint8(image + weights * (tumor - image))


def add_edema(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> ImageMaskPair:
    """Surround the tumor with bright, irregular edema, as in T2 and FLAIR, and add the edema to the mask."""
    brain = estimate_brain_region(image)
    size = len(image)
    distance = cv2.distanceTransform((~binarize_mask(mask)).astype(np.uint8), cv2.DIST_L2, maskSize=3)
    coarse_noise = _EDEMA_COARSE_NOISE_AMPLITUDE * generate_smooth_noise(rng, size, _EDEMA_COARSE_NOISE_GRID_SIZE)
    fine_noise = _EDEMA_FINE_NOISE_AMPLITUDE * generate_smooth_noise(rng, size, _EDEMA_FINE_NOISE_GRID_SIZE)
    width = size * rng.uniform(*_EDEMA_WIDTH_RANGE) * (1 + coarse_noise + fine_noise)
    weights = np.clip((width - distance) / rng.uniform(*_EDEMA_EDGE_WIDTH_RANGE), 0, 1)
    is_solid_tissue = image > _MAX_FLUID_INTENSITY * brain.intensity
    weights = cv2.GaussianBlur((weights * brain.weights * is_solid_tissue).astype(np.float32), ksize=(5, 5), sigmaX=1)
    detail = _EDEMA_TISSUE_DETAIL * (image - np.float32(brain.intensity))
    edema = brain.intensity * rng.uniform(*_EDEMA_INTENSITY_RANGE) + detail
    output_image = to_uint8(image + weights * (1 - blur_mask(mask, sigma=1)) * (edema - image))
    return ImageMaskPair(output_image, np.maximum(mask, to_uint8(255 * weights)))


def mirror_hemisphere(image: np.ndarray, mask: np.ndarray, *, keep_tumor: bool) -> ImageMaskPair | None:
    """Reflect the hemisphere with the tumor, if `keep_tumor`, or else the healthy one, onto the other hemisphere.

    Returns None if the tumor is near the midline, or if the slice is asymmetric, as a sagittal or tilted one is.
    """
    size = len(image)
    tumor_columns = np.flatnonzero(mask.any(axis=0))
    moments = cv2.moments((image > _FOREGROUND_THRESHOLD * image.mean()).astype(np.uint8))
    if not len(tumor_columns) or not moments["m00"]:
        return None
    midline = round(moments["m10"] / moments["m00"])
    margin = size // _MIDLINE_MARGIN_DIVISOR
    is_tumor_left = tumor_columns[-1] < midline - margin
    is_tumor_right = tumor_columns[0] > midline + margin
    if not (is_tumor_left or is_tumor_right):
        return None

    columns = np.arange(size)
    mirrored_columns = np.clip(2 * midline - columns, 0, size - 1)
    if not _is_symmetric(image, image[:, mirrored_columns]):
        return None
    keeps_left = is_tumor_left == keep_tumor
    source_columns = np.where((columns < midline) == keeps_left, columns, mirrored_columns)
    return ImageMaskPair(image[:, source_columns], mask[:, source_columns])


def _is_symmetric(image: np.ndarray, mirrored_image: np.ndarray) -> bool:
    """Return whether the thumbnails of `image` and `mirrored_image` are strongly correlated."""
    thumbnails = [
        cv2.resize(pixels, _SYMMETRY_THUMBNAIL_SHAPE, interpolation=cv2.INTER_AREA).ravel()
        for pixels in (image, mirrored_image)
    ]
    return bool(np.min(np.corrcoef(np.stack(thumbnails))) > _MIN_SYMMETRY_CORRELATION)


def shrink_tumor(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Contract the tumor radially to the size of a normal pituitary gland, stretching the surrounding tissue."""
    size = len(image)
    tumor_points = np.argwhere(binarize_mask(mask)).astype(np.float32)
    center_y, center_x = tumor_points.mean(axis=0)
    grid_y, grid_x = np.mgrid[:size, :size].astype(np.float32)
    dy = grid_y - center_y
    dx = grid_x - center_x
    tumor_radii = np.maximum(_TUMOR_RADIUS_IN_STDS * tumor_points.std(axis=0), 1)
    radius = cv2.magnitude(dy / tumor_radii[0], dx / tumor_radii[1]) + _RADIUS_EPSILON  # 1 at the tumor boundary
    shrunken_radius = min(rng.uniform(*_SHRUNKEN_RADIUS_RANGE) * size / tumor_radii.mean(), _MAX_SHRUNKEN_SCALE)
    source_radius = np.interp(
        radius, [0, shrunken_radius, _DEFORMATION_RADIUS, _MAX_RADIUS], [0, 1, _DEFORMATION_RADIUS, _MAX_RADIUS]
    )
    scale = source_radius.astype(np.float32) / radius
    return cv2.remap(image, center_x + dx * scale, center_y + dy * scale, cv2.INTER_LINEAR)
