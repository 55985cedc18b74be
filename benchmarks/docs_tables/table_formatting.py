"""Formatting of the stored metrics that appear in several tables."""

from collections.abc import Callable, Iterable
from typing import Any

from benchmarks.docs_tables.table_registry import Rows


def format_proportion(value: float, confidence_interval: list[float]) -> str:
    """Format a proportion and its confidence interval as "97.1% (95.0 to 98.5)"."""
    low, high = confidence_interval
    return f"{value:.1%} ({100 * low:.1f} to {100 * high:.1f})"


def format_accuracy(metrics: dict[str, Any] | None) -> str:
    """Format the accuracy in `metrics` with its confidence interval, or return "" if there is none."""
    if not metrics or "accuracy" not in metrics:
        return ""
    return format_proportion(metrics["accuracy"], metrics["interval"])


def format_recall(class_metrics: dict[str, Any]) -> str:
    """Format the recall of one class with its confidence interval."""
    return format_proportion(class_metrics["recall"], class_metrics["recall_interval"])


def format_percentages(proportions: Iterable[float], separator: str = ", ", decimals: int = 1) -> str:
    """Join `proportions` as percentages without a percent sign."""
    return separator.join(f"{100 * proportion:.{decimals}f}" for proportion in proportions)


def format_cpu_minutes(run: dict[str, Any]) -> str:
    """Format the CPU time of a run's training in minutes."""
    return f"{run['training']['cpu_seconds'] / 60:.0f}"


def build_transposed_table(results: dict[str, Any], format_column: Callable[[Any], dict[str, object]]) -> Rows:
    """Yield a table with one column per entry of `results`, whose fields `format_column` returns by row title."""
    columns = [format_column(result) for result in results.values()]
    yield ["", *results]
    for row_title in columns[0]:
        yield [row_title, *(column[row_title] for column in columns)]
