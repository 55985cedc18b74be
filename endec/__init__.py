"""Brain MRI classification and segmentation. Research software, not a medical device."""

import importlib
from typing import TYPE_CHECKING, Any

from endec.errors import EndecError

if TYPE_CHECKING:
    from endec.data.module import ScanDataModule
    from endec.inference.classifier import Classifier
    from endec.models import EnDeC

__all__ = ["Classifier", "EnDeC", "EndecError", "ScanDataModule", "__version__"]
__version__ = "0.3.0"

_LAZY_EXPORTS = {
    "Classifier": "endec.inference.classifier",
    "EnDeC": "endec.models",
    "ScanDataModule": "endec.data.module",
}


def __getattr__(name: str) -> Any:
    """Import a public class, or `endec.models`, on first use, as torch takes a second to import."""
    if name == "models":
        return importlib.import_module("endec.models")
    if name in _LAZY_EXPORTS:
        return getattr(importlib.import_module(_LAZY_EXPORTS[name]), name)
    raise AttributeError(f"module 'endec' has no attribute {name!r}")


def __dir__() -> list[str]:
    """List the public names, including those that are not imported yet."""
    return sorted([*__all__, "models"])
