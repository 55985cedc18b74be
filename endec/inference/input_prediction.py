"""The predictions for one input: a 2D image, a volume, a DICOM series or an unreadable file."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from endec.inference.prediction import Prediction, Status
from endec.inference.volume_aggregation import VOLUME_TABLE_COLUMNS, VolumePrediction, aggregate_slice_predictions
from endec.io.geometry import VolumeGeometry


@dataclass(frozen=True)
class InputPrediction:
    """The predictions for one input.

    Attributes:
        slice_predictions: One prediction for each slice, in order. A 2D image or an unreadable file has exactly one.
        volume_prediction: Their aggregate, if the input is a volume or series.
    """

    slice_predictions: list[Prediction]
    volume_prediction: VolumePrediction | None

    @classmethod
    def from_slice_predictions(cls, slice_predictions: list[Prediction]) -> Self:
        """Create the result from all `slice_predictions` of one input, and aggregate them if it is a volume."""
        if not slice_predictions[0].source.volume_path:
            return cls(slice_predictions, None)
        return cls(slice_predictions, aggregate_slice_predictions(slice_predictions))

    @property
    def path(self) -> str:
        """The path of the input."""
        source = self.slice_predictions[0].source
        return source.volume_path or source.path

    @property
    def geometry(self) -> VolumeGeometry | None:
        """The geometry of the input, or None if it could not be read."""
        return self.slice_predictions[0].source.geometry

    @property
    def error_message(self) -> str:
        """The reason why the input could not be read, or an empty string."""
        return self.slice_predictions[0].source.error_message

    @property
    def overall_prediction(self) -> Prediction | VolumePrediction:
        """The prediction for the input as a unit: that of the volume, or else that of its only slice."""
        return self.volume_prediction or self.slice_predictions[0]

    @property
    def predicted_mask(self) -> np.ndarray | None:
        """The (S, size, size) boolean tumor mask, or None without a segmentation head or for an unreadable input."""
        if self.volume_prediction is not None:
            return self.volume_prediction.predicted_mask
        slice_mask = self.slice_predictions[0].predicted_mask
        return None if slice_mask is None else slice_mask[None]

    def to_volume_row(self) -> list[Any] | None:
        """Return the values of `VOLUME_TABLE_COLUMNS`, or None for a 2D image.

        An unreadable input has a row too, as it may be a volume.
        """
        if self.volume_prediction is not None:
            return self.volume_prediction.to_row()
        if not self.error_message:
            return None
        values = {"path": self.path, "note": self.error_message}
        values |= dict.fromkeys(["status", "detection_status"], Status.ERROR.value)
        return [values.get(column) for column in VOLUME_TABLE_COLUMNS]
