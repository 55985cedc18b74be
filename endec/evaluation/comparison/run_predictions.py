"""Loading of test predictions from run directories, sweep directories and CSV files."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from endec.config import load_run_config
from endec.errors import InvalidValueError, MissingFileError
from endec.evaluation.external_predictions import read_predictions
from endec.evaluation.metrics_schema import METRICS_FILE_NAME
from endec.io.csv_files import read_table
from endec.runtime.class_lists import parse_class_names

# Runs that differ only in these keys belong to one configuration.
_IGNORED_CONFIG_KEYS = ("seed", "run_dir", "data.split_seed", "data.workers", "logger")
_SORT_KEY_DIGIT_COUNT = 9


@dataclass(frozen=True)
class RunPredictions:
    """The test predictions of one trained model, or of all folds of one cross-validation.

    Attributes:
        source: The run directory or the CSV file.
        options: The flattened config without the seeds. It is empty unless the source is a training run.
        seeds: `seed` and `data.split_seed` of a training run.
        metrics: The contents of metrics.json. It is empty for a CSV file.
        declared_classes: The class names that the user gave for a CSV file, in index order.
    """

    source: Path
    predictions: pd.DataFrame
    options: dict[str, Any] = field(default_factory=dict)
    seeds: tuple[int, ...] = ()
    metrics: dict[str, Any] = field(default_factory=dict)
    declared_classes: Sequence[str] = ()

    @property
    def is_external(self) -> bool:
        """Whether the predictions come from a CSV file, so that nothing is known about the training."""
        return not self.metrics

    @property
    def is_synthetic(self) -> bool:
        """Whether the test images are phantoms."""
        return bool(self.metrics.get("synthetic"))

    @property
    def has_leakage(self) -> bool:
        """Whether any test image shares its group with a training image."""
        return bool(self.metrics.get("leak", {}).get("related"))

    def get_training_metric(self, key: str) -> float | None:
        """Return a value of the `training` section of metrics.json or of its selected epoch, if it exists."""
        training_section = self.metrics.get("training", {})
        return (training_section | training_section.get("best", {})).get(key)

    def read_tables(self, file_name: str) -> list[pd.DataFrame]:
        """Read the CSV file `file_name` of the run directory, or else that of each fold."""
        if (self.source / file_name).exists():
            return [read_table(self.source / file_name)]
        return [read_table(path) for path in sorted(self.source.glob(f"fold-*/{file_name}"))]


def flatten_config(values: Mapping[str, Any], excluded_keys: Sequence[str], prefix: str = "") -> dict[str, Any]:
    """Flatten `values` to dotted keys such as `data.size`, without the keys or sections in `excluded_keys`."""
    flat_values: dict[str, Any] = {}
    for name, value in values.items():
        key = prefix + name
        if key in excluded_keys:
            continue
        if isinstance(value, dict):
            flat_values |= flatten_config(value, excluded_keys, f"{key}.")
        else:
            flat_values[key] = value
    return flat_values


def load_runs(path: Path, classes: Sequence[str] = ()) -> tuple[list[RunPredictions], list[Path]]:
    """Load the runs at `path`, and return them with the directories of unfinished runs.

    A CSV file holds one run for each value of its `seed` column. `classes` name the labels that it numbers.
    """
    if not path.exists():
        raise MissingFileError(f"{path} does not exist.")
    if not path.is_dir():
        class_names = parse_class_names(classes)
        predictions_by_seed = read_predictions(str(path), class_names).groupby("seed", sort=False)
        tables = [predictions.reset_index(drop=True) for _, predictions in predictions_by_seed]
        return [RunPredictions(path, table, declared_classes=class_names) for table in tables], []

    runs = []
    unfinished_directories = []
    for directory in _iter_run_directories(path):
        if (directory / METRICS_FILE_NAME).exists():
            runs.append(_load_run_directory(directory))
        else:
            unfinished_directories.append(directory)
    if not runs:
        raise InvalidValueError(
            f"{path} contains no finished run. Pass run directories, sweep directories or CSV files."
        )
    return runs, unfinished_directories


def _pad_numbers(path: Path) -> str:
    """Return the name of `path` with zero-padded numbers, so that `2_a` sorts before `10_a`."""
    return re.sub(r"\d+", lambda match: match[0].zfill(_SORT_KEY_DIGIT_COUNT), path.name)


def _iter_run_directories(directory: Path) -> Iterator[Path]:
    """Yield `directory` if it holds a run, or else the runs below it. Folds and teachers are not separate runs."""
    if (directory / METRICS_FILE_NAME).exists() or (directory / "config.yaml").exists():
        yield directory
        return
    subdirectories = [path for path in directory.iterdir() if path.is_dir() and not path.is_symlink()]
    for subdirectory in sorted(subdirectories, key=_pad_numbers):
        yield from _iter_run_directories(subdirectory)


def _load_run_directory(directory: Path) -> RunPredictions:
    """Load the output directory of a finished training run or evaluation."""
    metrics_path = directory / METRICS_FILE_NAME
    try:
        metrics = json.loads(metrics_path.read_bytes())
    except ValueError as error:
        raise InvalidValueError(f"{metrics_path} is corrupt: {error}.") from error
    predictions = read_predictions(str(directory / "predictions.csv"))
    config_path = directory / "config.yaml"
    if not config_path.exists():
        return RunPredictions(directory, predictions, metrics=metrics)
    config = load_run_config(config_path)
    return RunPredictions(
        directory,
        predictions,
        options=flatten_config(config, _IGNORED_CONFIG_KEYS),
        seeds=(config["seed"], config["data"]["split_seed"]),
        metrics=metrics,
    )
