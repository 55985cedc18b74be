"""Formatting of metrics.json as sentences and tables, shared by the terminal and the HTML report."""

from collections.abc import Mapping

from endec.evaluation.base_result import Table
from endec.evaluation.metrics_schema import (
    AccuracyMetrics,
    DiceMetrics,
    EvaluationMetrics,
    LeakageMetrics,
    OneVsRestMetrics,
    PredictionMetrics,
)
from endec.inference.prediction import Status
from endec.metrics.classification import METRIC_NAMES

MISSING_VALUE = "-"

# These are also the column names of figures/per_class.csv.
_CLASS_TABLE_COLUMNS = ("Class", "Images", "1-vs-rest accuracy", "Precision", "Recall", "F1", "Specificity", "AUROC")


def format_accuracy(metrics: AccuracyMetrics) -> str:
    """Format an accuracy with its confidence interval."""
    if metrics.confidence_interval is None:
        return f"{metrics.accuracy:.1%} (too few scans or patients for a confidence interval)"
    lower, upper = metrics.confidence_interval
    return f"{metrics.accuracy:.1%} (95% confidence interval {lower:.1%} to {upper:.1%})"


def _format_dice(metrics: DiceMetrics) -> str:
    """Format a mean Dice with its confidence interval, if it has one."""
    if metrics.confidence_interval is None:
        return f"{metrics.mean:.2f}"
    lower, upper = metrics.confidence_interval
    return f"{metrics.mean:.2f} (95% confidence interval {lower:.2f} to {upper:.2f})"


def format_accuracy_headline(metrics: AccuracyMetrics, *, is_synthetic: bool) -> str:
    """Format an accuracy with its confidence interval and the number of images."""
    noun = "synthetic images" if is_synthetic else "images"
    return f"Accuracy {format_accuracy(metrics)} on {metrics.count:,} {noun}"


def format_headline(metrics: EvaluationMetrics) -> str:
    """Format the test accuracy, with a warning if the test images could not be checked for leakage."""
    headline = format_accuracy_headline(metrics.test, is_synthetic=metrics.is_synthetic)
    if metrics.is_overlap_unknown or (metrics.leakage and metrics.leakage.is_overlap_unknown):
        headline += "; their overlap with the model's training data is unknown"
    return headline


def _format_leakage_lines(leakage: LeakageMetrics, test_count: int) -> list[str]:
    """Format the overlap of the test split with the training split, and the duplicates within it."""
    line = f"{leakage.duplicate_count:,} of {test_count:,} test images have a duplicate in training"
    if leakage.is_overlap_unknown:
        line = f"Among this run's own images, {line}"
    if leakage.related_count > leakage.duplicate_count:
        line += f", and {leakage.related_count:,} share a scan or patient with it"
    without_duplicates = leakage.without_duplicates
    if leakage.duplicate_count and without_duplicates:
        line += f". On the {without_duplicates.count:,} without a duplicate: {format_accuracy(without_duplicates)}"

    lines = [f"{line}."]
    if leakage.is_overlap_unknown:
        lines.append(
            "The initial model (init) lacks fingerprints for some or all of its training images. It may have been "
            "trained on any of the test images, which would inflate this result."
        )
    if leakage.unique_image_count is not None and leakage.unique_image_count < test_count:
        repeated_count = test_count - leakage.unique_image_count
        lines.append(f"{repeated_count:,} test images duplicate another test image, and are counted again.")
    return lines


def _format_patient_lines(test: PredictionMetrics, leakage: LeakageMetrics | None) -> list[str]:
    """Format how many test images have a known patient, and the patient-level accuracy."""
    known_patients = test.known_patients
    if known_patients is None or test.by_patient is None:
        return ["No test image has a known patient, so other slices of the same patients may have been in training."]
    line = f"The patient is known for {known_patients.count:,} of the {test.count:,} images"
    if leakage and leakage.shared_patient_count is not None:
        line += f", and {leakage.shared_patient_count:,} of those have their patient in training"
    if known_patients.count < test.count:
        line += (
            f". Accuracy on the {known_patients.count:,}: {format_accuracy(known_patients)}. For the other "
            f"{test.count - known_patients.count:,}, other slices of the same patient may have been in training"
        )
    return [
        f"{line}.",
        f"With one prediction for each patient ({test.by_patient.count:,} in all): {format_accuracy(test.by_patient)}.",
    ]


