"""The interface between the LightningModule and a training method, and the papers' method: plain classification."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from endec.data.batch import Batch
from endec.nets import Net, to_class_logits


class StepOutput(NamedTuple):
    """The result of one batch."""

    loss: Tensor  # The scalar to minimize.
    logits: Tensor  # (N, classes), detached
    cross_entropies: Tensor  # (N,), detached


class Task:
    """A training method: the loss of a batch, and any modules and metrics that it needs beside the network."""

    def get_modules(self) -> dict[str, nn.Module]:
        """Return the modules that the LightningModule must register, by their names in checkpoints."""
        return {}

    def run_step(self, network: Net, batch: Batch, stage: str) -> StepOutput:
        """Run `network` on `batch` and compute the loss. `stage` is `train`, `val` or `test`."""
        raise NotImplementedError

    def update_network(self, network: Net) -> None:
        """Update the weights that the optimizer does not train. This is called after each training batch."""

    def compute_epoch_metrics(self, stage: str) -> dict[str, float | None]:
        """Return and reset the task's own metrics for the epoch. A metric is None where it is undefined."""
        return {}


class WeightedCrossEntropy(nn.Module):
    """The cross-entropy of each sample, multiplied by the weight of its class if there are weights."""

    class_weights: Tensor | None

    def __init__(self, class_weights: Sequence[float] | None) -> None:
        super().__init__()
        weights = None if class_weights is None else torch.tensor(class_weights, dtype=torch.float32)
        self.register_buffer("class_weights", weights, persistent=False)

    def forward(self, logits: Tensor, targets: Tensor, label_smoothing: float) -> Tensor:
        """Return the losses, of shape (N,)."""
        losses = F.cross_entropy(logits, targets, reduction="none", label_smoothing=label_smoothing)
        return losses if self.class_weights is None else losses * self.class_weights[targets]


class ClassificationTask(Task):
    """Cross-entropy on the class labels. Label smoothing applies to training batches only."""

    def __init__(self, class_weights: Sequence[float] | None, label_smoothing: float) -> None:
        self.cross_entropy = WeightedCrossEntropy(class_weights)
        self.label_smoothing = label_smoothing

    def get_modules(self) -> dict[str, nn.Module]:
        """Return the loss, so that its class weights move to the model's device."""
        return {"cross_entropy": self.cross_entropy}

    def run_step(self, network: Net, batch: Batch, stage: str) -> StepOutput:
        """Classify the images and compute their mean cross-entropy."""
        return self.compute_loss(network(batch["images"]), batch["targets"], stage)

    def compute_loss(self, network_output: Tensor, targets: Tensor, stage: str) -> StepOutput:
        """Compute the cross-entropy of the network's logits in float32."""
        logits = to_class_logits(network_output).float()
        losses = self.cross_entropy(logits, targets, self.label_smoothing if stage == "train" else 0.0)
        return StepOutput(losses.mean(), logits.detach(), losses.detach())
