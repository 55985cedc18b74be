"""Measure the throughput of EnDeC in Keras: a training epoch, a training step alone, and inference."""

import argparse
import json
import time

import tensorflow as tf
from tensorflow import keras

from benchmarks.baselines.keras_endec import build_model, create_loss
from benchmarks.baselines.workload import BATCH_SIZE, IMAGE_SIZE, load_images, measure_throughput, to_rgb_float


def measure_epoch_seconds(model: keras.Model, train_dataset: tf.data.Dataset, val_dataset: tf.data.Dataset) -> float:
    """Measure one epoch with validation, after one warmup epoch."""
    end_times = []
    timer = keras.callbacks.LambdaCallback(on_epoch_end=lambda *args: end_times.append(time.perf_counter()))
    model.fit(
        train_dataset.batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE),
        validation_data=val_dataset.batch(BATCH_SIZE).prefetch(tf.data.AUTOTUNE),
        epochs=2,
        callbacks=[timer],
        verbose=0,
    )
    return end_times[1] - end_times[0]


def main() -> None:
    """Print the measurements as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("policy", help="a Keras dtype policy, such as mixed_bfloat16")
    args = parser.parse_args()

    images, targets = load_images(args.manifest, "train")
    images = to_rgb_float(images)
    val_images, val_targets = load_images(args.manifest, "val")
    train_dataset = tf.data.Dataset.from_tensor_slices((images, targets)).cache().shuffle(len(images))
    val_dataset = tf.data.Dataset.from_tensor_slices((to_rgb_float(val_images), val_targets)).cache()

    # Augmentation runs as float32 layers of the model, which on a CPU is faster than mapping it over the dataset.
    augmentation = keras.Sequential([keras.layers.RandomFlip("horizontal"), keras.layers.RandomRotation(0.1)])
    keras.mixed_precision.set_global_policy(args.policy)
    augmented_model = keras.Sequential([keras.Input((IMAGE_SIZE, IMAGE_SIZE, 3)), augmentation, build_model()])
    augmented_model.compile("adam", create_loss(), metrics=["accuracy"])
    model = build_model()
    model.compile("adam", create_loss(), metrics=["accuracy"])

    keras_version = getattr(keras, "__version__", "2.13")
    result = {
        "epoch": len(images) / measure_epoch_seconds(augmented_model, train_dataset, val_dataset),
        "step": measure_throughput(model.train_on_batch, images, targets, batch_count=12),
        "inference": measure_throughput(model.predict_on_batch, images),
        "versions": f"TensorFlow {tf.__version__}, Keras {keras_version}",
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
