"""The hyperparameters in checkpoints of releases 0.2.0 and 0.3.0, which also hold values that had no effect."""

from collections.abc import Mapping
from typing import Any

_L2_OPTIMIZERS = ("adam", "adamax", "rmsprop")


def reset_unused_hyperparameters(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the neutral value of each stored hyperparameter that the model did not apply."""
    applies_l2 = hyperparameters["optimizer"] in _L2_OPTIMIZERS
    neutral_values: dict[str, Any] = {}
    if applies_l2:
        neutral_values["weight_decay"] = "auto"
    if not applies_l2 or hyperparameters["architecture"] != "endec":
        neutral_values["l2"] = None
    if hyperparameters.get("outline"):
        neutral_values |= {"label_smoothing": 0.0, "class_weights": None}
    return neutral_values
