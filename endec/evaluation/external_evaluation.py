"""Scoring of a CSV file of external predictions, separately for leaked and unleaked test images."""

from collections.abc import Sequence
from enum import StrEnum
from functools import partial

import pandas as pd

from endec.data.duplicates.groups import load_samples
from endec.data.exclusion import select_included
from endec.data.overlap import find_overlap
from endec.data.samples import SampleSet, get_sample_names
from endec.data.sources.phantom import is_phantom_dataset
from endec.errors import InvalidValueError
from endec.evaluation.aggregate import compute_accuracy, compute_optional_accuracy
from endec.evaluation.external_predictions import read_predictions
from endec.evaluation.metrics_schema import AccuracyByLeakage, ClassRecall, ExternalMetrics
from endec.evaluation.prediction_classes import (
    compare_true_labels,
    normalize_prediction_classes,
    requires_binary_labels,
    threshold_probabilities,
)
from endec.evaluation.prediction_matching import match_paths
from endec.evaluation.summary_text import format_accuracy
from endec.labels import to_binary_label
from endec.runtime.text import format_count

_IMAGE_SIZE = 224  # No model is run. The default input size lets the image cache be shared with training.


class LeakageType(StrEnum):
    """The values of the `leak` column: what a test image shares with the training images."""

    DUPLICATE = "copy"
    RELATED = "related"
    NONE = "none"


def _merge_training_set(dataset: SampleSet, training_set: SampleSet | None) -> SampleSet:
    """Append `training_set`, if given, as the training split. Samples of `dataset` without a split become test data."""
    if training_set is None:
        return dataset
    test_table = dataset.table.assign(split=dataset.table.split.replace("", "test"))
    training_table = training_set.table.assign(split="train")
    return SampleSet.concatenate([dataset.with_table(test_table), training_set.with_table(training_table)])


def _align_with_samples(csv_path: str, predictions: pd.DataFrame, samples: pd.DataFrame) -> pd.DataFrame:
    """Return the predictions that match one of `samples`, indexed like it."""
    index_by_name = pd.Series(samples.index, get_sample_names(samples))
    index_by_name = index_by_name[~index_by_name.index.duplicated()]
    matched_predictions = match_paths(csv_path, predictions, samples)
    sample_indices = pd.Series(get_sample_names(matched_predictions), matched_predictions.index).map(index_by_name)
    if sample_indices.isna().all():
        raise InvalidValueError(
            f"None of the images in {csv_path}, such as {predictions.path.iloc[0]}, is in the labeled dataset."
        )
    return matched_predictions[sample_indices.notna()].set_axis(sample_indices.dropna().astype(int))


def _select_training_samples(samples: pd.DataFrame, scored_indices: pd.Index) -> pd.DataFrame:
    """Return the training split, and every sample outside the test split that has no prediction."""
    is_unscored = ~samples.index.isin(scored_indices)
    return samples[(samples.split == "train") | (is_unscored & (samples.split != "test"))]


def _classify_leakage(scored_samples: pd.DataFrame, training_samples: pd.DataFrame) -> pd.Series:
    """Return the `LeakageType` value of each scored sample."""
    overlap = find_overlap(scored_samples, training_samples)
    leakage_types = pd.Series(LeakageType.NONE.value, scored_samples.index)
    leakage_types = leakage_types.mask(overlap.related, LeakageType.RELATED.value)
    return leakage_types.mask(overlap.copies, LeakageType.DUPLICATE.value)


def _compute_accuracy_by_leakage(predictions: pd.DataFrame, duplicate_ids: pd.Series) -> AccuracyByLeakage:
    """Compute the accuracy for each value of the `leak` column."""
    unleaked = predictions[predictions.leak == LeakageType.NONE]
    return AccuracyByLeakage(
        duplicate=compute_optional_accuracy(predictions[predictions.leak == LeakageType.DUPLICATE]),
        related=compute_optional_accuracy(predictions[predictions.leak == LeakageType.RELATED]),
        leaked=compute_optional_accuracy(predictions[predictions.leak != LeakageType.NONE]),
        unleaked=compute_optional_accuracy(unleaked),
        unleaked_unique=compute_optional_accuracy(unleaked[~duplicate_ids[unleaked.index].duplicated()]),
    )


def _compute_recall_by_class(predictions: pd.DataFrame) -> dict[str, ClassRecall]:
    """Compute the recall of each true class on all of its images and on the unleaked ones."""
    recall_by_class = {}
    for class_name, class_predictions in predictions.groupby("truth"):
        unleaked = class_predictions[class_predictions.leak == LeakageType.NONE]
        recall_by_class[str(class_name)] = ClassRecall(
            overall=compute_accuracy(class_predictions), unleaked=compute_optional_accuracy(unleaked)
        )
    return recall_by_class


