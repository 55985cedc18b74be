"""Pooling of runs that differ only in their seeds into named configurations."""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Sequence
from pathlib import Path, PureWindowsPath

from endec.errors import InvalidValueError
from endec.evaluation.comparison.run_predictions import RunPredictions, load_runs
from endec.runtime.paths import to_absolute_path
from endec.runtime.text import iter_numbered_names

type Configurations = dict[str, list[RunPredictions]]
type NamedPath = tuple[str, str | os.PathLike[str]]  # The name is empty if the user gave none.

_MAX_OPTION_NAME_LENGTH = 40
_SEED_IN_NAME = re.compile(r"[-_. ]*(?<![a-z])seed[-_=]?\d+", re.IGNORECASE)
_DIRECTORIES_IN_OVERRIDE = re.compile(r"(?<==)[\['\"]*(?:[A-Za-z]:)?[/\\][^=]*[/\\](?=[^/\\\s])")
_NAME_KEY_SUFFIXES = (".architecture", ".name", "._target_")
_JOB_NUMBER_PREFIX = re.compile(r"^\d+_")


def load_configurations(inputs: Iterable[NamedPath], classes: Sequence[str] = ()) -> tuple[Configurations, list[Path]]:
    """Load the runs by configuration, and return them with the directories of unfinished runs.

    Inputs with the same name form one configuration. The unnamed ones are pooled and named automatically.
    """
    runs_by_input_name: Configurations = defaultdict(list)
    unfinished_directories = []
    loaded_sources: set[Path] = set()
    for input_name, path in inputs:
        runs, skipped_directories = load_runs(Path(to_absolute_path(path)), classes)
        unfinished_directories += skipped_directories
        new_runs = [run for run in runs if run.source.resolve() not in loaded_sources]
        loaded_sources.update(run.source.resolve() for run in new_runs)
        if new_runs:
            runs_by_input_name[input_name] += new_runs

    configurations: Configurations = {}
    for input_name, runs in runs_by_input_name.items():
        pools = [runs] if input_name else _pool_seeds(runs)
        names = [_shorten_input_name(input_name, configurations)] if input_name else _select_names(pools)
        for name, pool in zip(names, pools, strict=True):
            if name in configurations:
                raise InvalidValueError(f"Two configurations are named {name}. Rename one of them with NAME=PATH.")
            configurations[name] = pool
    return configurations, unfinished_directories


def find_differing_keys(pools: Iterable[Sequence[RunPredictions]]) -> list[str]:
    """Return the config keys whose values differ between the `pools` of training runs."""
    all_options = [runs[0].options for runs in pools if runs[0].options]
    keys = dict.fromkeys(key for options in all_options for key in options)
    return [key for key in keys if any(options.get(key) != all_options[0].get(key) for options in all_options)]


def format_option_value(value: object) -> str:
    """Format a config value for a page, with only the last component of each absolute path."""
    if isinstance(value, list):
        return f"[{', '.join(map(format_option_value, value))}]"
    if isinstance(value, str) and PureWindowsPath(value).root:  # Windows paths accept both separators.
        return PureWindowsPath(value).name
    return str(value)


def _shorten_input_name(name: str, used_names: Container[str]) -> str:
    """Remove the directories of absolute paths from a name that consists of a sweep's overrides."""
    short_name = _DIRECTORIES_IN_OVERRIDE.sub("", name)
    if short_name == name:
        return name
    return next(candidate for candidate in iter_numbered_names(short_name, " #") if candidate not in used_names)


def _strip_seed(source: Path) -> Path:
    """Remove the seed and the generic file name: `vit_seed1.csv` and `vit/seed1/predictions.csv` both become `vit`."""
    path = source.with_suffix("") if source.is_file() else source
    components = [_SEED_IN_NAME.sub("", component).strip("-_. ") for component in path.parts]
    if components[-1] == "predictions" and source.parent != Path.cwd():
        components.pop()
    return Path(*(component for component in components if component))


def _pool_seeds(runs: list[RunPredictions]) -> list[list[RunPredictions]]:
    """Group the `runs` that have equal options or, if they have no config, equal paths apart from the seed."""
    pools: dict[tuple[str | Path, int], list[RunPredictions]] = defaultdict(list)
    occurrence_counts: Counter[tuple[str, tuple[int, ...]]] = Counter()
    for run in runs:
        if not run.options:
            pools[_strip_seed(run.source), 0].append(run)
            continue
        # A repeated seed means that something outside the config was changed, so it starts another pool.
        options_key = json.dumps(run.options, sort_keys=True)
        occurrence_counts[options_key, run.seeds] += 1
        pools[options_key, occurrence_counts[options_key, run.seeds]].append(run)
    return list(pools.values())


def _format_options(run: RunPredictions, keys: list[str]) -> str:
    """Format the values of `keys` as overrides, with `optimizer=adam` in place of `optimizer.name=adam`."""
    overrides = []
    for key in keys:
        if run.options.get(key) is not None:
            short_key = key.removesuffix(".name").removesuffix(".architecture")
            overrides.append(f"{short_key}={format_option_value(run.options[key])}")
    return " ".join(overrides)


def _select_distinguishing_keys(runs: list[RunPredictions], differing_keys: list[str]) -> list[str]:
    """Select few keys that tell `runs` apart, preferring those that name a model, an optimizer or the like."""
    selected_keys: list[str] = []
    distinct_count = 1
    for key in sorted(differing_keys, key=lambda key: not key.endswith(_NAME_KEY_SUFFIXES)):
        names = {_format_options(run, [*selected_keys, key]) for run in runs}
        if len(names) > distinct_count:
            selected_keys.append(key)
            distinct_count = len(names)
    return selected_keys


def _select_names(pools: list[list[RunPredictions]]) -> list[str]:
    """Name `pools` by their sweep overrides, their differing options or their path suffixes, whichever is unique."""
    first_runs = [runs[0] for runs in pools]
    path_components = [_strip_seed(run.source).parts for run in first_runs]
    base_names = [components[-1] for components in path_components]
    candidates = []

    differing_keys = find_differing_keys(pools)
    values = [run.options.get(key) for run in first_runs for key in differing_keys]
    has_differing_paths = any(isinstance(value, str | list) and re.search(r"[/\\]", str(value)) for value in values)

    # A sweep names each run directory by its job number and its overrides.
    override_names = [_JOB_NUMBER_PREFIX.sub("", name) for name in base_names]
    is_short = max(map(len, override_names)) <= _MAX_OPTION_NAME_LENGTH
    if all("=" in name for name in override_names) and is_short and not has_differing_paths:
        candidates.append(override_names)

    is_sweep = any("=" in name for name in override_names)
    option_names = [_format_options(run, differing_keys) for run in first_runs]
    is_short = max(map(len, option_names)) <= _MAX_OPTION_NAME_LENGTH
    if is_sweep and not is_short:
        selected_keys = _select_distinguishing_keys(first_runs, differing_keys)
        option_names = [_format_options(run, selected_keys) for run in first_runs]
    if differing_keys and (is_short or is_sweep):
        candidates.append([name or base_name for name, base_name in zip(option_names, base_names, strict=True)])
    if is_sweep and has_differing_paths:  # The directory names contain these paths.
        candidates.append([f"{name} ({number})" for number, name in enumerate(option_names, 1)])

    for suffix_length in range(1, max(map(len, path_components)) + 1):
        candidates.append(["/".join(components[-suffix_length:]) for components in path_components])

    for names in candidates:
        if len(set(names)) == len(names):
            return names
    return [f"{name} ({number})" for number, name in enumerate(base_names, 1)]
