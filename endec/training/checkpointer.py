"""The end of each epoch: the history, the checkpoints and early stopping."""

import io
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, Timer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from endec.errors import EndecError
from endec.inference.loading import read_checkpoint
from endec.io.atomic_write import write_atomically
from endec.training.epoch_history import EpochRecord, build_epoch_record, format_epoch_record

logger = logging.getLogger(__name__)


class AtomicCheckpointIO(TorchCheckpointIO):
    """A checkpoint writer that is atomic on any file system.

    Lightning's default moves a file from the temporary directory, which is not atomic across file systems.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Serialize `checkpoint` in memory and write it to `path` atomically."""
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        write_atomically(path, buffer.getvalue())


class Checkpointer(Checkpoint):
    """A callback that records each epoch, saves the checkpoints, and stops early like Keras's EarlyStopping.

    Its state is stored in the checkpoint, so that a moved or resumed run retains its history.

    Args:
        directory: The directory of last.ckpt and best.ckpt.
        patience: The number of epochs without a lower validation loss before stopping. None disables early stopping.
        epoch_selection: The epoch whose weights become the model.
    """

    def __init__(self, directory: Path, patience: int | None, epoch_selection: Literal["best", "last"]) -> None:
        self.last_checkpoint_path = directory / "last.ckpt"
        self.best_checkpoint_path = directory / "best.ckpt"
        self.patience = patience
        self.epoch_selection = epoch_selection
        self.history: list[EpochRecord] = []
        self.is_stopped_by_callback = False
        # Called with the Trainer, the record of the epoch, and that of the selected epoch.
        self.on_epoch_saved: Callable[[Trainer, EpochRecord, EpochRecord], None] | None = None

    @property
    def state_key(self) -> str:
        """The key of this callback's state in stored checkpoints."""
        return "Record"

    def state_dict(self) -> dict[str, Any]:
        """Return the state to store in a checkpoint."""
        return {"history": self.history, "stopped": self.is_stopped_by_callback}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the state that `state_dict` returned."""
        self.history = state_dict["history"]
        self.is_stopped_by_callback = state_dict.get("stopped", False)

    def restore_state(self) -> None:
        """Restore the state from last.ckpt, if that file exists."""
        if self.last_checkpoint_path.exists():
            checkpoint = read_checkpoint(self.last_checkpoint_path)
            self.load_state_dict(checkpoint["callbacks"][self.state_key])

    @property
    def best_epoch(self) -> EpochRecord | None:
        """The first epoch with the lowest validation loss, or None if no epoch was validated."""
        validated_epochs = [record for record in self.history if record["val_loss"] is not None]
        return min(validated_epochs, key=lambda record: record["val_loss"] or 0.0, default=None)

    def select_epoch(self) -> tuple[EpochRecord, Path]:
        """Return the epoch whose weights become the model, and the path of its checkpoint."""
        if self.epoch_selection == "best" and self.best_epoch:
            return self.best_epoch, self.best_checkpoint_path
        return self.history[-1], self.last_checkpoint_path

    def should_stop_early(self) -> bool:
        """Return whether the latest epoch was validated and is at least `patience` epochs after the best one."""
        best_epoch = self.best_epoch
        if not self.patience or best_epoch is None or self.history[-1]["val_loss"] is None:
            return False
        return len(self.history) - best_epoch["epoch"] >= self.patience

    def has_epochs_left(self, trainer: Trainer) -> bool:
        """Return whether the run has neither reached `trainer.max_epochs` nor stopped early."""
        epoch_count = len(self.history)
        is_stop_requested = self.is_stopped_by_callback or self.should_stop_early()
        if is_stop_requested and epoch_count >= (trainer.min_epochs or 0):
            return False
        return epoch_count < (trainer.max_epochs or 0)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Record the epoch's start time and initial learning rate."""
        self._start_time = time.perf_counter()
        self._start_cpu_time = time.process_time()
        self._learning_rate = trainer.optimizers[0].param_groups[0]["lr"]

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        """Append the epoch to the history, save the checkpoints, apply early stopping and log the epoch."""
        record = build_epoch_record(
            pl_module.epoch_results,
            epoch=len(self.history) + 1,
            learning_rate=self._learning_rate,
            seconds=time.perf_counter() - self._start_time,
            cpu_seconds=time.process_time() - self._start_cpu_time,
        )
        if not math.isfinite(record["train_loss"] + (record["val_loss"] or 0)):
            raise EndecError(
                f"The loss is not finite in epoch {record['epoch']}. Training stopped without saving that epoch. "
                "Try a lower optimizer.lr."
            )
        self.history.append(record)
        # A time limit is not a final stop, because the run may be resumed with a higher limit.
        self.is_stopped_by_callback = trainer.should_stop and not _is_time_limit_reached(trainer)

        is_best = record is self.best_epoch
        if is_best:  # Saved first, so that the history in last.ckpt never refers to a missing best.ckpt.
            trainer.save_checkpoint(self.best_checkpoint_path, weights_only=True)
        trainer.save_checkpoint(self.last_checkpoint_path, weights_only=False)
        if self.should_stop_early():
            trainer.should_stop = True

        if self.on_epoch_saved is not None:
            selected_record, _ = self.select_epoch()
            self.on_epoch_saved(trainer, record, selected_record)
        for metrics_logger in trainer.loggers:
            metrics_logger.log_metrics({"images_per_second": record["images_per_second"]}, trainer.global_step - 1)
        if trainer.is_global_zero:
            logger.info(format_epoch_record(record, is_best=is_best))


def _is_time_limit_reached(trainer: Any) -> bool:
    """Return whether a `Timer` callback of `trainer`, such as that of `max_time`, has expired."""
    remaining_times = [callback.time_remaining() for callback in trainer.callbacks if isinstance(callback, Timer)]
    return any(seconds is not None and seconds < 0 for seconds in remaining_times)
