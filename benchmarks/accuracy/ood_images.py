"""Out-of-distribution (OOD) images that are not MRI: photographs, text, noise and constant images."""

import itertools
import string
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.baselines.workload import IMAGE_SIZE
from endec.io.intensity import resize_image
from endec.io.reader import read_image

_CROPS_PER_PHOTOGRAPH = 19
_TEXT_IMAGE_COUNT = 100
_TEXT_IMAGE_SHAPE = (400, 400)
_NOISE_MEANS = (0, 30, 60, 128)
_NOISE_STDS = (3, 10, 30, 80)
_NOISE_SIZES = (16, 64, 224, 512)
_ELLIPSE_ASPECT_RATIO = 0.8
_ELLIPSE_RADIUS = 0.9  # As a fraction of half the image height.


def generate_ood_images(rng: np.random.Generator) -> dict[str, list[np.ndarray]]:
    """Generate uint8 grayscale images, keyed by the category names that the result files store."""
    photographs = _sample_photographs(rng)
    return {
        "Photographs and drawings": photographs,
        "Text": [_render_random_text(rng, is_inverted=index % 2 == 1) for index in range(_TEXT_IMAGE_COUNT)],
        "Noise": _generate_noise_images(rng),
        "Blank images": [np.full((IMAGE_SIZE, IMAGE_SIZE), intensity, np.uint8) for intensity in range(0, 256, 5)],
        "Photographs cut to a head's outline": [_apply_elliptical_mask(image) for image in photographs[::5]],
    }


def _sample_photographs(rng: np.random.Generator) -> list[np.ndarray]:
    """Return scikit-image's sample images, each followed by random square crops with reduced brightness."""
    images = []
    for path in sorted(Path(str(files("skimage")), "data").glob("*.[pj][np]g")):
        if path.stem == "phantom":  # The Shepp-Logan phantom depicts a head.
            continue
        image = read_image(str(path)).slices[0]
        images.append(image)
        crop_sizes = (min(image.shape) * rng.uniform(0.3, 1, _CROPS_PER_PHOTOGRAPH)).astype(int)
        for crop_size in crop_sizes:
            top, left = rng.integers(np.array(image.shape) - crop_size + 1)
            brightness = rng.uniform(0.4, 1)
            images.append((image[top : top + crop_size, left : left + crop_size] * brightness).astype(np.uint8))
    return images


def _render_random_text(rng: np.random.Generator, *, is_inverted: bool) -> np.ndarray:
    """Render lines of random letters in white on black, or in black on white if `is_inverted`."""
    characters = list(string.ascii_letters + "    ")
    line_count = rng.integers(1, 15)
    lines = ["".join(rng.choice(characters, rng.integers(3, 25))) for _ in range(line_count)]
    position = rng.integers(120, size=2).tolist()
    background = 255 if is_inverted else 0
    image = Image.new("L", _TEXT_IMAGE_SHAPE, background)
    ImageDraw.Draw(image).text(position, "\n".join(lines), fill=255 - background, font_size=rng.uniform(12, 90))
    return np.asarray(image)


def _generate_noise_images(rng: np.random.Generator) -> list[np.ndarray]:
    """Generate Gaussian noise for every combination of mean, standard deviation and size."""
    return [
        rng.normal(mean, std, (size, size)).clip(0, 255).astype(np.uint8)
        for mean, std, size in itertools.product(_NOISE_MEANS, _NOISE_STDS, _NOISE_SIZES)
    ]


def _apply_elliptical_mask(image: np.ndarray) -> np.ndarray:
    """Resize `image` and set the pixels outside a head-shaped ellipse to 0."""
    y, x = np.mgrid[-1 : 1 : IMAGE_SIZE * 1j, -1 : 1 : IMAGE_SIZE * 1j]
    return resize_image(image, IMAGE_SIZE) * (np.hypot(y, x / _ELLIPSE_ASPECT_RATIO) < _ELLIPSE_RADIUS)
