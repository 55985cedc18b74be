"""Validation of the arguments of `ScanDataModule` by the rules of the training config."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Any

from endec.config import Config, DataConfig, validate_config
from endec.data.augment import PAPER_AUGMENTATION, AugmentationPipeline
from endec.data.sources.dataset_loading import SOURCES
from endec.errors import EndecError, InvalidValueError, validate_choice
from endec.runtime.argument_names import use_argument_names
from endec.runtime.plain_values import to_plain_value

_BOOLEAN_SETTINGS = ("floats", "masks", "binary")
SETTING_NAMES = (*DataConfig.model_fields, *_BOOLEAN_SETTINGS, "augment", "seed", "fold")
# These settings affect only the loaders. All others determine the samples and their split.
LOADER_SETTINGS = ("batch_size", "workers", "augment", "floats", "masks", "seed")

_ARGUMENT_BY_CONFIG_KEY = {
    **{f"data.{name}": name for name in DataConfig.model_fields},
    "model.outline": "masks",
}
_DATA_GROUP_OVERRIDE = re.compile(r"(?<![\w./\\-])data=(?=\w)")
_MIN_FOLD_COUNT = 2


@contextlib.contextmanager
def use_data_argument_names() -> Iterator[None]:
    """Make an `EndecError` from the block name the arguments of `ScanDataModule` in place of config keys."""
    with use_argument_names(_ARGUMENT_BY_CONFIG_KEY):
        try:
            yield
        except EndecError as error:
            # Each config of the `data` group sets only `data.source`.
            error.args = (_DATA_GROUP_OVERRIDE.sub("data.source=", str(error)),)
            raise


@use_data_argument_names()
def validate_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Validate a value for each of `SETTING_NAMES`, and return the normalized values with their `config`."""
    augment = _to_augmentation_pipeline(settings["augment"])
    values = {name: to_plain_value(value) for name, value in settings.items() if name != "augment"}
    for name in _BOOLEAN_SETTINGS:
        if not isinstance(values[name], bool):
            raise InvalidValueError(f"{name} must be True or False, got {values[name]!r}.")
    _validate_fold(values["fold"])
    validate_choice("data.source", values["source"], SOURCES)
    data_values = {name: values[name] for name in DataConfig.model_fields}
    sections = {
        "data": {name: list(value) if isinstance(value, tuple) else value for name, value in data_values.items()},
        "augment": augment.config.to_dict() if augment else {},
        "model": {"outline": values["masks"]},
        "seed": values["seed"],
    }
    config = validate_config(Config, sections).data
    # Lists become tuples, because a change in place would bypass the validation.
    normalized_values = {name: tuple(value) if isinstance(value, list) else value for name, value in config}
    return {**values, **normalized_values, "augment": augment, "config": config}


def _validate_fold(fold: Any) -> None:
    """Raise `InvalidValueError` unless `fold` is None or a valid pair of a fold index and a fold count."""
    match fold:
        case None:
            return
        case [int(index), int(count)] if 0 <= index < count and count >= _MIN_FOLD_COUNT:
            return
    raise InvalidValueError(
        f"fold must be (index, count) with 0 <= index < count and count >= {_MIN_FOLD_COUNT}, got {fold!r}."
    )


def _to_augmentation_pipeline(augment: Any) -> AugmentationPipeline | None:
    """Convert the `augment` argument of `ScanDataModule` to a pipeline, or to None for no augmentation."""
    if augment is None or isinstance(augment, AugmentationPipeline):
        return augment
    if augment == "paper":
        return AugmentationPipeline(**PAPER_AUGMENTATION)
    return AugmentationPipeline(augment)
