"""Evaluation of a trained model on a labeled dataset, excluding the images that it was trained or validated on."""

import pandas as pd

from endec.data.duplicates.groups import has_label_conflict, load_samples
from endec.data.duplicates.training_fingerprints import MatchLevel, TrainingFingerprints
from endec.data.exclusion import ExclusionReason, exclude_samples, select_included
from endec.data.image_cache import ImageCache
from endec.data.model_fingerprints import load_model_fingerprints
from endec.data.samples import SampleSet
from endec.data.sources.phantom import is_phantom_dataset
from endec.data.split import find_duplicate_rows
from endec.errors import InvalidValueError
from endec.evaluation.evaluation_output import EvaluationOutput
from endec.evaluation.leakage import describe_evaluation
from endec.evaluation.metrics_schema import EvaluationContext, TrainingMatches
from endec.evaluation.prediction_table import match_classes
from endec.evaluation.robustness import measure_robustness
from endec.inference.classifier import Classifier


def load_training_fingerprints(
    classifier: Classifier, training_set: SampleSet | None, *, match_patient_ids: bool, skip_unreadable: bool
) -> TrainingFingerprints:
    """Load the fingerprints beside the model's file, and add those of `training_set` without its test split."""
    fingerprints = TrainingFingerprints.create_unknown()
    if classifier.model.path is not None:
        fingerprints = load_model_fingerprints(classifier.model.path)
    if training_set is not None:
        samples, image_cache = load_samples(training_set.table, classifier.size, skip_unreadable=skip_unreadable)
        training_samples = select_included(samples[samples.split != "test"])
        if training_samples.empty:
            raise InvalidValueError("The dataset of --trained-on has no image outside its test split.")
        declared_fingerprints = TrainingFingerprints.from_samples(training_samples, image_cache)
        fingerprints = fingerprints | declared_fingerprints if len(fingerprints) else declared_fingerprints
    return TrainingFingerprints(fingerprints.contents, match_patient_ids=match_patient_ids)


def _exclude_training_matches(
    samples: pd.DataFrame, image_cache: ImageCache, fingerprints: TrainingFingerprints
) -> tuple[pd.DataFrame, TrainingMatches]:
    """Exclude the samples that match `fingerprints`, and count those that were not excluded before."""
    match_levels = fingerprints.match_samples(samples, image_cache).where(samples.exclusion_reason == "", "")
    matches = TrainingMatches(
        image_count=int((match_levels == MatchLevel.IMAGE).sum()),
        related_count=int((match_levels == MatchLevel.GROUP).sum()),
    )
    return exclude_samples(samples, match_levels != "", ExclusionReason.IN_TRAINING_SET), matches


def evaluate_classifier(
    classifier: Classifier,
    dataset: SampleSet,
    fingerprints: TrainingFingerprints,
    *,
    title: str,
    skip_unreadable: bool,
    with_robustness: bool,
) -> tuple[EvaluationOutput, EvaluationContext]:
    """Predict each unique image of `dataset` that does not match the model's training `fingerprints`.

    Raises:
        InvalidValueError: If a label is unknown to the model, or if every image is excluded.
    """
    labels, classes = match_classes(select_included(dataset.table).label, classifier.classes)
    samples, image_cache = load_samples(dataset.table, classifier.size, skip_unreadable=skip_unreadable)
    samples = samples.assign(label=labels.reindex(samples.index).fillna(samples.label), split="test")

    samples, matches = _exclude_training_matches(samples, image_cache, fingerprints)
    samples = exclude_samples(samples, has_label_conflict(samples), ExclusionReason.LABEL_CONFLICT)
    is_duplicate = samples.index.isin(find_duplicate_rows(samples))
    samples = exclude_samples(samples, is_duplicate, ExclusionReason.EVALUATED_DUPLICATE)

    description = describe_evaluation(fingerprints, matches, samples)
    test_samples = select_included(samples)
    if test_samples.empty:
        raise InvalidValueError(f"No image is left to evaluate. {description}")
    if classifier.model.is_synthetic:
        description += " The model was trained on synthetic data."

    output = EvaluationOutput.from_classifier(classifier, samples, image_cache, classes)
    context = EvaluationContext(
        title=title,
        split_description=description,
        is_synthetic=is_phantom_dataset(test_samples.path),
        messages=[*dataset.messages, *image_cache.summarize_messages(dataset.table)],
        training_matches=matches if len(fingerprints) else None,
        is_overlap_unknown=fingerprints.is_incomplete,
        is_calibrated=classifier.is_calibrated,
    )
    if with_robustness:
        robustness = measure_robustness(classifier, test_samples, image_cache, classes)
        context = context.model_copy(update={"robustness": robustness})
    return output, context
