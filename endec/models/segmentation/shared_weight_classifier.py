"""Training of EnDeC's dense layers on masks, so that the paper's network also works without the segmentation head.

Unconstrained, F1's 819,200 weights learn the acquisition appearance of each dataset. Here they are shared: one small
classifier detects each tumor type at each of C5's 25 locations, and its outputs are summed. That function is a special
case of F1 and F2.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from endec.nets import Net
from endec.nets.endec import EnDeCNet
from endec.nets.feature_map_geometry import FeatureMapGeometry
from endec.nets.segmentation_head import OUTPUT_STRIDE

_MAP_SIZE = 5  # Of C5's output.
_LOCATION_COUNT = _MAP_SIZE**2
_CHANNEL_COUNT = 128
_GEOMETRY = FeatureMapGeometry(offset=46.5, stride=32)
_F1_UNIT_COUNT = 256
_KERNEL_SIZE = 3

_DETECTION_RADIUS = 20  # Pixels from a location's center within which it should detect a tumor.
_MIN_LOGIT = -2.0  # A location with a lower logit adds nothing to the sum.
_MIN_TUMOR_AREA = 0.1  # Avoids a division by zero for an empty mask.
_INITIAL_DETECTION_LOGIT = -3.0
_INITIAL_LOG_SCALE = -0.7
_INITIAL_NORMAL_LOGIT = 2.0


def _compute_location_targets(target_masks: Tensor) -> Tensor:
    """Return (N, 5, 5) soft targets: 1 where a location covers at least half as much tumor as the best one."""
    device = target_masks.device
    centers = _GEOMETRY.offset + _GEOMETRY.stride * torch.arange(_MAP_SIZE, device=device)
    pixels = OUTPUT_STRIDE * (torch.arange(target_masks.shape[-1], device=device) + 0.5)
    coverage = ((pixels.clamp(centers[0], centers[-1]) - centers[:, None]).abs() < _DETECTION_RADIUS).float()
    areas = coverage @ target_masks @ coverage.T
    return (2 * areas / areas.amax((1, 2), keepdim=True).clamp(min=_MIN_TUMOR_AREA)).clamp(max=1)


class SharedWeightClassifier(nn.Module):
    """A convolutional detector of each tumor type on C5's output, whose detections sum to the class logits."""

    type_to_class: Tensor

    def __init__(self, num_classes: int, normal_index: int | None) -> None:
        super().__init__()
        tumor_indices = [index for index in range(num_classes) if index != normal_index]
        class_biases = [_INITIAL_NORMAL_LOGIT if index == normal_index else 0.0 for index in range(num_classes)]
        # The detector. Its attribute name is stored in checkpoints.
        self.find = nn.Conv2d(_CHANNEL_COUNT, len(tumor_indices), _KERNEL_SIZE, padding=1)
        self.find.bias = nn.Parameter(torch.full((len(tumor_indices),), _INITIAL_DETECTION_LOGIT))
        self.log_scale = nn.Parameter(torch.tensor(_INITIAL_LOG_SCALE))
        self.bias = nn.Parameter(torch.tensor(class_biases))
        self.register_buffer("type_to_class", torch.eye(num_classes)[tumor_indices], persistent=False)

    @staticmethod
    def supports_network(network: Net, num_classes: int) -> bool:
        """Return whether `network` is the paper's EnDeC, and its F1 has a unit for each class at each location."""
        is_paper_network = isinstance(network, EnDeCNet) and network.size == EnDeCNet.size
        return is_paper_network and num_classes * _LOCATION_COUNT <= _F1_UNIT_COUNT

    def _get_readout_weights(self) -> Tensor:
        """Return the (types, classes) matrix that maps summed detections to class logits."""
        return self.type_to_class * self.log_scale.exp()

    def compute_class_logits(self, detection_logits: Tensor) -> Tensor:
        """Sum (N, types, 5, 5) detection logits to (N, classes) logits."""
        return (detection_logits - _MIN_LOGIT).relu().sum((2, 3)) @ self._get_readout_weights() + self.bias

    def forward(
        self, features: Tensor, target_masks: Tensor, targets: Tensor, type_targets: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each image's loss on the locations and on the class. `target_masks` has the head's resolution."""
        with torch.autocast(features.device.type, enabled=False):
            detection_logits = self.find(features)
            type_indicators = F.one_hot(type_targets, detection_logits.shape[1])[..., None, None]
            detection_targets = _compute_location_targets(target_masks)[:, None] * type_indicators
            location_losses = F.binary_cross_entropy_with_logits(detection_logits, detection_targets, reduction="none")
            location_loss = location_losses.mean((1, 2, 3))
            class_loss = F.cross_entropy(self.compute_class_logits(detection_logits), targets, reduction="none")
        return location_loss, class_loss

    @torch.no_grad()
    def copy_weights_to(self, network: Net) -> None:
        """Set F1 and F2 to compute this classifier. F1's remaining units keep their weights, and F2 ignores them."""
        assert isinstance(network, EnDeCNet)
        assert self.find.bias is not None
        type_count = self.find.out_channels
        unit_count = _LOCATION_COUNT * type_count
        padded_size = _MAP_SIZE + _KERNEL_SIZE - 1
        kernels = self.find.weight.new_zeros(_MAP_SIZE, _MAP_SIZE, type_count, padded_size, padded_size, _CHANNEL_COUNT)
        for y, x in itertools.product(range(_MAP_SIZE), repeat=2):
            kernels[y, x, :, y : y + _KERNEL_SIZE, x : x + _KERNEL_SIZE] = self.find.weight.movedim(1, 3)
        network.F1.weight[:unit_count] = kernels[..., 1:-1, 1:-1, :].reshape(unit_count, -1)
        network.F1.bias[:unit_count] = (self.find.bias - _MIN_LOGIT).repeat(_LOCATION_COUNT)
        network.F2.weight.zero_()
        network.F2.weight[:, :unit_count] = self._get_readout_weights().T.repeat(1, _LOCATION_COUNT)
        network.F2.bias.copy_(self.bias)
