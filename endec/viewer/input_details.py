"""Conversion of the predictions for one input into what the viewer displays."""

import numpy as np

from endec.inference.input_prediction import InputPrediction
from endec.inference.prediction import Prediction, Status
from endec.inference.volume_aggregation import VolumePrediction
from endec.io.foreground import compute_foreground_fractions
from endec.io.geometry import VolumeGeometry
from endec.labels import NORMAL
from endec.viewer import status_text
from endec.viewer.image_encoding import encode_contour, encode_slices
from endec.viewer.payloads import InputDetails, InputSummary, SliceDetails
from endec.viewer.status_text import AnyPrediction, Severity

_MM2_PER_CM2 = 100
_GAIN_PERCENTILE = 99
_GAIN_TARGET_INTENSITY = 240
_MAX_BRIGHTNESS_GAIN = 2
_FOREGROUND_STRIDE = 4


def _get_tumor_probability(prediction: Prediction) -> float:
    """Return the rounded tumor probability, or the confidence if the model has no class `normal`."""
    if prediction.tumor_probability is None:
        return round(prediction.confidence or 0, 3)
    return round(prediction.tumor_probability, 3)


def _get_percentages(prediction: AnyPrediction) -> list[int]:
    """Return the class probabilities of `prediction` as percentages."""
    return list(map(status_text.to_percentage, prediction.probabilities.values()))


def _get_tumor_slice_range(volume_prediction: VolumePrediction | None) -> range:
    """Return the indices of the slices that a volume's detection spans, which are none for a 2D image."""
    if volume_prediction is None or volume_prediction.first_slice is None or volume_prediction.last_slice is None:
        return range(0)
    return range(volume_prediction.first_slice, volume_prediction.last_slice + 1)


def _find_middle_slice(predictions: list[Prediction]) -> int:
    """Return the index of the slice that divides the foreground in half, so that empty slices do not shift it."""
    slices = np.stack([np.asarray(prediction.source.pixels) for prediction in predictions])
    cumulative_fractions = compute_foreground_fractions(slices, stride=_FOREGROUND_STRIDE).cumsum()
    if not cumulative_fractions[-1]:
        return len(predictions) // 2
    return int(np.searchsorted(cumulative_fractions, cumulative_fractions[-1] / 2))


def _select_initial_slice(input_prediction: InputPrediction) -> int:
    """Return the index of a detected tumor's largest or most probable slice, or else of the middle slice."""
    predictions = input_prediction.slice_predictions
    if input_prediction.volume_prediction is None:
        return 0
    tumor_slice_range = _get_tumor_slice_range(input_prediction.volume_prediction)
    if not tumor_slice_range or input_prediction.volume_prediction.status == Status.UNFAMILIAR:
        return _find_middle_slice(predictions)
    predicted_mask = input_prediction.predicted_mask
    center_index = (tumor_slice_range[0] + tumor_slice_range[-1]) / 2

    def get_priority(index: int) -> tuple[float, ...]:
        mask_area = 0 if predicted_mask is None else predicted_mask[index].sum()
        return mask_area, round(_get_tumor_probability(predictions[index]), 2), -abs(index - center_index)

    return max(tumor_slice_range, key=get_priority)


def _find_isolated_slices(input_prediction: InputPrediction) -> list[int]:
    """Return the indices of the slices that are classified as tumor, but are no part of their volume's detection."""
    volume_prediction = input_prediction.volume_prediction
    if volume_prediction is None or volume_prediction.status == Status.UNFAMILIAR:
        return []
    if input_prediction.slice_predictions[0].tumor_probability is None:
        return []
    tumor_slice_range = _get_tumor_slice_range(volume_prediction)
    return [
        index
        for index, prediction in enumerate(input_prediction.slice_predictions)
        if index not in tumor_slice_range and prediction.label != NORMAL
    ]


def _format_tumor_size(input_prediction: InputPrediction, geometry: VolumeGeometry) -> str:
    """Format the extent of the tumor: its slices and volume, or its area in a 2D image."""
    volume_prediction = input_prediction.volume_prediction
    predicted_mask = input_prediction.predicted_mask
    slice_range = _get_tumor_slice_range(volume_prediction)
    slice_range_text = f"slices {slice_range[0]} to {slice_range[-1]}" if slice_range else ""
    if input_prediction.overall_prediction.status == Status.UNFAMILIAR:
        return ""
    if predicted_mask is None:
        return f"Detected on {slice_range_text}." if slice_range else ""
    if not predicted_mask.any():
        return "" if input_prediction.overall_prediction.label in (NORMAL, None) else "Nothing is segmented."
    if volume_prediction is not None:
        if volume_prediction.volume_ml is None:
            return f"Segmented on {slice_range_text}."
        return f"Segmented on {slice_range_text}: about {volume_prediction.volume_ml:.1f} ml."
    if geometry.spacing:
        image_area_cm2 = np.prod(geometry.shape[1:]) * np.prod(geometry.spacing[1:]) / _MM2_PER_CM2
        return f"Segmented area: about {predicted_mask.mean() * image_area_cm2:.1f} cm²."
    return f"Segmented area: {predicted_mask.mean():.1%} of the image, which has no pixel spacing."


