"""Prediction of test slices and of the complete volumes among them, with the Dice of each against its mask."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from endec.data.exclusion import ExclusionReason
from endec.data.image_cache import ImageCache
from endec.data.segmentation.mask_cache import open_mask_cache
from endec.evaluation.prediction_table import (
    TABLE_DECIMALS,
    build_prediction_table,
    iter_cached_slices,
    move_detection_columns_last,
)
from endec.inference.classifier import Classifier
from endec.inference.prediction import Prediction
from endec.inference.volume_aggregation import VOLUME_TABLE_COLUMNS, VolumePrediction
from endec.io.geometry import VolumeGeometry
from endec.io.reader import read_image
from endec.labels import BINARY_CLASSES, NORMAL, to_binary_label
from endec.metrics.segmentation import compute_dice

LABELED_VOLUME_COLUMNS = [*VOLUME_TABLE_COLUMNS, "truth", "dice", "group"]
TARGET_MASK_THRESHOLD = 127  # Cached masks are uint8, with intermediate values at resized edges.


def _find_test_volumes(samples: pd.DataFrame, test_samples: pd.DataFrame) -> tuple[dict[str, VolumeGeometry], set[str]]:
    """Find the test volumes that have a sample for every slice and none in another split.

    Return the geometry of each, and the paths of the DICOM series among them that lack files.
    """
    volume_samples = samples[samples["slice"].notna() & samples.path.isin(test_samples.path)]
    is_in_other_split = (volume_samples.exclusion_reason == "") & ~volume_samples.index.isin(test_samples.index)
    volume_samples = volume_samples[~volume_samples.path.isin(volume_samples.path[is_in_other_split])]

    geometries = {}
    incomplete_paths = set()
    for path, slice_indices in volume_samples.groupby("path")["slice"]:
        slice_count = len(slice_indices)
        if slice_count == 1 or list(slice_indices) != list(range(slice_count)):
            continue
        stack = read_image(str(path))
        if stack.geometry.shape[0] == slice_count:
            geometries[str(path)] = stack.geometry
            if stack.is_incomplete:
                incomplete_paths.add(str(path))
    return geometries, incomplete_paths


def _get_volume_label(volume_samples: pd.DataFrame) -> str:
    """Return a volume's true class: its first tumor label, preferably not from a boundary slice, or else `normal`."""
    is_foreground = volume_samples.exclusion_reason != ExclusionReason.BACKGROUND_SLICE
    tumor_samples = volume_samples[is_foreground & (volume_samples.label != NORMAL)]
    interior_samples = tumor_samples[tumor_samples.exclusion_reason != ExclusionReason.TUMOR_BOUNDARY]
    for candidates in (interior_samples, tumor_samples):
        if not candidates.empty:
            return candidates.label.iloc[0]
    return NORMAL


def _build_volume_row(
    prediction: VolumePrediction, volume_samples: pd.DataFrame, target_mask: np.ndarray | None, classes: list[str]
) -> list[Any]:
    """Return the values of `LABELED_VOLUME_COLUMNS` for one volume."""
    true_label = _get_volume_label(volume_samples)
    if tuple(classes) == BINARY_CLASSES:
        true_label = to_binary_label(true_label)
        prediction = prediction.to_binary()
    dice = None
    if target_mask is not None and target_mask.any():
        dice = compute_dice(prediction.predicted_mask, target_mask)
    return [*prediction.to_row(), true_label, dice, volume_samples.group.iloc[0]]


def _compute_slice_dice(prediction: Prediction, target_mask: np.ndarray) -> float | None:
    """Compute the rounded Dice of one slice, or return None if its target mask is empty or it has no predicted one."""
    if not target_mask.any() or prediction.segmentation_logits is None:
        return None
    return round(float(compute_dice(prediction.predicted_mask, target_mask)), TABLE_DECIMALS)


def predict_slices_and_volumes(
    classifier: Classifier,
    samples: pd.DataFrame,
    test_samples: pd.DataFrame,
    image_cache: ImageCache,
    classes: list[str],
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the predictions table of `test_samples` and the table of their complete volumes, in one pass.

    Both tables have Dice scores if the model has a segmentation head and a tumor has a mask. `samples` is the full
    table for which `image_cache` was opened.
    """
    geometries, incomplete_paths = _find_test_volumes(samples, test_samples)
    input_samples = samples[samples.index.isin(test_samples.index) | samples.path.isin(geometries)]
    # The slices of a volume must be consecutive.
    input_samples = input_samples.iloc[np.argsort(pd.factorize(input_samples.path)[0], kind="stable")]
    mask_pixels = None
    if classifier.has_segmentation_head and (test_samples["mask"] != "").any():
        mask_pixels = open_mask_cache(samples, classifier.size).pixels

    predictions: dict[int, Prediction] = {}
    dice_scores: dict[int, float] = {}
    volume_rows = []
    slices = iter_cached_slices(
        input_samples, image_cache, volume_geometries=geometries, incomplete_paths=incomplete_paths
    )
    for input_prediction in classifier.classify_inputs(slices):
        slice_predictions = input_prediction.slice_predictions
        start = len(predictions)
        sample_indices = input_samples.index[start : start + len(slice_predictions)]
        target_masks = None if mask_pixels is None else mask_pixels[sample_indices] > TARGET_MASK_THRESHOLD

        volume_prediction = input_prediction.volume_prediction
        if volume_prediction is not None:
            volume_samples = input_samples.loc[sample_indices]
            volume_rows.append(_build_volume_row(volume_prediction, volume_samples, target_masks, classes))
        for position, (sample_index, prediction) in enumerate(zip(sample_indices, slice_predictions, strict=True)):
            dice = None if target_masks is None else _compute_slice_dice(prediction, target_masks[position])
            if dice is not None:
                dice_scores[sample_index] = dice
            # Retaining the segmentation logits of every volume would exhaust the memory.
            predictions[sample_index] = replace(prediction, segmentation_logits=None)

    test_predictions = [predictions[sample_index] for sample_index in test_samples.index]
    prediction_table = build_prediction_table(classifier, test_predictions, test_samples, classes)
    if dice_scores:
        prediction_table["dice"] = pd.Series(dice_scores)
    volume_table = pd.DataFrame(volume_rows, columns=LABELED_VOLUME_COLUMNS)
    volume_table = volume_table.astype({"first_slice": "Int64", "last_slice": "Int64"}).fillna({"label": ""})
    return move_detection_columns_last(prediction_table), move_detection_columns_last(volume_table)
