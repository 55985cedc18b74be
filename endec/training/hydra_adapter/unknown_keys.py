"""The error for an override of a key that the config lacks. Hydra would advise a `+` for any such key."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import Override

from endec.config import Config
from endec.config.validation import format_unknown_key, list_keys
from endec.errors import EndecError, InvalidValueError
from endec.runtime import imports

_INSTANTIABLE_SECTIONS = ("model", "optimizer", "schedule", "augment", "callbacks", "logger")
_TRIAL_STEP_COUNT = 100


def _iter_keys(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the dotted key of each value and each section in `values`."""
    for name, value in values.items():
        yield f"{prefix}{name}"
        if isinstance(value, dict):
            yield from _iter_keys(value, f"{prefix}{name}.")


def _is_custom_class_argument(section: str, values: Mapping[str, Any], overrides: Sequence[Override]) -> bool:
    """Return whether `section` instantiates a class that the user names, whose arguments are therefore unknown."""
    if section not in _INSTANTIABLE_SECTIONS:
        return False
    keys = [override.key_or_group for override in overrides]
    has_target_override = any(key.startswith(f"{section}.") and key.endswith("._target_") for key in keys)
    return has_target_override or bool(imports.find_targets(values[section]))


def _list_trainer_arguments() -> list[str]:
    """List the keys of the arguments of Lightning's Trainer that can be added with `+`."""
    from lightning.pytorch import Trainer

    from endec.training.trainer_factory import RESERVED_TRAINER_ARGUMENTS

    names = imports.get_signature(Trainer).parameters
    return [f"trainer.{name}" for name in names if name not in RESERVED_TRAINER_ARGUMENTS]


def _is_optimization_argument(section: str, name: str, value: Any, values: Mapping[str, Any]) -> bool:
    """Return whether the built-in optimizer or scheduler that `section` selects can be created with `name=value`."""
    import torch

    from endec.models.optim import OPTIMIZERS
    from endec.models.schedulers import SCHEDULERS, create_scheduler_config

    options = {section: {name: value}}
    parameters = [torch.nn.Parameter(torch.zeros(1))]
    try:
        optimizer_class = OPTIMIZERS[values["optimizer"]["name"]]
        optimizer = optimizer_class(parameters, lr=Config().optimizer.lr, **options.get("optimizer", {}))
        scheduler_factory = SCHEDULERS[values["schedule"]["name"]]
        create_scheduler_config(scheduler_factory, optimizer, lambda: _TRIAL_STEP_COUNT, options.get("schedule", {}))
    except EndecError, KeyError, TypeError, ValueError, RuntimeError:
        return False
    return True


def _format_network_option_error(name: str, architecture: str) -> str | None:
    """Format the error for `model.<name>` if it is an option of some built-in network, or else return None."""
    from endec.nets import NETWORK_CLASSES

    parameters = {choice: inspect.signature(cls).parameters.get(name) for choice, cls in NETWORK_CLASSES.items()}
    choices = [
        choice
        for choice, parameter in parameters.items()
        if parameter and parameter.kind is parameter.KEYWORD_ONLY and choice != "custom"
    ]
    if not choices or architecture in choices:
        return None
    return f"model={architecture} has no option {name!r}. It is an option of model={' and model='.join(choices)}."


def _format_error(override: Override, values: Mapping[str, Any], overrides: Sequence[Override]) -> str:
    """Format the error for `override`, which advises a `+` only if the key is then accepted."""
    key = override.key_or_group
    section, _, name = key.partition(".")
    trainer_keys = _list_trainer_arguments() if section == "trainer" or not name else []
    is_addable = key in trainer_keys or _is_custom_class_argument(section, values, overrides)
    if not is_addable and section in ("optimizer", "schedule"):
        is_addable = _is_optimization_argument(section, name, override.value(), values)
    if is_addable:
        return f"{key} is not in the config. Add it with a plus: +{override.input_line}"
    if section == "model":
        message = _format_network_option_error(name, values["model"]["architecture"])
        if message:
            return message

    declared_keys = list_keys(Config)
    preset_keys = [valid_key for valid_key in _iter_keys(values) if valid_key not in declared_keys]
    added_keys = [f"+{trainer_key}" for trainer_key in trainer_keys if trainer_key not in declared_keys + preset_keys]
    return format_unknown_key(key, [*declared_keys, *preset_keys, "experiment", "resume", *added_keys])


def reject_unknown_keys(overrides: Sequence[Override], values: Mapping[str, Any]) -> None:
    """Raise `InvalidValueError` for the first of `overrides` that assigns to a key that `values` lack."""
    existing_keys = set(_iter_keys(values))
    for override in overrides:
        is_assignment = not (override.is_add() or override.is_force_add() or override.is_delete())
        if is_assignment and override.key_or_group not in existing_keys:
            raise InvalidValueError(_format_error(override, values, overrides))
