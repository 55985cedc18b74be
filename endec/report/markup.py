"""Tables in Markdown and LaTeX, with every cell escaped."""

import re
from collections.abc import Mapping, Sequence

type Row = Sequence[str]

_MARKDOWN_SPECIAL_CHARACTER = re.compile(r"([\\`*_\[\]<>|&~$])")
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        # At the start of a row, these would be parsed as options of the preceding line break.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "−": "$-$",
        "±": r"$\pm$",
    }
)


def _collapse_whitespace(cell: str) -> str:
    """Replace each sequence of whitespace and unprintable characters with one space."""
    printable_text = "".join(character if character.isprintable() else " " for character in cell)
    return " ".join(printable_text.split())


def _format_markdown_row(cells: Row) -> str:
    """Format one line of a Markdown table."""
    escaped_cells = [_MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\1", _collapse_whitespace(cell)) for cell in cells]
    return f"| {' | '.join(escaped_cells)} |\n"


def format_markdown_table(columns: Row, rows: Sequence[Row], text_column_count: int) -> str:
    """Format a table whose first `text_column_count` columns are left-aligned, and the numeric rest right-aligned."""
    alignments = ["---" if index < text_column_count else "---:" for index in range(len(columns))]
    return "".join(_format_markdown_row(row) for row in [columns, alignments, *rows])


def _escape_latex(cell: str) -> str:
    """Escape `cell` for LaTeX's text mode."""
    return _collapse_whitespace(cell).translate(_LATEX_ESCAPES)


def _format_latex_row(cells: Row) -> str:
    """Format one line of a `tabular`."""
    return " & ".join(map(_escape_latex, cells)) + r" \\"


def format_latex_table(columns: Row, rows_by_title: Mapping[str, Sequence[Row]]) -> str:
    """Format a `tabular` that requires no package. Each title has its own row, which keeps the table narrow."""
    alignments = "l" + "r" * (len(columns) - 1)
    lines = [
        r"{\small\setlength{\tabcolsep}{3pt}",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\hline",
        _format_latex_row(columns),
    ]
    for title, rows in rows_by_title.items():
        lines.append(r"\hline")
        lines.append(rf"\multicolumn{{{len(columns)}}}{{l}}{{\textbf{{{_escape_latex(title)}}}}} \\")
        lines.extend(_format_latex_row(row) for row in rows)
    lines += [r"\hline", r"\end{tabular}}"]
    return "\n".join(lines) + "\n"
