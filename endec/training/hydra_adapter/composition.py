"""Composition of the presets in conf/ with Hydra."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from endec.config import Config
from endec.errors import InvalidValueError
from endec.runtime.paths import to_absolute_path
from endec.training.hydra_adapter.overrides import get_override_key, is_hydra_override, parse_overrides, quote_value
from endec.training.hydra_adapter.unknown_keys import reject_unknown_keys
from endec.training.hydra_adapter.workarounds import (
    emulate_command_line,
    isolate_global_hydra,
    set_hydra_config,
    wrap_hydra_errors,
)

PRIMARY_CONFIG_NAME = "train"
HYDRA_VERSION_BASE = "1.3"
_OUTPUT_DIRECTORY_RESOLVER = "endec.output_dir"


def _find_preset_directory() -> Path:
    """Locate conf/, which is inside the package when it is installed, and beside it in a clone."""
    package_directory = Path(__file__).absolute().parents[2]
    installed_directory = package_directory / "conf"
    return installed_directory if installed_directory.is_dir() else package_directory.parent / "conf"


PRESET_DIRECTORY = _find_preset_directory()


def list_presets() -> dict[str, list[str]]:
    """Return the sorted preset names of each config group."""
    group_directories = sorted({path.parent for path in PRESET_DIRECTORY.glob("*/*.yaml")})
    return {directory.name: sorted(path.stem for path in directory.iterdir()) for directory in group_directories}


@contextmanager
def open_hydra_session() -> Iterator[None]:
    """Provide an uninitialized Hydra that knows endec's schema and whose errors are raised as `EndecError`."""
    ConfigStore.instance().store("schema", Config().to_dict(), provider="endec")
    with isolate_global_hydra(), wrap_hydra_errors():
        yield


def run_hydra_main(task: Callable[[DictConfig], Any], arguments: Sequence[str]) -> None:
    """Run `task` as a Hydra application over endec's presets, with the command-line `arguments`."""
    with open_hydra_session(), emulate_command_line(["train", *arguments]):
        application = hydra.main(str(PRESET_DIRECTORY), PRIMARY_CONFIG_NAME, version_base=HYDRA_VERSION_BASE)(task)
        application()


def _compose(overrides: Sequence[str], config_directory: str | None) -> DictConfig:
    """Call Hydra's `compose` on the presets of endec and of `config_directory`."""
    if config_directory:
        search_path = quote_value(f"file://{config_directory}")
        overrides = [f"hydra.searchpath=[{search_path}]", *overrides]
    with (
        open_hydra_session(),
        hydra.initialize_config_dir(str(PRESET_DIRECTORY), job_name="train", version_base=HYDRA_VERSION_BASE),
    ):
        return hydra.compose(PRIMARY_CONFIG_NAME, list(overrides), return_hydra_config=True)


def _validate_override_keys(overrides: Sequence[str], config_directory: str | None) -> None:
    """Raise `InvalidValueError` if one of `overrides` assigns to a key that the selected presets lack."""
    groups = list_presets()
    job_overrides = [override for override in overrides if not is_hydra_override(override)]
    value_overrides = [override for override in job_overrides if get_override_key(override) not in groups]
    valid_overrides = [
        override for override in job_overrides if override not in value_overrides or override.startswith("+")
    ]
    values: Any = OmegaConf.to_container(_compose(valid_overrides, config_directory))
    del values["hydra"]
    reject_unknown_keys(parse_overrides(value_overrides), values)


def compose_presets(overrides: Sequence[str], config_directory: str | None = None) -> DictConfig:
    """Compose the config for `overrides`, with its `hydra` node. `config_directory` holds additional presets."""
    try:
        return _compose(overrides, config_directory)
    except InvalidValueError:
        _validate_override_keys(overrides, config_directory)
        raise


def _resolve_output_directory(run_directory: str) -> str:
    """Return `hydra.runtime.output_dir` for `hydra.run.dir`. A generated directory is not yet known at this point."""
    if not run_directory:
        raise InvalidValueError("hydra.runtime.output_dir is known only in a single run that sets hydra.run.dir.")
    return to_absolute_path(run_directory)


@contextmanager
def use_hydra_resolver(composed_config: DictConfig) -> Iterator[None]:
    """Let `${hydra:...}` read the `hydra` node of `composed_config`, unless a sweep's job has provided its own."""
    if HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN:
        yield
        return
    job_config = copy.deepcopy(composed_config)
    job_config.hydra.job.num = 0
    job_config.hydra.job.id = "0"
    OmegaConf.register_new_resolver(_OUTPUT_DIRECTORY_RESOLVER, _resolve_output_directory, replace=True)
    job_config.hydra.runtime.output_dir = f"${{{_OUTPUT_DIRECTORY_RESOLVER}:${{hydra.run.dir}}}}"
    with set_hydra_config(job_config):
        yield


def resolve_job_values(composed_config: DictConfig) -> dict[str, Any]:
    """Convert `composed_config` to plain values, with interpolations resolved and without the `hydra` node."""
    job_keys = [str(key) for key in composed_config if key != "hydra"]
    with wrap_hydra_errors(), use_hydra_resolver(composed_config):
        values: Any = OmegaConf.to_container(OmegaConf.masked_copy(composed_config, job_keys), resolve=True)
    return values


def resolve_interpolation(key: str, text: str, values: dict[str, Any], composed_config: DictConfig) -> Any:
    """Resolve `text`, the value of `key`, which may refer to `values` and to the `hydra` node of `composed_config`."""
    with wrap_hydra_errors(), use_hydra_resolver(composed_config):
        return OmegaConf.create(values | {key: text})[key]
