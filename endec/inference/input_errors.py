"""The errors of the `Classifier` methods that return no table, and so cannot report an unreadable input in a row."""

import os

import numpy as np

from endec.errors import InvalidValueError, MissingFileError
from endec.inference.inputs import InputSlice
from endec.io.files import SERIES_SUFFIX


def _is_missing_path(path: str) -> bool:
    """Return whether `path`, the name of an input, is a file system path that does not exist."""
    if not os.path.isabs(path):  # The input is an array.
        return False
    try:
        os.stat(path.removesuffix(SERIES_SUFFIX))
    except OSError as error:
        return isinstance(error, FileNotFoundError)  # A path into a zip raises `NotADirectoryError`.
    return False


def require_pixels(source: InputSlice) -> np.ndarray:
    """Return the pixels of `source`, or raise `MissingFileError` or `InvalidValueError` if it could not be read."""
    if source.pixels is not None:
        return source.pixels
    if _is_missing_path(source.path):
        raise MissingFileError(f"{source.path} does not exist.")
    raise InvalidValueError(f"{source.path}: {source.error_message}")
