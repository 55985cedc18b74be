"""Compare endec with the paper's TensorFlow 2.13, starting from the same weights and training on the same batch."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.baselines.environments import ensure_environment, run_baseline
from benchmarks.baselines.workload import BATCH_SIZE, IMAGE_SIZE
from benchmarks.result_files import save_result
from endec.data.sources import find_samples
from endec.io.intensity import resize_image
from endec.io.reader import read_image
from endec.models import EnDeC

_STEP_COUNT = 5
_KERAS_EPSILON = 1e-7
_ADAM_BETA2 = 0.999
_KERAS_AXES_BY_NDIM = {4: (2, 3, 1, 0), 2: (1, 0), 1: (0,)}

type Batch = tuple[torch.Tensor, torch.Tensor]


def create_model(optimizer_name: str = "adam") -> EnDeC:
    """Create EnDeC with the same initial weights on every call."""
    torch.manual_seed(0)
    return EnDeC(optimizer=optimizer_name)


def to_keras_weights(model: EnDeC) -> list[np.ndarray]:
    """Copy the parameters of `model` in the axis order of Keras."""
    return [weight.detach().permute(_KERAS_AXES_BY_NDIM[weight.ndim]).numpy().copy() for weight in model.parameters()]


def flatten_weights(model: EnDeC) -> np.ndarray:
    """Concatenate the parameters of `model` in the element order of Keras."""
    return np.concatenate([weight.ravel() for weight in to_keras_weights(model)])


def run_keras_steps(model: EnDeC, images: np.ndarray, targets: np.ndarray) -> dict[str, np.ndarray]:
    """Train from the weights of `model` in Keras, and return the arrays that `keras_steps` saves."""
    weights = {f"weight_{i}": weight for i, weight in enumerate(to_keras_weights(model))}
    with tempfile.TemporaryDirectory() as work_directory:
        input_path = Path(work_directory, "input.npz")
        output_path = Path(work_directory, "output.npz")
        np.savez(input_path, images=images, targets=targets, step_count=_STEP_COUNT, **weights)
        run_baseline(ensure_environment("tf213"), "keras_steps", input_path, output_path)
        return dict(np.load(output_path))


def compare_optimizer(
    optimizer_name: str, batch: Batch, keras_outputs: dict[str, np.ndarray], *, use_keras_epsilon: bool = False
) -> dict[str, list[float]]:
    """Return both losses at each step, and the distance between the weights relative to Keras's total update.

    `use_keras_epsilon` adds Adam's epsilon before the bias correction, as Keras does. It is a control that shows how
    much of the difference this explains.
    """
    model = create_model(optimizer_name)
    initial_weights = flatten_weights(model)
    optimizer = model.configure_optimizers()["optimizer"]
    losses = []
    relative_errors = []
    for step in range(_STEP_COUNT):
        loss = model.training_step(batch)
        losses.append((loss + model.compute_l2_penalty()).item())
        optimizer.zero_grad()
        loss.backward()
        if use_keras_epsilon:
            for parameter_group in optimizer.param_groups:
                parameter_group["eps"] = _KERAS_EPSILON / (1 - _ADAM_BETA2 ** (step + 1)) ** 0.5
        optimizer.step()
        keras_weights = keras_outputs[f"{optimizer_name}_{step}"]
        error_norm = np.linalg.norm(flatten_weights(model) - keras_weights)
        relative_errors.append(float(error_norm / np.linalg.norm(keras_weights - initial_weights)))
    keras_losses = keras_outputs[f"{optimizer_name}_losses"].tolist()
    return {"loss": losses, "keras_loss": keras_losses, "weight_gap": relative_errors}


def main() -> None:
    """Run the comparison and save `parity.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", metavar="CRYSTAL_CLEAN")
    args = parser.parse_args()

    samples = find_samples("crystal_clean", args.root).table.sample(BATCH_SIZE, random_state=0)
    model = create_model()
    images = np.stack([resize_image(read_image(path).slices[0], IMAGE_SIZE) for path in samples.path])
    targets = np.array([model.classes.index(label) for label in samples.label])
    keras_outputs = run_keras_steps(model, images, targets)

    batch = (torch.from_numpy(images)[:, None], torch.from_numpy(targets))
    logits = model(batch[0]).detach().numpy()
    result = {
        "logits": float(np.abs(logits - keras_outputs["logits"]).max()),
        "optimizers": {
            "adam": compare_optimizer("adam", batch, keras_outputs),
            "adam, with ε placed as in Keras": compare_optimizer("adam", batch, keras_outputs, use_keras_epsilon=True),
            "adamax": compare_optimizer("adamax", batch, keras_outputs),
            "rmsprop": compare_optimizer("rmsprop", batch, keras_outputs),
        },
    }
    print(result)
    save_result("parity", result)


if __name__ == "__main__":
    main()
