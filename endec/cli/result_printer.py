"""Printing of the commands' results."""

from collections.abc import Iterable

from endec.evaluation.base_result import BaseResult, Table
from endec.report.terminal import format_details
from endec.runtime import console


def print_summary(headline: str, summary_lines: Iterable[str], tables: Iterable[Table] = ()) -> None:
    """Print `headline` in bold to standard output, followed by the summary lines and tables."""
    console.stdout.print(f"\n{headline}", style="bold")
    console.stdout.print(format_details(summary_lines, tables))


def print_result(result: BaseResult) -> None:
    """Print the headline, summary lines and tables of `result`."""
    print_summary(result.format_headline(), result.format_summary_lines(), result.format_tables())
