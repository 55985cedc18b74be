"""Parsing and quoting in Hydra's override grammar."""

import os
from collections.abc import Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString

from endec.training.hydra_adapter.workarounds import wrap_hydra_errors


def parse_overrides(overrides: Iterable[str]) -> list[Override]:
    """Parse `overrides`, and raise `EndecError` on a syntax error."""
    with wrap_hydra_errors():
        return OverridesParser.create().parse_overrides(list(overrides))


def quote_value(text: str) -> str:
    """Quote `text` as a string value of an override. Interpolations in it remain active."""
    return QuotedString(text, Quote.single).with_quotes()


def is_interpolation(value: object) -> bool:
    """Return whether `value` contains an interpolation, and is not an existing path that only looks like one."""
    return isinstance(value, str) and "${" in value and not os.path.exists(value)


def get_override_key(override: str) -> str:
    """Return the key of `override` without its prefix: `model.width` for `+model.width=8`."""
    return override.partition("=")[0].lstrip("+~")


def is_hydra_override(override: str) -> bool:
    """Return whether `override` configures Hydra itself, as `hydra/sweeper=optuna` does."""
    return get_override_key(override).startswith("hydra")
