"""The result of evaluating a CSV file of external predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

from endec.errors import InvalidValueError
from endec.evaluation.base_result import Table
from endec.evaluation.metrics_schema import AccuracyMetrics, ExternalMetrics
from endec.evaluation.result import Result
from endec.evaluation.summary_text import MISSING_VALUE, format_accuracy_headline

_INTERVAL_COLUMN = "95% CI"


def _format_accuracy_fields(metrics: AccuracyMetrics | None) -> list[str]:
    """Format the count, accuracy and confidence interval of a subset, which is None if empty."""
    if metrics is None:
        return ["0", MISSING_VALUE, MISSING_VALUE]
    interval = MISSING_VALUE
    if metrics.confidence_interval is not None:
        lower, upper = metrics.confidence_interval
        interval = f"{lower:.1%} to {upper:.1%}"
    return [f"{metrics.count:,}", f"{metrics.accuracy:.1%}", interval]


def format_external_tables(metrics: ExternalMetrics) -> dict[str, Table]:
    """Format the accuracy by leakage, if the training images are known, and the recall by class, by table title."""
    recall_columns = ["Class", "Images", "Recall", _INTERVAL_COLUMN]
    recall_rows = [[name, *_format_accuracy_fields(recall.overall)] for name, recall in metrics.recall.items()]
    by_leakage = metrics.by_leakage
    if by_leakage is None:
        return {"By class": (recall_columns, recall_rows)}

    recall_columns += ["Unleaked images", "Unleaked recall", _INTERVAL_COLUMN]
    for row, recall in zip(recall_rows, metrics.recall.values(), strict=True):
        row.extend(_format_accuracy_fields(recall.unleaked))
    accuracy_by_subset = {
        "With a duplicate in training": by_leakage.duplicate,
        "With the scan or patient in training": by_leakage.related,
        "Leaked in either way": by_leakage.leaked,
        "Unleaked": by_leakage.unleaked,
        "Unleaked, without duplicates": by_leakage.unleaked_unique,
    }
    leakage_rows = [[name, *_format_accuracy_fields(accuracy)] for name, accuracy in accuracy_by_subset.items()]
    return {
        "Leaked and unleaked images": (["Images", "Count", "Accuracy", _INTERVAL_COLUMN], leakage_rows),
        "By class": (recall_columns, recall_rows),
    }


@dataclass(repr=False)
class ExternalPredictionResult(Result):
    """The result that `evaluate(predictions=...)` returns. It has no model, and its metrics.json has other keys."""

    @cached_property
    def parsed_metrics(self) -> ExternalMetrics:  # type: ignore[override]
        """The contents of metrics.json as a typed model."""
        return ExternalMetrics.model_validate(self.metrics)

    @property
    def classifier(self) -> NoReturn:  # type: ignore[override]
        """Unavailable for external predictions; raises `InvalidValueError`."""
        raise InvalidValueError("These predictions came from a CSV file, so there is no classifier.")

    def format_headline(self) -> str:
        """Format the accuracy over all scored images with its confidence interval."""
        return format_accuracy_headline(self.parsed_metrics.test, is_synthetic=self.parsed_metrics.is_synthetic)

    def format_summary_lines(self) -> list[str]:
        """Return the stored sentences on leakage and on unmatched images."""
        return list(self.parsed_metrics.summary_lines)

    def format_tables(self) -> list[Table]:
        """Format the accuracy by leakage and the recall by class."""
        return list(format_external_tables(self.parsed_metrics).values())
