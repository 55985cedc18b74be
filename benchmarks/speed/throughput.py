"""Compare the throughput of endec and the baselines on the same Crystal Clean images, in interleaved rounds."""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.baselines.environments import benchmark_baseline, ensure_environment
from benchmarks.baselines.torch_endec import build_model
from benchmarks.processes import run_endec
from benchmarks.result_files import save_result
from benchmarks.speed.benchmark_inputs import export_onnx_model, write_subset_manifest
from benchmarks.speed.interleaving import BenchmarkCases, Measurements, run_interleaved

_CPU_IMAGE_COUNTS = {"train": 1280, "val": 160, "test": 32}
_TRAINER_PRECISIONS = {"bf16": "bf16-mixed", "fp32": "32-true"}
_AVX2_ENVIRONMENT = {
    "NUMBA_CPU_NAME": "znver3",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


def benchmark_train_command(manifest_path: Path, *overrides: str) -> Measurements:
    """Measure the images per second of `endec.train`, with augmentation, validation, logging and checkpoints."""
    common_overrides = ["data=manifest", f"data.root={manifest_path}", "data.balance=none", "trainer.max_epochs=6"]
    with tempfile.TemporaryDirectory() as run_directory:
        run_endec("train", *common_overrides, *overrides, f"run_dir={run_directory}")
        history = pd.read_csv(Path(run_directory, "history.csv"))
    history = history.iloc[1:]  # The first epoch is a warmup, as in the baselines.
    return {"epoch": (history.images_per_second * history.seconds).sum() / history.seconds.sum()}


def benchmark_endec(manifest_path: Path, precision: str) -> Measurements:
    """Measure endec's training step, inference and training epoch on the CPU, with `precision` "bf16" or "fp32"."""
    measurements = benchmark_baseline(sys.executable, "torch_speed", manifest_path, "endec", precision)
    overrides = ["trainer.accelerator=cpu", f"trainer.precision={_TRAINER_PRECISIONS[precision]}"]
    return measurements | benchmark_train_command(manifest_path, *overrides)


def build_cpu_cases(manifest_path: Path, onnx_path: Path) -> BenchmarkCases:
    """Build the cases that compare endec with every CPU baseline."""
    export_onnx_model(build_model().eval(), 3, onnx_path)
    benchmark_tensorflow = partial(benchmark_baseline, ensure_environment("tf213"), "keras_speed", manifest_path)
    benchmark_keras = partial(benchmark_baseline, ensure_environment("keras"), "keras_speed", manifest_path)
    benchmark_torch = partial(benchmark_baseline, sys.executable, "torch_speed", manifest_path)
    benchmark_runtime = partial(
        benchmark_baseline, ensure_environment("runtimes"), "runtime_speed", manifest_path, onnx_path, 3
    )
    return {
        "TensorFlow 2.13, float32": partial(benchmark_tensorflow, "float32"),
        "endec, bfloat16": partial(benchmark_endec, manifest_path, "bf16"),
        "Keras 3, bfloat16": partial(benchmark_keras, "mixed_bfloat16"),
        "endec, float32": partial(benchmark_endec, manifest_path, "fp32"),
        "ONNX Runtime, float32": partial(benchmark_runtime, "onnxruntime"),
        "OpenVINO, float32": partial(benchmark_runtime, "openvino", "--precision=f32"),
        "OpenVINO, bfloat16": partial(benchmark_runtime, "openvino", "--precision=bf16"),
        "PyTorch eager, bfloat16": partial(benchmark_torch, "eager", "bf16"),
        "torch.compile, bfloat16": partial(benchmark_torch, "compile", "bf16"),
    }


def build_avx2_cases(manifest_path: Path) -> BenchmarkCases:
    """Build the cases that compare endec with the paper's TensorFlow version."""
    interpreter = ensure_environment("tf213")
    return {
        "TensorFlow 2.13, float32": partial(benchmark_baseline, interpreter, "keras_speed", manifest_path, "float32"),
        "endec, float32": partial(benchmark_endec, manifest_path, "fp32"),
    }


def main() -> None:
    """Run the benchmark and save `speed.json` or `speed-avx2.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", metavar="CRYSTAL_CLEAN")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--avx2", action="store_true", help="compare with TensorFlow 2.13, with both limited to AVX2")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        manifest_path = Path(temporary_directory, "images.csv")
        image_counts = write_subset_manifest(args.root, _CPU_IMAGE_COUNTS, manifest_path)
        if args.avx2:
            os.environ.update(_AVX2_ENVIRONMENT)
            result_name = "speed-avx2"
            cases = build_avx2_cases(manifest_path)
        else:
            result_name = "speed"
            cases = build_cpu_cases(manifest_path, Path(temporary_directory, "model.onnx"))
        measurements = run_interleaved(cases, args.rounds)
    save_result(result_name, {"rounds": args.rounds, "images": image_counts, "contestants": measurements})


if __name__ == "__main__":
    main()
