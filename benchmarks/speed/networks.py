"""Compare the pretrained models with ONNX Runtime and OpenVINO, and the training of the binary CNNs with Keras."""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.baselines.environments import benchmark_baseline, ensure_environment
from benchmarks.result_files import save_result
from benchmarks.speed.benchmark_inputs import export_onnx_model, write_subset_manifest
from benchmarks.speed.interleaving import BenchmarkCases, run_interleaved
from endec import Classifier
from endec.nets import get_network_class

_PRETRAINED_MODELS = ("packaged_endec", "packaged_resnet")
_BINARY_ARCHITECTURES = ("standard_cnn", "multilayer_cnn", "multilayer_wide_cnn")
_IMAGE_COUNTS = {"train": 320}


def build_inference_cases(model_name: str, manifest_path: Path, onnx_path: Path) -> BenchmarkCases:
    """Export the pretrained model `model_name` to `onnx_path`, and build the cases that run inference with it."""
    export_onnx_model(Classifier.load(model_name, device="cpu").model.net, 1, onnx_path)
    benchmark_runtime = partial(
        benchmark_baseline, ensure_environment("runtimes"), "runtime_speed", manifest_path, onnx_path, 1
    )
    return {
        "endec, float32": partial(benchmark_baseline, sys.executable, "endec_networks", manifest_path, model_name),
        "ONNX Runtime, float32": partial(benchmark_runtime, "onnxruntime"),
        "OpenVINO, float32": partial(benchmark_runtime, "openvino", "--precision=f32"),
        "OpenVINO, bfloat16": partial(benchmark_runtime, "openvino", "--precision=bf16"),
    }


def build_training_cases(architecture: str, manifest_path: Path) -> BenchmarkCases:
    """Build the cases that train the binary CNN `architecture`."""
    benchmark_keras = partial(benchmark_baseline, ensure_environment("keras"), "keras_binary", manifest_path)
    keras_options = format_keras_options(architecture)
    return {
        "endec, bfloat16": partial(benchmark_baseline, sys.executable, "endec_networks", manifest_path, architecture),
        "Keras 3, float32": partial(benchmark_keras, "float32", *keras_options),
        "Keras 3, bfloat16": partial(benchmark_keras, "mixed_bfloat16", *keras_options),
    }


def format_keras_options(architecture: str) -> list[object]:
    """Return the command-line options with which `keras_binary` builds the same network."""
    network_class = get_network_class(architecture)
    options: list[object] = [
        f"--size={network_class.size}",
        f"--dropout={network_class.dropout}",
        f"--outputs={network_class.output_count}",
    ]
    return [*options, "--filters", *network_class.filter_counts, "--units", *network_class.unit_counts]


def main() -> None:
    """Run the benchmark and save `networks.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", metavar="CRYSTAL_CLEAN")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        manifest_path = Path(temporary_directory, "images.csv")
        onnx_path = Path(temporary_directory, "model.onnx")
        write_subset_manifest(args.root, _IMAGE_COUNTS, manifest_path)
        inference_results = {
            name: run_interleaved(build_inference_cases(name, manifest_path, onnx_path), args.rounds)
            for name in _PRETRAINED_MODELS
        }
        training_results = {
            name: run_interleaved(build_training_cases(name, manifest_path), round_count=1)
            for name in _BINARY_ARCHITECTURES
        }
    save_result("networks", {"rounds": args.rounds, "packaged": inference_results, "binary": training_results})


if __name__ == "__main__":
    main()
