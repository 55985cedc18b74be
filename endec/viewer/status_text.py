"""The wording of predictions in the viewer. It never shows the status `ok`, which most readers take for "healthy"."""

from collections.abc import Sequence
from enum import StrEnum

from endec.inference.prediction import Prediction, Status
from endec.inference.volume_aggregation import VolumePrediction
from endec.labels import NORMAL, TUMOR, TUMOR_TYPES

type AnyPrediction = Prediction | VolumePrediction

_NOUN_PHRASES = {TUMOR: "a tumor", "pituitary": "a pituitary tumor"}
_EXTREME_PERCENTAGES = {0: "under 1%", 100: "over 99%"}


class Severity(StrEnum):
    """Whether a prediction shows a tumor, in the order of the input list. The values are also CSS class names."""

    FINDING = "finding"
    UNCERTAIN = "uncertain"
    UNFAMILIAR = "unfamiliar"
    ERROR = "error"
    NORMAL = "normal"

    @classmethod
    def from_prediction(cls, prediction: AnyPrediction) -> Severity:
        """Return the severity of `prediction`. Uncertainty about the type of a tumor does not affect it."""
        status = prediction.detection_status or prediction.status
        if status != Status.OK:
            return cls(status)
        return cls.NORMAL if prediction.label == NORMAL else cls.FINDING


_NEXT_STEPS = {
    Severity.FINDING: "Have a radiologist read the original scan.",
    Severity.UNCERTAIN: "Do not rely on this prediction. Have a radiologist read the original scan.",
    Severity.UNFAMILIAR: "Check that it is an MRI scan of the brain.",
    Severity.NORMAL: "That does not rule out disease.",
}


def has_prediction(prediction: AnyPrediction) -> bool:
    """Return whether the page shows the label and the probabilities of `prediction`."""
    return prediction.label is not None and prediction.status != Status.UNFAMILIAR


def get_finding_noun(classes: Sequence[str]) -> str:
    """Return "tumor" if any of `classes` is a known name of a tumor, and otherwise "finding"."""
    return "tumor" if any(name == TUMOR or name in TUMOR_TYPES for name in classes) else "finding"


def to_percentage(probability: float) -> int:
    """Round `probability` to a percentage. Every displayed number is rounded here, and only once."""
    return round(100 * probability)


def _format_percentage(probability: float) -> str:
    """Format `probability` as a percentage that never claims certainty."""
    percentage = to_percentage(probability)
    return _EXTREME_PERCENTAGES.get(percentage, f"{percentage}%")


def format_class_name(label: str | None, classes: Sequence[str]) -> str:
    """Return the display name of `label`, which is one of `classes`."""
    if label == NORMAL and get_finding_noun(classes) == "tumor":
        return "no tumor"
    return str(label)


def format_headline(prediction: AnyPrediction) -> str:
    """Format `prediction` as a short phrase that first says whether there is a tumor, such as "Signs of glioma"."""
    classes = list(prediction.probabilities)
    noun = get_finding_noun(classes)
    label_phrase = _NOUN_PHRASES.get(str(prediction.label), prediction.label)
    match Severity.from_prediction(prediction):
        case Severity.FINDING if prediction.status == Status.OK:
            return f"Signs of {label_phrase}"
        case Severity.FINDING:
            return f"Signs of a {noun}, type uncertain"
        case Severity.NORMAL:
            return "No tumor found" if noun == "tumor" else "Nothing found"
        case Severity.UNCERTAIN if prediction.label is None:
            return "No prediction: incomplete series"
        case Severity.UNCERTAIN if NORMAL in classes:
            return f"Uncertain if there is a {noun}"
        case Severity.UNCERTAIN:
            return f"Uncertain, most likely {label_phrase}"
        case Severity.UNFAMILIAR:
            return "No prediction: unfamiliar image"
        case Severity.ERROR:
            return "Could not be read"


def format_probability_summary(prediction: AnyPrediction) -> str:
    """Format the tumor probability and the confidence in the type for the input list, or "" without a prediction."""
    if not has_prediction(prediction):
        return ""
    noun = get_finding_noun(list(prediction.probabilities))
    phrases = []
    if prediction.tumor_probability is not None:
        phrases.append(f"{noun} {_format_percentage(prediction.tumor_probability)}")
    if prediction.label not in (NORMAL, noun):
        phrases.append(f"{prediction.label} {_format_percentage(prediction.confidence or 0)}")
    return ", ".join(phrases)


def format_explanation(prediction: AnyPrediction) -> str:
    """Format the sentences below the headline of a readable input."""
    if prediction.status == Status.UNFAMILIAR:
        return "This input is unlike the model's validation images, so the model's output for it is unreliable."
    if prediction.label is None:
        return "A part of this series is missing or unreadable, so the model cannot assess it."
    noun = get_finding_noun(list(prediction.probabilities))
    confidence = _format_percentage(prediction.confidence or 0)
    if prediction.tumor_probability is None:
        return f"This model has no class for a healthy scan. Its confidence in {prediction.label} is {confidence}."
    explanation = f"The probability of a {noun} is {_format_percentage(prediction.tumor_probability)}."
    if prediction.label not in (NORMAL, noun):
        explanation += f" The most likely type is {prediction.label} ({confidence})."
    return explanation


def get_next_step(prediction: AnyPrediction) -> str:
    """Return the advice for a readable input."""
    if prediction.label is None:
        return "Export the series again."
    return _NEXT_STEPS[Severity.from_prediction(prediction)]


def format_chart_title(classes: Sequence[str]) -> str:
    """Format the title of the bar chart below a volume, for a model with `classes`."""
    if NORMAL not in classes:
        return "The model's confidence in each slice"
    return f"The probability of a {get_finding_noun(classes)} in each slice"


def format_count_labels(classes: Sequence[str]) -> dict[Severity, str]:
    """Format the phrase that follows the number of inputs of each severity, for a model with `classes`."""
    noun = get_finding_noun(classes)
    return {
        Severity.FINDING: f"with signs of a {noun}",
        Severity.UNCERTAIN: "uncertain",
        Severity.UNFAMILIAR: "unfamiliar",
        Severity.ERROR: "unreadable",
        Severity.NORMAL: f"with no {noun} found",
    }
