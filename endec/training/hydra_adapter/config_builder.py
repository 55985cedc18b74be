"""Construction of a validated `Config` from presets or a stored config, and overrides. Torch is not imported."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from endec.config import Config, load_run_config, validate_config
from endec.errors import InvalidValueError
from endec.runtime import imports
from endec.training.hydra_adapter.arguments import TrainArguments
from endec.training.hydra_adapter.composition import resolve_interpolation, resolve_job_values
from endec.training.hydra_adapter.init_options import get_init_values, read_init_network
from endec.training.hydra_adapter.overrides import is_interpolation, parse_overrides
from endec.training.run_directory import CONFIG_FILE_NAME

_OVERRIDE_ALLOWED_ON_RESUME = re.compile(
    r"\+*(trainer\.\w+|data\.workers|data\.(root|extra|normals)|hydra\.job\.env_set[.\w]*)(=|$)"
)
_REPLACEABLE_SECTIONS = ("teacher", "schedule")
_DEFAULT_MODEL_PRESET = "endec"
_TEACHER_PRESET = "experiment=best_timm"
_TEACHER_KEYS = ("schedule", "patience", "keep", "label_smoothing", "model", "optimizer", "augment")
_TEACHER_TRAINER_KEYS = ("max_epochs", "precision")


def build_config(arguments: TrainArguments) -> Config:
    """Build and validate the config of the single run that `arguments` describe."""
    if arguments.resume_directory:
        return _build_resumed_config(arguments, arguments.resume_directory)
    config = _build_explicit_config(arguments)
    is_init_new = not arguments.config_file or "init" in arguments.overridden_keys
    if config.init and is_init_new and not config.model.passed_in_python:
        config = _apply_init_options(config, config.init, arguments)
    if config.teacher == "auto":
        # Expanded here, so that config.yaml holds the complete training configuration.
        return config.model_copy(update={"teacher": _build_default_teacher_values(config)})
    return config


def _build_explicit_config(arguments: TrainArguments) -> Config:
    """Build the config from the presets or the stored config, the overrides and the literal values."""
    if arguments.config_file:
        values = load_run_config(Path(arguments.config_file)) | {"run_dir": None}
        overrides = [override for override in parse_overrides(arguments.overrides) if not override.is_hydra_override()]
        assigned_values = {override.key_or_group: override.value() for override in overrides}
    else:
        values = resolve_job_values(arguments.composed_config)
        assigned_values = {}
    assigned_values |= arguments.literal_values
    for key, value in assigned_values.items():
        _set_value(values, key, value)
    for key, value in assigned_values.items():
        _set_value(values, key, _resolve_assigned_value(key, value, values, arguments))
    return validate_config(Config, values)


def _resolve_assigned_value(key: str, value: Any, values: dict[str, Any], arguments: TrainArguments) -> Any:
    """Resolve the interpolations in a `value` that was assigned after composition, such as a path."""
    if isinstance(value, list):
        return [_resolve_assigned_value(key, item, values, arguments) for item in value]
    return resolve_interpolation(key, value, values, arguments.composed_config) if is_interpolation(value) else value


def _apply_init_options(config: Config, init: str, arguments: TrainArguments) -> Config:
    """Take the network options that the user did not set from the model `init`, and also the default `model`."""
    with imports.allow_imports(find_user_targets(arguments, config)):
        network = read_init_network(init, config.model.architecture)
    if network is None:
        return config
    architecture, options = network
    if architecture != config.model.architecture:
        if not _has_default_model(arguments):
            return config  # The run reports the mismatch, with the overrides that fix it.
        config = _build_explicit_config(replace(arguments, overrides=(f"model={architecture}", *arguments.overrides)))
    values = config.to_dict()
    for key, value in get_init_values(options, arguments.overridden_keys).items():
        _set_value(values, key, value)
    return validate_config(Config, values)


def _has_default_model(arguments: TrainArguments) -> bool:
    """Return whether neither the user nor a preset has chosen the model."""
    if arguments.uses_stored_config or "model" in arguments.overridden_keys:
        return False
    return arguments.hydra_config.runtime.choices["model"] == _DEFAULT_MODEL_PRESET


def find_user_targets(arguments: TrainArguments, config: Config) -> set[str]:
    """Return the `_target_` names that came from the user and not from a stored file, and so may be imported."""
    if not arguments.uses_stored_config:
        return imports.find_targets(config.to_dict())
    overrides = parse_overrides(arguments.overrides)
    return {str(override.value()) for override in overrides if override.key_or_group.endswith("._target_")}


def _set_value(values: dict[str, Any], dotted_key: str, value: Any) -> None:
    """Assign `value` in the nested `values`, and raise `InvalidValueError` if `dotted_key` does not name a scalar."""
    *section_names, name = dotted_key.split(".")
    section: Any = values
    for section_name in section_names:
        section = section.get(section_name, {}) if isinstance(section, dict) else None
    is_assignable = isinstance(section, dict) and (
        dotted_key in _REPLACEABLE_SECTIONS or not isinstance(section.get(name), dict)
    )
    if not is_assignable:
        raise InvalidValueError(f"{dotted_key} is not a scalar value of the stored config, so it cannot be overridden.")
    section[name] = value


def _build_resumed_config(arguments: TrainArguments, run_directory: Path) -> Config:
    """Build the config that resumes `run_directory`, rejecting overrides that would change its training."""
    for override in (*arguments.overrides, *arguments.literal_values):
        if not _OVERRIDE_ALLOWED_ON_RESUME.match(override):
            raise InvalidValueError(
                f"{override} cannot change when a run is resumed. Only trainer.*, data.workers and data paths can."
            )
    config_file = str(run_directory / CONFIG_FILE_NAME)
    stored_config = build_config(TrainArguments(config_file=config_file))
    literal_values = arguments.literal_values | {"run_dir": str(run_directory)}
    config = build_config(
        replace(arguments, config_file=config_file, literal_values=literal_values, resume_directory=None)
    )
    stored_max_epochs = stored_config.trainer.max_epochs
    if config.schedule.depends_on_max_epochs and config.trainer.max_epochs != stored_max_epochs:
        raise InvalidValueError(
            f"trainer.max_epochs cannot change from {stored_max_epochs} to {config.trainer.max_epochs} with "
            f"schedule={config.schedule.name_or_target}. Start a new run with init={run_directory}."
        )
    return config


def _build_default_teacher_values(student_config: Config) -> dict[str, Any]:
    """Build the `teacher` section that `teacher=auto` stands for."""
    preset = build_config(TrainArguments(overrides=(_TEACHER_PRESET,))).to_dict()
    if not student_config.augment.lesions:
        # The dataset may lack the classes that synthetic lesions require.
        preset["augment"]["lesions"] = 0.0
    teacher_values = {key: preset[key] for key in _TEACHER_KEYS}
    teacher_values["data"] = {"batch_size": preset["data"]["batch_size"]}
    teacher_values["trainer"] = {key: preset["trainer"][key] for key in _TEACHER_TRAINER_KEYS}
    return teacher_values
