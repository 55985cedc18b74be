"""The exception for errors that the user can fix, and helpers that build its messages."""

import importlib
from collections.abc import Iterable
from types import ModuleType

_MAX_LISTED_ITEMS = 10


class EndecError(Exception):
    """An invalid input or setting. The commands print its message without a traceback.

    Example:
        >>> try:
        ...     Classifier.load("runs/missing")
        ... except EndecError as error:
        ...     print(error)
    """


class InvalidValueError(EndecError, ValueError):
    """An argument, a setting or the content of an input is invalid."""


class MissingFileError(EndecError, FileNotFoundError):
    """A file or directory does not exist."""


def format_item_list(items: Iterable[object], limit: int = _MAX_LISTED_ITEMS) -> str:
    """Format `items` as indented lines for the end of a message, truncated after `limit` items."""
    lines = [str(item) for item in items]
    if len(lines) > limit:
        lines = [*lines[:limit], f"... and {len(lines) - limit:,} more"]
    return "".join(f"\n  {line}" for line in lines)


def validate_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Raise `InvalidValueError` unless `value`, the value of the setting `name`, is one of `choices`."""
    valid_values = list(choices)
    if value not in valid_values:
        raise InvalidValueError(f"{name} cannot be {value!r}. Choose from {', '.join(valid_values)}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise `EndecError` with the command that installs its `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise EndecError(f'This requires {module}. In a clone of endec, run: pip install ".[{extra}]"') from error
