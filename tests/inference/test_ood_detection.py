from importlib.resources import files

import numpy as np
import pytest
import torch
from helpers import CLASSES, make_phantom
from PIL import Image, ImageDraw

from endec import Classifier
from endec.inference.network_outputs import run_network
from endec.inference.prediction import Status
from endec.io.intensity import resize_image

PHOTOGRAPH_NAMES = ("astronaut.png", "camera.png", "coffee.png", "moon.png", "retina.jpg", "page.png")


def make_non_mri_inputs():
    """Return photographs, constant images, Gaussian noise and rendered text."""
    rng = np.random.default_rng(0)
    photographs = [files("skimage") / "data" / name for name in PHOTOGRAPH_NAMES]
    constant_images = [np.full((99, 99), intensity, np.uint8) for intensity in (0, 80, 255)]
    noise_images = [rng.normal(mean, 40, (224, 224)).clip(0, 255).astype(np.uint8) for mean in (0, 128)]
    text_image = Image.new("L", (224, 224))
    ImageDraw.Draw(text_image).text((30, 90), "glioma", 255, font_size=50)
    return [*photographs, *constant_images, *noise_images, text_image]


def add_white_frame(image, width):
    return np.pad(image[width:-width, width:-width], width, constant_values=255)


@pytest.fixture(scope="module")
def classifier(demo_run_directory):
    return Classifier.load(demo_run_directory)


def test_ood_detector_rejects_non_mri_images(classifier):
    assert set(classifier.predict(make_non_mri_inputs()).status) == {Status.UNFAMILIAR}


def test_ood_detector_accepts_most_in_distribution_images(classifier):
    predictions = classifier.predict([make_phantom(seed, CLASSES[seed % 4]) for seed in range(40)])
    assert (predictions.status == Status.UNFAMILIAR).mean() < 0.25


def test_background_intensity_ignores_thin_white_frame():
    image = resize_image(make_phantom(0), 224)
    images = np.stack([image, add_white_frame(image, 6), add_white_frame(image, 24)])
    outputs = run_network(Classifier.load().model.net, torch.tensor(images)[:, None])
    assert (outputs.background_intensity < 0.3).tolist() == [True, True, False]
