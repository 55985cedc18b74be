"""Hydra's own settings in a single run, which does not pass through `hydra.main`: each is applied or rejected."""

import contextlib
import re
from collections.abc import Iterator

from hydra.core.utils import env_override

from endec.errors import InvalidValueError
from endec.training.hydra_adapter.arguments import TrainArguments
from endec.training.hydra_adapter.composition import use_hydra_resolver
from endec.training.hydra_adapter.workarounds import wrap_hydra_errors

_SWEEP_ONLY_OVERRIDE = re.compile(r"\+*hydra[/.](sweep|launcher|job_logging|hydra_logging)")
_PLUGIN_GROUPS = ("hydra/sweeper", "hydra/launcher")
_DEFAULT_PLUGIN = "basic"


def reject_unused_hydra_settings(arguments: TrainArguments) -> None:
    """Raise `InvalidValueError` for a setting of Hydra that would have no effect on a single run."""
    hydra_config = arguments.hydra_config
    unused_settings = [override for override in arguments.overrides if _SWEEP_ONLY_OVERRIDE.match(override)]
    for group in _PLUGIN_GROUPS:  # A preset can select a plugin too.
        choice = hydra_config.runtime.choices[group]
        if choice != _DEFAULT_PLUGIN:
            unused_settings.append(f"{group}={choice}")
    unused_settings += [f"hydra.{name}" for name in ("callbacks", "output_subdir", "verbose") if hydra_config[name]]
    if unused_settings:
        raise InvalidValueError(f"{unused_settings[0]} has no effect on a single run. Add -m to run a sweep.")
    if hydra_config.job.chdir:
        raise InvalidValueError(
            "hydra.job.chdir has no effect: a run writes to its run directory from any working directory."
        )


@contextlib.contextmanager
def use_job_environment(arguments: TrainArguments) -> Iterator[None]:
    """Set the environment variables of `hydra.job.env_set` within the block."""
    variables = {}
    if arguments.hydra_overrides or not arguments.uses_stored_config:
        with wrap_hydra_errors(), use_hydra_resolver(arguments.composed_config):
            variables = dict(arguments.hydra_config.job.env_set)
    with env_override(variables):
        yield
