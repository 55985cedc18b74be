"""Measure the inference throughput of a pretrained model, or the training throughput of a binary CNN, in endec."""

import argparse
import json

import torch

from benchmarks.baselines.workload import load_images, measure_throughput


def benchmark_pretrained_model(manifest_path: str, model_name: str) -> dict[str, float]:
    """Measure the images per second of the network alone and of `Classifier.predict`."""
    from endec import Classifier

    classifier = Classifier.load(model_name, device="cpu")
    images, _ = load_images(manifest_path, "train")
    network = classifier.model.net.optimize_for_inference()
    with torch.no_grad():
        network_throughput = measure_throughput(network, torch.from_numpy(images)[:, None])
    classifier_throughput = measure_throughput(lambda batch: classifier.predict(list(batch)), images)
    return {"inference": network_throughput, "classifier": classifier_throughput}


def benchmark_binary_training(manifest_path: str, architecture: str) -> dict[str, float]:
    """Measure the images per second of a bfloat16 training step."""
    from endec.models import ScanModel
    from endec.runtime.allocator import disable_malloc_trim

    disable_malloc_trim()  # As `python -m endec.train` does.
    model = ScanModel(architecture=architecture)
    optimizer = model.create_optimizer()
    images, targets = load_images(manifest_path, "train", model.net.size)

    def train_on_batch(x: torch.Tensor, y: torch.Tensor) -> None:
        """Run one optimizer step."""
        with torch.autocast("cpu", torch.bfloat16):
            loss = model.training_step((x, y))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    inputs = torch.from_numpy(images)[:, None]
    binary_targets = torch.from_numpy(targets % 2)
    return {"step": measure_throughput(train_on_batch, inputs, binary_targets, batch_count=4)}


def main() -> None:
    """Print the measurements as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest")
    parser.add_argument("name", help="a pretrained model, such as packaged_endec, or a binary architecture")
    args = parser.parse_args()
    if args.name.startswith("packaged"):
        result = benchmark_pretrained_model(args.manifest, args.name)
    else:
        result = benchmark_binary_training(args.manifest, args.name)
    print(json.dumps(result | {"versions": f"torch {torch.__version__}"}))


if __name__ == "__main__":
    main()
