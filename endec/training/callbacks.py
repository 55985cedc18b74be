"""The callbacks for the start of an epoch and for the progress bar."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from rich.progress import Progress

from endec.runtime.progress import create_progress_bar, is_progress_enabled


class EpochSetup(Callback):
    """A callback that seeds each epoch, and makes the Trainer validate the last one."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Seed torch from the seed, the epoch and the rank, so that a resumed run draws the same dropout masks."""
        seed_sequence = np.random.SeedSequence([self.seed, trainer.current_epoch, trainer.global_rank])
        torch.manual_seed(seed_sequence.generate_state(1)[0])
        if trainer.current_epoch + 1 == trainer.max_epochs and trainer.check_val_every_n_epoch is not None:
            trainer.check_val_every_n_epoch = 1


class EpochProgressBar(Callback):
    """A transient progress bar of the batches of an epoch, shown on a terminal by rank zero."""

    def __init__(self) -> None:
        self._progress_bar: Progress | None = None

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Show a new bar."""
        if trainer.is_global_zero and is_progress_enabled():
            self._progress_bar = create_progress_bar()
            description = f"epoch {trainer.current_epoch + 1}"
            self._task_id = self._progress_bar.add_task(description, total=trainer.num_training_batches)
            self._progress_bar.start()

    def on_train_batch_end(self, *args: Any) -> None:
        """Advance the bar by one batch."""
        if self._progress_bar is not None:
            self._progress_bar.advance(self._task_id)

    def on_train_epoch_end(self, *args: Any) -> None:
        """Remove the bar before the epoch's summary is logged."""
        self._stop_progress_bar()

    def on_exception(self, *args: Any) -> None:
        """Remove the bar before the error is printed."""
        self._stop_progress_bar()

    def _stop_progress_bar(self) -> None:
        """Remove the bar from the terminal, if one is shown."""
        if self._progress_bar is not None:
            self._progress_bar.stop()
            self._progress_bar = None