def _describe_leakage(metrics: AccuracyByLeakage) -> str:
    """Contrast the accuracy on the leaked and the unleaked images."""
    if metrics.leaked is None:
        return "No image was found to share a duplicate, scan or patient with training."
    if metrics.unleaked is None:
        return (
            "Every image shares a duplicate, scan or patient with training, so this result does not apply to new "
            "patients."
        )
    return (
        f"On the {metrics.leaked.count:,} that share a duplicate, scan or patient with training: "
        f"{format_accuracy(metrics.leaked)}. On the other {metrics.unleaked.count:,}: "
        f"{format_accuracy(metrics.unleaked)}."
    )


def _describe_training_samples(scored_samples: pd.DataFrame, training_samples: pd.DataFrame) -> str:
    """Describe which images are assumed to be the training data, and how they were compared."""
    if training_samples.empty:
        return (
            "The training images are not among the data, so it is unknown how many of these images leaked. "
            "Pass the complete dataset, or add the training images with --trained-on."
        )
    has_predefined_split = (training_samples.split != "").any()
    qualifier = "for training and validation" if has_predefined_split else "that have no prediction"
    return (
        f"The model is assumed to have been trained on the {format_count(len(training_samples), 'image')} {qualifier}. "
        "They were compared by their pixels, and by their patients, who are known for "
        f"{scored_samples.patient.notna().sum():,} of the scored images. "
        "An image that counts as unleaked may still share an unidentified patient."
    )


def _describe_unmatched(prediction_count: int, scored_indices: pd.Index, samples: pd.DataFrame) -> list[str]:
    """Count the predictions without a sample, and the test samples without a prediction."""
    sentences = []
    unscored_count = prediction_count - len(scored_indices)
    if unscored_count:
        sentences.append(f"Not scored: {format_count(unscored_count, 'prediction')} without a labeled image.")
    missing_count = int(((samples.split == "test") & ~samples.index.isin(scored_indices)).sum())
    if missing_count:
        sentences.append(f"The file has no prediction for {format_count(missing_count, 'image')} of the test split.")
    return sentences


def score_external_predictions(
    csv_path: str,
    dataset: SampleSet,
    training_set: SampleSet | None = None,
    *,
    title: str,
    classes: Sequence[str] = (),
    skip_unreadable: bool = False,
) -> tuple[ExternalMetrics, pd.DataFrame]:
    """Return the metrics of a CSV file, and its predictions with the columns `truth`, `group`, `patient` and `leak`.

    Raises:
        InvalidValueError: If the file has several seeds, or no prediction for an included sample of `dataset`.
    """
    csv_predictions = read_predictions(csv_path, classes)
    if csv_predictions.seed.nunique() > 1:
        raise InvalidValueError(
            f"{csv_path} contains several seeds. Evaluate one at a time, or pool them with endec.compare."
        )
    merged_dataset = _merge_training_set(dataset, training_set)
    samples, _ = load_samples(merged_dataset.table, _IMAGE_SIZE, skip_unreadable=skip_unreadable)
    included_samples = select_included(samples)
    predictions = _align_with_samples(csv_path, csv_predictions, samples[: len(dataset.table)])
    predictions = predictions[predictions.index.isin(included_samples.index)]
    if predictions.empty:
        raise InvalidValueError(f"All images in {csv_path} are unlabeled or excluded.")

    scored_samples = samples.loc[predictions.index]
    true_labels = scored_samples.label
    predictions, class_messages = threshold_probabilities(csv_path, predictions, set(true_labels), classes)
    labels = [*true_labels.unique(), *predictions.label.unique(), *predictions.truth.unique(), *classes]
    is_binary = requires_binary_labels(labels)
    if is_binary:
        true_labels = true_labels.map(partial(to_binary_label, keep_unknown=True))
    dataset_classes = sorted(set(true_labels if is_binary else included_samples.label))
    predictions = normalize_prediction_classes(
        csv_path, predictions, dataset_classes, binary=is_binary, declared_classes=classes
    )
    class_messages += compare_true_labels(csv_path, predictions.truth, true_labels)
    predictions = predictions.drop(columns="seed").assign(
        truth=true_labels, group=scored_samples.group, patient=scored_samples.patient, leak=""
    )

    by_leakage = None
    summary_lines = []
    training_samples = _select_training_samples(included_samples, predictions.index)
    if not training_samples.empty:
        predictions["leak"] = _classify_leakage(scored_samples, training_samples)
        by_leakage = _compute_accuracy_by_leakage(predictions, samples.duplicate_id)
        summary_lines.append(_describe_leakage(by_leakage))
    summary_lines.append(_describe_training_samples(scored_samples, training_samples))
    summary_lines += _describe_unmatched(len(csv_predictions), predictions.index, included_samples)
    if is_binary:
        summary_lines.append("The tumor types count as one class, because the predictions or the labels are binary.")

    metrics = ExternalMetrics(
        title=title,
        is_synthetic=is_phantom_dataset(samples.path),
        classes=sorted(set(true_labels)),
        test=compute_accuracy(predictions),
        by_leakage=by_leakage,
        recall=_compute_recall_by_class(predictions),
        summary_lines=[*summary_lines, *class_messages, *merged_dataset.messages],
    )
    return metrics, predictions
