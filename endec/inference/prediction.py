"""The prediction for one slice, its status, and the binary decision of tumor against normal that it implies."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from torch import Tensor

from endec.inference.inputs import InputSlice
from endec.labels import NORMAL, TUMOR, to_binary_label
from endec.nets.segmentation_head import compute_probability_map

if TYPE_CHECKING:
    import pandas as pd

MASK_THRESHOLD = 0.5
PROBABILITY_DECIMALS = 6
NOTE_SEPARATOR = "; "
DETECTION_COLUMNS = ["tumor_probability", "detection_status"]


class Status(StrEnum):
    """The reliability of a prediction, as written to the `status` and `detection_status` columns.

    Attributes:
        OK: No other status applies. The prediction may still be wrong.
        UNCERTAIN: The confidence is below the model's threshold.
        UNFAMILIAR: The image is out-of-distribution.
        ERROR: The input could not be read.
    """

    OK = "ok"
    UNCERTAIN = "uncertain"
    UNFAMILIAR = "unfamiliar"
    ERROR = "error"


def format_low_confidence_note(confidence_threshold: float) -> str:
    """Format the note of a prediction whose confidence is below `confidence_threshold`."""
    return f"confidence below {confidence_threshold:.2f}"


class DetectionMixin:
    """The binary decision that the prediction for a slice or a volume implies: any label but `normal` is a tumor."""

    label: str | None
    confidence: float | None
    status: Status
    note: str
    probabilities: dict[str, float]
    detection_threshold: float

    @property
    def tumor_probability(self) -> float | None:
        """The total probability of all tumor types, or None without probabilities or without a class `normal`."""
        if NORMAL not in self.probabilities:
            return None
        return round(1 - self.probabilities[NORMAL], PROBABILITY_DECIMALS)

    @property
    def detection_status(self) -> Status | None:
        """The reliability of the binary decision, or None if the model has no class `normal`.

        It differs from `status` only for a tumor of uncertain type that reaches `detection_threshold`.
        """
        if self.label is None:
            return self.status
        if self.tumor_probability is None:
            return None
        has_uncertain_type = self.status == Status.UNCERTAIN and self.label != NORMAL
        if has_uncertain_type and self.tumor_probability >= self.detection_threshold:
            return Status.OK
        return self.status

    def get_detection_values(self) -> list[Any]:
        """Return the values of `DETECTION_COLUMNS`."""
        return [self.tumor_probability, None if self.detection_status is None else str(self.detection_status)]

    def to_binary(self) -> Self:
        """Return a copy with the label, confidence, probabilities, status and note of the binary decision."""
        binary = copy.copy(self)
        if self.label is None or self.tumor_probability is None or self.detection_status is None:
            return binary
        binary.label = to_binary_label(self.label)
        binary.probabilities = {NORMAL: self.probabilities[NORMAL], TUMOR: self.tumor_probability}
        binary.confidence = binary.probabilities[binary.label]
        binary.status = self.detection_status
        if self.status == Status.UNCERTAIN and self.label != NORMAL:
            _, *notes = self.note.split(NOTE_SEPARATOR)  # The first note is the reason for `status`.
            if binary.status == Status.UNCERTAIN:
                notes.insert(0, format_low_confidence_note(self.detection_threshold))
            binary.note = NOTE_SEPARATOR.join(notes)
        return binary


@dataclass
class Prediction(DetectionMixin):
    """The prediction for one slice, as `Classifier.stream` yields it.

    Attributes:
        source: The slice, with its `path` and its `index` in a volume.
        status: The reliability of the prediction.
        note: The reason for a status other than `ok`, followed by `model_notes`.
        label: The most probable class, or None if the input could not be read.
        confidence: The calibrated probability of `label`.
        probabilities: The calibrated probability of each class.
        segmentation_logits: The low-resolution logits of the segmentation head, if the model has one.
        confidence_thresholds: The confidence that each class requires for the status `ok`.
        model_notes: The notes that apply to every prediction of the model.
        detection_threshold: The `tumor_probability` at which a tumor of uncertain type has the `detection_status` `ok`.

    Example:
        >>> from endec import Classifier
        >>> prediction = next(Classifier.load().stream("examples/synthetic-head.jpg"))
        >>> prediction.status == "unfamiliar"
        True
    """

    source: InputSlice
    status: Status
    note: str = ""
    label: str | None = None
    confidence: float | None = None
    probabilities: dict[str, float] = field(default_factory=dict)
    segmentation_logits: Tensor | None = field(default=None, repr=False, compare=False)
    confidence_thresholds: dict[str, float] = field(default_factory=dict, repr=False)
    model_notes: tuple[str, ...] = field(default=(), repr=False)
    detection_threshold: float = field(default=1.0, repr=False)

    @property
    def probability_map(self) -> np.ndarray | None:
        """The (size, size) tumor probability of each pixel: 0 on a normal slice, None without a segmentation head.

        It is upsampled on each access, as the maps of a long volume would otherwise fill the memory.
        """
        if self.segmentation_logits is None or self.source.pixels is None:
            return None
        if self.label == NORMAL:
            return np.broadcast_to(np.float32(0), self.source.pixels.shape)
        return compute_probability_map(self.segmentation_logits[None], len(self.source.pixels))[0].numpy()

    @property
    def outline(self) -> np.ndarray | None:
        """An alias of `probability_map`."""
        return self.probability_map

    @property
    def predicted_mask(self) -> np.ndarray | None:
        """The (size, size) boolean tumor mask, or None without a segmentation head."""
        probability_map = self.probability_map
        return None if probability_map is None else probability_map >= MASK_THRESHOLD

    @property
    def is_confident_tumor(self) -> bool:
        """Whether the status is `ok` and the label is not `normal`."""
        return self.status == Status.OK and self.label != NORMAL

    def to_row(self, classes: Sequence[str]) -> list[Any]:
        """Return the values of the columns that `get_slice_table_columns` lists for `classes`."""
        return [
            self.source.path,
            self.source.index,
            self.label,
            self.confidence,
            *(self.probabilities.get(name) for name in classes),
            str(self.status),
            self.note,
            *self.get_detection_values(),
        ]


def get_slice_table_columns(classes: Sequence[str]) -> list[str]:
    """Return the columns of a table of slice predictions with a probability for each of `classes`."""
    probability_columns = [f"p_{name}" for name in classes]
    return ["path", "slice", "label", "confidence", *probability_columns, "status", "note", *DETECTION_COLUMNS]


def build_slice_table(predictions: Iterable[Prediction], classes: Sequence[str]) -> "pd.DataFrame":
    """Tabulate `predictions`, with a probability column for each of `classes`."""
    import pandas as pd

    rows = (prediction.to_row(classes) for prediction in predictions)
    table = pd.DataFrame(rows, columns=get_slice_table_columns(classes))
    return table.astype({"slice": "Int64", "tumor_probability": "float64"})
