"""Terminal output that escapes user text, and the rendering of endec's log records."""

import contextlib
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

PACKAGE_LOGGER = logging.getLogger("endec")

# Control codes and bidirectional overrides, which a terminal would interpret and not display.
_CONTROL_CHARACTER = re.compile("[\\x00-\\x1f\\x7f-\\x9f\\u202a-\\u202e\\u2066-\\u2069]")
_MAX_PADDED_COLUMN_COUNT = 6  # Wider tables drop their padding, to fit 80 columns.


def escape_control_characters(text: str, keep: str = "") -> str:
    r"""Replace control characters, except those in `keep`, with escape sequences such as `\x1b`."""

    def escape_match(match: re.Match[str]) -> str:
        return match[0] if match[0] in keep else ascii(match[0])[1:-1]

    return _CONTROL_CHARACTER.sub(escape_match, text)


class _EscapingConsole(Console):
    """A console without markup, so that a file named `[bold]` prints literally."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)

    def render_str(self, text: str, **options: Any) -> Text:
        """Escape the control characters of `text` before rendering it."""
        return super().render_str(escape_control_characters(text, keep="\n\t"), **options)


stdout = _EscapingConsole()
stderr = _EscapingConsole(stderr=True)


def format_table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Format a table as plain text of the terminal's width, with a blank line before it."""
    horizontal_padding = 1 if len(columns) <= _MAX_PADDED_COLUMN_COUNT else 0
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, horizontal_padding))
    for index, column in enumerate(columns):
        table.add_column(column.replace(" ", "\n", 1), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    return "\n" + "".join(segment.text for segment in stdout.render(table)).rstrip("\n")


class _ConsoleHandler(logging.Handler):
    """A handler that prints INFO records to standard output, and warnings and errors to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        """Print the message of `record`."""
        console = stderr if record.levelno >= logging.WARNING else stdout
        console.print(self.format(record))


def enable_console_logging(level: int | None = None) -> None:
    """Render endec's log records in the terminal, unless the `endec` logger already has a handler.

    The default `level` is the one that the logger has been given, or else INFO.
    """
    PACKAGE_LOGGER.setLevel(level or PACKAGE_LOGGER.level or logging.INFO)
    if not PACKAGE_LOGGER.handlers:
        PACKAGE_LOGGER.addHandler(_ConsoleHandler())
        PACKAGE_LOGGER.propagate = False  # A root handler would print each record a second time.


@contextlib.contextmanager
def log_to_console(level: int | None = None) -> Iterator[None]:
    """Apply `enable_console_logging` within the block, and then restore the logger."""
    previous_level = PACKAGE_LOGGER.level
    previous_handlers = list(PACKAGE_LOGGER.handlers)
    previous_propagate = PACKAGE_LOGGER.propagate
    enable_console_logging(level)
    try:
        yield
    finally:
        PACKAGE_LOGGER.setLevel(previous_level)
        PACKAGE_LOGGER.handlers = previous_handlers
        PACKAGE_LOGGER.propagate = previous_propagate
