"""Parsing of a list of class names, which the commands and their Python functions accept in the same forms."""

from collections.abc import Iterable, Mapping, Set

from endec.errors import InvalidValueError


def parse_class_names(classes: str | Iterable[object]) -> list[str]:
    """Return the names in a comma-separated string or a sequence, or raise `InvalidValueError` if they are invalid."""
    if isinstance(classes, str):
        classes = classes.split(",")
    # The order of a set is arbitrary, and that of Keras's `class_indices` need not be the order of the indices.
    if isinstance(classes, Set | Mapping) or not isinstance(classes, Iterable):
        raise InvalidValueError(f"classes must be a list of names in index order, got {type(classes).__name__}.")
    names = [str(name).strip() for name in classes]
    if "" in names:
        raise InvalidValueError(f"classes contains an empty name: {','.join(names)}.")
    return names
