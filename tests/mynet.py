"""Custom networks, an optimizer and a callback, defined outside the package."""

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import torch
from lightning.pytorch import Callback
from torch import nn

if TYPE_CHECKING:
    from numbers import Real  # so that evaluating Small's annotations fails


class Small(nn.Module):
    def __init__(self, num_classes, width=4, channels=1, slope: Real = 0.0):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(channels, width, 5, 4), nn.BatchNorm2d(width), nn.LeakyReLU(slope, inplace=True)),
            *(nn.Conv2d(width, width, 3, 2), nn.ReLU(), nn.Dropout(0.1)),
        )
        self.head = nn.Linear(width, num_classes)

    def forward(self, x):
        assert x.is_floating_point()
        return self.head(self.features(x).mean((2, 3)))


class Flat(nn.Sequential):
    def __init__(self, num_classes):
        super().__init__(nn.Flatten(), nn.Linear(32 * 32, num_classes))


class SignDescent(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    def step(self, closure):
        closure()
        for group in self.param_groups:
            for weight in group["params"]:
                weight.data -= group["lr"] * weight.grad.sign()


class RecordingCallback(Callback):
    """Records the batch and the optimizer, and interrupts the third epoch if the file `stop_if` exists."""

    recorded: ClassVar[dict] = {}

    def __init__(self, stop_if=None):
        self.stop_if = stop_if

    def on_train_batch_start(self, trainer, module, batch, index):
        RecordingCallback.recorded.update(images=batch[0], optimizer=trainer.optimizers[0])
        if self.stop_if and trainer.current_epoch == 2 and Path(self.stop_if).exists():
            raise KeyboardInterrupt
