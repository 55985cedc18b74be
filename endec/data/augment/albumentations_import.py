"""The only import of albumentations, which otherwise queries PyPI for its latest version when it is imported."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

__all__ = ["A"]

_UPDATE_CHECK_VARIABLE = "NO_ALBUMENTATIONS_UPDATE"


@contextmanager
def _disable_update_check() -> Iterator[None]:
    """Set the environment variable that disables the version check, and restore it on exit."""
    previous_value = os.environ.get(_UPDATE_CHECK_VARIABLE)
    os.environ[_UPDATE_CHECK_VARIABLE] = "1"
    try:
        yield
    finally:
        if previous_value is None:
            del os.environ[_UPDATE_CHECK_VARIABLE]
        else:
            os.environ[_UPDATE_CHECK_VARIABLE] = previous_value


with _disable_update_check():
    import albumentations as A
