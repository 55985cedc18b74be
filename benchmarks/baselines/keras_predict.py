"""Classify a directory of images with Keras and write the probabilities to a CSV file."""

import argparse
import csv

import tensorflow as tf
from tensorflow import keras

from benchmarks.baselines.keras_endec import build_model
from benchmarks.baselines.workload import IMAGE_SIZE


def main() -> None:
    """Write one row of class probabilities per image."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image_directory")
    parser.add_argument("output_path")
    args = parser.parse_args()

    dataset = keras.utils.image_dataset_from_directory(
        args.image_directory, labels=None, image_size=(IMAGE_SIZE, IMAGE_SIZE), shuffle=False
    )
    batches = dataset.map(lambda x: x / 255).prefetch(tf.data.AUTOTUNE)
    probabilities = tf.nn.softmax(build_model().predict(batches, verbose=0)).numpy()
    with open(args.output_path, "w", newline="") as file:
        csv.writer(file).writerows([path, *row] for path, row in zip(dataset.file_paths, probabilities, strict=True))


if __name__ == "__main__":
    main()
