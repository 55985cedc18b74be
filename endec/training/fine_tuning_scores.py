"""The validation scores of a run's `init` model, beside those of the model that was trained from it."""

import logging
from collections.abc import Sequence
from pathlib import Path

from endec.data.prepared_data import PreparedData
from endec.evaluation.metrics_schema import EvaluationContext, FineTuningMetrics, ValidationScores
from endec.evaluation.volume_table import predict_slices_and_volumes
from endec.inference.classifier import Classifier
from endec.io.atomic_write import write_json
from endec.labels import NORMAL, map_labels_to_classes, to_binary_label
from endec.training.run_directory import CHECKPOINT_DIRECTORY_NAME

logger = logging.getLogger(__name__)

# Stored when training starts, so that the run can resume without its `init` model.
_RELATIVE_PATH = Path(CHECKPOINT_DIRECTORY_NAME, "init_scores.json")
_FORMAT_BY_SCORE = {"accuracy": ".1%", "dice": ".3f"}
_OTHER_CLASSES_MESSAGE = "The initial model (init) has other classes, so it has no validation accuracy to compare with."


class _InitialScores(ValidationScores):
    """The contents of init_scores.json."""

    is_binary: bool


def _score_validation_split(classifier: Classifier, data: PreparedData, *, is_binary: bool) -> ValidationScores:
    """Score `classifier` on the validation images, by class or, if `is_binary`, as tumor against normal."""
    samples = data.samples.iloc[data.get_validation_indices()]
    predictions, _ = predict_slices_and_volumes(classifier, data.samples, samples, data.image_cache, classifier.classes)
    class_by_label = map_labels_to_classes(data.classes, classifier.classes)
    true_labels = samples.label.map(class_by_label)
    accuracy = None
    if is_binary:
        accuracy = (predictions.label.map(to_binary_label) == true_labels.map(to_binary_label)).mean()
    elif set(class_by_label.values()) <= set(classifier.classes):
        accuracy = (predictions.label == true_labels).mean()
    dice = predictions.dice.mean() if "dice" in predictions else None
    return ValidationScores(count=len(samples), accuracy=accuracy, dice=dice)


def _format_score_name(name: str, *, is_binary: bool) -> str:
    """Format the name of a field of `ValidationScores` for a sentence."""
    if name == "dice":
        return "mean Dice"
    return "accuracy of tumor against normal" if is_binary else "accuracy"


def save_initial_scores(run_directory: Path, classifier: Classifier, data: PreparedData) -> None:
    """Score the `init` model on the validation split, and log and store its scores.

    A model that lacks some of the run's classes is scored as tumor against normal, if both have the class `normal`.
    """
    classes = set(map_labels_to_classes(data.classes, classifier.classes).values())
    is_binary = not classes <= set(classifier.classes) and NORMAL in classes & set(classifier.classes)
    scores = _score_validation_split(classifier, data, is_binary=is_binary).to_dict()
    write_json(run_directory / _RELATIVE_PATH, scores | {"is_binary": is_binary})
    formatted_scores = [
        f"{_format_score_name(name, is_binary=is_binary)} {scores[name]:{number_format}}"
        for name, number_format in _FORMAT_BY_SCORE.items()
        if scores[name] is not None
    ]
    if formatted_scores:
        logger.info("The initial model (init) on the validation split: %s", ", ".join(formatted_scores))
    else:
        logger.info(_OTHER_CLASSES_MESSAGE)


def _format_comparison(metrics: FineTuningMetrics) -> list[str]:
    """Format the change of each score that both models have, and a warning if one of them fell."""
    changes = []
    lower_score_names = []
    for name, number_format in _FORMAT_BY_SCORE.items():
        initial_score = getattr(metrics.initial, name)
        trained_score = getattr(metrics.trained, name)
        if initial_score is None or trained_score is None:
            continue
        score_name = _format_score_name(name, is_binary=metrics.is_binary)
        initial_text = format(initial_score, number_format)
        trained_text = format(trained_score, number_format)
        changes.append(f"{score_name} {initial_text} before and {trained_text} after")
        if trained_score < initial_score and trained_text != initial_text:
            lower_score_names.append(score_name)

    messages = [_OTHER_CLASSES_MESSAGE] if metrics.initial.accuracy is None else []
    if changes:
        messages.append(f"Fine-tuning, on the {metrics.initial.count:,} validation images: {'; '.join(changes)}.")
    if lower_score_names:
        messages.append(
            f"Training made the model worse in {' and '.join(lower_score_names)}. Consider keeping the initial model "
            "(init), or train with a lower optimizer.lr or on more data."
        )
    return messages


def _add_comparison(context: EvaluationContext, metrics: FineTuningMetrics) -> EvaluationContext:
    """Return a copy of `context` with `metrics`, and with their description before its other messages."""
    messages = [*_format_comparison(metrics), *context.messages]
    return context.model_copy(update={"fine_tuning": metrics, "messages": messages})


def add_fine_tuning_scores(
    context: EvaluationContext, run_directory: Path, classifier: Classifier, data: PreparedData
) -> EvaluationContext:
    """Add the scores of the `init` model and of the trained `classifier` to `context`, if the run stored the former."""
    path = run_directory / _RELATIVE_PATH
    if not path.exists():
        return context
    stored_scores = _InitialScores.model_validate_json(path.read_bytes())
    metrics = FineTuningMetrics(
        is_binary=stored_scores.is_binary,
        initial=ValidationScores.model_validate(stored_scores.to_dict()),
        trained=_score_validation_split(classifier, data, is_binary=stored_scores.is_binary),
    )
    return _add_comparison(context, metrics)


def _average_scores(fold_scores: Sequence[ValidationScores]) -> ValidationScores:
    """Average each score over the folds that have it, weighted by their image counts."""
    averages: dict[str, float | None] = {}
    for name in _FORMAT_BY_SCORE:
        scored_folds = [scores for scores in fold_scores if getattr(scores, name) is not None]
        weighted_sum = sum(getattr(scores, name) * scores.count for scores in scored_folds)
        averages[name] = weighted_sum / sum(scores.count for scores in scored_folds) if scored_folds else None
    return ValidationScores(count=sum(scores.count for scores in fold_scores), **averages)


def pool_fine_tuning_scores(context: EvaluationContext, folds: Sequence[EvaluationContext]) -> EvaluationContext:
    """Add the fine-tuning scores of `folds` to the pooled `context`, if they have any."""
    fold_metrics = [fold.fine_tuning for fold in folds if fold.fine_tuning]
    if not fold_metrics:
        return context
    metrics = FineTuningMetrics(
        is_binary=fold_metrics[0].is_binary,
        initial=_average_scores([fold.initial for fold in fold_metrics]),
        trained=_average_scores([fold.trained for fold in fold_metrics]),
    )
    return _add_comparison(context, metrics)
