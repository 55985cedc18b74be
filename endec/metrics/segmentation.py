"""Overlap between predicted and target masks."""

from typing import Any


def compute_dice(predicted_mask: Any, target_mask: Any, axes: tuple[int, ...] | None = None) -> Any:
    """Compute the Dice coefficient of two boolean arrays or tensors over `axes`, by default over all of them.

    The result is NaN if both masks are empty. torchmetrics is not used, because it would round the float64 results
    for arrays to float32.
    """
    intersection = (predicted_mask & target_mask).sum(axes)
    return 2 * intersection / (predicted_mask.sum(axes) + target_mask.sum(axes))