def _format_notes(input_prediction: InputPrediction, geometry: VolumeGeometry) -> list[str]:
    """Format the notes on the prediction and on the input's geometry as sentences."""
    volume_prediction = input_prediction.volume_prediction
    if volume_prediction is None:
        prediction = input_prediction.slice_predictions[0]
        notes = [*prediction.source.notes, *prediction.model_notes]
    else:
        notes = [volume_prediction.note]
    if geometry.orientation_labels is None:
        notes.append("the file does not specify its left-right orientation")
    if volume_prediction is not None and geometry.spacing:  # This reveals a size that rests on a placeholder of 1 mm.
        voxel_size = " × ".join(f"{length_mm:.3g}" for length_mm in reversed(geometry.spacing))
        notes.append(f"voxel size in the file: {voxel_size} mm")
    return [f"{note[0].upper()}{note[1:]}." for note in notes if note]


def _compute_brightness_gain(pixels: np.ndarray) -> float:
    """Compute the display gain of a volume. Its slices share one intensity range, so neck fat leaves the brain dark."""
    gain = _GAIN_TARGET_INTENSITY / max(np.percentile(pixels, _GAIN_PERCENTILE), 1)
    return round(float(np.clip(gain, 1, _MAX_BRIGHTNESS_GAIN)), 2)


def _compute_aspect_ratio(geometry: VolumeGeometry) -> float:
    """Compute the physical width of a slice divided by its height."""
    _, height, width = geometry.shape
    _, row_spacing, column_spacing = geometry.spacing or (1, 1, 1)
    return width * column_spacing / (height * row_spacing)


def _encode_overlays(input_prediction: InputPrediction) -> list[str | None]:
    """Return the `overlay_url` of each slice. An unfamiliar input has none, as the model's output is meaningless."""
    slice_count = len(input_prediction.slice_predictions)
    if input_prediction.overall_prediction.status == Status.UNFAMILIAR:
        return [""] * slice_count
    if input_prediction.predicted_mask is None:
        return [None] * slice_count
    return list(map(encode_contour, input_prediction.predicted_mask))


def _build_slice_details(prediction: Prediction, image_url: str, overlay_url: str | None) -> SliceDetails:
    """Build the details of one slice."""
    return SliceDetails(
        image_url=image_url,
        overlay_url=overlay_url,
        headline=status_text.format_headline(prediction),
        severity=Severity.from_prediction(prediction),
        tumor_probability=_get_tumor_probability(prediction),
        percentages=_get_percentages(prediction),
    )


def build_input_summary(input_prediction: InputPrediction, input_id: int, name: str) -> InputSummary:
    """Build the list item of an input."""
    prediction = input_prediction.overall_prediction
    severity = Severity.from_prediction(prediction)
    has_prediction = status_text.has_prediction(prediction)
    return InputSummary(
        id=input_id,
        name=name,
        headline=status_text.format_headline(prediction),
        severity=severity,
        tumor_type=str(prediction.label) if has_prediction and prediction.label != NORMAL else "",
        probability_summary=status_text.format_probability_summary(prediction),
        sort_rank=list(Severity).index(severity),
        confidence=prediction.confidence if has_prediction else None,
        tumor_percentage=status_text.to_percentage(prediction.tumor_probability or 0),
        slice_count=0 if severity == Severity.ERROR else len(input_prediction.slice_predictions),
    )


def build_input_details(input_prediction: InputPrediction, geometry: VolumeGeometry, byte_budget: int) -> InputDetails:
    """Build the details of a readable input, whose slice images take about `byte_budget` bytes in total."""
    predictions = input_prediction.slice_predictions
    overall_prediction = input_prediction.overall_prediction
    classes = list(predictions[0].probabilities)
    noun = status_text.get_finding_noun(classes)

    images = [np.asarray(prediction.source.original_pixels) for prediction in predictions]
    image_urls = encode_slices(images, byte_budget)
    slices = list(map(_build_slice_details, predictions, image_urls, _encode_overlays(input_prediction), strict=True))
    isolated_slice_indices = _find_isolated_slices(input_prediction)
    for index in isolated_slice_indices:
        slices[index]["headline"] = f"Resembles a {noun}, but is not counted"
        slices[index]["severity"] = Severity.UNCERTAIN
    initial_slice_index = _select_initial_slice(input_prediction)
    is_volume = input_prediction.volume_prediction is not None
    return InputDetails(
        explanation=status_text.format_explanation(overall_prediction),
        next_step=status_text.get_next_step(overall_prediction),
        tumor_size=_format_tumor_size(input_prediction, geometry),
        notes=_format_notes(input_prediction, geometry),
        class_names=[status_text.format_class_name(name, classes) for name in classes],
        percentages=_get_percentages(overall_prediction) if status_text.has_prediction(overall_prediction) else [],
        chart_title=status_text.format_chart_title(classes),
        aspect_ratio=_compute_aspect_ratio(geometry),
        orientation_labels=geometry.orientation_labels,
        isolated_slice_indices=isolated_slice_indices,
        initial_slice_index=initial_slice_index,
        brightness_gain=_compute_brightness_gain(images[initial_slice_index]) if is_volume else 1,
        slices=slices,
    )
