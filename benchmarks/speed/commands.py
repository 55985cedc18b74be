"""Measure the time and memory of complete commands, including process startup."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.baselines.environments import ensure_environment, run_baseline
from benchmarks.processes import run_endec, run_process
from benchmarks.result_files import save_result
from benchmarks.speed.interleaving import Measurements, run_interleaved
from endec.io.discovery import discover_image_paths

_ROUND_COUNT = 3
_SUBSET_SIZE = 3000
_FILES_PER_IMAGE = 7  # Crystal Clean has an original and six augmented copies of each image.
_SUBSET_STEP = 6  # Coprime with `_FILES_PER_IMAGE`, so that the subset includes every type of copy.

_BUILD_CACHE_CODE = """
import sys
from endec.data.image_cache import open_image_cache
from endec.data.duplicates.duplicate_index import open_duplicate_index
from endec.data.sources import find_samples
samples = find_samples("crystal_clean", sys.argv[1]).table
open_duplicate_index(samples, open_image_cache(samples, 224))
"""

_TRAIN_ONE_STEP_CODE = """
import os, sys, endec.models, endec.train
endec.models.ScanModel.on_train_batch_end = lambda *args: os._exit(0)
sys.exit(endec.train.main(sys.argv[1:]) or 1)
"""


def benchmark_predict(dataset_root: str, model: str, work_directory: Path) -> dict[str, Measurements]:
    """Compare `endec.predict` with the import time of torch and with a Keras script."""
    image_paths = list(discover_image_paths(dataset_root))
    subset_directory = Path(tempfile.mkdtemp(dir=work_directory))
    for path in image_paths[::_SUBSET_STEP][:_SUBSET_SIZE]:
        shutil.copy(path, subset_directory)

    def measure_keras() -> Measurements:
        """Measure the Keras script on the subset."""
        output_path = work_directory / "keras.csv"
        process = run_baseline(ensure_environment("keras"), "keras_predict", subset_directory, output_path)
        return process.get_measurements()

    cases = {
        'python -c "import torch"': lambda: run_process(sys.executable, "-c", "import torch").get_measurements(),
        "predict, 1 file": partial(measure_predict, image_paths[-_FILES_PER_IMAGE], model, work_directory),
        "Keras script, 3,000 files": measure_keras,
        "predict, 3,000 files": partial(measure_predict, subset_directory, model, work_directory),
    }
    return run_interleaved(cases, _ROUND_COUNT)


def benchmark_other_commands(dataset_root: str, model: str, work_directory: Path) -> dict[str, Measurements]:
    """Measure each command on the complete dataset. A warm-cache case uses the cache of the case before it."""
    cache_directory = work_directory / "cache"
    create_directory = partial(tempfile.mkdtemp, dir=work_directory)

    def measure_warm(*arguments: object) -> Measurements:
        """Measure `python <arguments>` with the existing cache."""
        return run_process(sys.executable, *arguments, ENDEC_CACHE=str(cache_directory)).get_measurements()

    def measure_cold(*arguments: object) -> Measurements:
        """Measure `python <arguments>` with an empty cache."""
        shutil.rmtree(cache_directory, ignore_errors=True)
        return measure_warm(*arguments)

    repeated_cases = {
        "build the cache, 21,672 files": lambda: measure_cold("-c", _BUILD_CACHE_CODE, dataset_root),
        "train, to the end of the first step, warm cache": lambda: measure_warm(
            "-c", _TRAIN_ONE_STEP_CODE, f"data.root={dataset_root}", f"run_dir={create_directory()}"
        ),
    }
    single_cases = {
        "predict, 21,672 files": lambda: measure_predict(dataset_root, model, work_directory),
        "audit, 21,672 files, cold cache": lambda: measure_cold(
            "-m", "endec.audit", dataset_root, "--out", create_directory()
        ),
        "evaluate, 21,672 files, warm cache": lambda: measure_warm(
            "-m", "endec.evaluate", dataset_root, "--model", model, "--out", create_directory()
        ),
        "export": lambda: run_endec("export", work_directory / "model.onnx", "--model", model).get_measurements(),
        "train experiment=demo, cold cache": lambda: measure_cold(
            "-m", "endec.train", "experiment=demo", f"run_dir={create_directory()}"
        ),
    }
    return run_interleaved(repeated_cases, _ROUND_COUNT) | run_interleaved(single_cases, round_count=1)


def measure_predict(input_path: str | Path, model: str, work_directory: Path) -> Measurements:
    """Measure `endec.predict` on `input_path` with CSV output."""
    return run_endec("predict", input_path, "--model", model, "--csv", work_directory / "out.csv").get_measurements()


def main() -> None:
    """Run the benchmark and save `predict.json` and `commands.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", metavar="CRYSTAL_CLEAN")
    parser.add_argument("model", metavar="RUN_DIR")
    parser.add_argument("only", nargs="?", choices=["predict"], help="run only the comparisons of endec.predict")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        work_directory = Path(temporary_directory)
        save_result("predict", {"commands": benchmark_predict(args.root, args.model, work_directory)})
        if args.only is None:
            save_result("commands", {"commands": benchmark_other_commands(args.root, args.model, work_directory)})


if __name__ == "__main__":
    main()
