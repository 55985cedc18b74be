"""Construction of Lightning's Trainer from a config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from endec.config import Config, InstantiableConfig
from endec.errors import InvalidValueError
from endec.runtime import imports
from endec.runtime.progress import is_progress_enabled
from endec.training.callbacks import EpochProgressBar, EpochSetup
from endec.training.checkpointer import AtomicCheckpointIO, Checkpointer
from endec.training.dashboard import Dashboard
from endec.training.hardware import build_hardware_arguments
from endec.training.interrupts import GracefulInterrupt
from endec.training.loggers import create_loggers

# The user's `trainer.*` keys override these.
_DEFAULT_TRAINER_ARGUMENTS = {"num_sanity_val_steps": 0, "enable_progress_bar": False, "enable_model_summary": False}

# The arguments that `trainer.*` cannot set, each with the hint for its error message.
RESERVED_TRAINER_ARGUMENTS = {
    "callbacks": "Add a callback with +callbacks.NAME._target_=...",
    "logger": "TensorBoard is always enabled. Add another logger with logger=csv, mlflow or wandb.",
    "plugins": "To use plugins, create the Trainer in Python.",
    "barebones": "A run requires checkpoints and metrics.",
    "enable_checkpointing": "A run requires checkpoints.",
    "default_root_dir": "Set run_dir.",
    "use_distributed_sampler": "The batch sampler already shards the batches across the devices.",
}


def create_trainer(config: Config, run_directory: Path, checkpointer: Checkpointer) -> Trainer:
    """Create the Trainer with its devices, callbacks and loggers, or raise `EndecError` for an invalid argument."""
    user_arguments = config.trainer.model_extra or {}
    _reject_reserved_arguments(user_arguments)

    callbacks: list[Callback] = [GracefulInterrupt(), EpochSetup(config.seed)]
    if is_progress_enabled() and not user_arguments.get("enable_progress_bar"):
        callbacks.append(EpochProgressBar())
    dashboard = Dashboard(config)
    checkpointer.on_epoch_saved = dashboard.log_epoch
    callbacks += [dashboard, *_create_user_callbacks(config.callbacks), checkpointer]

    arguments = build_hardware_arguments(config.trainer)
    arguments["plugins"].append(AtomicCheckpointIO())
    arguments |= _DEFAULT_TRAINER_ARGUMENTS
    arguments |= user_arguments
    loggers = create_loggers(config.logger, run_directory)
    try:
        return Trainer(
            max_epochs=config.trainer.max_epochs,
            default_root_dir=run_directory,
            logger=loggers,
            callbacks=callbacks,
            **arguments,
        )
    except (TypeError, ValueError, MisconfigurationException) as error:
        raise InvalidValueError(f"Invalid trainer configuration: {error}") from error


def _reject_reserved_arguments(user_arguments: Mapping[str, Any]) -> None:
    """Raise `InvalidValueError` if `user_arguments` contains a Trainer argument that endec sets itself."""
    for name in sorted(user_arguments):
        if name in RESERVED_TRAINER_ARGUMENTS:
            raise InvalidValueError(f"trainer.{name} cannot be set. {RESERVED_TRAINER_ARGUMENTS[name]}")


def _create_user_callbacks(section: InstantiableConfig) -> list[Callback]:
    """Instantiate the callbacks of the `callbacks` config section."""
    callbacks = imports.instantiate_targets(imports.list_target_configs(section.target, section.options), Callback)
    if any(isinstance(callback, StochasticWeightAveraging) for callback in callbacks):
        raise InvalidValueError(
            "StochasticWeightAveraging has no effect, because it sets the averaged weights after the last checkpoint "
            "is saved. Use lightning.pytorch.callbacks.WeightAveraging."
        )
    return callbacks
