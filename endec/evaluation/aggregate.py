"""Aggregation of a predictions table to the classification metrics of metrics.json."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from endec.evaluation.metrics_schema import AccuracyMetrics, PredictionMetrics
from endec.inference.prediction import Status
from endec.labels import NORMAL
from endec.metrics.bootstrap import bootstrap_confidence_interval
from endec.metrics.classification import compute_classification_metrics

_CONFIDENCE_BIN_COUNT = 10
_REPORTED_COVERAGES = (0.25, 0.5, 0.8, 0.9, 1.0)
_REPORTED_STATUSES = (Status.OK, Status.UNCERTAIN, Status.UNFAMILIAR)


def _get_probabilities(predictions: pd.DataFrame, classes: Sequence[str]) -> np.ndarray:
    """Return a copy of the probability columns of `classes`, as float64 of shape (N, classes)."""
    return predictions[[f"p_{name}" for name in classes]].to_numpy(np.float64, copy=True)


def _encode_labels(labels: pd.Series, classes: Sequence[str]) -> torch.Tensor:
    """Convert class names to their indices in `classes`."""
    index_by_class = {name: index for index, name in enumerate(classes)}
    return torch.tensor(labels.map(index_by_class).to_numpy(np.int64))


def compute_accuracy(predictions: pd.DataFrame) -> AccuracyMetrics:
    """Compute the accuracy of a non-empty table with the columns `label`, `truth` and `group`."""
    is_correct = predictions.label == predictions.truth
    return AccuracyMetrics(
        count=len(predictions),
        accuracy=float(is_correct.mean()),
        confidence_interval=bootstrap_confidence_interval(is_correct, predictions.group),
    )


def compute_optional_accuracy(predictions: pd.DataFrame) -> AccuracyMetrics | None:
    """Apply `compute_accuracy`, or return None if `predictions` is empty."""
    return None if predictions.empty else compute_accuracy(predictions)


def _compute_patient_accuracy(
    predictions: pd.DataFrame, classes: Sequence[str], volume_predictions: pd.DataFrame | None
) -> AccuracyMetrics | None:
    """Compute accuracy with one prediction per patient, which is formed without the true labels.

    A patient is classified as normal only if every slice is. Otherwise the mean probabilities of the other slices
    decide. Likewise, the true class is the most frequent one among the slices that are not labeled normal.
    """
    if predictions.empty:
        return None
    is_positive = predictions.label != NORMAL
    if volume_predictions is not None and not volume_predictions.empty:
        # An isolated positive slice of a volume that is classified as normal does not make its patient positive.
        normal_volume_paths = volume_predictions.path[volume_predictions.label == NORMAL]
        is_positive &= ~predictions.path.isin(normal_volume_paths)

    positives = predictions[is_positive]
    tumor_classes = [name for name in classes if name != NORMAL]
    probabilities = pd.DataFrame(_get_probabilities(positives, tumor_classes), positives.index, tumor_classes)
    predicted_labels = probabilities.groupby(positives.patient).mean().idxmax(axis=1)

    tumor_labels = predictions.truth[predictions.truth != NORMAL]
    true_labels = tumor_labels.groupby(predictions.patient).agg(lambda labels: labels.mode()[0])

    patients = predictions.groupby("patient")[["group"]].first().assign(label=predicted_labels, truth=true_labels)
    return compute_optional_accuracy(patients.astype({"label": object, "truth": object}).fillna(NORMAL))


def compute_reliability_bins(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the mean `confidence`, `accuracy` and `image_count` of each non-empty, equal-width confidence bin."""
    bin_indices = (predictions.confidence * _CONFIDENCE_BIN_COUNT).astype(int).clip(upper=_CONFIDENCE_BIN_COUNT - 1)
    outcomes = pd.DataFrame({"confidence": predictions.confidence, "accuracy": predictions.label == predictions.truth})
    bins = outcomes.groupby(bin_indices)
    return bins.mean().assign(image_count=bins.size())


def _compute_calibration_error(predictions: pd.DataFrame) -> float:
    """Compute the expected calibration error over the bins of the reliability diagram.

    torchmetrics is not used, because it puts a confidence of exactly 1 in an eleventh bin.
    """
    bins = compute_reliability_bins(predictions)
    return float(np.average((bins.confidence - bins.accuracy).abs(), weights=bins.image_count))


def compute_coverage_curve(predictions: pd.DataFrame) -> np.ndarray:
    """Return the accuracy of the k most confident predictions, for k from 1 to N."""
    ranked = predictions.sort_values("confidence", ascending=False, kind="stable")
    return (ranked.label == ranked.truth).expanding().mean().to_numpy()


def _compute_accuracy_by_coverage(predictions: pd.DataFrame) -> dict[str, float]:
    """Sample the coverage curve at `_REPORTED_COVERAGES`."""
    curve = compute_coverage_curve(predictions)
    accuracy_by_coverage = {}
    for coverage in _REPORTED_COVERAGES:
        prediction_count = max(round(coverage * len(curve)), 1)
        accuracy_by_coverage[str(coverage)] = float(curve[prediction_count - 1])
    return accuracy_by_coverage


def aggregate_metrics(
    predictions: pd.DataFrame, classes: Sequence[str], volume_predictions: pd.DataFrame | None = None
) -> PredictionMetrics:
    """Compute the image-level and patient-level classification metrics of a non-empty predictions table."""
    class_metrics = compute_classification_metrics(
        torch.from_numpy(_get_probabilities(predictions, classes)),
        _encode_labels(predictions.truth, classes),
        classes,
        predicted=_encode_labels(predictions.label, classes),
    )
    for class_name, class_predictions in predictions.groupby("truth"):
        recall_interval = bootstrap_confidence_interval(class_predictions.label == class_name, class_predictions.group)
        class_metrics["per_class"][class_name]["recall_interval"] = recall_interval

    overall = compute_accuracy(predictions)
    predictions_with_patient = predictions[predictions.patient.notna()]
    return PredictionMetrics(
        count=overall.count,
        accuracy=overall.accuracy,
        confidence_interval=overall.confidence_interval,
        per_class=class_metrics["per_class"],
        macro=class_metrics["macro"],
        weighted=class_metrics["weighted"],
        confusion=class_metrics["confusion"],
        group_count=int(predictions.group.nunique()),
        known_patients=compute_optional_accuracy(predictions_with_patient),
        by_patient=_compute_patient_accuracy(predictions_with_patient, classes, volume_predictions),
        calibration_error=_compute_calibration_error(predictions),
        status_fractions={status.value: float((predictions.status == status).mean()) for status in _REPORTED_STATUSES},
        with_ok_status=compute_optional_accuracy(predictions[predictions.status == Status.OK]),
        accuracy_by_coverage=_compute_accuracy_by_coverage(predictions),
    )
