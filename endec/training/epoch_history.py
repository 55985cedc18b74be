"""The record of one epoch, which is a row of history.csv and a line of the training log."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

import numpy as np


class EpochRecord(TypedDict):
    """The metrics of one epoch, numbered from 1. The `val_*` values are None if the epoch was not validated."""

    epoch: int
    learning_rate: float
    seconds: float
    cpu_seconds: float
    train_loss: float
    train_accuracy: float
    val_loss: float | None
    val_accuracy: float | None
    val_dice: NotRequired[float | None]
    images_per_second: NotRequired[float]


def build_epoch_record(
    epoch_results: Mapping[str, Mapping[str, Any]],
    *,
    epoch: int,
    learning_rate: float,
    seconds: float,
    cpu_seconds: float,
) -> EpochRecord:
    """Build a record from `ScanModel.epoch_results`, with its keys in the column order of history.csv."""
    training_results = epoch_results["train"]
    validation_results = epoch_results.get("val", {})
    record = EpochRecord(
        epoch=epoch,
        learning_rate=learning_rate,
        seconds=seconds,
        cpu_seconds=cpu_seconds,
        train_loss=training_results["loss"],
        train_accuracy=training_results["accuracy"],
        val_loss=validation_results.get("loss"),
        val_accuracy=validation_results.get("accuracy"),
    )
    if "dice" in training_results:
        record["val_dice"] = validation_results.get("dice")
    image_count = int(np.sum(training_results["confusion"]))
    record["images_per_second"] = image_count / seconds
    return record


def format_epoch_record(record: EpochRecord, *, is_best: bool) -> str:
    """Format `record` as one line of the training log."""
    fields = [
        f"epoch {record['epoch']:3}",
        f"loss {record['train_loss']:.4f}",
        f"accuracy {record['train_accuracy']:6.1%}",
    ]
    if record["val_loss"] is not None:
        fields.append(f"val loss {record['val_loss']:.4f}")
        fields.append(f"val accuracy {record['val_accuracy']:6.1%}")
    if record.get("val_dice") is not None:
        fields.append(f"val Dice {record['val_dice']:.3f}")
    fields.append(f"{record['images_per_second']:5.0f} images/s")
    if is_best:
        fields.append("best")
    return "  ".join(fields)
