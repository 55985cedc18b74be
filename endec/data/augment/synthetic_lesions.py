"""Synthetic lesions that are inserted into normal images during training.

Crystal Clean's normal images come from other scanners and sequences than its tumor images, so acquisition appearance
alone separates the classes. Pairs of images that differ only by a lesion remove this shortcut.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from endec.data.augment.spatial_maps import (
    DISTANCE_MAP_SIZE,
    STATISTICS_STRIDE,
    compute_brain_weights,
    compute_distance_map,
    generate_smooth_noise,
    sample_brain_intensities,
)
from endec.errors import InvalidValueError
from endec.labels import NORMAL, TUMOR

type Range = tuple[float, float]  # sampled uniformly


@dataclass(frozen=True)
class _Texture:
    """The intensity of a region relative to the brain tissue, and the maximum amplitude of its noise."""

    intensity_range: Range
    max_noise_amplitude: float


@dataclass(frozen=True)
class _LesionParameters:
    """The location, shape and texture of one lesion type."""

    depth_range: Range  # 0 at the skull and 1 at the center of the head
    boundary_irregularity: float
    edge_width_range: Range  # relative to the radius
    texture: _Texture
    can_have_necrosis: bool


_PARAMETERS_BY_LESION_TYPE = {
    "glioma": _LesionParameters(
        depth_range=(0.4, 0.85),
        boundary_irregularity=0.18,
        edge_width_range=(0.06, 0.5),
        texture=_Texture(intensity_range=(1.4, 2.3), max_noise_amplitude=0.2),
        can_have_necrosis=True,
    ),
    "meningioma": _LesionParameters(
        depth_range=(0.25, 0.55),
        boundary_irregularity=0.07,
        edge_width_range=(0.06, 0.2),
        texture=_Texture(intensity_range=(1.4, 2.3), max_noise_amplitude=0.08),
        can_have_necrosis=False,
    ),
}
LESION_TYPES = tuple(_PARAMETERS_BY_LESION_TYPE)

_RADIUS_RANGE = (0.045, 0.15)  # relative to the image size
_DEPTH_JITTER = 0.03
_ELONGATION_RANGE = (1, 1.25)
_BOUNDARY_NOISE_FREQUENCY = 1.3  # noise samples per radius
_MASS_EFFECT_RANGE = (0, 0.6)
_SKULL_OFFSET = 1.3

_BACKGROUND_PERCENTILE = 10
_TISSUE_PERCENTILE = 65
_MIN_TISSUE_CONTRAST = 20
_MIN_NOISE_AMPLITUDE = 0.02
_NOISE_GRID_SIZE_RANGE = (14, 60)
_TISSUE_DETAIL_RANGE = (0, 0.4)  # the weight of the original tissue in a texture

_EDEMA_PROBABILITY = 0.5
_DARK_EDEMA_PROBABILITY = 0.6
_DARK_EDEMA_TEXTURE = _Texture(intensity_range=(0.6, 0.85), max_noise_amplitude=0.05)  # as on T1
_BRIGHT_EDEMA_TEXTURE = _Texture(intensity_range=(1.25, 1.7), max_noise_amplitude=0.05)  # as on T2 and FLAIR
_EDEMA_RADIUS_RANGE = (1.2, 1.8)  # relative to the lesion's radius
_EDEMA_IRREGULARITY = 0.2
_EDEMA_NOISE_GRID_SIZE = 14
_EDEMA_EDGE_WIDTH = 0.3

_NECROSIS_PROBABILITY = 0.6
_NECROSIS_TEXTURE = _Texture(intensity_range=(0.35, 1), max_noise_amplitude=0.2)
_NECROSIS_RADIUS_RANGE = (0.5, 0.85)  # relative to the lesion's radius
_NECROSIS_IRREGULARITY = 0.12
_NECROSIS_NOISE_GRID_SIZE = 30
_NECROSIS_EDGE_WIDTH = 0.25


def add_lesions(
    images: np.ndarray, targets: np.ndarray, classes: Sequence[str], probability: float, rng: np.random.Generator
) -> None:
    """Insert a lesion into each normal image with `probability`, and update its target, in place."""
    target_by_lesion_type = map_lesion_types_to_targets(classes)
    is_selected = (targets == classes.index(NORMAL)) & (rng.random(len(targets)) < probability)
    for index in np.flatnonzero(is_selected):
        lesion_type = str(rng.choice(list(target_by_lesion_type)))
        images[index] = synthesize_lesion(images[index], lesion_type, rng)
        targets[index] = target_by_lesion_type[lesion_type]


def map_lesion_types_to_targets(classes: Sequence[str]) -> dict[str, int]:
    """Map each lesion type to the index of its class, else of `tumor`, or raise `EndecError` if none has a class."""
    target_by_lesion_type = {}
    for lesion_type in LESION_TYPES:
        class_name = lesion_type if lesion_type in classes else TUMOR
        if class_name in classes:
            target_by_lesion_type[lesion_type] = classes.index(class_name)
    if NORMAL not in classes or not target_by_lesion_type:
        raise InvalidValueError(
            f"augment.lesions requires the class {NORMAL} and one of {', '.join((TUMOR, *LESION_TYPES))}, but the "
            f"data has {', '.join(classes)}. Set augment.lesions=0."
        )
    return target_by_lesion_type


def compute_class_ratio_shift(class_counts: np.ndarray, classes: Sequence[str], probability: float) -> np.ndarray:
    """Compute the expected factor by which `add_lesions` changes each of `class_counts`."""
    lesion_targets = list(map_lesion_types_to_targets(classes).values())
    normal_index = classes.index(NORMAL)
    shifted_counts = class_counts.astype(float)
    np.add.at(shifted_counts, lesion_targets, class_counts[normal_index] * probability / len(lesion_targets))
    shifted_counts[normal_index] *= 1 - probability
    return shifted_counts / class_counts


def synthesize_lesion(image: np.ndarray, lesion_type: str, rng: np.random.Generator) -> np.ndarray:
    """Return a copy of the square uint8 `image` with a lesion.

    A meningioma is a smooth, bright mass near the skull. A glioma is deeper, and is ring-shaped or diffuse.
    """
    parameters = _PARAMETERS_BY_LESION_TYPE[lesion_type]
    size = len(image)
    distance_map = compute_distance_map(image)
    radius = size * rng.uniform(*_RADIUS_RANGE)
    center_y, center_x = _sample_center(distance_map, parameters.depth_range, size, rng)
    grid_y, grid_x = np.mgrid[:size, :size].astype(np.float32)
    dy = grid_y - center_y
    dx = grid_x - center_x
    distance = _sample_elliptical_distance(dy, dx, rng) / radius  # 1 at the boundary of the lesion

    # The mass displaces the surrounding tissue, but not the skull.
    brain_weights = compute_brain_weights(distance_map, size, _SKULL_OFFSET)
    displacement = brain_weights * rng.uniform(*_MASS_EFFECT_RANGE) / (1 + distance**2)
    displaced_image = cv2.remap(image, grid_x - dx * displacement, grid_y - dy * displacement, cv2.INTER_LINEAR)
    texture_sampler = _TextureSampler(
        image=displaced_image.astype(np.float32),
        background_intensity=float(
            np.percentile(image[::STATISTICS_STRIDE, ::STATISTICS_STRIDE], _BACKGROUND_PERCENTILE)
        ),
        tissue_intensity=float(np.percentile(sample_brain_intensities(image, brain_weights), _TISSUE_PERCENTILE)),
    )

    boundary_noise = generate_smooth_noise(rng, size, int(size / radius * _BOUNDARY_NOISE_FREQUENCY))
    distance *= 1 + parameters.boundary_irregularity * boundary_noise
    lesion_image = _render_lesion(texture_sampler, distance, parameters, rng)
    output = texture_sampler.image + brain_weights * (lesion_image - texture_sampler.image)
    return output.clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class _TextureSampler:
    """A float32 image with its reference intensities, from which the textures of a lesion are derived."""

    image: np.ndarray
    background_intensity: float
    tissue_intensity: float

    def sample_texture(self, texture: _Texture, rng: np.random.Generator) -> np.ndarray:
        """Generate an image that is filled with `texture` and retains some detail of the original tissue."""
        noise_amplitude = rng.uniform(_MIN_NOISE_AMPLITUDE, texture.max_noise_amplitude)
        noise = generate_smooth_noise(rng, len(self.image), int(rng.integers(*_NOISE_GRID_SIZE_RANGE)))
        tissue_contrast = max(self.tissue_intensity - self.background_intensity, _MIN_TISSUE_CONTRAST)
        contrast = tissue_contrast * rng.uniform(*texture.intensity_range) * (1 + noise_amplitude * noise)
        tissue_detail = rng.uniform(*_TISSUE_DETAIL_RANGE) * (self.image - self.tissue_intensity)
        return self.background_intensity + contrast + tissue_detail


def _sample_center(
    distance_map: np.ndarray, depth_range: Range, size: int, rng: np.random.Generator
) -> tuple[float, float]:
    """Sample the pixel coordinates (y, x) of a location whose depth in `distance_map` is within `depth_range`."""
    target_depth = rng.uniform(*depth_range)
    depth_error = np.abs(distance_map - target_depth + _DEPTH_JITTER * rng.standard_normal(distance_map.shape))
    row, column = divmod(int(depth_error.argmin()), DISTANCE_MAP_SIZE)
    return (row + 0.5) * size / DISTANCE_MAP_SIZE, (column + 0.5) * size / DISTANCE_MAP_SIZE


def _sample_elliptical_distance(dy: np.ndarray, dx: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Compute the length of the offsets (dy, dx) after a random rotation and an area-preserving stretch."""
    angle = rng.uniform(0, np.pi)
    elongation = rng.uniform(*_ELONGATION_RANGE)
    cos = float(np.cos(angle))
    sin = float(np.sin(angle))
    return cv2.magnitude((cos * dx + sin * dy) / elongation, (cos * dy - sin * dx) * elongation)


