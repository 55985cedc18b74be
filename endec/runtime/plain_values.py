"""Conversion of arguments to built-in types, which checkpoints load with `weights_only=True`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any


def to_plain_value(value: Any) -> Any:
    """Convert NumPy values, tensors, paths and containers such as a `DictConfig` to built-in types, recursively."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: to_plain_value(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        items = [to_plain_value(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value