def _format_segmentation_lines(test: PredictionMetrics) -> list[str]:
    """Format the tumor detection, Dice and volume metrics, if the test set has masks or volumes."""
    lines = []
    detection = test.tumor_detection
    if detection and (test.dice or test.volumes):
        lines.append(
            f"Binary tumor detection: AUROC {detection.auroc:.3f}. With the status ok, "
            f"{detection.false_positive_rate:.1%} of the normal images are false positives, and "
            f"{detection.false_negative_rate:.1%} of the tumor images are false negatives."
        )
    if test.dice:
        lines.append(
            f"Segmentation: mean Dice {_format_dice(test.dice)} on the {test.dice.count:,} tumor images with a mask."
        )
    volumes = test.volumes
    if volumes:
        line = f"With one prediction for each volume ({volumes.count:,} in all): {format_accuracy(volumes)}."
        if volumes.dice:
            line += f" The {volumes.dice.count:,} with a mask have a mean Dice of {_format_dice(volumes.dice)}."
        lines.append(line)
    return lines


def _format_status_line(test: PredictionMetrics) -> str:
    """Format the fraction of each status, the accuracy where it is `ok`, and the calibration error."""
    fractions = ", ".join(f"{fraction:.1%} {status}" for status, fraction in test.status_fractions.items())
    line = f"Status: {fractions}."
    if test.with_ok_status:
        line += f" Accuracy where {Status.OK}: {test.with_ok_status.accuracy:.1%}."
    return f"{line} Calibration error: {test.calibration_error:.3f}."


def format_summary_lines(metrics: EvaluationMetrics) -> list[str]:
    """Format the sentences that qualify the headline, starting with the origin of the test set."""
    lines = [metrics.split_description]
    if metrics.is_synthetic:
        lines.append("The images are synthetic phantoms, so this result does not apply to real scans.")
    if not metrics.is_calibrated:
        lines.append("The model is not calibrated: its confidences and statuses were not fitted on a validation set.")
    if metrics.leakage:
        lines += _format_leakage_lines(metrics.leakage, metrics.test.count)
    lines += _format_patient_lines(metrics.test, metrics.leakage)
    lines += _format_segmentation_lines(metrics.test)
    return [*lines, _format_status_line(metrics.test), *metrics.messages]


def _format_percentages(metrics: OneVsRestMetrics) -> list[str]:
    """Format each of `METRIC_NAMES` as a percentage."""
    values = [getattr(metrics, name) for name in METRIC_NAMES]
    return [MISSING_VALUE if value is None else f"{value:.2%}" for value in values]


def format_class_table(test: PredictionMetrics) -> Table:
    """Format the per-class metrics and their macro and weighted averages."""
    rows = [[name, str(metrics.support), *_format_percentages(metrics)] for name, metrics in test.per_class.items()]
    rows.append(["(macro)", "", *_format_percentages(test.macro)])
    rows.append(["(weighted)", "", *_format_percentages(test.weighted)])
    return list(_CLASS_TABLE_COLUMNS), rows


def _format_accuracy_table(first_column: str, metrics_by_name: Mapping[str, AccuracyMetrics]) -> Table:
    """Format one row with the image count and accuracy for each name."""
    rows = [[name, f"{metrics.count:,}", format_accuracy(metrics)] for name, metrics in metrics_by_name.items()]
    return [first_column, "Images", "Accuracy"], rows


def format_accuracy_tables(metrics: EvaluationMetrics) -> dict[str, Table]:
    """Format the accuracy per fold and per corruption, where present, by table title."""
    tables = {}
    if metrics.folds:
        tables["Folds"] = _format_accuracy_table("Fold", metrics.folds)
    if metrics.robustness:
        tables["Robustness"] = _format_accuracy_table("Corruption", metrics.robustness)
    return tables
