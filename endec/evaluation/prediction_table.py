"""The predictions table: a classifier's predictions for cached samples, joined with their true labels."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from endec.data.image_cache import ImageCache
from endec.errors import InvalidValueError
from endec.inference.classifier import Classifier
from endec.inference.inputs import InputSlice
from endec.inference.prediction import DETECTION_COLUMNS, Prediction, build_slice_table
from endec.io.geometry import VolumeGeometry
from endec.labels import BINARY_CLASSES, NORMAL, TUMOR, TUMOR_TYPES, map_labels_to_classes, to_binary_label

Corruption = Callable[[np.ndarray], np.ndarray]  # Maps a uint8 image to another of the same shape.

TABLE_DECIMALS = 6


def match_classes(labels: pd.Series, model_classes: list[str]) -> tuple[pd.Series, list[str]]:
    """Return `labels` in the model's spelling, and the classes to score: `model_classes` or `BINARY_CLASSES`.

    Raises:
        InvalidValueError: If a label is not a model class and the task cannot be reduced to binary tumor detection.
    """
    labels = labels.map(map_labels_to_classes(labels.unique(), model_classes))
    unknown_labels = set(labels) - set(model_classes)
    if not unknown_labels:
        return labels, model_classes
    is_either_binary = TUMOR in {*labels, *model_classes}
    if NORMAL in model_classes and is_either_binary and unknown_labels <= {TUMOR, *TUMOR_TYPES}:
        return labels.map(to_binary_label), list(BINARY_CLASSES)
    formatted_labels = ", ".join(map(repr, sorted(unknown_labels)))
    raise InvalidValueError(f"Unknown label {formatted_labels}: the model's classes are {', '.join(model_classes)}.")


def iter_cached_slices(
    samples: pd.DataFrame,
    image_cache: ImageCache,
    *,
    volume_geometries: Mapping[str, VolumeGeometry] | None = None,
    incomplete_paths: Collection[str] = (),
    corruption: Corruption | None = None,
) -> Iterator[InputSlice]:
    """Yield the cached image of each sample. The paths in `volume_geometries` are marked as volumes.

    `incomplete_paths` are those of the DICOM series among them that lack files.
    """
    volume_geometries = volume_geometries or {}
    for sample_index, path, slice_index in zip(samples.index, samples.path, samples["slice"], strict=True):
        pixels = image_cache.pixels[sample_index]
        yield InputSlice(
            path,
            None if slice_index is pd.NA else slice_index,
            corruption(pixels) if corruption else pixels,
            volume_path=path if path in volume_geometries else "",
            geometry=volume_geometries.get(path),
            is_incomplete=path in incomplete_paths,
        )


def move_detection_columns_last(table: pd.DataFrame) -> pd.DataFrame:
    """Move the `DETECTION_COLUMNS` that `table` has to its end, after the columns that an evaluation adds."""
    return table[sorted(table.columns, key=lambda column: column in DETECTION_COLUMNS)]


def build_prediction_table(
    classifier: Classifier, predictions: Iterable[Prediction], samples: pd.DataFrame, classes: list[str]
) -> pd.DataFrame:
    """Tabulate one prediction per sample, with the samples' index and their `truth`, `group` and `patient`.

    If `classes` are not the model's, they are `BINARY_CLASSES`, and each row describes the binary decision.
    """
    if classes != classifier.classes:
        predictions = (prediction.to_binary() for prediction in predictions)
    table = build_slice_table(predictions, classes).set_axis(samples.index)
    return table.assign(truth=samples.label, group=samples.group, patient=samples.patient)


def predict_samples(
    classifier: Classifier,
    samples: pd.DataFrame,
    image_cache: ImageCache,
    classes: list[str],
    corruption: Corruption | None = None,
) -> pd.DataFrame:
    """Classify each sample on its own, after applying `corruption` if given, and return the predictions table."""
    slices = iter_cached_slices(samples, image_cache, corruption=corruption)
    return build_prediction_table(classifier, classifier.classify(slices), samples, classes)
