"""Aggregation of slice predictions into one prediction for a volume or DICOM series."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from endec.inference.prediction import (
    DETECTION_COLUMNS,
    NOTE_SEPARATOR,
    PROBABILITY_DECIMALS,
    DetectionMixin,
    Prediction,
    Status,
    format_low_confidence_note,
)
from endec.inference.tumor_evidence import TUMOR_THRESHOLD, TumorEvidence, compute_tumor_evidence
from endec.io.foreground import MIN_FOREGROUND_FRACTION, compute_foreground_fractions
from endec.io.geometry import VolumeGeometry
from endec.labels import NORMAL

VOLUME_TABLE_COLUMNS = [
    "path",
    "slices",
    "label",
    "confidence",
    "status",
    "first_slice",
    "last_slice",
    "volume_ml",
    "note",
    *DETECTION_COLUMNS,
]

_FOREGROUND_STRIDE = 4
_INCOMPLETE_SERIES_NOTE = "no tumor was found in the slices that were read, but the series is incomplete"
_VOTE_EPSILON = 1e-9  # Keeps the sum of the votes positive.


@dataclass
class VolumePrediction(DetectionMixin):
    """The prediction for a volume or DICOM series.

    Attributes:
        path: The path of the volume or series.
        slice_count: The number of its slices.
        label: The tumor type or `normal`, or None for an incomplete series in which no tumor was found.
        confidence: The probability of `label`.
        status: The reliability of the prediction. It is never `Status.ERROR`.
        probabilities: The probability of each class. It is empty without a `label`.
        first_slice: The index of the first slice with tumor.
        last_slice: The index of the last slice with tumor.
        volume_ml: The volume of `predicted_mask` in milliliters, if the voxel size is known.
        note: The reason for the status, followed by the notes on the input and the model.
        predicted_mask: The (S, size, size) boolean tumor mask, or None without a segmentation head.
        detection_threshold: The `tumor_probability` at which a tumor of uncertain type has the `detection_status` `ok`.
    """

    path: str
    slice_count: int
    label: str | None
    confidence: float | None
    status: Status
    probabilities: dict[str, float]
    first_slice: int | None = None
    last_slice: int | None = None
    volume_ml: float | None = None
    note: str = ""
    predicted_mask: np.ndarray | None = field(default=None, repr=False)
    detection_threshold: float = field(default=1.0, repr=False)

    def to_row(self) -> list[Any]:
        """Return the values of `VOLUME_TABLE_COLUMNS`."""
        return [
            self.path,
            self.slice_count,
            self.label,
            self.confidence,
            str(self.status),
            self.first_slice,
            self.last_slice,
            self.volume_ml,
            self.note,
            *self.get_detection_values(),
        ]

    def format_summary(self) -> str:
        """Format the prediction as one line for the terminal."""
        outcome = "no label" if self.label is None else f"{self.label} {self.confidence:.1%}"
        summary = f"{self.path}: {outcome}, {self.status}, from {self.slice_count} slices"
        if self.first_slice is not None:
            summary += f"; detected on slices {self.first_slice} to {self.last_slice}"
        if self.volume_ml is not None:
            summary += f", about {self.volume_ml:.1f} ml"
        if self.note:
            summary += f" ({self.note})"
        if self.tumor_probability is not None:
            summary += f"; tumor probability {self.tumor_probability:.1%}, detection {self.detection_status}"
        return f"{summary}. This is a model prediction, not a diagnosis."


def group_by_input(predictions: Iterable[Prediction]) -> Iterator[list[Prediction]]:
    """Yield the `predictions` of each volume or series as one list, and each 2D image or read error as its own."""

    def get_input_key(prediction: Prediction) -> tuple[str, VolumeGeometry | None]:
        # The geometry object distinguishes inputs with the same path, as when a volume is passed twice.
        return prediction.source.volume_path, prediction.source.geometry

    for (volume_path, _), group in itertools.groupby(predictions, get_input_key):
        if volume_path:
            yield list(group)
        else:
            yield from ([prediction] for prediction in group)


def _classify_volume(predictions: Sequence[Prediction], evidence: TumorEvidence) -> tuple[str, dict[str, float]]:
    """Return the label and the class probabilities, by dividing the tumor probability among the tumor types."""
    classes = list(predictions[0].probabilities)
    tumor_types = [name for name in classes if name != NORMAL]
    type_probabilities = np.array(
        [[prediction.probabilities[name] for name in tumor_types] for prediction in predictions]
    )
    votes = (evidence.slice_weights + _VOTE_EPSILON) @ (type_probabilities + _VOTE_EPSILON)
    tumor_probability = evidence.probability if NORMAL in classes else 1.0
    probabilities = dict(zip(tumor_types, tumor_probability * votes / votes.sum(), strict=True))
    probabilities[NORMAL] = 1 - tumor_probability
    label = tumor_types[votes.argmax()] if tumor_probability >= TUMOR_THRESHOLD else NORMAL
    return label, {name: round(float(probabilities[name]), PROBABILITY_DECIMALS) for name in classes}


def _determine_status(
    predictions: Sequence[Prediction],
    label: str,
    confidence: float,
    foreground_fractions: np.ndarray,
    has_foreground: np.ndarray,
) -> tuple[Status, list[str]]:
    """Return the status of a volume that is classified as `label`, and the notes that explain it."""
    is_ood = np.array([prediction.status == Status.UNFAMILIAR for prediction in predictions])
    if foreground_fractions @ is_ood >= foreground_fractions.sum() / 2:
        return Status.UNFAMILIAR, ["most of it is unlike the images this model was validated on"]
    confidence_threshold = predictions[0].confidence_thresholds.get(label, 0)
    if confidence < confidence_threshold:
        return Status.UNCERTAIN, [format_low_confidence_note(confidence_threshold)]
    if label == NORMAL:
        for index, prediction in enumerate(predictions):
            if has_foreground[index] and prediction.is_confident_tumor:
                return Status.UNCERTAIN, [f"slice {index} is classified as tumor, but the adjacent slices are not"]
    return Status.OK, []


def _find_tumor_slices(evidence: TumorEvidence) -> np.ndarray:
    """Return the indices of the slices that the detection spans."""
    if evidence.predicted_mask is None:
        return np.flatnonzero(evidence.slice_weights)
    return np.flatnonzero(evidence.predicted_mask.any((1, 2)))


def _measure_tumor_volume(
    predicted_mask: np.ndarray | None, geometry: VolumeGeometry | None
) -> tuple[float | None, list[str]]:
    """Return the volume of `predicted_mask` in milliliters, or None with a note that says why it is unknown."""
    if predicted_mask is None:
        return None, ["the tumor volume is unknown, as the model has no segmentation head"]
    volume_ml = None if geometry is None else geometry.measure_volume_ml(predicted_mask)
    if volume_ml is None:
        return None, ["the tumor volume is unknown, as the file has no voxel size"]
    return round(volume_ml, 2), []


def aggregate_slice_predictions(predictions: Sequence[Prediction]) -> VolumePrediction:
    """Aggregate the `predictions` for all slices of one volume, which must be in slice order."""
    source = predictions[0].source
    foreground_fractions = compute_foreground_fractions(
        np.stack([np.asarray(prediction.source.pixels) for prediction in predictions]), stride=_FOREGROUND_STRIDE
    )
    # Ignore slices with little foreground: the vertex is a small round region that causes false positives.
    has_foreground = foreground_fractions >= MIN_FOREGROUND_FRACTION * foreground_fractions.max()

    evidence = compute_tumor_evidence(predictions, has_foreground)
    label, probabilities = _classify_volume(predictions, evidence)
    status, notes = _determine_status(predictions, label, probabilities[label], foreground_fractions, has_foreground)
    volume_prediction = VolumePrediction(
        path=source.volume_path,
        slice_count=len(predictions),
        label=label,
        confidence=probabilities[label],
        status=status,
        probabilities=probabilities,
        predicted_mask=evidence.predicted_mask,
        detection_threshold=predictions[0].detection_threshold,
    )

    tumor_slice_indices = _find_tumor_slices(evidence)
    if label == NORMAL and evidence.predicted_mask is not None:
        volume_prediction.predicted_mask = np.zeros(evidence.predicted_mask.shape, bool)
    elif label != NORMAL and len(tumor_slice_indices):
        volume_prediction.first_slice = int(tumor_slice_indices[0])
        volume_prediction.last_slice = int(tumor_slice_indices[-1])
        volume_prediction.volume_ml, measurement_notes = _measure_tumor_volume(evidence.predicted_mask, source.geometry)
        notes += measurement_notes
    if label == NORMAL and source.is_incomplete:  # The tumor may be on the missing slices.
        status = Status.UNCERTAIN if status == Status.OK else status
        volume_prediction = replace(volume_prediction, label=None, confidence=None, probabilities={}, status=status)
        notes.insert(0, _INCOMPLETE_SERIES_NOTE)
    volume_prediction.note = NOTE_SEPARATOR.join([*notes, *source.notes, *predictions[0].model_notes])
    return volume_prediction
