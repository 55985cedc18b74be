"""Self-contained HTML pages. Jinja escapes every value, including class names.

Pages are meant to be shared, and a path may name a patient, so they identify an image by its row in a CSV file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from endec import __version__
from endec.io.atomic_write import write_atomically
from endec.report.cards import ImageCard

_TEMPLATES = jinja2.Environment(loader=jinja2.PackageLoader("endec.report"), autoescape=True, trim_blocks=True)
_FIRST_DATA_ROW_NUMBER = 2


@dataclass
class ReportSection:
    """A titled part of a page, with any of a paragraph, a table, definitions, figures and image cards."""

    title: str
    text: str = ""
    table: tuple[Sequence[str], Sequence[Sequence[object]]] | None = None  # Column names and rows.
    definitions: dict[str, str] = field(default_factory=dict)  # Texts by term.
    figures: dict[str, str] = field(default_factory=dict)  # Data URLs by caption.
    cards: Sequence[ImageCard] = ()


def write_page(
    path: Path,
    title: str,
    headline: str,
    summary_lines: Sequence[str],
    sections: Sequence[ReportSection],
    *,
    next_step: str = "",
    linked_files: Mapping[str, str] | None = None,
) -> None:
    """Render a report and write it to `path` atomically.

    The page links those of `linked_files`, descriptions by file name, that exist next to it.
    """
    existing_files = {name: text for name, text in (linked_files or {}).items() if (path.parent / name).exists()}
    html = _TEMPLATES.get_template("page.html").render(
        title=title,
        headline=headline,
        next_step=next_step,
        summary_lines=summary_lines,
        sections=sections,
        linked_files=existing_files,
        version=__version__,
    )
    write_atomically(path, html)


def format_row_reference(file_name: str, row_index: int, last_row_index: int | None = None) -> str:
    """Cite a zero-based row or range of rows of a CSV file as a spreadsheet numbers them, with the header as row 1."""
    row_number = row_index + _FIRST_DATA_ROW_NUMBER
    if last_row_index is None or last_row_index == row_index:
        return f"{file_name} row\N{NO-BREAK SPACE}{row_number}"
    return f"{file_name} rows {row_number} to {last_row_index + _FIRST_DATA_ROW_NUMBER}"
