"""Validation of the arguments of `train()`, with errors that name the right call."""

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence

from endec.errors import InvalidValueError
from endec.runtime import imports
from endec.training.hydra_adapter.arguments import TrainArguments

SWEEP_HINT = (
    'train() trains one run. Call it in a loop, as in [train(f"seed={seed}") for seed in (1, 2)], '
    "or run the sweep with: python -m endec.train -m ..."
)
_HINT_BY_FLAG = {
    "-m": SWEEP_HINT,
    "--multirun": SWEEP_HINT,
    "-cd": "Use train(..., config_dir=DIRECTORY).",
    "--config-dir": "Use train(..., config_dir=DIRECTORY).",
    "--config": "Use train(..., config=FILE).",
    "--allow-import": "Use train(..., allow_import=CLASS).",
    "--quiet": 'Use logging.getLogger("endec").setLevel("WARNING").',
}
_SECOND_OVERRIDE = re.compile(r"\s+[+~]*[\w./]+=")


def _validate_override(override: object) -> None:
    """Raise `InvalidValueError` unless `override` is one KEY=VALUE string."""
    if isinstance(override, Mapping):
        raise InvalidValueError(
            'train() takes KEY=VALUE strings, not a mapping. Use train(*(f"{key}={value}" for key, value in ...)), '
            "or train(config=FILE) for a run's config.yaml."
        )
    if isinstance(override, list | tuple):
        raise InvalidValueError("train() takes each override as an argument of its own. Use train(*overrides).")
    if isinstance(override, str) and override.startswith("-"):
        flag = re.split(r"[=\s]", override)[0]
        hint = _HINT_BY_FLAG.get(flag, f"Run: python -m endec.train {flag}")
        raise InvalidValueError(f"{flag} is a flag of the command, not an override. {hint}")
    if isinstance(override, str | os.PathLike) and "=" not in str(override) and os.path.exists(override):
        raise InvalidValueError(f'To train on {override}, use train("data=folder", {f"data.root={override}"!r}).')
    if not isinstance(override, str) or not ("=" in override or override.startswith("~")):
        description = repr(override) if isinstance(override, str | os.PathLike) else type(override).__name__
        raise InvalidValueError(
            f'train() takes KEY=VALUE strings, as in train("optimizer=adamax"), got {description}. '
            "Pass a custom network as model=."
        )
    # A path or a quoted value may contain anything.
    is_plain_override = TrainArguments.parse([override]).overrides == (override,) and not {"'", '"'} & set(override)
    if is_plain_override and _SECOND_OVERRIDE.search(override):
        arguments = ", ".join(map(repr, override.split()))
        raise InvalidValueError(f"{override!r} holds several overrides. Use train({arguments}).")


def validate_python_arguments(overrides: Sequence[object], **paths: object) -> None:
    """Raise `InvalidValueError` for an override that is not a KEY=VALUE string, or for an invalid value of `paths`."""
    for override in overrides:
        _validate_override(override)
    for name, path in paths.items():
        if not isinstance(path, str | os.PathLike | None):
            raise InvalidValueError(
                f'{name} must be a path, got {type(path).__name__}. Set values with overrides, as in train("seed=1").'
            )


def reject_override_keywords[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorate `train`, so that a config key that is passed as a keyword raises an error that shows the override."""
    parameters = imports.get_signature(function).parameters

    @functools.wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> R:
        """Call `function` if it has all the keywords."""
        for name, value in kwargs.items():
            if name not in parameters:
                raise InvalidValueError(
                    f"train() has no argument {name}. Config keys are passed as strings: train({f'{name}={value}'!r})."
                )
        return function(*args, **kwargs)

    return call_function
