"""The hyperparameters that loggers receive: the effective values of the config keys that a run uses."""

from typing import Any

from lightning.pytorch import Trainer

from endec.config import Config
from endec.evaluation.comparison.run_predictions import flatten_config
from endec.models import ScanModel

# A path can contain a patient's name, and a logger's arguments can contain a password.
_SENSITIVE_KEYS = ("run_dir", "init", "teacher", "data.root", "data.extra", "data.normals", "logger")
_KEYS_WITHOUT_EFFECT_ON_TRAINING = (
    "format",
    "tumour_confidence",
    "data.layout",
    "data.patient_pattern",
    "data.skip_unreadable",
    "data.workers",
    "model.passed_in_python",
)


def _list_unused_keys(config: Config) -> list[str]:
    """List the keys that belong to a feature that `config` does not enable."""
    unused_keys = []
    if not config.teacher:
        unused_keys.append("distillation")
    if config.data.source != "phantom":
        unused_keys.append("data.phantoms")
    unused_keys += [f"augment.{key}" for key, value in config.augment.to_dict().items() if not value]
    return unused_keys


def collect_hyperparameters(config: Config, model: ScanModel, trainer: Trainer) -> dict[str, Any]:
    """Return the run's hyperparameters under their config keys, with each automatic value resolved."""
    excluded_keys = (*_SENSITIVE_KEYS, *_KEYS_WITHOUT_EFFECT_ON_TRAINING, *_list_unused_keys(config))
    values = flatten_config(config.to_dict(), excluded_keys=excluded_keys)
    values |= {
        "optimizer.name": config.optimizer.name_or_target,
        "optimizer.weight_decay": values["optimizer.weight_decay"] or 0.0,
        "schedule.name": config.schedule.name_or_target,
        "model.l2": model.hparams["l2"],
        "data.size": model.net.size,
        "trainer.accelerator": trainer.strategy.root_device.type,
        "trainer.devices": trainer.num_devices,
        "trainer.precision": trainer.precision,
    }
    if config.optimizer.target and config.optimizer.weight_decay is None:  # The custom class's own default applies.
        del values["optimizer.weight_decay"]
    return {
        key: value if isinstance(value, bool | int | float) else str(value)
        for key, value in values.items()
        if value is not None
    }
