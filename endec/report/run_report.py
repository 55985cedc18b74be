"""The output files of a training run, of pooled folds and of an evaluation."""

from collections.abc import Callable
from pathlib import Path

from endec.evaluation.evaluation_output import EvaluationOutput, build_evaluation_metrics
from endec.evaluation.metrics_schema import METRICS_FILE_NAME, EvaluationContext, EvaluationMetrics
from endec.evaluation.result import PREDICTIONS_FILE_NAME, REPORT_FILE_NAME, VOLUMES_FILE_NAME
from endec.evaluation.summary_text import format_headline, format_summary_lines
from endec.io.atomic_write import write_json
from endec.io.csv_files import write_table
from endec.report.classification_report import build_classification_sections
from endec.report.configuration_report import build_configuration_sections
from endec.report.figure_switch import are_figures_enabled
from endec.report.pages import ReportSection, write_page
from endec.report.redaction import MessageRedactor
from endec.report.result_files import RESULT_FILES
from endec.report.segmentation_report import build_segmentation_sections, build_volume_section


def _redact_context(context: EvaluationContext, redactor: MessageRedactor) -> EvaluationContext:
    """Remove the paths and patient IDs from the texts of `context`, which reach the report and metrics.json."""
    split_description = redactor.redact(context.split_description)
    messages = [redactor.redact(message) for message in context.messages]
    return context.model_copy(update={"split_description": split_description, "messages": messages})


def _format_next_step(metrics: EvaluationMetrics) -> str:
    """State what to do with the result of an evaluation, a cross-validation or a training run."""
    if metrics.training is None:
        return f"Review the most confident errors. {PREDICTIONS_FILE_NAME} has the path of each image."
    if metrics.is_synthetic:
        return "Train on real scans, with data=folder data.root=DIR."
    model_directory = "RUN/fold-1" if metrics.folds else "RUN"
    return f"Test the model on scans from another source: python -m endec.evaluate DATA --model {model_directory}"


def _build_sections(directory: Path, metrics: EvaluationMetrics, output: EvaluationOutput) -> list[ReportSection]:
    """Build all sections in page order. Those on volumes and segmentation follow the per-class metrics."""
    classification_sections = []
    if are_figures_enabled():
        classification_sections = build_classification_sections(directory, metrics, output)
    sections = classification_sections[:1]
    if not output.volume_predictions.empty:
        sections.append(build_volume_section(output.volume_predictions))
    if output.has_segmentation_head:
        sections += build_segmentation_sections(output)
    return [*sections, *classification_sections[1:], *build_configuration_sections(directory)]


def score_and_report(
    directory: Path,
    output: EvaluationOutput,
    context: EvaluationContext,
    *,
    on_scored: Callable[[EvaluationMetrics], None] | None = None,
) -> EvaluationMetrics:
    """Score the predictions of `output`, and write them to `directory` with their figures, report and metrics.

    `on_scored` receives the metrics before any file is written, so an interruption cannot skip it for a finished run.
    """
    redactor = MessageRedactor(output.samples)
    context = _redact_context(context, redactor)
    metrics = build_evaluation_metrics(output.predictions, output.classes, context, output.volume_predictions)
    if on_scored is not None:
        on_scored(metrics)

    write_table(directory / PREDICTIONS_FILE_NAME, output.predictions)
    if not output.volume_predictions.empty:
        write_table(directory / VOLUMES_FILE_NAME, output.volume_predictions)
    redactor.write_notes(directory)
    sections = _build_sections(directory, metrics, output)
    summary_lines = format_summary_lines(metrics)
    write_page(
        directory / REPORT_FILE_NAME,
        metrics.title,
        format_headline(metrics),
        summary_lines,
        sections,
        next_step=_format_next_step(metrics),
        linked_files=RESULT_FILES,
    )
    write_json(directory / METRICS_FILE_NAME, metrics.to_dict())  # Last, as it marks the directory as finished.
    return metrics
