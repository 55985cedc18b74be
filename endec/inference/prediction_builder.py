"""The decision rule for one slice: its label, status and note, from the calibrated outputs of a model."""

from torch import Tensor

from endec.inference.inputs import InputSlice
from endec.inference.model_file import SavedModel
from endec.inference.ood_detection import OOD_DISTANCE_THRESHOLD
from endec.inference.prediction import (
    NOTE_SEPARATOR,
    PROBABILITY_DECIMALS,
    Prediction,
    Status,
    format_low_confidence_note,
)


def _get_model_notes(model: SavedModel) -> tuple[str, ...]:
    """Return the notes that apply to every prediction of `model`."""
    notes = []
    if model.is_synthetic:
        notes.append("model trained on synthetic data")
    if not model.calibration.is_fitted:
        notes.append("the model is not calibrated")
    return tuple(notes)


class PredictionBuilder:
    """A builder of the predictions of one model.

    Attributes:
        confidence_thresholds: The confidence that each class requires for the status `ok`.
        detection_threshold: The tumor probability at which a tumor of uncertain type has the `detection_status` `ok`.
    """

    def __init__(self, model: SavedModel) -> None:
        """Read the classes, the thresholds and the notes of `model`."""
        self.confidence_thresholds = {name: model.calibration.get_confidence_threshold(name) for name in model.classes}
        self.detection_threshold = model.calibration.get_detection_threshold()
        self._classes = model.classes
        self._model_notes = _get_model_notes(model)

    def build_prediction(
        self, source: InputSlice, probabilities: list[float], ood_distance: float, segmentation_logits: Tensor | None
    ) -> Prediction:
        """Build the prediction for one slice from its calibrated outputs."""
        confidence = max(probabilities)
        label = self._classes[probabilities.index(confidence)]
        status, status_notes = self._determine_status(label, confidence, ood_distance)
        rounded_probabilities = {
            name: round(probability, PROBABILITY_DECIMALS)
            for name, probability in zip(self._classes, probabilities, strict=True)
        }
        return Prediction(
            source=source,
            status=status,
            note=NOTE_SEPARATOR.join([*status_notes, *self._model_notes]),
            label=label,
            confidence=rounded_probabilities[label],
            probabilities=rounded_probabilities,
            segmentation_logits=segmentation_logits,
            confidence_thresholds=self.confidence_thresholds,
            model_notes=self._model_notes,
            detection_threshold=self.detection_threshold,
        )

    def _determine_status(self, label: str, confidence: float, ood_distance: float) -> tuple[Status, list[str]]:
        """Return the status of a slice that is classified as `label`, and the notes that explain it."""
        confidence_threshold = self.confidence_thresholds[label]
        # The comparisons are negated so that NaN never has the status `ok`.
        if not ood_distance <= OOD_DISTANCE_THRESHOLD:
            return Status.UNFAMILIAR, ["unlike the images this model was validated on"]
        if not confidence >= confidence_threshold:
            return Status.UNCERTAIN, [format_low_confidence_note(confidence_threshold)]
        return Status.OK, []
