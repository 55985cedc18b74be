"""Migration of a run's config.yaml from earlier formats and earlier class paths."""

import copy
from collections.abc import Mapping
from typing import Any

_FORMAT_1_L2_OPTIMIZERS = ("adam", "adamax", "rmsprop")

# The endec classes that a `_target_` could name, by their paths in releases up to 0.3.0.
CURRENT_TARGET_BY_STORED_TARGET = {
    "endec.data.augment.Restyle": "endec.data.augment.transforms.RandomIntensity",
    "endec.data.augment.Warp": "endec.data.augment.transforms.RandomAffine",
    "endec.data.augment.transforms.Restyle": "endec.data.augment.transforms.RandomIntensity",
    "endec.data.augment.transforms.Warp": "endec.data.augment.transforms.RandomAffine",
    "endec.training.callbacks.Progress": "endec.training.callbacks.EpochProgressBar",
    "endec.training.callbacks.Samples": "lightning.pytorch.Callback",  # Every run logs its first batch itself.
    "endec.training.callbacks.SeedEachEpoch": "endec.training.callbacks.EpochSetup",
}
_RENAMED_ARGUMENTS_BY_CLASS_NAME = {
    "Warp": {"rotate": "max_angle", "zoom": "max_zoom", "shift": "max_shift", "crop": "max_crop"},
}


def migrate_targets(values: Any) -> Any:
    """Return a copy of nested config `values` with the current paths and argument names of moved endec classes."""
    if isinstance(values, list):
        return [migrate_targets(value) for value in values]
    if not isinstance(values, Mapping):
        return values
    migrated = {key: migrate_targets(value) for key, value in values.items()}
    target = migrated.get("_target_")
    if not isinstance(target, str) or target not in CURRENT_TARGET_BY_STORED_TARGET:
        return migrated
    migrated["_target_"] = CURRENT_TARGET_BY_STORED_TARGET[target]
    renamed_arguments = _RENAMED_ARGUMENTS_BY_CLASS_NAME.get(target.rpartition(".")[2], {})
    return {renamed_arguments.get(key, key): value for key, value in migrated.items()}


def migrate_config_v1(values: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a format 1 config without the keys that had no effect, which format 2 rejects."""
    migrated = copy.deepcopy(values)
    applies_l2 = migrated["optimizer"]["name"] in _FORMAT_1_L2_OPTIMIZERS
    if applies_l2:
        migrated["optimizer"].pop("weight_decay", None)
    if not applies_l2 or migrated["model"]["architecture"] != "endec":
        migrated["model"].pop("l2", None)
    if migrated["data"]["source"] != "phantom":
        migrated["data"].pop("phantoms", None)
    if not (migrated.get("teacher") and migrated["distillation"]):
        migrated["teacher"] = None
        migrated["distillation"] = 1.0
    return migrated
