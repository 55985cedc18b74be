"""The output of a comparison: its HTML report, its tables in four formats, and comparison.json."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from endec.evaluation.base_result import Table
from endec.evaluation.comparison.comparison_result import ComparisonResult
from endec.evaluation.comparison.comparison_schema import ComparisonSummary, ConfigurationSummary, PairwiseDifference
from endec.evaluation.comparison.comparison_text import format_next_step
from endec.evaluation.comparison.configurations import Configurations, find_differing_keys, format_option_value
from endec.evaluation.comparison.prediction_alignment import AlignedPredictions
from endec.io.atomic_write import write_atomically, write_json
from endec.io.csv_files import write_table
from endec.metrics.significance import SIGNIFICANCE_LEVEL
from endec.report.comparison_figures import save_difference_figures, save_learning_curve_figures, save_roc_figures
from endec.report.disagreements import DISAGREEMENTS_FILE_NAME, build_disagreement_section, find_disagreements
from endec.report.figure_switch import are_figures_enabled
from endec.report.figures import FIGURES_DIRECTORY_NAME, use_figure_style
from endec.report.markup import format_latex_table, format_markdown_table
from endec.report.pages import ReportSection, write_page
from endec.runtime.console import format_table

_MISSING_VALUE = "-"
_MIN_DISPLAYED_P_VALUE = 0.001
_MAX_POINT_DECIMALS = 6  # Anything smaller is floating-point noise.
_LINKED_FILES = {
    "differences.tex": "The table of differences for LaTeX, to include with \\input.",
    "differences.md": "The same table in Markdown.",
    "differences.csv": "The same table at full precision.",
    DISAGREEMENTS_FILE_NAME: "The path of each image on which the configurations disagree.",
    FIGURES_DIRECTORY_NAME: "The figures as PNG and PDF files.",
}
_CONFIGURATION_COLUMNS = (
    "Configuration",
    "Runs",
    "Accuracy %",
    "Macro F1 %",
    "Validation accuracy %",
    "Parameters",
    "Training minutes",
)
_PAIR_COLUMNS = ("A", "B")
_DIFFERENCE_COLUMNS = ("Metric", "A %", "B %", "Difference", "95% CI", "p", "Corrected p", "Significant")
_TEXT_COLUMN_COUNT = len(_PAIR_COLUMNS) + 1  # The two names and the metric.


def _format_percentage(mean: float | None, std: float | None = None) -> str:
    """Format a fraction in percent, with its standard deviation if it has one."""
    if mean is None:
        return _MISSING_VALUE
    if std is None:
        return f"{100 * mean:.1f}"
    return f"{100 * mean:.1f} ± {100 * std:.1f}"


def _format_points(fraction: float) -> str:
    """Format a difference in signed percentage points, with a significant digit even if it is below 0.05."""
    points = round(100 * fraction, _MAX_POINT_DECIMALS)
    if points == 0:
        return "0.0"
    decimals = next(count for count in range(1, _MAX_POINT_DECIMALS + 1) if round(points, count))
    return f"{points:+.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def _format_p_value(p_value: float | None) -> str:
    """Format `p_value` with three decimals."""
    if p_value is None:
        return _MISSING_VALUE
    if p_value < _MIN_DISPLAYED_P_VALUE:
        return f"<{_MIN_DISPLAYED_P_VALUE}"
    return f"{p_value:.3f}"


def _format_configuration_row(configuration: ConfigurationSummary) -> list[str]:
    """Format the cells of `_CONFIGURATION_COLUMNS`."""
    parameter_count = configuration.parameter_count
    training_seconds = configuration.training_seconds
    return [
        configuration.name,
        str(configuration.run_count),
        _format_percentage(configuration.accuracy, configuration.accuracy_std),
        _format_percentage(configuration.macro_f1, configuration.macro_f1_std),
        _format_percentage(configuration.val_accuracy),
        _MISSING_VALUE if parameter_count is None else f"{parameter_count:,.0f}",
        _MISSING_VALUE if training_seconds is None else f"{training_seconds / 60:.1f}",
    ]


def _format_difference_row(difference: PairwiseDifference) -> list[str]:
    """Format the cells of `_DIFFERENCE_COLUMNS`."""
    if difference.lower_bound is None or difference.upper_bound is None:
        confidence_interval = _MISSING_VALUE
    else:
        confidence_interval = f"{_format_points(difference.lower_bound)} to {_format_points(difference.upper_bound)}"
    return [
        difference.metric,
        _format_percentage(difference.score_a),
        _format_percentage(difference.score_b),
        _format_points(difference.difference),
        confidence_interval,
        _format_p_value(difference.p_value),
        _format_p_value(difference.corrected_p_value),
        "yes" if difference.is_significant else "no",
    ]


def _build_configuration_table(summary: ComparisonSummary) -> Table:
    """Build the table of the configurations, without the columns that have no value."""
    rows = [_format_configuration_row(configuration) for configuration in summary.configurations]
    column_indices = [
        index for index in range(len(_CONFIGURATION_COLUMNS)) if any(row[index] != _MISSING_VALUE for row in rows)
    ]
    columns = [_CONFIGURATION_COLUMNS[index] for index in column_indices]
    return columns, [[row[index] for index in column_indices] for row in rows]


def build_differences_table(differences: Iterable[PairwiseDifference | Mapping[str, Any]]) -> Table:
    """Build one table for all pairs from `differences`, which may be the records that comparison.json stores."""
    rows = [
        [difference.name_a, difference.name_b, *_format_difference_row(difference)]
        for difference in map(PairwiseDifference.model_validate, differences)
    ]
    return [*_PAIR_COLUMNS, *_DIFFERENCE_COLUMNS], rows


def _build_rows_by_pair(summary: ComparisonSummary) -> dict[str, list[list[str]]]:
    """Format the differences of each pair, under a title that names the pair."""
    return {
        f"{name_a} (A) minus {name_b} (B)": [_format_difference_row(difference) for difference in differences]
        for (name_a, name_b), differences in summary.differences_by_pair.items()
    }


def format_comparison_tables(summary: ComparisonSummary) -> str:
    """Format the table of the configurations and that of each pair for the terminal."""
    blocks = [format_table(*_build_configuration_table(summary))]
    for title, rows in _build_rows_by_pair(summary).items():
        blocks.append(f"\n{title}")
        blocks.append(format_table(_DIFFERENCE_COLUMNS, rows))
    return "\n".join(blocks)


def _use_nonbreaking_spaces(columns: Iterable[str], rows: list[list[str]]) -> Table:
    """Keep the numeric cells on one line, so that on a narrow screen the table scrolls in place of wrapping."""
    nonbreaking_rows = [[name, *(cell.replace(" ", "\N{NO-BREAK SPACE}") for cell in cells)] for name, *cells in rows]
    return list(columns), nonbreaking_rows


def _build_options_table(configurations: Configurations) -> Table:
    """Build the table of the config keys in which the training runs differ."""
    options_by_name = {name: runs[0].options for name, runs in configurations.items() if runs[0].options}
    rows = [
        [key, *(format_option_value(options.get(key, _MISSING_VALUE)) for options in options_by_name.values())]
        for key in find_differing_keys(configurations.values())
    ]
    return ["Option", *options_by_name], rows


def _build_sections(
    directory: Path, summary: ComparisonSummary, aligned: AlignedPredictions, disagreements: pd.DataFrame
) -> list[ReportSection]:
    """Build the sections of the HTML report, and save their figures in `directory`."""
    difference_figures: dict[str, str] = {}
    roc_figures: dict[str, str] = {}
    learning_curve_figures: dict[str, str] = {}
    if are_figures_enabled():
        with use_figure_style():
            difference_figures = save_difference_figures(directory, summary)
            roc_figures = save_roc_figures(directory, aligned)
            learning_curve_figures = save_learning_curve_figures(directory, aligned.configurations)

    sections = [
        ReportSection(
            "Configurations",
            "The mean ± standard deviation over each configuration's runs.",
            table=_use_nonbreaking_spaces(*_build_configuration_table(summary)),
        ),
        ReportSection(
            "Differences",
            "A marker to the right of zero favors the first configuration. The confidence intervals are not "
            "corrected for multiple testing, so one can exclude zero although the corrected p-value is above "
            f"{SIGNIFICANCE_LEVEL}.",
            figures=difference_figures,
        ),
    ]
    for title, rows in _build_rows_by_pair(summary).items():
        sections.append(ReportSection(title, table=_use_nonbreaking_spaces(_DIFFERENCE_COLUMNS, rows)))
    if roc_figures:
        sections.append(ReportSection("ROC", "One-vs-rest curves, with a line for each run.", figures=roc_figures))
    if learning_curve_figures:
        sections.append(
            ReportSection("Learning curves", "A line for each run or fold.", figures=learning_curve_figures)
        )
    sections.append(build_disagreement_section(aligned, disagreements))
    option_columns, option_rows = _build_options_table(aligned.configurations)
    if option_rows:
        sections.append(ReportSection("How the configurations differ", table=(option_columns, option_rows)))
    return sections


def write_comparison_report(
    directory: Path, summary: ComparisonSummary, aligned: AlignedPredictions
) -> ComparisonResult:
    """Write all output files of a comparison to `directory`, with comparison.json last."""
    stored_summary = summary.to_dict()
    write_table(directory / "differences.csv", pd.DataFrame(stored_summary["differences"]))
    columns, rows = build_differences_table(summary.differences)
    write_atomically(directory / "differences.md", format_markdown_table(columns, rows, _TEXT_COLUMN_COUNT))
    write_atomically(
        directory / "differences.tex", format_latex_table(_DIFFERENCE_COLUMNS, _build_rows_by_pair(summary))
    )
    disagreements = find_disagreements(aligned)
    write_table(directory / DISAGREEMENTS_FILE_NAME, disagreements)

    result = ComparisonResult(directory)
    sections = _build_sections(directory, summary, aligned, disagreements)
    write_page(
        result.report_path,
        "Comparison",
        summary.conclusion,
        summary.messages,
        sections,
        next_step=format_next_step(summary),
        linked_files=_LINKED_FILES,
    )
    write_json(directory / result.metrics_file_name, stored_summary)
    return result
