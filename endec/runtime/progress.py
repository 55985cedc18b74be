"""Progress bars on standard error."""

import logging
from collections.abc import Iterable, Iterator

from rich import progress

from endec.runtime import console

_REFRESHES_PER_SECOND = 2


def is_progress_enabled() -> bool:
    """Return whether standard error is a terminal and the `endec` logger has not been set above INFO."""
    return console.stderr.is_terminal and console.PACKAGE_LOGGER.level <= logging.INFO


def create_progress_bar() -> progress.Progress:
    """Create a transient progress bar, which is disabled unless `is_progress_enabled`."""
    return progress.Progress(
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console.stderr,
        transient=True,
        refresh_per_second=_REFRESHES_PER_SECOND,
        redirect_stdout=console.stdout.is_terminal,
        disable=not is_progress_enabled(),
    )


def track[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items` while a progress bar counts them."""
    if not is_progress_enabled():
        yield from items
        return
    with create_progress_bar() as progress_bar:
        yield from progress_bar.track(items, total=total, description=description)
