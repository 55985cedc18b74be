"""Install the models of runs that share one split as the pretrained models of the endec package."""

import argparse
import json
import shutil
from pathlib import Path

from benchmarks.baselines.workload import IMAGE_SIZE
from benchmarks.result_files import save_result
from endec.config import Config, load_run_config, validate_config
from endec.data.duplicates.training_fingerprints import TrainingFingerprints, get_fingerprints_path
from endec.data.exclusion import select_included
from endec.data.pipeline import prepare_data
from endec.data.stored_split import StoredSplit
from endec.inference.model_file import DEFAULT_MODEL_PATH, WEIGHTS_DIRECTORY, resolve_model_path

# One matching slice identifies a volume, so fingerprinting every fourth slice suffices and keeps the wheel small.
_SLICE_STRIDE = 4
_SAVED_METRICS = ("training", "test", "leak", "calibration", "versions")


def load_config(run_directory: Path) -> Config:
    """Load and validate the config of a run."""
    return validate_config(Config, load_run_config(run_directory / "config.yaml"))


def install_model(run_directory: Path) -> None:
    """Copy a run's model file into the package, and save its metrics as a result file."""
    architecture = load_config(run_directory).model.architecture
    metrics = json.loads((run_directory / "metrics.json").read_bytes())
    shutil.copyfile(resolve_model_path(run_directory), WEIGHTS_DIRECTORY / f"{architecture}.safetensors")
    save_result(f"runs/packaged-{architecture}", {key: metrics[key] for key in _SAVED_METRICS})


def install_fingerprints(run_directory: Path) -> None:
    """Write the fingerprints of a run's training and validation images into the package."""
    data = prepare_data(load_config(run_directory).data, IMAGE_SIZE, stored_split=StoredSplit.read(run_directory))
    samples = select_included(data.samples).query("split != 'test'")
    samples = samples[samples["slice"].fillna(0) % _SLICE_STRIDE == 0]
    TrainingFingerprints.from_samples(samples, data.image_cache).save(get_fingerprints_path(DEFAULT_MODEL_PATH))


def main() -> None:
    """Overwrite the package's pretrained models and their fingerprint file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directories", nargs="+", type=Path, metavar="RUN_DIR")
    args = parser.parse_args()

    splits = {(run_directory / "split.csv").read_bytes() for run_directory in args.run_directories}
    if len(splits) > 1:
        parser.error("The runs must have identical split.csv files, because the models share one fingerprint file.")
    for run_directory in args.run_directories:
        install_model(run_directory)
    install_fingerprints(args.run_directories[0])


if __name__ == "__main__":
    main()
