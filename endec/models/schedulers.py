"""The learning-rate schedulers by name."""

from collections.abc import Callable, Mapping
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from endec.runtime import imports

# Keras's ReduceLROnPlateau(factor=0.5, patience=5). torch counts one epoch fewer.
_KERAS_PLATEAU_OPTIONS: dict[str, Any] = {
    "factor": 0.5,
    "patience": 4,
    "threshold": 1e-4,
    "threshold_mode": "abs",
    "eps": 0,
}
# Not exactly a tenth, because torch divides by zero when the warmup lasts exactly one step.
_WARMUP_FRACTION = 0.1001


def create_plateau_scheduler(optimizer: Optimizer, **options: Any) -> ReduceLROnPlateau:
    """Create the paper's scheduler, which halves the learning rate after five epochs without improvement."""
    return ReduceLROnPlateau(optimizer, **_KERAS_PLATEAU_OPTIONS | options)


def create_constant_scheduler(optimizer: Optimizer) -> None:
    """Return None, as a constant learning rate needs no scheduler."""


def create_one_cycle_scheduler(optimizer: Optimizer, step_count: int, **options: Any) -> LRScheduler:
    """Create a one-cycle scheduler whose peak is the optimizer's learning rate."""
    options = {"cycle_momentum": False, **options}
    return OneCycleLR(optimizer, optimizer.param_groups[0]["lr"], step_count, **options)


def create_linear_scheduler(optimizer: Optimizer, step_count: int, **options: Any) -> LRScheduler:
    """Create a scheduler with a linear warmup over a tenth of the steps, and a linear decay."""
    options = {"pct_start": _WARMUP_FRACTION, "anneal_strategy": "linear", **options}
    return create_one_cycle_scheduler(optimizer, step_count, **options)


def create_cosine_scheduler(optimizer: Optimizer, step_count: int, **options: Any) -> LRScheduler:
    """Create a scheduler with a cosine decay over all steps."""
    return CosineAnnealingLR(optimizer, step_count, **options)


SCHEDULERS: dict[str, Any] = {
    "plateau": create_plateau_scheduler,
    "one_cycle": create_one_cycle_scheduler,
    "linear": create_linear_scheduler,
    "cosine": create_cosine_scheduler,
    "constant": create_constant_scheduler,
}
_PER_STEP_FACTORIES = (create_one_cycle_scheduler, create_linear_scheduler, create_cosine_scheduler)


def create_scheduler_config(
    factory: Any, optimizer: Optimizer, get_step_count: Callable[[], int], options: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Create Lightning's `lr_scheduler` entry, or return None for a constant learning rate.

    `factory` is a value of `SCHEDULERS`, or a custom class. That steps by epoch, or by `options["interval"]`.
    """
    if factory in _PER_STEP_FACTORIES:
        scheduler = imports.call_with_validation(factory, optimizer, get_step_count(), **options)
        return {"scheduler": scheduler, "interval": "step"}
    arguments = dict(options)
    interval = "epoch" if factory in SCHEDULERS.values() else arguments.pop("interval", "epoch")
    scheduler = imports.call_with_validation(factory, optimizer, **arguments)
    if scheduler is None:
        return None
    return {"scheduler": scheduler, "interval": interval, "monitor": "train/loss"}
