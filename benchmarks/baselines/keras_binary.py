"""Measure the training throughput of a binary CNN in Keras."""

import argparse
import json

import keras

from benchmarks.baselines.workload import load_images, measure_throughput, to_rgb_float


def build_model(image_size: int, filters: list[int], units: list[int], dropout: float, outputs: int) -> keras.Model:
    """Build and compile a CNN with one convolution block per entry of `filters` and one dense layer per `units`."""
    layers = [keras.Input((image_size, image_size, 3))]
    for filter_count in filters:
        layers.append(keras.layers.Conv2D(filter_count, 3, padding="same", activation="relu"))
        layers.append(keras.layers.MaxPooling2D())
    layers.append(keras.layers.Flatten())
    for unit_count in units:
        layers.append(keras.layers.Dense(unit_count, activation="relu"))
        layers.append(keras.layers.Dropout(dropout))
    layers.append(keras.layers.Dense(outputs, dtype="float32"))
    model = keras.Sequential(layers)
    loss_class = keras.losses.BinaryCrossentropy if outputs == 1 else keras.losses.SparseCategoricalCrossentropy
    model.compile("adam", loss_class(from_logits=True), metrics=["accuracy"])
    return model


def main() -> None:
    """Print the measurements as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("policy", help="a Keras dtype policy, such as mixed_bfloat16")
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--filters", type=int, nargs="+", required=True)
    parser.add_argument("--units", type=int, nargs="+", required=True)
    parser.add_argument("--dropout", type=float, required=True)
    parser.add_argument("--outputs", type=int, required=True)
    args = parser.parse_args()

    keras.mixed_precision.set_global_policy(args.policy)
    model = build_model(args.size, args.filters, args.units, args.dropout, args.outputs)
    images, targets = load_images(args.manifest, "train", args.size)
    throughput = measure_throughput(model.train_on_batch, to_rgb_float(images), targets % 2, batch_count=4)
    print(json.dumps({"step": throughput, "versions": f"Keras {keras.__version__}"}))


if __name__ == "__main__":
    main()
