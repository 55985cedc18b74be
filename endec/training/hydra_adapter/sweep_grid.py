"""The expansion of a sweep's overrides into jobs, each with the options that apply to it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from omegaconf import DictConfig

from endec.training.hydra_adapter.arguments import TrainArguments
from endec.training.hydra_adapter.composition import compose_presets
from endec.training.hydra_adapter.overrides import get_override_key, is_hydra_override, parse_overrides

# The config groups whose presets accept different options.
_HETEROGENEOUS_GROUPS = ("model", "optimizer", "schedule", "logger")


def _is_custom_class_preset(preset: DictConfig) -> bool:
    """Return whether `preset` instantiates a class that the user names."""
    return bool(preset.get("_target_")) or preset.get("architecture") == "custom"


def _find_accepting_choices(option_name: str, preset_by_choice: dict[str, DictConfig]) -> set[str]:
    """Return the choices that declare the option or, if none does, those that instantiate a custom class."""
    declaring_choices = {choice for choice, preset in preset_by_choice.items() if preset.get(option_name) is not None}
    if declaring_choices:
        return declaring_choices
    return {choice for choice, preset in preset_by_choice.items() if _is_custom_class_preset(preset)}


@dataclass(frozen=True)
class SweepGrid:
    """The Cartesian product of the values in `arguments.overrides`."""

    arguments: TrainArguments

    @cached_property
    def axes(self) -> list[list[str]]:
        """For each override, one single-valued override per value. An interval is represented by its start."""
        axes = []
        for text, override in zip(self.arguments.overrides, parse_overrides(self.arguments.overrides), strict=True):
            prefixed_key = text.partition("=")[0]
            if override.is_interval_sweep():
                axes.append([f"{prefixed_key}={override.value().start}"])  # type: ignore[union-attr]
            elif override.is_sweep_override():
                axes.append([f"{prefixed_key}={value}" for value in override.sweep_string_iterator()])
            else:
                axes.append([text])
        return axes

    @cached_property
    def sweep_overrides(self) -> list[str]:
        """The overrides that have multiple values."""
        overrides = self.arguments.overrides
        parsed_overrides = parse_overrides(overrides)
        return [text for text, parsed in zip(overrides, parsed_overrides, strict=True) if parsed.is_sweep_override()]

    @cached_property
    def composed_config(self) -> DictConfig:
        """The config with its `hydra` node, composed with the overrides of the first job."""
        if not self.sweep_overrides:
            return self.arguments.composed_config
        first_job = next(self.iter_jobs())
        return replace(first_job, overrides=(*first_job.overrides, *self.arguments.hydra_overrides)).composed_config

    @property
    def hydra_config(self) -> DictConfig:
        """The `hydra` node of the composed config."""
        return self.composed_config.hydra

    @cached_property
    def _inapplicable_keys_by_choice(self) -> dict[str, set[str]]:
        """For a choice such as `model=endec`, the overridden keys that only other choices of its group accept."""
        if self.arguments.config_file:
            return {}
        inapplicable_keys = defaultdict(set)
        overridden_keys = [get_override_key(override) for override in self.arguments.overrides]
        for choices in self.axes:
            group = get_override_key(choices[0])
            if group not in _HETEROGENEOUS_GROUPS or len(choices) == 1:
                continue
            preset_by_choice = {
                choice: compose_presets([choice], self.arguments.config_directory)[group] for choice in choices
            }
            for key in overridden_keys:
                if not key.startswith(f"{group}."):
                    continue
                accepting_choices = _find_accepting_choices(key.split(".")[1], preset_by_choice)
                if not accepting_choices:
                    continue  # Every job keeps the key, so that validation reports it.
                for choice in set(choices) - accepting_choices:
                    inapplicable_keys[choice].add(key)
        return dict(inapplicable_keys)

    def to_hydra_overrides(self) -> list[str]:
        """Return the overrides, with `++` before each key that Hydra would reject in some job."""
        overrides = self.arguments.overrides
        if self.arguments.config_file:
            # Hydra composes the default presets, which may lack the options of the stored config.
            forced_keys = {key for key in map(get_override_key, overrides) if "." in key and "hydra" not in key}
        else:
            forced_keys = set().union(*self._inapplicable_keys_by_choice.values())
        return [
            f"++{override.lstrip('+')}" if get_override_key(override) in forced_keys else override
            for override in overrides
        ]

    def build_job(self, overrides: Sequence[str]) -> TrainArguments:
        """Build a job's arguments from the `overrides` that a sweeper chose, without those that do not apply."""
        inapplicable_keys: set[str] = set()
        for override in overrides:
            inapplicable_keys.update(self._inapplicable_keys_by_choice.get(override, ()))
        job_overrides = tuple(
            override
            for override in overrides
            if get_override_key(override) not in inapplicable_keys and not is_hydra_override(override)
        )
        return replace(self.arguments, overrides=job_overrides)

    def iter_jobs(self) -> Iterator[TrainArguments]:
        """Yield the arguments of each job of the grid."""
        return map(self.build_job, itertools.product(*self.axes))

    def format_job_name(self, job: TrainArguments) -> str:
        """Join the overrides that distinguish `job` from the other jobs."""
        constant_keys = {
            get_override_key(override) for override in self.arguments.overrides if override not in self.sweep_overrides
        }
        return " ".join(
            override.lstrip("+") for override in job.overrides if get_override_key(override) not in constant_keys
        )
