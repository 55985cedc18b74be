"""Audit a labeled dataset: python -m endec.audit DATA --out DIR."""

import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from endec.cli.audit_parser import create_audit_parser
from endec.cli.process import run_command
from endec.errors import InvalidValueError
from endec.io.output_directories import RUNS_DIRECTORY_NAME, open_directory_atomically, open_output_directory
from endec.runtime import console

if TYPE_CHECKING:
    from endec.evaluation.auditing.audit_result import AuditResult


def audit(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    layout: str = "auto",
    patient_pattern: str = "auto",
    against: str | os.PathLike[str] | None = None,
    export: str | os.PathLike[str] | None = None,
    seed: int | None = None,
) -> "AuditResult":
    """Find duplicates, label conflicts, leakage, unreadable files and shortcuts in a dataset, and write a report.

    Args:
        data: A directory or zip file of class directories, or a manifest.
        out: A new or empty output directory. By default, one is created in runs/.
        layout: The directory layout of `data`, if it is ambiguous: `nested`, `class/patient` or `patient/class`.
        patient_pattern: A regular expression that extracts the patient ID from a path, or `auto` or `none`.
        against: A reference dataset, labeled or not, to search for duplicates of the images.
        export: A new or empty directory for a clean copy of the dataset, split into train/, val/ and test/.
            It is written atomically.
        seed: The seed of the exported split, which equals the split of a run with this `data.split_seed`.

    Returns:
        The contents of audit.json as `summary`, and a table of the images as `samples`.

    Raises:
        InvalidValueError: If a dataset cannot be read, an output directory is not empty, `out` is inside `export`,
            or `seed` is passed without `export`.

    Example:
        >>> result = audit("scans/", export="clean/")
        >>> result.summary["exact_duplicates"]
    """
    from endec.config import DataConfig, validate_config
    from endec.data.clean_export import export_clean_split
    from endec.data.sources import read_labeled_dataset
    from endec.evaluation.auditing.audit_result import AuditResult
    from endec.evaluation.auditing.dataset_audit import audit_dataset
    from endec.report.audit_report import write_audit_report

    if seed is not None and not export:
        raise InvalidValueError("--seed has no effect without --export.")
    data_config = validate_config(DataConfig, {} if seed is None else {"split_seed": seed}, "data.")
    export_messages = []
    if export:
        _validate_export_directory(Path(export), out)
    with open_output_directory(out, "audit") as output_directory, contextlib.ExitStack() as stack:
        if export:
            staging_directory = stack.enter_context(open_directory_atomically(Path(export), "Choose another --export."))
        sample_set = read_labeled_dataset(os.fspath(data), layout, patient_pattern)
        audit_data = audit_dataset(sample_set, os.fspath(against) if against else None)
        write_audit_report(output_directory, Path(data).absolute().name, audit_data, has_export=bool(export))
        dataset = audit_data.dataset
        if export:
            export_messages = export_clean_split(
                dataset.samples, dataset.image_cache, staging_directory, data_config, name=os.fspath(export)
            )
    return AuditResult(output_directory, audit_data.summary, dataset.samples, export_messages)


def _validate_export_directory(export_directory: Path, out: str | os.PathLike[str] | None) -> None:
    """Raise `InvalidValueError` if the directory of `--export` would contain that of the report."""
    output_directory = Path(out or RUNS_DIRECTORY_NAME)
    if output_directory.expanduser().resolve().is_relative_to(export_directory.expanduser().resolve()):
        raise InvalidValueError(
            f"--out must be outside the --export directory {export_directory}, got {output_directory}."
        )


def _run_audit_command(argv: list[str]) -> None:
    """Audit the dataset in `argv`, and print the summary with the affected files."""
    result = audit(**vars(create_audit_parser().parse_args(argv)))

    from endec.cli.result_printer import print_summary
    from endec.evaluation.auditing.audit_text import format_audit_lines, format_next_step
    from endec.report.audit_report import format_file_lists

    lines = [*format_audit_lines(result.parsed_metrics), *format_file_lists(result)]
    print_summary(result.format_headline(), lines, result.format_tables())
    next_step = format_next_step(result.parsed_metrics, has_export=bool(result.export_messages))
    console.stdout.print(
        "\n".join([*result.export_messages, f"Next step: {next_step}", f"Report: {result.report_path}"])
    )


def main(argv: list[str] | None = None) -> int:
    """Run the audit command on `argv`, and return its exit status."""
    return run_command(_run_audit_command, argv)


if __name__ == "__main__":
    sys.exit(main())
