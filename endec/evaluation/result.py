"""The result of a training run or an evaluation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd
from pydantic import ValidationError

from endec.errors import InvalidValueError
from endec.evaluation import summary_text
from endec.evaluation.base_result import BaseResult, Table
from endec.evaluation.metrics_schema import METRICS_FILE_NAME, EvaluationMetrics, TrainingSummary
from endec.evaluation.volume_table import LABELED_VOLUME_COLUMNS
from endec.inference.classifier import Classifier
from endec.io.csv_files import read_table

REPORT_FILE_NAME = "report.html"
PREDICTIONS_FILE_NAME = "predictions.csv"
VOLUMES_FILE_NAME = "volumes.csv"

_SLICE_DTYPES = {
    **dict.fromkeys(["confidence", "dice", "tumor_probability"], "float64"),
    **dict.fromkeys(["slice", "group", "fold"], "Int64"),
}
_VOLUME_DTYPES = {
    **dict.fromkeys(["confidence", "volume_ml", "dice", "tumor_probability"], "float64"),
    **dict.fromkeys(["slices", "first_slice", "last_slice", "group"], "Int64"),
}


def _parse_numeric_columns(table: pd.DataFrame, dtypes: Mapping[str, str]) -> pd.DataFrame:
    """Convert the text columns named in `dtypes` to numbers, where present. Empty fields become missing values."""
    dtypes = {name: dtype for name, dtype in dtypes.items() if name in table}
    numeric_columns = {name: pd.to_numeric(table[name], errors="coerce") for name in dtypes}
    return table.assign(**numeric_columns).astype(dtypes)


@dataclass(repr=False)
class Result(BaseResult):
    """A finished training run or evaluation, as `train` and `evaluate` return it.

    Args:
        directory: The run or output directory. Its files are read on first access.
        load_classifier: Returns the model for `classifier`. By default the model in `directory` is loaded.

    Raises:
        InvalidValueError: On access to `metrics`, if `directory` has no valid metrics.json.

    Example:
        >>> result = Result("runs/my-run")
        >>> result.metrics["test"]["accuracy"]
        >>> result.predictions.query("label != truth")
    """

    metrics_file_name = METRICS_FILE_NAME
    report_file_name = REPORT_FILE_NAME

    load_classifier: Callable[[], Classifier] | None = field(default=None, kw_only=True)

    @cached_property
    def parsed_metrics(self) -> EvaluationMetrics:
        """The contents of metrics.json as a typed model."""
        try:
            return EvaluationMetrics.model_validate(self.metrics)
        except ValidationError as error:
            first_error = error.errors()[0]
            key = ".".join(map(str, first_error["loc"]))
            path = self.directory / METRICS_FILE_NAME
            raise InvalidValueError(f"{path} is invalid at the key {key}: {first_error['msg']}.") from error

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """One row per test image, with the true class in `truth`."""
        table = read_table(self.directory / PREDICTIONS_FILE_NAME)
        dtypes = _SLICE_DTYPES | {name: "float64" for name in table if name.startswith("p_")}
        table["patient"] = table.patient.replace("", None).astype("string")
        return _parse_numeric_columns(table, dtypes)

    @cached_property
    def volumes(self) -> pd.DataFrame:
        """One row per complete test volume, with the true class in `truth`."""
        path = self.directory / VOLUMES_FILE_NAME
        table = read_table(path) if path.exists() else pd.DataFrame(columns=LABELED_VOLUME_COLUMNS)
        return _parse_numeric_columns(table, _VOLUME_DTYPES)

    @cached_property
    def classifier(self) -> Classifier:
        """The trained or evaluated model."""
        return self.load_classifier() if self.load_classifier else Classifier.load(self.directory)

    @property
    def validation_accuracy(self) -> float | None:
        """The accuracy of the selected epoch, or its mean over the folds. Select runs by it, not by test accuracy."""
        if "training" not in self.metrics:
            return None
        training = TrainingSummary.model_validate(self.metrics["training"])
        if training.selected_epoch is None:
            return training.val_accuracy
        return training.selected_epoch.get("val_accuracy")

    def format_headline(self) -> str:
        """Format the test accuracy with its confidence interval."""
        return summary_text.format_headline(self.parsed_metrics)

    def format_summary_lines(self) -> list[str]:
        """Format the sentences on the split, leakage, patients, segmentation and calibration."""
        return summary_text.format_summary_lines(self.parsed_metrics)

    def format_tables(self) -> list[Table]:
        """Format the tables of folds and robustness, where present, and the per-class table."""
        accuracy_tables = summary_text.format_accuracy_tables(self.parsed_metrics)
        return [*accuracy_tables.values(), summary_text.format_class_table(self.parsed_metrics.test)]
