"""From files to batches: the samples table, the image cache, groups, splits and the DataModule."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from endec.data.module import ScanDataModule

__all__ = ["ScanDataModule"]


def __getattr__(name: str) -> Any:
    """Import `ScanDataModule` on first use, so that the other modules of this package load without Lightning."""
    if name in __all__:
        return getattr(importlib.import_module("endec.data.module"), name)
    raise AttributeError(f"module 'endec.data' has no attribute {name!r}")


def __dir__() -> list[str]:
    """List the public names, including those that are not imported yet."""
    return __all__
