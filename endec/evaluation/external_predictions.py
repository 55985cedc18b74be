"""Reading of a CSV file of predictions, written by endec or by any other framework."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from endec.data.sources.csv_fields import (
    is_missing,
    normalize_column_name,
    parse_identifier,
    parse_number,
    parse_slice_index,
)
from endec.data.sources.csv_table import CsvTable, read_csv_table
from endec.data.sources.manifest_columns import GROUP_ALIASES, LABEL_ALIASES, PATH_ALIASES, PATIENT_ALIASES
from endec.errors import InvalidValueError
from endec.evaluation.prediction_matching import check_unique_predictions
from endec.inference.prediction import Status
from endec.io.patient_keys import normalize_patient_id
from endec.labels import map_labels_to_classes, normalize_class_name


def _expand_column_names(*prefixes: str) -> list[str]:
    """Combine each prefix with the usual suffixes of a class column, in order of preference."""
    suffixes = ("label", "class", "", "name", "index", "idx")
    return [prefix + suffix for prefix, suffix in itertools.product(prefixes, suffixes)]


_PREDICTED_ALIASES = [
    *_expand_column_names("prediction", "predicted", "pred"),
    *("predictions", "preds", "ypred", "yhat", "top1"),
]
_TRUE_LABEL_ALIASES = [*_expand_column_names("truth", "true", "actual", "groundtruth", "gt"), "ytrue"]
_ALIASES_BY_ROLE = {
    "path": PATH_ALIASES,
    "slice": ["slice"],
    "predicted": _PREDICTED_ALIASES,
    "truth": _TRUE_LABEL_ALIASES,
    "label": LABEL_ALIASES,  # The predicted label, or the true one if another column has the prediction.
    "group": GROUP_ALIASES,
    "patient": PATIENT_ALIASES,
    "seed": ["seed", "run"],
    "status": ["status"],
}
_CLASS_ROLES = ("predicted", "truth", "label")
_IDENTIFIER_ROLES = ("group", "patient")
_DETECTION_COLUMNS = ("tumor_probability", "detection_status")  # In endec's own tables, the first is no class score.
_SCORE_COLUMN_PATTERN = re.compile(
    r"(?:p|prob|proba|probability|score|logit)[_ :.-](.+)|(.+)[_ ](?:prob|probability|score)", re.IGNORECASE
)
_CLASS_INDEX_PATTERN = re.compile(r"(\d+)(?:[.,]0+)?")


def _parse_class_name(field: str, classes: Sequence[str]) -> str:
    """Return the entry of `classes` that `field` indexes, or `field` itself if it is no index or there are none."""
    match = _CLASS_INDEX_PATTERN.fullmatch(field)
    if not classes or not match:
        return field
    class_index = int(match[1])
    if class_index >= len(classes):
        raise ValueError(f"there is no class {field} among the {len(classes)} classes given, whose indices start at 0")
    return classes[class_index]


def _find_score_columns(csv_table: CsvTable, role_columns: Mapping[str, int], classes: Sequence[str]) -> dict[str, int]:
    """Return the column index of each class's score, or an empty dict if fewer than two classes have one.

    Columns such as `p_glioma` are preferred, then numeric columns named after classes. In a file without labels, all
    numeric columns are scores.
    """
    ignored_names = _DETECTION_COLUMNS if set(_DETECTION_COLUMNS) <= set(csv_table.header) else ()
    numeric_columns = {}
    for column_index, name in enumerate(csv_table.header):
        if not name or name in ignored_names or column_index in role_columns.values():
            continue
        if any(math.isfinite(parse_number(field)) for field in csv_table.get_column(column_index)):
            numeric_columns[name] = column_index

    labels: set[str] = set()
    for role in role_columns.keys() & _CLASS_ROLES:
        labels.update(csv_table.get_column(role_columns[role]))
    class_keys = {normalize_column_name(name) for name in [*labels, *classes]}

    pattern_columns = {}
    class_name_columns = {}
    for name, column_index in numeric_columns.items():
        match = _SCORE_COLUMN_PATTERN.fullmatch(name)
        if match:
            pattern_columns[match[1] or match[2]] = column_index
        if normalize_class_name(name) or normalize_column_name(name) in class_keys:
            class_name_columns[name] = column_index

    candidates = [pattern_columns, class_name_columns]
    if not labels:
        candidates.append(numeric_columns)
    score_columns = next((columns for columns in candidates if len(columns) > 1), {})
    class_score_names = [name for name in pattern_columns if normalize_class_name(name) or name in labels]
    if class_score_names and not score_columns and not role_columns.keys() & {"predicted", "truth", "status"}:
        # If `label` were the true label, reading it as the prediction would give an accuracy of 100%.
        raise InvalidValueError(
            f"{csv_table.path} has the probability of only one class, {class_score_names[0]}, and no `prediction` "
            "column. Give that name to the column with the predicted class, or to the sigmoid output."
        )
    return score_columns


def _parse_row(
    row: list[str],
    *,
    header: Sequence[str],
    role_columns: Mapping[str, int],
    score_columns: Mapping[str, int],
    classes: Sequence[str],
) -> dict[str, Any] | None:
    """Parse one row, or return None if its status is `error`. An invalid field raises ValueError."""
    fields = dict.fromkeys(_ALIASES_BY_ROLE, "") | {role: row[index] for role, index in role_columns.items()}
    if fields["status"] == Status.ERROR:
        return None
    for role in ("path", *_CLASS_ROLES):
        if role in role_columns and is_missing(fields[role]):
            raise ValueError(f"`{header[role_columns[role]]}` has no value")
    scores = {_parse_class_name(name, classes): parse_number(row[index]) for name, index in score_columns.items()}
    if not all(map(math.isfinite, scores.values())):
        raise ValueError("a probability is not a number")
    return {
        "path": fields["path"],
        "slice": parse_slice_index(fields["slice"]),
        **{role: _parse_class_name(fields[role], classes) for role in _CLASS_ROLES},
        **{role: normalize_patient_id(parse_identifier(fields[role])) for role in _IDENTIFIER_ROLES},
        "seed": parse_identifier(fields["seed"]).casefold(),
        "top_class": max(scores, key=scores.__getitem__, default=""),
        **{f"p_{name}": score for name, score in scores.items()},
    }


def _has_equal_classes(first_labels: pd.Series, second_labels: pd.Series) -> bool:
    """Return whether two columns name the same class in every row, regardless of spelling."""
    class_by_label = map_labels_to_classes([*first_labels.unique(), *second_labels.unique()])
    return bool((first_labels.map(class_by_label) == second_labels.map(class_by_label)).all())


def _resolve_label_columns(table: pd.DataFrame, roles: set[str]) -> pd.DataFrame:
    """Put the predicted label in `label` and the true one in `truth`, given the `roles` that the file has."""
    has_scores = any(column.startswith("p_") for column in table.columns)
    if "predicted" in roles:
        predicted_labels = table.predicted
        true_labels = table.truth if "truth" in roles else table.label
    elif has_scores and not roles & {"truth", "status"}:
        # Beside scores, `label` is the true label, unless the file has `truth` or is endec's own, which has `status`.
        predicted_labels = table.top_class
        true_labels = table.label
        if _has_equal_classes(table.label, table.top_class):
            true_labels = table.truth  # Empty, since `label` only repeats the class with the highest score.
    else:
        predicted_labels = table.label if "label" in roles else table.top_class
        true_labels = table.truth
    return table.assign(label=predicted_labels, truth=true_labels).drop(columns=["predicted", "top_class"])


def read_predictions(path: str, classes: Sequence[str] = ()) -> pd.DataFrame:
    """Read a CSV file of predictions, without the rows that `endec.predict` writes for unreadable files.

    Args:
        path: The CSV file.
        classes: The class names in index order, for a file that numbers them from 0.

    Returns:
        The columns `path`, `slice`, `label`, `truth`, `group`, `patient` and `seed`, and `p_<class>` if the file has
        scores. A text column that the file lacks holds empty strings.

    Raises:
        InvalidValueError: If the file has no predictions, an invalid row, or several predictions for one image
            and seed.
    """
    label_aliases = [*_PREDICTED_ALIASES, *LABEL_ALIASES]
    csv_table = read_csv_table(path, PATH_ALIASES, label_aliases, "the columns `path` and `prediction`")
    role_columns = csv_table.find_columns(_ALIASES_BY_ROLE)
    score_columns = _find_score_columns(csv_table, role_columns, classes)
    if not score_columns and not role_columns.keys() & {"predicted", "label"}:
        raise InvalidValueError(
            f"{path} has no `prediction` column, and no column of probabilities for each class. "
            f"Its columns are {', '.join(csv_table.header)}."
        )

    parse_row = partial(
        _parse_row, header=csv_table.header, role_columns=role_columns, score_columns=score_columns, classes=classes
    )
    rows = [row for row in csv_table.parse_rows(parse_row) if row is not None]
    if not rows:
        raise InvalidValueError(f"{path} contains only errors.")
    table = _resolve_label_columns(pd.DataFrame(rows).astype({"slice": "Int64"}), set(role_columns))
    check_unique_predictions(path, table)
    return table
