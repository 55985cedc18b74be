"""Results as plain text for the terminal."""

from collections.abc import Iterable

from endec.evaluation.base_result import BaseResult, Table
from endec.runtime import console


def format_details(summary_lines: Iterable[str], tables: Iterable[Table]) -> str:
    """Format the text that follows a headline: the summary lines, then the tables."""
    return "\n".join([*summary_lines, *(console.format_table(columns, rows) for columns, rows in tables)])


def format_result(result: BaseResult) -> str:
    """Format the headline, summary lines and tables of `result`, with a blank line before them."""
    details = format_details(result.format_summary_lines(), result.format_tables())
    return f"\n{result.format_headline()}\n{details}"
