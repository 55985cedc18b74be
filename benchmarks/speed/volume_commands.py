"""Measure volume prediction, segmentation training, `compare` and `audit --export`, including process startup."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.processes import run_endec
from benchmarks.result_files import save_result
from benchmarks.speed.interleaving import Measurements, run_interleaved

_SEGMENTATION_EXPERIMENTS = ("localize", "localize_resnet")
_SHORT_RUN_OVERRIDES = ("trainer.max_epochs=2", "+trainer.limit_train_batches=40", "data.val=0.03", "data.test=0.03")


def measure_volume_prediction(volume_path: str) -> Measurements:
    """Measure `endec.predict` with a volume table and masks as outputs."""
    with tempfile.TemporaryDirectory() as table_directory, tempfile.TemporaryDirectory() as mask_directory:
        table_path = Path(table_directory, "volumes.csv")
        process = run_endec("predict", volume_path, "--volumes", table_path, "--masks", mask_directory)
        slice_count = int(pd.read_csv(table_path).slices.sum())
    return process.get_measurements() | {"images": slice_count}


def measure_comparison(first_run: str, second_run: str) -> Measurements:
    """Measure `endec.compare` on two run directories."""
    with tempfile.TemporaryDirectory() as output_directory:
        return run_endec("compare", f"a={first_run}", f"b={second_run}", "--out", output_directory).get_measurements()


def measure_clean_export(dataset_root: str) -> Measurements:
    """Measure `endec.audit --export`."""
    with tempfile.TemporaryDirectory() as output_directory, tempfile.TemporaryDirectory() as export_directory:
        return run_endec(
            "audit", dataset_root, "--out", output_directory, "--export", export_directory
        ).get_measurements()


def measure_segmentation_training(experiment: str, manifest_path: str) -> Measurements:
    """Measure a short run of `experiment`, and the images per second of its last epoch."""
    overrides = [f"experiment={experiment}", "data=manifest", f"data.root={manifest_path}", *_SHORT_RUN_OVERRIDES]
    with tempfile.TemporaryDirectory() as run_directory:
        process = run_endec("train", *overrides, f"run_dir={run_directory}")
        history = pd.read_csv(Path(run_directory, "history.csv"))
    return process.get_measurements() | {"rate": history.images_per_second.iloc[-1]}


def main() -> None:
    """Run the benchmark and save `features.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crystal-clean", required=True, help="the Crystal Clean dataset")
    parser.add_argument("--figshare", required=True, help="a manifest of the Figshare slices and masks")
    parser.add_argument("--series", required=True, help="a directory with one DICOM series")
    parser.add_argument("--volume", required=True, help="a NIfTI volume")
    parser.add_argument("--runs", nargs=2, required=True, help="two run directories with the same test set")
    args = parser.parse_args()

    measure_volume_prediction(args.volume)  # Compiles the kernels.
    repeated_cases = {
        "predict --volumes --masks, a DICOM series": partial(measure_volume_prediction, args.series),
        "predict --volumes --masks, a NIfTI volume": partial(measure_volume_prediction, args.volume),
    }
    single_cases = {
        "compare, two runs": partial(measure_comparison, *args.runs),
        "audit --export, 21,672 files": partial(measure_clean_export, args.crystal_clean),
    }
    training_cases = {
        name: partial(measure_segmentation_training, name, args.figshare) for name in _SEGMENTATION_EXPERIMENTS
    }
    result = {
        "commands": run_interleaved(repeated_cases, round_count=3) | run_interleaved(single_cases, round_count=1),
        "training": run_interleaved(training_cases, round_count=1),
    }
    save_result("features", result)


if __name__ == "__main__":
    main()
