"""Synthetic head phantoms for the offline demo. They exercise the software, and are not a model of MRI."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from endec.labels import NORMAL, TUMOR_TYPES
from endec.runtime.disk_cache import get_or_build_entry


class _TumorGeometry(NamedTuple):
    """The distance of a tumor from the center of the head, and its radius, as fractions of the head's radius."""

    offset: float
    radius: float


_IMAGE_SIZE = 224
_JPEG_QUALITY = 92
_PHANTOM_PATH_PATTERN = re.compile(r"phantoms-\d+.\w+.synthetic-\d+\.jpg$")
_GRID_Y, _GRID_X = np.mgrid[-1 : 1 : _IMAGE_SIZE * 1j, -1 : 1 : _IMAGE_SIZE * 1j].astype(np.float32)

# Lengths in grid coordinates, in which the image spans [-1, 1]. A range is sampled uniformly.
_CENTER_RANGE = (-0.06, 0.06)
_HALF_WIDTH_RANGE = (0.62, 0.8)
_HALF_HEIGHT_RANGE = (0.78, 0.9)

_BRAIN_RADIUS = 0.9  # of the head's radius
_GLIOMA_CORE_RADIUS = 0.75  # of the tumor's radius
_TUMOR_SCALE_RANGE = (0.85, 1.15)
_TUMOR_GEOMETRIES = {
    "glioma": _TumorGeometry(offset=0.35, radius=0.3),
    "meningioma": _TumorGeometry(offset=0.6, radius=0.3),
    "pituitary": _TumorGeometry(offset=0.1, radius=0.13),
}

# Intensities in [0, 1].
_BACKGROUND_INTENSITY = 0.02
_SKULL_INTENSITY = 0.5
_TISSUE_INTENSITY_RANGE = (0.28, 0.38)
_TUMOR_INTENSITY_RANGE = (0.8, 0.95)
_GLIOMA_CORE_INTENSITY = 0.1
_TEXTURE_AMPLITUDE = 0.1
_TEXTURE_GRID_SHAPE = (24, 24)
_NOISE_STD = 0.02


def generate_phantom_with_mask(label: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Generate a (224, 224) uint8 image of a skull around textured tissue, and its boolean tumor mask.

    A glioma is a ring, a meningioma is a large disk near the skull, and a pituitary tumor is a small central disk.
    """
    # In these coordinates the head is the unit circle.
    x = (_GRID_X - rng.uniform(*_CENTER_RANGE)) / rng.uniform(*_HALF_WIDTH_RANGE)
    y = (_GRID_Y - rng.uniform(*_CENTER_RANGE)) / rng.uniform(*_HALF_HEIGHT_RANGE)
    radius = np.hypot(x, y)
    coarse_texture = rng.normal(size=_TEXTURE_GRID_SHAPE).astype(np.float32)
    texture = cv2.resize(coarse_texture, (_IMAGE_SIZE, _IMAGE_SIZE), interpolation=cv2.INTER_CUBIC)
    tissue = rng.uniform(*_TISSUE_INTENSITY_RANGE) + _TEXTURE_AMPLITUDE * np.tanh(2 * texture)
    image = np.select([radius < _BRAIN_RADIUS, radius < 1], [tissue, _SKULL_INTENSITY], _BACKGROUND_INTENSITY)

    mask = np.zeros(image.shape, bool)
    if label != NORMAL:
        geometry = _TUMOR_GEOMETRIES[label]
        angle = rng.uniform(0, 2 * np.pi)
        tumor_radius = geometry.radius * rng.uniform(*_TUMOR_SCALE_RANGE)
        distance = np.hypot(x - geometry.offset * np.cos(angle), y - geometry.offset * np.sin(angle)) / tumor_radius
        mask = distance < 1
        image[mask] = rng.uniform(*_TUMOR_INTENSITY_RANGE)
        if label == "glioma":
            image[distance < _GLIOMA_CORE_RADIUS] = _GLIOMA_CORE_INTENSITY
    image = cv2.GaussianBlur(image, ksize=(5, 5), sigmaX=1) + rng.normal(0, _NOISE_STD, image.shape)
    return np.rint(image.clip(0, 1) * 255).astype(np.uint8), mask


def generate_phantom(label: str, rng: np.random.Generator) -> np.ndarray:
    """Generate a (224, 224) uint8 phantom of the class `label`."""
    image, _ = generate_phantom_with_mask(label, rng)
    return image


def is_phantom_dataset(paths: Iterable[str]) -> bool:
    """Return whether all `paths` are images of a cached phantom dataset, as in the demo's split.csv."""
    return all(map(_PHANTOM_PATH_PATTERN.search, paths))


def get_or_build_phantom_dataset(images_per_class: int) -> Path:
    """Return a cached directory of phantoms in class directories, with a mask next to each tumor image."""
    labels = (*TUMOR_TYPES, NORMAL)

    def write_dataset(directory: Path) -> None:
        """Write the images and masks of all classes into `directory`."""
        for class_index, label in enumerate(labels):
            class_directory = directory / label
            class_directory.mkdir()
            for image_index in range(images_per_class):
                image, mask = generate_phantom_with_mask(label, np.random.default_rng([class_index, image_index]))
                Image.fromarray(image).save(class_directory / f"synthetic-{image_index}.jpg", quality=_JPEG_QUALITY)
                if label != NORMAL:
                    Image.fromarray(mask).save(class_directory / f"synthetic-{image_index}_mask.png")

    def is_complete(directory: Path) -> bool:
        """Return whether `directory` has the expected number of images and masks."""
        return len(list(directory.glob("*/*"))) == images_per_class * (len(labels) + len(TUMOR_TYPES))

    return get_or_build_entry(f"phantoms-{images_per_class}", write_dataset, is_complete)
