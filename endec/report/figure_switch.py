"""A switch that skips the figures of reports, which take longer to render than a test's training run."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_ARE_FIGURES_ENABLED = ContextVar("are_figures_enabled", default=True)


def are_figures_enabled() -> bool:
    """Return whether reports include their figures."""
    return _ARE_FIGURES_ENABLED.get()


@contextlib.contextmanager
def disable_figures() -> Iterator[None]:
    """Write reports without figures/ and the sections built on it, within the block."""
    token = _ARE_FIGURES_ENABLED.set(False)
    try:
        yield
    finally:
        _ARE_FIGURES_ENABLED.reset(token)
