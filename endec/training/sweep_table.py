"""The table and the comparison that summarize a finished sweep."""

import re
from pathlib import Path

import pandas as pd

from endec.errors import EndecError
from endec.evaluation.comparison.comparison_summary import summarize_comparison
from endec.evaluation.comparison.configurations import NamedPath, load_configurations
from endec.evaluation.comparison.prediction_alignment import align_predictions
from endec.evaluation.result import Result
from endec.io.csv_files import write_table
from endec.report.comparison_report import write_comparison_report
from endec.report.terminal import format_result
from endec.runtime.console import format_table

_SEED_OVERRIDE = re.compile(r"(^| )seed=\S+")
_CONFIGURATION_COLUMN = "setting"  # As stored in sweep.csv.
_DISPLAYED_COLUMNS = (
    "Configuration",
    "Runs",
    "Val accuracy %",
    "Test accuracy %",
    "Test macro F1 %",
    "Leaked images",
    "Minutes",
)


def report_sweep(run_directories: dict[str, Path], sweep_directory: Path) -> str:
    """Write sweep.csv and the comparison for `run_directories`, keyed by job name, and return their summary as text."""
    results = {name: Result(directory) for name, directory in run_directories.items()}
    run_table = pd.DataFrame([_build_run_row(name, result) for name, result in results.items()])
    write_table(sweep_directory / "sweep.csv", run_table)

    is_synthetic = any(result.parsed_metrics.is_synthetic for result in results.values())
    qualifier = ", on synthetic images" if is_synthetic else ""
    blocks = [
        f"\nMean ± SD over seeds{qualifier}. Select a configuration by its validation accuracy.",
        _format_configuration_table(run_table),
    ]
    configuration_names = run_table[_CONFIGURATION_COLUMN]
    if configuration_names.nunique() > 1:
        named_runs: list[NamedPath] = list(zip(configuration_names, run_directories.values(), strict=True))
        blocks.append(_compare_runs(named_runs, sweep_directory / "comparison"))
    return "\n".join(blocks)


def _build_run_row(job_name: str, result: Result) -> dict[str, object]:
    """Build one row of sweep.csv."""
    metrics = result.parsed_metrics
    return {
        "run": job_name,
        _CONFIGURATION_COLUMN: _SEED_OVERRIDE.sub("", job_name).strip() or "all",
        "val_accuracy": result.validation_accuracy,
        "test_accuracy": metrics.test.accuracy,
        "test_macro_f1": metrics.test.macro.f1,
        "test_copies_in_training": metrics.leakage.duplicate_count if metrics.leakage else None,
        "minutes": metrics.training.seconds / 60 if metrics.training else None,
    }


def _format_mean_and_std(fractions: pd.Series) -> str:
    """Format the mean of `fractions` in percent, with the standard deviation if there are several."""
    percentages = fractions.dropna() * 100
    if percentages.empty:
        return "-"
    if len(percentages) == 1:
        return f"{percentages.mean():.2f}"
    return f"{percentages.mean():.2f} ± {percentages.std():.2f}"


def _format_configuration_table(run_table: pd.DataFrame) -> str:
    """Format one row for each configuration, aggregated over its seeds."""
    rows = [
        [
            name,
            len(runs),
            _format_mean_and_std(runs.val_accuracy),
            _format_mean_and_std(runs.test_accuracy),
            _format_mean_and_std(runs.test_macro_f1),
            runs.test_copies_in_training.max(),
            f"{runs.minutes.mean():.1f}",
        ]
        for name, runs in run_table.groupby(_CONFIGURATION_COLUMN, sort=False)
    ]
    return format_table(_DISPLAYED_COLUMNS, rows)


def _compare_runs(named_runs: list[NamedPath], output_directory: Path) -> str:
    """Write the comparison of `named_runs` and return its conclusion, or the reason why there is none."""
    try:
        configurations, _ = load_configurations(named_runs)
        aligned = align_predictions(configurations)
    except EndecError as error:  # Runs on different data cannot be paired, which does not fail the sweep.
        return f"\nThe configurations were not compared. {error}"
    result = write_comparison_report(output_directory, summarize_comparison(aligned), aligned)
    return f"{format_result(result)}\nComparison: {result.report_path}"
