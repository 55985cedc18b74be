"""Error messages that name Python arguments where the user called a class, and config keys in a configured run."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

from endec.errors import EndecError

_is_configured_run = ContextVar("is_configured_run", default=False)
_SETTING = re.compile(r"(?<![\w./\\-])(?P<key>\w+(?:\.\w+)?)(?:=(?P<value>[\w-]+(?:\.\d+)?))?(?![\w/\\])")
_FLAG = re.compile(r"(?<![\w./\\-])--[a-z][a-z-]*(?![\w/\\])")
_FLAG_ALTERNATIVE = re.compile(r" \((?:or )?--[^)]*\)")  # as in `data.layout= (or --layout for evaluate)`
_PYTHON_LITERALS = {"true": "True", "false": "False", "null": "None"}


def _to_python_literal(value: str) -> str:
    """Convert the value of an override to Python syntax. Numbers and placeholders such as `N` are unchanged."""
    if value in _PYTHON_LITERALS:
        return _PYTHON_LITERALS[value]
    return f'"{value}"' if value[0].islower() else value


def replace_config_keys(message: str, argument_by_key: Mapping[str, str]) -> str:
    """Rewrite each config key in `message`, with its value if it has one, as a Python keyword argument.

    `argument_by_key` may also map command-line flags to their replacements. Flags in parentheses are removed.
    """

    def replace_setting(match: re.Match[str]) -> str:
        if match["key"] not in argument_by_key:
            return match[0]
        argument = argument_by_key[match["key"]]
        return argument if match["value"] is None else f"{argument}={_to_python_literal(match['value'])}"

    message = _SETTING.sub(replace_setting, _FLAG_ALTERNATIVE.sub("", message))
    return _FLAG.sub(lambda match: argument_by_key.get(match[0], match[0]), message)


@contextlib.contextmanager
def use_argument_names(argument_by_key: Mapping[str, str]) -> Iterator[None]:
    """Make an `EndecError` from the block name Python arguments, unless the block is inside `use_config_keys`."""
    try:
        yield
    except EndecError as error:
        if not _is_configured_run.get():
            error.args = (replace_config_keys(str(error), argument_by_key),)
        raise


@contextlib.contextmanager
def use_config_keys() -> Iterator[None]:
    """Keep config keys in the errors of the block, whose arguments come from a config."""
    token = _is_configured_run.set(True)
    try:
        yield
    finally:
        _is_configured_run.reset(token)
