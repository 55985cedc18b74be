"""The loss of the segmentation head, for images with masks and for images with a class label only."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from endec.data.batch import Batch
from endec.models.segmentation.shared_weight_classifier import SharedWeightClassifier
from endec.nets import Net
from endec.nets.base import UINT8_MAX
from endec.nets.segmentation_head import OUTPUT_STRIDE, SegmentationOutput, compute_topk_mean

_MASK_MARGIN = 3  # Locations around a target mask in which a prediction is not a false positive.
_MASKED_LOGIT = -30.0  # Lower than any logit that the head outputs.
_DICE_SMOOTHING = 1
_TYPE_LABEL_SMOOTHING = 0.05
# A tumor with randomized intensity reveals little of its type, so its prediction should have low confidence.
_ALTERED_TYPE_LABEL_SMOOTHING = 0.6

# The weights of the loss terms, relative to the Dice loss.
_PIXEL_LOSS_WEIGHT = 5
_DETECTION_LOSS_WEIGHT = 0.25
_TYPE_LOSS_WEIGHT = 0.5
_SHARED_LOCATION_LOSS_WEIGHT = 15
_SHARED_CLASS_LOSS_WEIGHT = 0.3


def _compute_masked_mean(values: Tensor, is_included: Tensor) -> Tensor:
    """Return the mean of the included `values`, or 0 if there are none, without synchronizing the device."""
    return (values * is_included).sum() / is_included.sum().clamp(min=1)


def _dilate_masks(masks: Tensor) -> Tensor:
    """Return whether each location is within `_MASK_MARGIN` of a nonzero location of the (N, H, H) `masks`."""
    positions = torch.arange(masks.shape[-1], device=masks.device)
    band = ((positions[:, None] - positions).abs() <= _MASK_MARGIN).float()
    return band @ masks @ band > 0


class SegmentationLoss(nn.Module):
    """A weighted sum of losses on the segmentation, on each image's tumor logit and on the tumor type."""

    def __init__(self, network: Net, num_classes: int, normal_index: int | None) -> None:
        super().__init__()
        self.normal_index = normal_index
        self.cells: SharedWeightClassifier | None = None  # The attribute name is stored in checkpoints.
        if SharedWeightClassifier.supports_network(network, num_classes):
            self.cells = SharedWeightClassifier(num_classes, normal_index)

    @property
    def shared_weight_classifier(self) -> SharedWeightClassifier | None:
        """The classifier that trains EnDeC's own dense layers, or None for other networks."""
        return self.cells

    def _to_type_targets(self, targets: Tensor) -> Tensor:
        """Convert class indices to indices among the tumor types. The result for a normal image is arbitrary."""
        if self.normal_index is None:
            return targets
        return (targets - (targets >= self.normal_index).long()).clamp(min=0)

    def forward(self, output: SegmentationOutput, feature_maps: list[Tensor], batch: Batch) -> Tensor:
        """Return the scalar loss of `batch`."""
        logits = output.segmentation_logits
        targets = batch["targets"]
        target_masks = F.avg_pool2d(batch["masks"][:, None].float() / UINT8_MAX, OUTPUT_STRIDE)[:, 0]
        has_mask = batch["has_mask"]
        has_tumor = torch.ones_like(has_mask) if self.normal_index is None else targets != self.normal_index
        has_tumor_mask = has_mask & has_tumor

        pixel_loss = F.binary_cross_entropy_with_logits(logits, target_masks, reduction="none").mean((1, 2))
        probabilities = logits.sigmoid()
        dice_numerator = 2 * (probabilities * target_masks).sum((1, 2)) + _DICE_SMOOTHING
        dice = dice_numerator / ((probabilities + target_masks).sum((1, 2)) + _DICE_SMOOTHING)

        # The highest logits away from the tumor are hard negatives with the tumor image's own appearance.
        is_near_tumor = _dilate_masks(target_masks)
        false_positive_loss = F.softplus(compute_topk_mean(logits.masked_fill(is_near_tumor, _MASKED_LOGIT)))
        is_outside_tumor = has_tumor_mask[:, None, None] & ~is_near_tumor
        false_negative_loss = F.softplus(-compute_topk_mean(logits.masked_fill(is_outside_tumor, _MASKED_LOGIT)))

        type_targets = self._to_type_targets(targets)
        type_loss = F.cross_entropy(
            output.type_logits, type_targets, reduction="none", label_smoothing=_TYPE_LABEL_SMOOTHING
        )
        smoothed_type_loss = F.cross_entropy(
            output.type_logits, type_targets, reduction="none", label_smoothing=_ALTERED_TYPE_LABEL_SMOOTHING
        )

        loss = _PIXEL_LOSS_WEIGHT * _compute_masked_mean(pixel_loss, has_mask)
        loss = loss + _compute_masked_mean(1 - dice, has_tumor_mask)
        detection_loss = _compute_masked_mean(false_positive_loss, has_mask)
        detection_loss = detection_loss + _compute_masked_mean(false_negative_loss, has_tumor)
        loss = loss + _DETECTION_LOSS_WEIGHT * detection_loss
        type_loss = type_loss.where(batch["has_original_intensity"], smoothed_type_loss)
        loss = loss + _TYPE_LOSS_WEIGHT * _compute_masked_mean(type_loss, has_tumor)
        if self.shared_weight_classifier is not None:
            features = feature_maps[-1].float()
            location_loss, class_loss = self.shared_weight_classifier(features, target_masks, targets, type_targets)
            loss = loss + _SHARED_LOCATION_LOSS_WEIGHT * _compute_masked_mean(location_loss, has_mask)
            loss = loss + _SHARED_CLASS_LOSS_WEIGHT * class_loss.mean()
        return loss
