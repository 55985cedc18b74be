"""Aggregation of predictions to the tumor detection, segmentation and volume metrics of metrics.json."""

import numpy as np
import pandas as pd
import torch
from torchmetrics.functional.classification import binary_auroc

from endec.evaluation.aggregate import compute_accuracy
from endec.evaluation.metrics_schema import (
    DetectionStatusMetrics,
    DiceMetrics,
    PredictionMetrics,
    TumorDetectionMetrics,
    VolumeMetrics,
)
from endec.inference.prediction import Status
from endec.labels import NORMAL
from endec.metrics.bootstrap import bootstrap_confidence_interval


def _compute_mean_dice(predictions: pd.DataFrame) -> DiceMetrics | None:
    """Average the `dice` column over the rows that have a value, or return None if there is none."""
    if "dice" not in predictions:
        return None
    predictions_with_mask = predictions[predictions.dice.notna()]
    if predictions_with_mask.empty:
        return None
    dice_scores = predictions_with_mask.dice.astype(float)
    return DiceMetrics(
        count=len(dice_scores),
        mean=float(dice_scores.mean()),
        confidence_interval=bootstrap_confidence_interval(dice_scores, predictions_with_mask.group),
    )


def _compute_error_rates(predictions: pd.DataFrame, is_ok: pd.Series) -> dict[str, float]:
    """Compute the fractions of the normal and of the tumor images whose binary decision is wrong although `is_ok`."""
    has_tumor = predictions.truth != NORMAL
    is_accepted_error = is_ok & ((predictions.label != NORMAL) != has_tumor)
    return {
        "false_positive_rate": float(is_accepted_error[~has_tumor].mean()),
        "false_negative_rate": float(is_accepted_error[has_tumor].mean()),
    }


def _compute_tumor_detection_metrics(predictions: pd.DataFrame) -> TumorDetectionMetrics | None:
    """Score binary tumor detection, or return None unless there are both normal and tumor images."""
    has_tumor = predictions.truth != NORMAL
    if has_tumor.all() or not has_tumor.any():
        return None
    tumor_probabilities = torch.tensor(1 - predictions[f"p_{NORMAL}"].to_numpy(np.float64))
    targets = torch.tensor(has_tumor.to_numpy(np.int64))
    error_rates = _compute_error_rates(predictions, predictions.status == Status.OK)
    metrics = TumorDetectionMetrics.model_validate(
        {"auroc": float(binary_auroc(tumor_probabilities, targets)), **error_rates}
    )
    # External predictions have no detection status, nor have the folds that an earlier release finished.
    if "detection_status" not in predictions or predictions.detection_status.isna().any():
        return metrics
    is_ok = predictions.detection_status == Status.OK
    detection = DetectionStatusMetrics(ok_fraction=float(is_ok.mean()), **_compute_error_rates(predictions, is_ok))
    return metrics.model_copy(update={"detection": detection})


def _compute_volume_metrics(volume_predictions: pd.DataFrame | None) -> VolumeMetrics | None:
    """Score the table of one prediction per volume, or return None if there is no volume."""
    if volume_predictions is None or volume_predictions.empty:
        return None
    overall = compute_accuracy(volume_predictions)
    return VolumeMetrics(
        count=overall.count,
        accuracy=overall.accuracy,
        confidence_interval=overall.confidence_interval,
        by_class={str(name): compute_accuracy(rows) for name, rows in volume_predictions.groupby("truth")},
        dice=_compute_mean_dice(volume_predictions),
    )


def add_segmentation_metrics(
    metrics: PredictionMetrics, predictions: pd.DataFrame, volume_predictions: pd.DataFrame | None
) -> PredictionMetrics:
    """Return a copy of `metrics` with those of `tumor_detection`, `dice` and `volumes` that apply."""
    sections = {
        "tumor_detection": _compute_tumor_detection_metrics(predictions),
        "dice": _compute_mean_dice(predictions),
        "volumes": _compute_volume_metrics(volume_predictions),
    }
    return metrics.model_copy(update={name: section for name, section in sections.items() if section is not None})
