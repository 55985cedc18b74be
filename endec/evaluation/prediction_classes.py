"""Matching of the class names, indices and probabilities in external predictions with the classes of a dataset."""

from collections.abc import Collection, Iterable, Sequence

import pandas as pd

from endec.data.sources.csv_fields import parse_number
from endec.errors import InvalidValueError, format_item_list
from endec.labels import (
    BINARY_CLASSES,
    NORMAL,
    TUMOR,
    TUMOR_TYPES,
    map_labels_to_classes,
    normalize_class_name,
    to_binary_label,
)
from endec.runtime.text import format_count

SIGMOID_THRESHOLD = 0.5

_MAX_DISPLAYED_LABELS = 10
_BINARY_INDICES = ("0", "1")
_MAX_DISAGREEMENT_FRACTION = 0.5


def _format_labels(labels: Iterable[str]) -> str:
    """Join the first few unique `labels` in alphabetical order."""
    names = sorted(set(labels))
    return ", ".join(names[:_MAX_DISPLAYED_LABELS]) + (", ..." if len(names) > _MAX_DISPLAYED_LABELS else "")


def requires_binary_labels(labels: Sequence[str]) -> bool:
    """Return whether `labels` mixes the binary classes with tumor types, which must then be merged."""
    classes = {normalize_class_name(label) for label in labels}
    return classes.issuperset(BINARY_CLASSES) and not classes.isdisjoint(TUMOR_TYPES)


def threshold_probabilities(
    source_name: str, predictions: pd.DataFrame, true_classes: Collection[str], declared_classes: Sequence[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Convert a `label` column of sigmoid outputs to labels and scores, and return a message that says so.

    The outputs are the probabilities of the second of `declared_classes`, or else of the class 1. Any other
    `predictions` are returned unchanged.

    Raises:
        InvalidValueError: If an output is not a probability, or the classes that the outputs refer to are unknown.
    """
    index_by_class = {name: index for index, name in enumerate(declared_classes)}
    # The reader has replaced outputs of exactly 0 and 1 by their classes.
    probabilities = predictions.label.map(lambda label: index_by_class.get(label, parse_number(label)))
    fractional_labels = set(predictions.label[probabilities % 1 > 0])
    if fractional_labels <= set(true_classes):
        return predictions, []
    invalid_labels = predictions.label[~probabilities.between(0, 1)]
    if not invalid_labels.empty:
        raise InvalidValueError(
            f"{source_name} predicts {_format_labels(invalid_labels)}, but its predictions must be either all classes "
            "or all probabilities from 0 to 1. Apply a sigmoid to logits."
        )

    class_names = declared_classes or _BINARY_INDICES
    if len(class_names) != len(_BINARY_INDICES) or not (declared_classes or set(true_classes) <= set(class_names)):
        raise InvalidValueError(
            f"{source_name} predicts probabilities ({_format_labels(fractional_labels)}), but the true classes are "
            f"{_format_labels(true_classes)}. For sigmoid outputs, name the negative and then the positive class with "
            "--classes. Otherwise write the predicted class, or one column of probabilities for each class."
        )
    negative_class, positive_class = class_names
    labels = (probabilities > SIGMOID_THRESHOLD).map({False: negative_class, True: positive_class})
    scores = {f"p_{negative_class}": 1 - probabilities, f"p_{positive_class}": probabilities}
    message = (
        f"The predictions are sigmoid outputs: a value above {SIGMOID_THRESHOLD} counts as {positive_class}, and any "
        f"other as {negative_class}."
    )
    return predictions.assign(label=labels, **scores), [message]


def normalize_prediction_classes(
    source_name: str,
    predictions: pd.DataFrame,
    classes: Sequence[str],
    *,
    binary: bool,
    declared_classes: Collection[str] = (),
) -> pd.DataFrame:
    """Spell the labels and score columns of `predictions` as in `classes`. `binary` merges the tumor types.

    `declared_classes` are the classes that the model is known to have, besides those of its score columns.

    Raises:
        InvalidValueError: If a predicted label may be another spelling of one of `classes`.
    """
    score_columns = [column for column in predictions.columns if column.startswith("p_")]
    scored_labels = [column.removeprefix("p_") for column in score_columns]
    model_labels = [*scored_labels, *declared_classes]
    true_labels = [label for label in predictions.truth.unique() if label]
    class_by_label = map_labels_to_classes([*predictions.label.unique(), *true_labels, *model_labels], classes)
    class_by_label[""] = ""
    if binary:
        class_by_label = {label: to_binary_label(name, keep_unknown=True) for label, name in class_by_label.items()}

    predictions = predictions.assign(
        label=predictions.label.map(class_by_label), truth=predictions.truth.map(class_by_label)
    )
    model_classes = {class_by_label[label] for label in model_labels}
    _check_predicted_classes(source_name, set(predictions.label), set(classes), model_classes)
    # The scores of labels that map to one class are summed.
    normalized_columns = [f"p_{class_by_label[label]}" for label in scored_labels]
    scores = predictions[score_columns].T.groupby(normalized_columns).sum().T
    return predictions.drop(columns=score_columns).join(scores)


def _are_distinct_classes(first_class: str, second_class: str) -> bool:
    """Return whether two different names are canonical classes that exclude each other."""
    names = {first_class, second_class}
    return names <= {NORMAL, *TUMOR_TYPES} or names == {NORMAL, TUMOR}


def _check_predicted_classes(
    source_name: str, predicted_classes: set[str], true_classes: set[str], model_classes: set[str]
) -> None:
    """Raise `InvalidValueError` for a predicted class that is neither a true class nor certainly another class."""
    unaccounted_classes = true_classes - predicted_classes - model_classes
    unknown_classes = [
        name
        for name in predicted_classes - true_classes
        if not (name in model_classes or normalize_class_name(name))
        or not all(_are_distinct_classes(name, true_class) for true_class in unaccounted_classes)
    ]
    if unknown_classes:
        raise InvalidValueError(
            f"{source_name} predicts {_format_labels(unknown_classes)}, but the true classes are "
            f"{_format_labels(true_classes)}. Spell the predictions like the true classes. If they are class indices, "
            "list the names in that order with --classes. If they are further classes, list all classes there."
        )


def compare_true_labels(source_name: str, file_labels: pd.Series, dataset_labels: pd.Series) -> list[str]:
    """Return a message if the true labels of a predictions file differ from the dataset's for some images.

    Raises:
        InvalidValueError: If they differ for most images of a class, so that the file names its classes differently.
    """
    is_labeled = file_labels != ""
    is_different = is_labeled & (file_labels != dataset_labels)
    if not is_different.any():
        return []
    is_systematic = is_different.groupby(file_labels).transform("mean") > _MAX_DISAGREEMENT_FRACTION
    # One corrected label in a class of one image is no evidence of another class order.
    conflicts = is_different & is_systematic
    if conflicts.sum() > 1:
        pair_counts = pd.DataFrame({"file": file_labels, "dataset": dataset_labels})[conflicts].value_counts()
        raise InvalidValueError(
            f"The true labels in {source_name} contradict those of the dataset. If the file numbers its classes, list "
            "their names in index order with --classes."
            + format_item_list(
                f"{file_label} in the file is {dataset_label} in the dataset ({format_count(count, 'image')})"
                for file_label, dataset_label, count in pair_counts.reset_index().itertuples(index=False)
            )
        )
    return [
        f"The file's true label differs from the dataset's for {format_count(is_different.sum(), 'image')}. "
        "The dataset's is used."
    ]
