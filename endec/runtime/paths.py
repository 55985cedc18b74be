"""Normalization of the paths that users pass."""

import os


def to_absolute_path(path: str | os.PathLike[str]) -> str:
    """Expand `~` and make `path` absolute, without resolving symbolic links."""
    return os.path.abspath(os.path.expanduser(path))
