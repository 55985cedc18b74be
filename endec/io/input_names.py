"""Names for inputs and their slices in tables, reports and output paths."""

import contextlib
import numbers
import os
from collections.abc import Sequence

from endec.errors import EndecError
from endec.io import files


def format_slice_name(path: str, slice_index: object) -> str:
    """Append `slice_index` to `path` if it is an integer; 2D images have None or NA instead."""
    if isinstance(slice_index, numbers.Integral):
        return f"{path} slice {slice_index}"
    return path


def find_common_directory(roots: Sequence[str]) -> str:
    """Return the deepest directory that contains the files, directories and archives in `roots`."""
    directories = []
    for root in roots:
        with contextlib.suppress(EndecError):  # a corrupt archive
            directories.append(root if files.is_directory(root) else os.path.dirname(root))
    if not directories:
        directories = [os.path.dirname(root) for root in roots]
    try:
        return os.path.commonpath(directories)
    except ValueError:  # the roots are on different drives
        return ""


def get_relative_name(path: str, directory: str) -> str:
    """Return `path` relative to `directory` with forward slashes, or its base name for a series that is `directory`."""
    relative_path = os.path.basename(path) if path == directory else path.removeprefix(directory)
    without_drive_colon = relative_path.replace(":" + os.sep, os.sep)
    return "/".join(component for component in without_drive_colon.split(os.sep) if component)
