"""Validation and conversion of the arguments of `endec.evaluate.evaluate`."""

import contextlib
import difflib
import inspect
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from endec.errors import EndecError, InvalidValueError
from endec.evaluation.result import Result
from endec.inference.classifier import Classifier
from endec.inference.loading import open_model
from endec.runtime.class_lists import parse_class_names
from endec.runtime.paths import to_absolute_path

DATAFRAME_NAME = "The predictions DataFrame"

_LOAD_OPTION_NAMES = ("device", *list(inspect.signature(open_model).parameters)[1:])


def validate_path(argument_name: str, value: object) -> None:
    """Raise `InvalidValueError` unless `value` is a path."""
    if not isinstance(value, str | os.PathLike):
        raise InvalidValueError(f"{argument_name} must be a path, got {type(value).__name__}.")


def parse_load_options(options: Mapping[str, Any], argument_names: Iterable[str]) -> dict[str, Any]:
    """Return the `options` of `Classifier.load` that are set, with `classes` as a list of names.

    Raises:
        InvalidValueError: If an option is unknown. The message suggests a similar one, or one of `argument_names`.
    """
    valid_names = [*argument_names, *_LOAD_OPTION_NAMES]
    for name in options:
        if name not in _LOAD_OPTION_NAMES:
            similar_names = difflib.get_close_matches(name, valid_names, n=1)
            hint = f"Did you mean `{similar_names[0]}`?" if similar_names else f"It takes {', '.join(valid_names)}."
            raise InvalidValueError(f"evaluate() has no argument `{name}`. {hint}")
    load_options = {name: value for name, value in options.items() if value is not None}
    if not load_options.get("allow_import"):
        load_options.pop("allow_import", None)
    if "classes" in load_options:
        load_options["classes"] = parse_class_names(load_options["classes"])
    return load_options


def reject_unused_options(option_names: Collection[str], reason: str) -> None:
    """Raise `InvalidValueError` if there are any `option_names`, which have no effect for `reason`."""
    if option_names:
        raise InvalidValueError(f"{', '.join(option_names)} would have no effect, because {reason}.")


def resolve_classifier(model: Any, load_options: Mapping[str, Any]) -> Classifier:
    """Return the classifier that the `model` argument denotes."""
    if isinstance(model, Result):
        if not load_options:
            return model.classifier
        model = model.classifier.model
    if isinstance(model, Classifier):
        reject_unused_options(load_options, "the model is a Classifier that is already loaded")
        return model
    return Classifier.load(model, **load_options)


@contextlib.contextmanager
def open_predictions(predictions: str | os.PathLike[str] | pd.DataFrame) -> Iterator[str]:
    """Yield the path of a CSV file with `predictions`, so that a DataFrame is parsed by the same rules as a file."""
    if not isinstance(predictions, pd.DataFrame):
        validate_path("predictions, unless it is a DataFrame,", predictions)
        yield to_absolute_path(predictions)
        return
    with tempfile.TemporaryDirectory() as directory:
        csv_path = os.path.join(directory, "predictions.csv")
        has_index_column = (
            any(predictions.index.names) and predictions.columns.intersection(predictions.index.names).empty
        )
        predictions.to_csv(csv_path, index=has_index_column)
        try:
            yield csv_path
        except EndecError as error:
            error.args = (str(error).replace(csv_path, DATAFRAME_NAME),)
            raise
