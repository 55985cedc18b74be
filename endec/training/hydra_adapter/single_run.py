"""A single training run: validate its arguments, build its config and launch it."""

from dataclasses import replace
from typing import TYPE_CHECKING

from endec.config import Config
from endec.errors import InvalidValueError
from endec.runtime import imports
from endec.runtime.paths import to_absolute_path
from endec.training.hydra_adapter.arguments import TrainArguments
from endec.training.hydra_adapter.composition import use_hydra_resolver
from endec.training.hydra_adapter.config_builder import build_config, find_user_targets
from endec.training.hydra_adapter.hydra_settings import reject_unused_hydra_settings, use_job_environment
from endec.training.hydra_adapter.python_arguments import SWEEP_HINT
from endec.training.hydra_adapter.sweep_grid import SweepGrid
from endec.training.hydra_adapter.sweep_records import is_sweep_directory
from endec.training.hydra_adapter.workarounds import wrap_hydra_errors

if TYPE_CHECKING:
    from torch import nn

    from endec.evaluation.result import Result


def run_training(arguments: TrainArguments, network: "nn.Module | None" = None) -> "Result":
    """Train and test the run that `arguments` describe. `network` replaces the model of the config."""
    _reject_sweep_arguments(arguments)
    if network is not None:
        arguments = _add_network_overrides(arguments, network)
    with use_job_environment(arguments):
        return _launch_run(arguments, network)


def _launch_run(arguments: TrainArguments, network: "nn.Module | None") -> "Result":
    """Build the config, check which classes it may import, and train."""
    config = _build_run_config(arguments)
    values_to_import = config.to_dict()
    if network is not None:
        del values_to_import["model"]
    elif config.model.passed_in_python:
        raise InvalidValueError(
            f"This run's network was passed in Python. Pass it again: train(..., model={config.model.target}(...))"
        )

    with imports.allow_imports(find_user_targets(arguments, config)):
        imports.check_targets_allowed(values_to_import)

        # Imported after validation, because torch takes seconds to load.
        from endec.training.launch import launch_training

        return launch_training(config, resuming=arguments.resume_directory is not None, module=network)


def _reject_sweep_arguments(arguments: TrainArguments) -> None:
    """Raise `InvalidValueError` if `arguments` describe a sweep."""
    if is_sweep_directory(arguments.resume_directory):
        raise InvalidValueError(
            f"{arguments.resume_directory} is a sweep directory. Resume it with: python -m endec.train resume=..."
        )
    sweep_overrides = SweepGrid(arguments).sweep_overrides
    if sweep_overrides:
        raise InvalidValueError(f"{sweep_overrides[0]} has multiple values. Add -m to run a sweep, or loop in Python.")
    if not arguments.resume_directory and "MULTIRUN" in str(arguments.hydra_config.mode):
        raise InvalidValueError(f"hydra.mode=MULTIRUN selects a sweep. {SWEEP_HINT}")


def _add_network_overrides(arguments: TrainArguments, network: "nn.Module") -> TrainArguments:
    """Return `arguments` with the overrides that record `network` as a custom model passed in Python."""
    from torch import nn

    class_name = imports.get_qualified_name(type(network))
    if not isinstance(network, nn.Module) or class_name.startswith("endec."):
        raise InvalidValueError(
            f"model= must be a custom nn.Module, got {class_name}. "
            'Select a built-in model by name, as in train("model=endec").'
        )
    if arguments.uses_stored_config:
        return arguments
    for override in arguments.overrides:
        if override.lstrip("+").startswith("model") and "input_channels" not in override:
            raise InvalidValueError(f"{override} has no effect on a network that is passed in Python.")
    return replace(
        arguments,
        overrides=("model=custom", *arguments.overrides),
        literal_values=arguments.literal_values | {"model._target_": class_name, "model.passed_in_python": True},
    )


def _build_run_config(arguments: TrainArguments) -> Config:
    """Build the config, with `hydra.run.dir` as the default of a new run's `run_dir`."""
    config = build_config(arguments)
    if arguments.resume_directory:
        return config
    reject_unused_hydra_settings(arguments)
    with wrap_hydra_errors(), use_hydra_resolver(arguments.composed_config):
        hydra_run_directory = arguments.hydra_config.run.dir
    if config.run_dir or not hydra_run_directory:
        return config
    return config.model_copy(update={"run_dir": to_absolute_path(hydra_run_directory)})
