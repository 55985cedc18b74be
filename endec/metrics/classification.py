"""Classification metrics, shared by training, testing and evaluation."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.classification import (
    binary_accuracy,
    binary_auroc,
    multiclass_confusion_matrix,
    multiclass_f1_score,
    multiclass_precision,
    multiclass_recall,
    multiclass_specificity,
)
from torchmetrics.utilities import dim_zero_cat

METRIC_NAMES = ("accuracy", "precision", "recall", "f1", "specificity", "auroc")


def _compute_per_class_metrics(probabilities: Tensor, predicted: Tensor, targets: Tensor, support: Tensor) -> Tensor:
    """Return the one-vs-rest metrics, of shape (classes, len(METRIC_NAMES)), with NaN where one is undefined."""
    class_count = len(support)
    has_positives = support > 0
    has_negatives = support < len(targets)
    nan = torch.tensor(torch.nan, device=targets.device)

    accuracies = []
    aurocs = []
    for class_index in range(class_count):
        binary_targets = (targets == class_index).long()
        binary_predicted = (predicted == class_index).long()
        accuracies.append(binary_accuracy(binary_predicted, binary_targets, validate_args=False))
        if has_positives[class_index] and has_negatives[class_index]:
            aurocs.append(binary_auroc(probabilities[:, class_index], binary_targets))
        else:
            aurocs.append(nan)

    options: dict[str, Any] = {"num_classes": class_count, "average": None, "validate_args": False}
    values_by_metric = {
        "accuracy": torch.stack(accuracies),
        "precision": multiclass_precision(predicted, targets, **options),
        "recall": multiclass_recall(predicted, targets, **options).where(has_positives, nan),
        "f1": multiclass_f1_score(predicted, targets, **options).where(has_positives, nan),
        "specificity": multiclass_specificity(predicted, targets, **options).where(has_negatives, nan),
        "auroc": torch.stack(aurocs),
    }
    return torch.stack([values_by_metric[name].float() for name in METRIC_NAMES], dim=1)


def _to_metric_dict(values: Tensor) -> dict[str, float | None]:
    """Map each of `METRIC_NAMES` to its entry of `values`, with None in place of NaN."""
    return {
        name: None if math.isnan(value) else value for name, value in zip(METRIC_NAMES, values.tolist(), strict=True)
    }


def compute_classification_metrics(
    probabilities: Tensor, targets: Tensor, classes: Sequence[str], predicted: Tensor | None = None
) -> dict[str, Any]:
    """Compute top-1 accuracy, the confusion matrix, and `METRIC_NAMES` per class and averaged.

    Per-class accuracy is one-vs-rest, as in the paper. A class that is absent from `targets` is excluded from the
    averages, and its undefined metrics are None.

    Args:
        probabilities: Class probabilities of shape (N, classes).
        targets: True class indices of shape (N,).
        classes: The class names, in index order.
        predicted: Predicted class indices of shape (N,). The default is the argmax of `probabilities`.

    Returns:
        A dict with the keys `accuracy`, `per_class`, `macro`, `weighted` and `confusion` (one row per true class).
    """
    if predicted is None:
        predicted = probabilities.argmax(1)
    confusion = multiclass_confusion_matrix(predicted, targets, len(classes), validate_args=False)
    support = confusion.sum(1)
    class_metrics = _compute_per_class_metrics(probabilities, predicted, targets, support)

    is_present = support > 0
    macro_average = class_metrics[is_present].mean(0)
    weighted_average = (class_metrics[is_present] * support[is_present, None]).sum(0) / len(targets)
    return {
        "accuracy": confusion.trace().item() / len(targets),
        "per_class": {
            name: _to_metric_dict(class_metrics[index]) | {"support": int(support[index])}
            for index, name in enumerate(classes)
        },
        "macro": _to_metric_dict(macro_average),
        "weighted": _to_metric_dict(weighted_average),
        "confusion": confusion.tolist(),
    }


def flatten_metrics(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Convert the output of `compute_classification_metrics` to logger tags such as `recall/glioma`.

    The tag `accuracy` is top-1 accuracy. Undefined metrics are omitted.
    """
    metrics_by_row = {**metrics["per_class"], "macro": metrics["macro"], "weighted": metrics["weighted"]}
    scalars = {"accuracy": metrics["accuracy"]}
    for row_name, row in metrics_by_row.items():
        for metric_name in METRIC_NAMES:
            prefix = "one_vs_rest_accuracy" if metric_name == "accuracy" else metric_name
            if row[metric_name] is not None:
                scalars[f"{prefix}/{row_name}"] = row[metric_name]
    return scalars


class EpochMetrics(Metric):
    """Classification metrics and mean losses of one epoch.

    The outputs stay on the device until `compute`, so that no step synchronizes with the host.
    """

    full_state_update = False
    probabilities: list[Tensor]
    targets: list[Tensor]
    losses: list[Tensor]

    def __init__(self, classes: Sequence[str]) -> None:
        """Register the empty states for a task with `classes`."""
        super().__init__()
        self.classes = list(classes)
        for state_name in ("probabilities", "targets", "losses"):
            self.add_state(state_name, [], dist_reduce_fx="cat")

    def update(self, probabilities: Tensor, targets: Tensor, losses: Tensor) -> None:
        """Append one batch. `losses` has shape (N, 2): each sample's cross-entropy, and the step's L2 penalty."""
        self.probabilities.append(probabilities)
        self.targets.append(targets)
        self.losses.append(losses)

    def compute(self) -> Any:
        """Return the output of `compute_classification_metrics` with `loss`, `cross_entropy` and `penalty`."""
        cross_entropy, penalty = dim_zero_cat(self.losses).mean(0).tolist()
        probabilities = dim_zero_cat(self.probabilities)
        targets = dim_zero_cat(self.targets)
        metrics = compute_classification_metrics(probabilities, targets, self.classes)
        return metrics | {"loss": cross_entropy + penalty, "cross_entropy": cross_entropy, "penalty": penalty}
