"""The outputs of an epoch's steps, which stay on the device until the epoch ends."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from endec.metrics.classification import EpochMetrics
from endec.models.task import StepOutput


class StepRecorder:
    """A buffer for one loader's outputs. All arithmetic that can wait is done once, in `compute_metrics`."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = classes
        self.steps: list[tuple[Tensor, Tensor, Tensor, Sequence[Tensor]]] = []

    def record_step(self, output: StepOutput, targets: Tensor, weight_norms: Sequence[Tensor]) -> None:
        """Keep the outputs of one batch, and the norms of the regularized kernels at that step."""
        # The softmax also copies the logits, which a replayed CUDA graph would overwrite.
        self.steps.append((output.logits.softmax(1), targets, output.cross_entropies, weight_norms))

    def compute_metrics(self, l2: float, device: torch.device) -> dict[str, Any]:
        """Return the metrics of the recorded steps of all processes."""
        metrics = EpochMetrics(self.classes).to(device)
        if self.steps:  # A process may have no validation batch.
            probabilities, targets, cross_entropies, weight_norms = zip(*self.steps, strict=True)
            squared_norms = (torch.stack(norms).square() for norms in zip(*weight_norms, strict=True))
            step_penalties = l2 * sum(squared_norms, torch.zeros(len(targets), device=device))
            batch_sizes = torch.tensor([len(batch_targets) for batch_targets in targets], device=device)
            loss_terms = torch.stack([torch.cat(cross_entropies), step_penalties.repeat_interleave(batch_sizes)], dim=1)
            metrics.update(torch.cat(probabilities), torch.cat(targets), loss_terms)
        return metrics.compute()
