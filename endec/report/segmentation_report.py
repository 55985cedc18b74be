"""The report sections on predicted masks and on volumes."""

import numpy as np
import pandas as pd
from scipy.ndimage import binary_dilation

from endec.data.segmentation.mask_cache import open_mask_cache
from endec.evaluation.evaluation_output import EvaluationOutput
from endec.evaluation.result import VOLUMES_FILE_NAME
from endec.evaluation.summary_text import MISSING_VALUE
from endec.evaluation.volume_table import TARGET_MASK_THRESHOLD
from endec.labels import NORMAL
from endec.report.cards import ImageCard
from endec.report.classification_report import format_prediction_reference
from endec.report.pages import ReportSection, format_row_reference

_PREDICTED_COLOR = (255, 150, 0)
_TARGET_COLOR = (70, 170, 255)
_CONTOUR_LEGEND = "The predicted mask is orange, and the target mask is blue."
_CONTOUR_WIDTH = 2  # In pixels.
_MAX_CARD_COUNT = 12
_MAX_VOLUME_ROW_COUNT = 100


def _draw_contour(image: np.ndarray, mask: np.ndarray, color: tuple[int, int, int]) -> None:
    """Draw the outer contour of the boolean `mask` on the RGB `image`, in place."""
    image[binary_dilation(mask, iterations=_CONTOUR_WIDTH) & ~mask] = color


def _render_contours(output: EvaluationOutput, sample_index: int, mask_pixels: np.ndarray | None) -> np.ndarray:
    """Return a sample as an (H, W, 3) image with the contours of its target and predicted masks."""
    pixels = output.image_cache.pixels[sample_index]
    image = np.dstack([pixels, pixels, pixels])
    if mask_pixels is not None:
        _draw_contour(image, mask_pixels[sample_index] > TARGET_MASK_THRESHOLD, _TARGET_COLOR)
    predicted_mask = next(output.get_classifier(sample_index).stream(pixels)).predicted_mask
    if predicted_mask is not None:
        _draw_contour(image, predicted_mask, _PREDICTED_COLOR)
    return image


def _build_contour_cards(
    predictions: pd.DataFrame, output: EvaluationOutput, mask_pixels: np.ndarray | None
) -> list[ImageCard]:
    """Build a card for each row of `predictions`, titled with its Dice or else with its label and confidence."""
    cards = []
    for sample_index, row in zip(predictions.index, predictions.to_dict("records"), strict=True):
        image = _render_contours(output, sample_index, mask_pixels)
        has_dice = pd.notna(row.get("dice"))
        title = f"Dice {row['dice']:.2f}" if has_dice else f"{row['label']} {row['confidence']:.1%}"
        reference = format_prediction_reference(output, sample_index)
        caption_lines = [f"true: {row['truth']}", f"{row['label']}, {row['status']}", reference]
        cards.append(ImageCard([image], title, caption_lines, is_error=row["label"] != row["truth"]))
    return cards


def build_segmentation_sections(output: EvaluationOutput) -> list[ReportSection]:
    """Build the sections with random segmentations, those of lowest Dice, and the most confident false positives."""
    predictions = output.predictions
    selections = []
    if "dice" in predictions:
        predictions_with_mask = predictions[predictions.dice.notna()]
        shuffled = predictions_with_mask.sample(frac=1, random_state=0)
        lowest_dice = predictions_with_mask.sort_values("dice").drop_duplicates("group")
        selections.append(("Segmentations", "A random sample of the tumors with a mask.", shuffled))
        selections.append(("Segmentations with the lowest Dice", "At most one per group.", lowest_dice))
    false_positives = predictions[(predictions.truth == NORMAL) & (predictions.label != NORMAL)]
    false_positives = false_positives.sort_values("confidence", ascending=False).drop_duplicates("group")
    selections.append(("Most confident false positives", "At most one per group.", false_positives))

    mask_pixels = None
    if (output.samples["mask"] != "").any():
        mask_pixels = open_mask_cache(output.samples, output.image_cache.image_size).pixels
    sections = []
    for title, text, selected in selections:
        cards = _build_contour_cards(selected.head(_MAX_CARD_COUNT), output, mask_pixels)
        if cards:
            sections.append(ReportSection(title, f"{text} {_CONTOUR_LEGEND}", cards=cards))
    return sections


def _format_number(value: float, decimals: int) -> str:
    """Format `value`, which may be missing, with a fixed number of decimals."""
    return MISSING_VALUE if pd.isna(value) else f"{value:.{decimals}f}"


def build_volume_section(volume_predictions: pd.DataFrame) -> ReportSection:
    """Build the table of volume-level predictions, with the errors first."""
    volume_predictions = volume_predictions.assign(row_index=range(len(volume_predictions)))
    is_correct = volume_predictions.label == volume_predictions.truth
    errors_first = pd.concat([volume_predictions[~is_correct], volume_predictions[is_correct]])
    columns = ["Volume", "True", "Predicted", "Status", "Segmented ml", "Dice"]
    rows = [
        [
            format_row_reference(VOLUMES_FILE_NAME, row["row_index"]),
            row["truth"],
            row["label"],
            row["status"],
            _format_number(row["volume_ml"], decimals=1),
            _format_number(row["dice"], decimals=2),
        ]
        for row in errors_first.head(_MAX_VOLUME_ROW_COUNT).to_dict("records")
    ]
    return ReportSection("Volumes", "Errors are listed first. volumes.csv has all volumes.", table=(columns, rows))