def _render_lesion(
    texture_sampler: _TextureSampler, distance: np.ndarray, parameters: _LesionParameters, rng: np.random.Generator
) -> np.ndarray:
    """Blend an optional edema, the lesion and an optional necrotic core into the image, from the outside in."""
    image = texture_sampler.image
    size = len(image)
    if rng.random() < _EDEMA_PROBABILITY:
        edema_texture = _DARK_EDEMA_TEXTURE if rng.random() < _DARK_EDEMA_PROBABILITY else _BRIGHT_EDEMA_TEXTURE
        edema = texture_sampler.sample_texture(edema_texture, rng)
        mean_radius = rng.uniform(*_EDEMA_RADIUS_RANGE)
        radius = mean_radius * np.exp(_EDEMA_IRREGULARITY * generate_smooth_noise(rng, size, _EDEMA_NOISE_GRID_SIZE))
        image = _blend_overlay(image, edema, distance / radius, _EDEMA_EDGE_WIDTH)

    lesion = texture_sampler.sample_texture(parameters.texture, rng)
    image = _blend_overlay(image, lesion, distance, rng.uniform(*parameters.edge_width_range))

    if parameters.can_have_necrosis and rng.random() < _NECROSIS_PROBABILITY:
        mean_radius = rng.uniform(*_NECROSIS_RADIUS_RANGE)
        noise = generate_smooth_noise(rng, size, _NECROSIS_NOISE_GRID_SIZE)
        radius = mean_radius * np.exp(_NECROSIS_IRREGULARITY * noise)
        necrosis = texture_sampler.sample_texture(_NECROSIS_TEXTURE, rng)
        image = _blend_overlay(image, necrosis, distance / radius, _NECROSIS_EDGE_WIDTH)
    return image


def _blend_overlay(image: np.ndarray, overlay: np.ndarray, distance: np.ndarray, edge_width: float) -> np.ndarray:
    """Replace `image` by `overlay` where `distance` is below 1, with a linear transition of `edge_width`."""
    return image + (overlay - image) * np.clip((1 - distance) / edge_width + 0.5, 0, 1)
