"""Measure the commands at one and ten times the size of Crystal Clean.

The large dataset is synthetic: the real images under ten combinations of zoom and shift. It needs 15 GB of disk space.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.baselines.workload import IMAGE_SIZE
from benchmarks.processes import run_endec
from benchmarks.result_files import save_result
from benchmarks.speed.interleaving import Measurements
from endec.data.sources import find_samples
from endec.io.intensity import resize_image
from endec.io.reader import read_image
from endec.runtime.parallel import map_in_threads

_VARIANT_COUNT = 10
_IDENTITY_VARIANT = 4  # Has a zoom of 1 and no shift.
_MIN_ZOOM = 0.8
_ZOOM_STEP = 0.05
_SHIFT_PIXELS = 9
_JPEG_QUALITY = 80


def write_large_dataset(dataset_root: str, output_directory: Path) -> int:
    """Write one subdirectory per variant, and return the number of images in each."""
    samples = find_samples("crystal_clean", dataset_root).table

    def write_variants(row_index: int) -> None:
        """Write all variants of one image."""
        image = resize_image(read_image(samples.path[row_index]).slices[0], IMAGE_SIZE)
        for variant in range(_VARIANT_COUNT):
            zoom = _MIN_ZOOM + _ZOOM_STEP * variant
            centering_offset = IMAGE_SIZE // 2 * (1 - zoom)
            shift = _SHIFT_PIXELS * (variant % 3 - 1)
            matrix = np.array([[zoom, 0, centering_offset + shift], [0, zoom, centering_offset]])
            warped_image = cv2.warpAffine(image, matrix, (IMAGE_SIZE, IMAGE_SIZE))
            path = output_directory / str(variant) / samples.label[row_index] / f"{row_index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), warped_image, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])

    return len(list(map_in_threads(write_variants, samples.index)))


def measure_command(command_name: str, *arguments: object, cache_directory: Path) -> Measurements:
    """Run an endec command, and print and return its rounded time and memory."""
    process = run_endec(command_name, *arguments, ENDEC_CACHE=str(cache_directory))
    measurements = process.get_measurements(("seconds", "cpu_seconds", "heap_mb"))
    measurements = {name: round(value) for name, value in measurements.items()}
    print(command_name, *arguments, measurements, flush=True)
    return measurements


def measure_cold_audit(dataset_root: str | Path) -> Measurements:
    """Measure `endec.audit` with an empty cache."""
    with tempfile.TemporaryDirectory() as directory:
        options = ["--layout=nested", f"--out={directory}/out"]
        return measure_command("audit", dataset_root, *options, cache_directory=Path(directory, "cache"))


def benchmark_audit(dataset_root: str, large_dataset_root: Path, image_count: int) -> dict[str, Measurements]:
    """Measure the audits of the real and the synthetic dataset."""
    return {
        "Crystal Clean": {"images": image_count, **measure_cold_audit(dataset_root)},
        "The synthetic set": {"images": _VARIANT_COUNT * image_count, **measure_cold_audit(large_dataset_root)},
    }


def benchmark_train_and_predict(
    model: str, large_dataset_root: Path, image_count: int, work_directory: Path
) -> dict[str, dict[int, Measurements]]:
    """Measure one training epoch and `endec.predict` at both sizes, with a warm cache."""
    cache_directory = work_directory / "cache"
    datasets = {
        image_count: large_dataset_root / str(_IDENTITY_VARIANT),
        _VARIANT_COUNT * image_count: large_dataset_root,
    }
    training_results = {}
    prediction_results = {}
    for dataset_size, dataset_root in datasets.items():
        audit_directory = work_directory / f"audit-{dataset_size}"
        run_endec(
            "audit", dataset_root, "--layout=nested", f"--out={audit_directory}", ENDEC_CACHE=str(cache_directory)
        )
        overrides = [
            "data=manifest",
            f"data.root={audit_directory}/manifest.csv",
            "data.split=file",  # The epoch then has ten times as many images, regardless of the groups.
            "trainer.max_epochs=1",
            f"run_dir={work_directory}/run-{dataset_size}",
        ]
        training_results[dataset_size] = measure_command("train", *overrides, cache_directory=cache_directory)
        options = [f"--model={model}", f"--csv={work_directory}/out.csv"]
        prediction_results[dataset_size] = measure_command(
            "predict", dataset_root, *options, cache_directory=cache_directory
        )
    return {"train: one epoch, test and report": training_results, "predict": prediction_results}


def main() -> None:
    """Run the benchmark and save `audit_scale.json` or `scale.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", metavar="CRYSTAL_CLEAN")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--audit", action="store_true", help="measure endec.audit with a cold cache")
    mode.add_argument("--model", metavar="RUN_DIR", help="measure one training epoch, and prediction with this model")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        large_dataset_root = work_directory / "data"
        image_count = write_large_dataset(args.root, large_dataset_root)
        if args.audit:
            save_result("audit_scale", {"audits": benchmark_audit(args.root, large_dataset_root, image_count)})
        else:
            measurements = benchmark_train_and_predict(args.model, large_dataset_root, image_count, work_directory)
            save_result("scale", {"commands": measurements})


if __name__ == "__main__":
    main()
