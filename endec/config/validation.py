"""Validation of values against the schema, with errors that name the key and, for an unknown one, the closest."""

from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from pydantic import BaseModel, ValidationError

from endec.errors import InvalidValueError

_MAX_KEY_DEPTH = 2  # Below `section.key`, pydantic's error locations name union members and list indices.
_INTERNAL_FIELDS = ("format", "passed_in_python")
_SAME_SECTION_BONUS = 0.25  # A key of another section is suggested only if its name is this much more similar.
_SAME_WORD_BONUS = 0.3
_SAME_PREFIX_BONUS = 0.2
_PREFIX_LENGTH = 2


def list_keys(schema: type[BaseModel], prefix: str = "") -> list[str]:
    """List the dotted keys that `schema` declares, after `prefix`, without the names of its sections."""
    keys = []
    for name, field in schema.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys += list_keys(type(field.default), f"{prefix}{name}.")
        elif name not in _INTERNAL_FIELDS:
            keys.append(prefix + (field.alias or name))
    return keys


def _split_key(key: str) -> tuple[str, str]:
    """Split a dotted `key` into its section and its name, without a leading `+`."""
    section, _, name = key.lstrip("+").rpartition(".")
    return section, name


def _compute_key_similarity(key: str, valid_key: str) -> float:
    """Score the similarity of two dotted keys, mainly by their last components."""
    section, name = _split_key(key)
    valid_section, valid_name = _split_key(valid_key)
    similarity = SequenceMatcher(None, name, valid_name).ratio()
    if valid_name == "".join(word[:1] for word in name.split("_")):  # As `lr` for `learning_rate`.
        similarity = 1.0
    if name[:_PREFIX_LENGTH] == valid_name[:_PREFIX_LENGTH]:
        similarity += _SAME_PREFIX_BONUS
    if name.rpartition("_")[2] == valid_name.rpartition("_")[2]:  # As `epochs` and `max_epochs`.
        similarity += _SAME_WORD_BONUS
    return similarity + _SAME_SECTION_BONUS * SequenceMatcher(None, section, valid_section).ratio()


def format_unknown_key(key: str, valid_keys: Sequence[str]) -> str:
    """Format the error for `key`, with the closest of `valid_keys` and the valid keys of its own section."""
    closest_key = max(valid_keys, key=lambda valid_key: _compute_key_similarity(key, valid_key))
    message = f"Unknown config key {key}. The closest valid key is {closest_key}."
    section, _ = _split_key(key)
    declared_keys = [_split_key(valid_key) for valid_key in valid_keys if not valid_key.startswith("+")]
    names = sorted({name for valid_section, name in declared_keys if valid_section == section})
    if section and names:
        return f"{message} The {section} section has: {', '.join(names)}."
    return f"{message} List all keys with --cfg."


def validate_config[S: BaseModel](schema: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """Validate `values` against `schema`, or raise `EndecError` for the first invalid key, shown after `prefix`."""
    try:
        return schema.model_validate(dict(values))
    except ValidationError as error:
        details = error.errors()[0]
    key = prefix + ".".join(str(component) for component in details["loc"][:_MAX_KEY_DEPTH])
    if details["type"] == "value_error":
        raise InvalidValueError(str(details["ctx"]["error"]))
    if details["type"] == "extra_forbidden":
        raise InvalidValueError(format_unknown_key(key, list_keys(schema, prefix)))
    raise InvalidValueError(f"{key} {details['msg'].removeprefix('Input ')}, got {details['input']!r}.")
