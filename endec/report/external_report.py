"""The output files of an evaluation of external predictions."""

from pathlib import Path

import pandas as pd

from endec.evaluation.external_result import format_external_tables
from endec.evaluation.metrics_schema import METRICS_FILE_NAME, ExternalMetrics
from endec.evaluation.result import PREDICTIONS_FILE_NAME, REPORT_FILE_NAME
from endec.evaluation.summary_text import format_accuracy_headline
from endec.io.atomic_write import write_json
from endec.io.csv_files import write_table
from endec.report.pages import ReportSection, write_page
from endec.report.redaction import MessageRedactor
from endec.report.result_files import RESULT_FILES


def write_external_report(directory: Path, metrics: ExternalMetrics, predictions: pd.DataFrame) -> None:
    """Write the predictions, the HTML report and the metrics to `directory`."""
    write_table(directory / PREDICTIONS_FILE_NAME, predictions)
    redactor = MessageRedactor(predictions)
    metrics = metrics.model_copy(update={"summary_lines": [redactor.redact(line) for line in metrics.summary_lines]})
    redactor.write_notes(directory)
    headline = format_accuracy_headline(metrics.test, is_synthetic=metrics.is_synthetic)
    sections = [ReportSection(title, table=table) for title, table in format_external_tables(metrics).items()]
    write_page(
        directory / REPORT_FILE_NAME,
        metrics.title,
        headline,
        metrics.summary_lines,
        sections,
        linked_files=RESULT_FILES,
    )
    write_json(directory / METRICS_FILE_NAME, metrics.to_dict())  # Last, as it marks the directory as finished.
