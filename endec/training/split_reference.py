"""One split for related runs, such as those of a sweep, even if the dataset changes between them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from endec.config import Config, load_run_config, validate_config
from endec.data.exclusion import ExclusionReason, select_included
from endec.data.prepared_data import Fold, PreparedData
from endec.data.stored_split import SPLIT_FILE_NAME, StoredSplit
from endec.errors import InvalidValueError, format_item_list
from endec.labels import to_binary_label
from endec.nets import get_network_class
from endec.training.run_directory import CONFIG_FILE_NAME, format_fold_directory_name

_DATASET_KEYS = ("source", "root", "extra", "normals", "layout", "phantoms")
_LOADER_KEYS = ("size", "batch_size", "workers")


@dataclass(frozen=True)
class SplitReference:
    """An earlier run on the same dataset.

    Attributes:
        directory: Its run directory.
        is_reusable: Whether its config implies the same split. If not, it only shows whether the dataset has changed.
    """

    directory: Path
    is_reusable: bool = True

    def read_reusable_split(self, fold: Fold | None) -> StoredSplit | None:
        """Read the split of the run, or of its `fold`, or return None if it has none or it cannot be reused."""
        if not self.is_reusable:
            return None
        stored_split = StoredSplit.read(self.directory)
        if stored_split or fold is None:
            return stored_split
        fold_index, _ = fold
        return StoredSplit.read(self.directory / format_fold_directory_name(fold_index))


def _read_first_split(run_directory: Path) -> StoredSplit | None:
    """Read the split of a run, or that of its first fold."""
    return StoredSplit.read(run_directory) or StoredSplit.read(run_directory / format_fold_directory_name(0))


def _has_split(run_directory: Path) -> bool:
    """Return whether a run, or its first fold, has stored its split."""
    directories = (run_directory, run_directory / format_fold_directory_name(0))
    return any((directory / SPLIT_FILE_NAME).exists() for directory in directories)


def _get_split_settings(config: Config, ignored_keys: Collection[str]) -> dict[str, Any]:
    """Return the settings that determine which samples a run includes and how it splits them, by dotted key."""
    settings = {f"data.{name}": value for name, value in config.data.to_dict().items() if name not in _LOADER_KEYS}
    settings |= {
        "folds": config.folds,
        "init": config.init,
        "match_patient_ids": config.match_patient_ids,
        "teacher": config.teacher if isinstance(config.teacher, str) else None,
        "is_binary": get_network_class(config.model.architecture).is_binary,
    }
    return {key: value for key, value in settings.items() if key not in ignored_keys}


def find_split_reference(
    config: Config, run_directories: Iterable[Path], shared_keys: Collection[str]
) -> SplitReference | None:
    """Find a run whose split `config` can reuse, or else one on the same dataset.

    Args:
        config: The config of a new run.
        run_directories: The directories of the related runs.
        shared_keys: The keys that mean the same in all these runs, although a path may have moved since.
    """
    settings = _get_split_settings(config, shared_keys)
    reference = None
    for directory in filter(_has_split, run_directories):
        stored_config = validate_config(Config, load_run_config(directory / CONFIG_FILE_NAME))
        stored_settings = _get_split_settings(stored_config, shared_keys)
        if stored_settings == settings:
            return SplitReference(directory)
        if all(stored_settings.get(f"data.{name}") == settings.get(f"data.{name}") for name in _DATASET_KEYS):
            reference = reference or SplitReference(directory, is_reusable=False)
    return reference


def validate_same_samples(data: PreparedData, run_directory: Path) -> None:
    """Raise `InvalidValueError` if the images or labels of `data` differ from those of `run_directory`."""
    stored_split = _read_first_split(run_directory)
    if stored_split is None:
        return
    stored_samples = select_included(stored_split.table)
    samples = data.samples
    stored_labels = stored_samples.label
    labels = samples.label
    if set(stored_labels) != set(data.classes):  # One of the two models is binary.
        stored_labels = stored_labels.map(to_binary_label)
        labels = labels.map(to_binary_label)
    labeled_digests = set(zip(samples.digest, labels, strict=True))
    is_changed = [pair not in labeled_digests for pair in zip(stored_samples.digest, stored_labels, strict=True)]
    changes = [f"changed or missing: {path}" for path in stored_samples.path[is_changed].unique()]
    stored_count = (stored_split.table.exclusion_reason != ExclusionReason.ADDED_AFTER_START).sum()
    if len(samples) != stored_count:
        changes.append(f"{stored_count:,} images then, and {len(samples):,} now")
    if changes:
        raise InvalidValueError(
            f"The dataset has changed since the run in {run_directory} started, so this run would be tested on other "
            f"images. Restore the dataset, or start a new sweep.{format_item_list(changes)}"
        )
