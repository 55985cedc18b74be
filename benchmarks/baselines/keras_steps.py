"""Run the Keras half of the parity check: optimizer steps from stored initial weights on one stored batch."""

import argparse

import numpy as np

from benchmarks.baselines.keras_endec import build_model, create_loss
from benchmarks.baselines.workload import to_rgb_float


def main() -> None:
    """Save the initial logits, and each optimizer's loss and weights at every step."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input_path", help="an .npz file with images, targets, step_count and weight_<i>")
    parser.add_argument("output_path", help="the .npz file to write")
    args = parser.parse_args()

    inputs = np.load(args.input_path)
    images = to_rgb_float(inputs["images"])
    outputs = {}
    for optimizer_name in ("adam", "adamax", "rmsprop"):
        model = build_model()
        model.set_weights([inputs[f"weight_{i}"] for i in range(len(model.weights))])
        model.compile(optimizer_name, create_loss())
        outputs["logits"] = model.predict_on_batch(images)
        losses = []
        for step in range(int(inputs["step_count"])):
            losses.append(model.train_on_batch(images, inputs["targets"]))
            outputs[f"{optimizer_name}_{step}"] = np.concatenate([weight.ravel() for weight in model.get_weights()])
        outputs[f"{optimizer_name}_losses"] = np.array(losses)
    np.savez(args.output_path, **outputs)


if __name__ == "__main__":
    main()
