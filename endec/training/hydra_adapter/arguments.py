"""The arguments of the train command, divided into Hydra overrides and literal values."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from omegaconf import DictConfig

from endec.config import PRETRAINED_MODEL_NAMES
from endec.errors import InvalidValueError
from endec.runtime.paths import to_absolute_path
from endec.training.hydra_adapter.composition import compose_presets
from endec.training.hydra_adapter.overrides import get_override_key, is_hydra_override, is_interpolation, quote_value
from endec.training.run_directory import CONFIG_FILE_NAME

_PATH_KEYS = ("data.root", "init", "teacher", "run_dir", "resume")
_PATH_LIST_KEYS = ("data.extra", "data.normals")  # Each is repeated for every path, or given as a Hydra list.
_HYDRA_PATH_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
_REGEX_KEY = "data.patient_pattern"  # Not a path, but Hydra's grammar rejects its brackets too.
_RESERVED_NAMES_BY_KEY = {"init": PRETRAINED_MODEL_NAMES, "teacher": ("auto",)}
_QUOTED_VALUE = re.compile(r"""^(['"])(.*)\1$""")


def _is_literal_value(key: str, value: str) -> bool:
    """Return whether `value` bypasses Hydra's grammar, which rejects `archive (1)`, commas and accents."""
    if key in _PATH_LIST_KEYS:
        return not value.startswith("[")
    return key in (*_PATH_KEYS, *_HYDRA_PATH_KEYS, _REGEX_KEY)


def _parse_path_value(key: str, value: str) -> str | None:
    """Convert `value` to an absolute path, unless it is `null`, an interpolation or a name that `key` reserves."""
    if value == "null":
        return None
    if value in _RESERVED_NAMES_BY_KEY.get(key, ()) or is_interpolation(value):
        return value
    return to_absolute_path(value)


def _separate_literal_values(arguments: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Divide KEY=VALUE `arguments` into Hydra overrides and literal values by dotted key."""
    overrides = []
    literal_values: dict[str, Any] = {}
    for argument in arguments:
        key, separator, value = argument.partition("=")
        key = key.lstrip("+")
        if not separator or not _is_literal_value(key, value):
            overrides.append(argument)
            continue
        value = _QUOTED_VALUE.sub(r"\2", value)
        if not value:
            raise InvalidValueError(f"{key}= has no value.")
        if key in _PATH_LIST_KEYS:
            path_or_dataset_name = to_absolute_path(value) if Path(value).exists() else value
            literal_values.setdefault(key, []).append(path_or_dataset_name)
        elif key == _REGEX_KEY:
            literal_values[key] = value
        elif key in _HYDRA_PATH_KEYS:
            # These remain overrides, so that Hydra still resolves ${now:...} in them.
            overrides.append(f"{key}={quote_value(value)}")
        else:
            literal_values[key] = _parse_path_value(key, value)
    return overrides, literal_values


@dataclass(frozen=True)
class TrainArguments:
    """The parsed arguments of a run or a sweep.

    Attributes:
        overrides: The overrides in Hydra's grammar.
        literal_values: Paths and other values by dotted key, which are assigned after composition.
        config_directory: A directory of additional presets.
        config_file: A stored config.yaml that replaces the presets.
        resume_directory: The directory of the run or sweep to resume.
    """

    overrides: tuple[str, ...] = ()
    literal_values: dict[str, Any] = field(default_factory=dict)
    config_directory: str | None = None
    config_file: str | None = None
    resume_directory: Path | None = None

    @classmethod
    def parse(
        cls,
        arguments: Sequence[str],
        config_directory: str | os.PathLike[str] | None = None,
        config_file: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Parse KEY=VALUE `arguments`, taking paths as the shell passes them."""
        overrides, literal_values = _separate_literal_values(arguments)
        resume_directory = literal_values.pop("resume", None)
        absolute_config_directory = to_absolute_path(config_directory) if config_directory else None
        if absolute_config_directory and not Path(absolute_config_directory).is_dir():
            raise InvalidValueError(f"--config-dir {absolute_config_directory} is not a directory.")
        if config_file and Path(config_file).is_dir():
            config_file = Path(config_file, CONFIG_FILE_NAME)
        return cls(
            overrides=tuple(overrides),
            literal_values=literal_values,
            config_directory=absolute_config_directory,
            config_file=to_absolute_path(config_file) if config_file else None,
            resume_directory=Path(resume_directory) if resume_directory else None,
        )

    @property
    def uses_stored_config(self) -> bool:
        """Whether a stored config.yaml replaces the presets."""
        return bool(self.config_file or self.resume_directory)

    @property
    def overridden_keys(self) -> set[str]:
        """The keys and groups to which the user gave a value."""
        return {get_override_key(override) for override in self.overrides} | self.literal_values.keys()

    @property
    def hydra_overrides(self) -> list[str]:
        """The overrides that configure Hydra itself."""
        return [override for override in self.overrides if is_hydra_override(override)]

    @cached_property
    def composed_config(self) -> DictConfig:
        """The presets composed with the overrides, or only with Hydra's own if a stored config is used."""
        overrides = self.hydra_overrides if self.uses_stored_config else self.overrides
        return compose_presets(overrides, self.config_directory)

    @property
    def hydra_config(self) -> DictConfig:
        """The `hydra` node of the composed config."""
        return self.composed_config.hydra
