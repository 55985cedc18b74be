"""Compare the training time of `experiment=paper_fast` with the paper's configuration in TensorFlow 2.13.

Every seed runs the same number of steps, so only the first is timed, as a complete command. The paper's configuration
would take over an hour, so its time is extrapolated: TensorFlow's throughput is measured on a short epoch before and
after, and applied to the number of epochs that the `paper-adam` run needed.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.baselines.environments import benchmark_baseline, ensure_environment
from benchmarks.processes import ProcessResult, run_endec
from benchmarks.result_files import load_result, save_result
from benchmarks.speed.benchmark_inputs import write_subset_manifest

_SEEDS = (1, 2, 3)
_TENSORFLOW_IMAGE_COUNTS = {"train": 1280, "val": 160}


def train_seed(dataset_root: str, seed: int, run_directory: Path) -> ProcessResult:
    """Train `experiment=paper_fast` with `seed`."""
    overrides = ["experiment=paper_fast", f"data.root={dataset_root}", f"seed={seed}", f"run_dir={run_directory}"]
    return run_endec("train", *overrides)


def measure_tensorflow_throughput(manifest_path: Path) -> float:
    """Measure the images per second of a float32 training epoch in TensorFlow 2.13."""
    return benchmark_baseline(ensure_environment("tf213"), "keras_speed", manifest_path, "float32")["epoch"]


def summarize_run(run_directory: Path) -> dict[str, Any]:
    """Read the epoch count and the validation and test accuracies of a finished run."""
    metrics = json.loads((run_directory / "metrics.json").read_bytes())
    return {
        "epochs": metrics["training"]["epochs"],
        "val_accuracy": metrics["training"]["best"]["val_accuracy"],
        **{key: metrics["test"][key] for key in ("accuracy", "interval", "count")},
    }


def main() -> None:
    """Run the benchmark and save `time_to_accuracy.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", metavar="CRYSTAL_CLEAN")
    parser.add_argument("--runs", type=Path, default=Path("runs/time_to_accuracy"), help="the parent of the runs")
    args = parser.parse_args()

    run_directories = {seed: args.runs / f"seed-{seed}" for seed in _SEEDS}
    timed_seed, *untimed_seeds = _SEEDS
    for seed in untimed_seeds:  # These run first, and so fill the image cache.
        if not (run_directories[seed] / "metrics.json").exists():
            train_seed(args.root, seed, run_directories[seed])

    with tempfile.TemporaryDirectory() as temporary_directory:
        manifest_path = Path(temporary_directory, "images.csv")
        write_subset_manifest(args.root, _TENSORFLOW_IMAGE_COUNTS, manifest_path)
        throughputs = [measure_tensorflow_throughput(manifest_path)]
        endec_seconds = train_seed(args.root, timed_seed, run_directories[timed_seed]).seconds
        throughputs.append(measure_tensorflow_throughput(manifest_path))

    paper_training = load_result("runs/paper-adam")["training"]
    paper_seconds = paper_training["epochs"] * paper_training["images"]["train"] / statistics.mean(throughputs)
    result = {
        "seconds": endec_seconds,
        "seeds": {seed: summarize_run(directory) for seed, directory in run_directories.items()},
        "paper": {"rates": throughputs, "epochs": paper_training["epochs"], "seconds": paper_seconds},
    }
    save_result("time_to_accuracy", result)


if __name__ == "__main__":
    main()
