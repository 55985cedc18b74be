"""The parts of a dataset path: its stem, its directories and the split that they name."""

import os
import re

from endec.labels import normalize_split_name

_EXTENSION_PATTERN = re.compile(r"\.[A-Za-z][A-Za-z0-9]{0,4}(?:\.gz)?$")


def get_stem(path: str) -> str:
    """Return the file name without its extension, treating `.nii.gz` as one extension."""
    return _EXTENSION_PATTERN.sub("", os.path.basename(path))


def get_directory_names(path: str, root: str) -> list[str]:
    """Return the names of the directories between `root` and the file `path`, outermost first."""
    return path.removeprefix(root).split(os.sep)[:-1]


def infer_split_from_path(path: str, root: str) -> str:
    """Return the split that the stem names (`train.csv`), else a directory (`train/_classes.csv`), else ""."""
    for name in (get_stem(path), *reversed(get_directory_names(path, root))):
        split = normalize_split_name(name)
        if split:
            return split
    return ""
