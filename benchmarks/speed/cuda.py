"""Run the CUDA tests and the CUDA benchmark on this machine's GPU, and write both results."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import torch

from benchmarks.baselines.environments import benchmark_baseline
from benchmarks.result_files import BENCHMARKS_DIRECTORY, save_result
from benchmarks.speed.benchmark_inputs import write_subset_manifest
from benchmarks.speed.interleaving import BenchmarkCases, Measurements, run_interleaved
from benchmarks.speed.throughput import benchmark_train_command
from endec.runtime.parallel import get_cpu_count

_IMAGE_COUNTS = {"train": sys.maxsize, "val": 280, "test": 32}
_SMALL_HOST_CORE_COUNT = 2
_MAX_TEST_PROCESS_COUNT = 8


def run_cuda_tests() -> dict[str, object]:
    """Run the tests that need a GPU, and return their counts and the names of those that failed."""
    process_count = min(_MAX_TEST_PROCESS_COUNT, get_cpu_count())
    with tempfile.TemporaryDirectory() as directory:
        report_path = Path(directory, "report.xml")
        options = ["--dist=load", f"-n{process_count}", f"--maxprocesses={process_count}", f"--junitxml={report_path}"]
        subprocess.run([sys.executable, "-m", "pytest", "tests/training/test_cuda.py", "--tb=short", *options])
        test_cases = list(ElementTree.parse(report_path).iter("testcase"))
    outcomes = {case.get("name"): {child.tag for child in case} for case in test_cases}
    return {
        "test_count": len(test_cases),
        "skipped": [name for name, tags in outcomes.items() if "skipped" in tags],
        "failed": [name for name, tags in outcomes.items() if tags & {"failure", "error"}],
    }


def build_cuda_cases(manifest_path: Path) -> BenchmarkCases:
    """Build the cases that compare endec with standard Lightning on a GPU."""
    return {
        "Plain Lightning, bfloat16": partial(benchmark_baseline, sys.executable, "lightning_speed", manifest_path),
        "endec, float32": partial(benchmark_train_command, manifest_path, "trainer.precision=32-true"),
        "endec, bfloat16": partial(benchmark_train_command, manifest_path, "trainer.precision=bf16-mixed"),
        "endec, trainer=cuda": partial(benchmark_train_command, manifest_path, "trainer=cuda"),
    }


def run_on_cores(cases: BenchmarkCases, core_count: int, round_count: int) -> dict[str, Measurements]:
    """Run `cases`, and the processes that they start, on `core_count` of the available cores."""
    available_cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(available_cores)[:core_count])
    try:
        return run_interleaved(cases, round_count)
    finally:
        os.sched_setaffinity(0, available_cores)


def main() -> None:
    """Save `cuda_tests.json` and `speed-cuda.json`, and exit with status 1 if a test failed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", metavar="CRYSTAL_CLEAN")
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA GPU.")
    dataset_root = os.path.abspath(args.root)
    os.chdir(BENCHMARKS_DIRECTORY.parent)
    gpu_name = torch.cuda.get_device_name()

    test_results = run_cuda_tests()
    save_result("cuda_tests", {"torch": torch.__version__, **test_results}, gpu_name)
    with tempfile.TemporaryDirectory() as directory:
        manifest_path = Path(directory, "images.csv")
        image_counts = write_subset_manifest(dataset_root, _IMAGE_COUNTS, manifest_path)
        cases = build_cuda_cases(manifest_path)
        core_counts = sorted({get_cpu_count(), min(_SMALL_HOST_CORE_COUNT, get_cpu_count())})
        measurements = {core_count: run_on_cores(cases, core_count, args.rounds) for core_count in core_counts}
    save_result("speed-cuda", {"rounds": args.rounds, "images": image_counts, "by_core_count": measurements}, gpu_name)
    sys.exit(1 if test_results["failed"] else 0)


if __name__ == "__main__":
    main()
