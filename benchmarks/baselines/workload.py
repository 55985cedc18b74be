"""The images and the timing loop that all implementations share."""

import csv
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

BATCH_SIZE = 32
IMAGE_SIZE = 224
CLASSES = ["glioma", "meningioma", "normal", "pituitary"]
WARMUP_ITERATIONS = 3


def read_samples(manifest_path: str, split: str) -> list[tuple[str, int]]:
    """Read the path and the class index of each image in `split`."""
    with open(manifest_path, encoding="utf-8") as file:
        return [(row["path"], CLASSES.index(row["label"])) for row in csv.DictReader(file) if row["split"] == split]


def load_images(manifest_path: str, split: str, image_size: int = IMAGE_SIZE) -> tuple[np.ndarray, np.ndarray]:
    """Load `split` as uint8 images of shape (N, image_size, image_size) and class indices of shape (N,)."""
    paths, targets = zip(*read_samples(manifest_path, split), strict=True)
    shape = (image_size, image_size)
    images = [Image.open(path).convert("L").resize(shape, Image.Resampling.BILINEAR) for path in paths]
    return np.stack(images), np.array(targets)


def to_rgb_float(images: np.ndarray) -> np.ndarray:
    """Convert uint8 `images` of shape (N, H, W) to the paper's input: float32 in [0, 1], of shape (N, H, W, 3)."""
    return images[..., None].repeat(3, axis=3).astype(np.float32) / 255


def measure_throughput(process_batch: Callable[..., Any], *arrays: Any, batch_count: int = 20) -> float:
    """Measure the images per second of `process_batch` on batches of `arrays`, after a warmup."""

    def run_batches(batch_indices: range) -> None:
        """Process the batches with `batch_indices`, wrapping around at the end of the arrays."""
        for batch_index in batch_indices:
            start = batch_index * BATCH_SIZE % (len(arrays[0]) - BATCH_SIZE + 1)
            process_batch(*(array[start : start + BATCH_SIZE] for array in arrays))

    run_batches(range(WARMUP_ITERATIONS))
    start_time = time.perf_counter()
    run_batches(range(WARMUP_ITERATIONS, WARMUP_ITERATIONS + batch_count))
    return batch_count * BATCH_SIZE / (time.perf_counter() - start_time)
