"""Test whether models differ significantly: python -m endec.compare RUN_OR_SWEEP_OR_CSV... --out DIR."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from endec.cli.compare_parser import create_compare_parser
from endec.cli.process import run_command
from endec.errors import InvalidValueError
from endec.io.output_directories import open_output_directory
from endec.runtime import console

if TYPE_CHECKING:
    from endec.evaluation.comparison.comparison_result import ComparisonResult
    from endec.evaluation.comparison.configurations import NamedPath

_MIN_CONFIGURATION_COUNT = 2


def compare(
    *inputs: Any,
    out: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    layout: str = "auto",
    classes: Sequence[str] | None = None,
    baseline: str | None = None,
) -> "ComparisonResult":
    """Compare configurations image by image, and write an HTML report and tables.

    Args:
        *inputs: Run directories, sweep directories, CSV files of predictions, or results of `train` and `evaluate`.
            A mapping such as `{"vit": [first, second]}` names a configuration and pools its runs.
        out: A new or empty output directory. By default, one is created in runs/.
        data: The labeled dataset, which supplies the true labels and the groups for CSV files that lack them.
        layout: The directory layout of `data`, if it is ambiguous.
        classes: The class names in index order, for CSV files that number the classes.
        baseline: The name of a configuration with which each other one is compared, in place of all pairs.

    Returns:
        The conclusion as `verdict`, and the tables `settings` and `differences`.

    Raises:
        InvalidValueError: If there are fewer than two configurations, if their common test images have fewer than five
            groups, or if they disagree on a true label.

    Example:
        >>> result = compare("runs/optimizers", {"vit": ["seed1.csv", "seed2.csv"]})
        >>> print(result.verdict)
    """
    from endec.data.duplicates.groups import load_samples
    from endec.data.duplicates.keypoints import INPUT_SIZE
    from endec.data.sources import read_labeled_dataset
    from endec.evaluation.comparison.comparison_summary import summarize_comparison
    from endec.evaluation.comparison.configurations import load_configurations
    from endec.evaluation.comparison.prediction_alignment import align_predictions
    from endec.report.comparison_report import write_comparison_report

    configurations, unfinished_directories = load_configurations(_iter_named_paths(inputs), classes or ())
    if len(configurations) < _MIN_CONFIGURATION_COUNT:
        raise InvalidValueError(
            "A comparison requires two configurations, but the inputs are seeds of one. To compare individual runs, "
            "name them: first=PATH second=PATH."
        )
    labeled_samples = None
    if data:
        sample_set = read_labeled_dataset(os.fspath(data), layout)
        labeled_samples, _ = load_samples(sample_set.table, INPUT_SIZE, skip_unreadable=True)
    aligned = align_predictions(configurations, labeled_samples)
    messages = [f"Skipped {directory.name}, which has not finished." for directory in unfinished_directories]
    summary = summarize_comparison(aligned, baseline, messages)
    with open_output_directory(out, "comparison") as output_directory:
        return write_comparison_report(output_directory, summary, aligned)


def _iter_named_paths(inputs: Any, name: str = "") -> Iterator["NamedPath"]:
    """Flatten nested `inputs` to paths, each with the key of its innermost mapping as its name."""
    from endec.evaluation.base_result import BaseResult

    if isinstance(inputs, BaseResult):
        yield name, inputs.directory
    elif isinstance(inputs, str | os.PathLike):
        yield name, inputs
    elif isinstance(inputs, Mapping):
        for key, value in inputs.items():
            yield from _iter_named_paths(value, str(key))
    elif isinstance(inputs, Sequence):
        for value in inputs:
            yield from _iter_named_paths(value, name)
    else:
        raise InvalidValueError(
            f"inputs must be paths or results of `train` or `evaluate`, got {type(inputs).__name__}."
        )


def _run_compare_command(argv: list[str]) -> None:
    """Compare the inputs in `argv`, and print the tables and the conclusion."""
    options = vars(create_compare_parser().parse_intermixed_args(argv))
    inputs = options.pop("inputs")
    result = compare(inputs, **options)

    from endec.cli.result_printer import print_result
    from endec.report.comparison_report import format_comparison_tables

    console.stdout.print(format_comparison_tables(result.parsed_metrics))
    print_result(result)
    console.stdout.print(f"Report: {result.report_path}")


def main(argv: list[str] | None = None) -> int:
    """Run the compare command on `argv`, and return its exit status."""
    return run_command(_run_compare_command, argv)


if __name__ == "__main__":
    sys.exit(main())
