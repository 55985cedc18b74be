"""Training of a network with a segmentation head."""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torchmetrics import MeanMetric

from endec.data.batch import Batch
from endec.errors import InvalidValueError
from endec.inference.prediction import MASK_THRESHOLD
from endec.kernels import disable_fused_kernels
from endec.metrics.segmentation import compute_dice
from endec.models.segmentation.segmentation_loss import SegmentationLoss
from endec.models.task import StepOutput, Task
from endec.nets import Net
from endec.nets.base import UINT8_MAX
from endec.nets.segmentation_head import compute_probability_map


def _freeze_classifier(network: Net) -> None:
    """Freeze the layers of `forward_head`, which the segmentation head replaces. DDP rejects unused parameters."""
    with torch.no_grad(), disable_fused_kernels():
        features = network.eval().forward_features(network.create_example_input())
    with torch.enable_grad():
        network.forward_head(features).sum().backward()
    for parameter in network.train().parameters():
        if parameter.grad is not None:
            parameter.requires_grad_(False)
            parameter.grad = None


class SegmentationTask(Task):
    """Segmentation and classification by the segmentation head, with the Dice score on validation batches."""

    def __init__(self, network: Net, num_classes: int, normal_index: int | None) -> None:
        _freeze_classifier(network)
        self.segmentation_loss = SegmentationLoss(network, num_classes, normal_index)
        self.validation_dice = MeanMetric()

    def get_modules(self) -> dict[str, nn.Module]:
        """Return the loss, under the name that stored checkpoints use, and the Dice metric."""
        return {"outline_loss": self.segmentation_loss, "validation_dice": self.validation_dice}

    def run_step(self, network: Net, batch: Batch, stage: str) -> StepOutput:
        """Compute the segmentation loss of `batch`, which must carry masks."""
        if "masks" not in batch:
            raise InvalidValueError(
                "A model with a segmentation head is trained on masks. Use ScanDataModule(masks=True)."
            )
        output, feature_maps = network.forward_segmentation(batch["images"])
        if stage == "val":
            target_masks = batch["masks"] > UINT8_MAX // 2
            predicted_masks = compute_probability_map(output.segmentation_logits, network.size) >= MASK_THRESHOLD
            dice_scores = compute_dice(predicted_masks, target_masks, (1, 2))
            self.validation_dice.update(dice_scores[target_masks.flatten(1).any(1)])
        logits = output.logits.detach()
        cross_entropies = F.cross_entropy(logits, batch["targets"], reduction="none")
        return StepOutput(self.segmentation_loss(output, feature_maps, batch), logits, cross_entropies)

    def update_network(self, network: Net) -> None:
        """Copy the shared-weight classifier, if there is one, into the network's dense layers."""
        classifier = self.segmentation_loss.shared_weight_classifier
        if classifier is not None:
            classifier.copy_weights_to(network)

    def compute_epoch_metrics(self, stage: str) -> dict[str, float | None]:
        """Return the mean Dice score over the validation images with a nonempty mask."""
        dice = self.validation_dice.compute().item() if stage == "val" else math.nan
        self.validation_dice.reset()
        return {"dice": None if math.isnan(dice) else dice}
