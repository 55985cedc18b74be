"""A light decoder that segments the tumor from a network's feature maps, and derives the class from the result."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from endec.nets.feature_map_geometry import FeatureMapGeometry

STATE_PREFIX = "outline."  # Of the head's tensors in a network's state dict.
TYPE_CLASSIFIER_PREFIX = "outline.kind."  # Of those among them whose shape depends on the classes.
OUTPUT_STRIDE = 4  # Input pixels for each location of the segmentation logits.
TOP_K = 8  # An image's tumor logit is the mean of this many of its highest segmentation logits.

_OUTPUT_GEOMETRY = FeatureMapGeometry.from_stride(OUTPUT_STRIDE)
_DECODER_WIDTH = 48
_OUTPUT_WIDTH = 16  # Channels at the output stride.
_TYPE_MAP_COUNT = 2  # The tumor type is classified from this many of the coarsest feature maps.
_INITIAL_TUMOR_LOGIT = -4.0  # Few locations are tumor.
_ATTENTION_EXPONENT = 2  # Type logits are pooled with weights of this power of the tumor probability.


class SegmentationOutput(NamedTuple):
    """The outputs of `SegmentationHead`."""

    logits: Tensor  # (N, classes): log-probabilities of the classes
    segmentation_logits: Tensor  # (N, size / 4, size / 4): the tumor logit at each location
    type_logits: Tensor  # (N, classes other than normal): logits of the tumor type, given that there is a tumor


def resample_feature_map(x: Tensor, source: FeatureMapGeometry, target: FeatureMapGeometry, size: int) -> Tensor:
    """Interpolate (N, C, H, H) features bilinearly onto `size` x `size` locations of the `target` geometry.

    `F.interpolate` would ignore the offset that unpadded convolutions give a feature map.
    """
    _, channel_count, source_size, _ = x.shape
    pixel_positions = target.offset + target.stride * torch.arange(size, device=x.device)
    source_positions = ((pixel_positions - source.offset) / source.stride).clamp(0, source_size - 1)
    distances = source_positions[:, None] - torch.arange(source_size, device=x.device)
    weights = (1 - distances.abs()).relu().to(x.dtype)  # (size, source_size)
    if channel_count < _OUTPUT_WIDTH:
        return weights @ x.contiguous() @ weights.T
    # With many channels it is faster to keep them last, which is their memory layout.
    weights = weights[None]
    x = weights @ x.permute(0, 2, 3, 1).reshape(-1, source_size, channel_count)  # along the width
    x = weights @ x.reshape(-1, source_size, size * channel_count)  # along the height
    return x.reshape(-1, size, size, channel_count).permute(0, 3, 1, 2)


def compute_topk_mean(segmentation_logits: Tensor) -> Tensor:
    """Return the tumor logit of each image, of shape (N,): the mean of its `TOP_K` highest segmentation logits."""
    return segmentation_logits.flatten(1).topk(TOP_K).values.mean(1)


def compute_probability_map(segmentation_logits: Tensor, size: int) -> Tensor:
    """Return the tumor probability of each pixel, of shape (N, size, size)."""
    return F.interpolate(segmentation_logits[:, None], (size, size), mode="bilinear")[:, 0].sigmoid_()


def _create_conv_block(in_channels: int, out_channels: int) -> nn.Module:
    """Create a padded 3 x 3 convolution with batch normalization and ReLU."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class SegmentationHead(nn.Module):
    """A top-down decoder. An image is normal unless a region of it looks like a tumor, whatever its appearance.

    Args:
        channel_counts: The channels of each of the network's feature maps, finest first.
        geometries: Their geometries. Feature maps finer than `OUTPUT_STRIDE` are not used.
        num_classes: The number of classes.
        normal_index: The index of the class without a tumor, if there is one.
    """

    def __init__(
        self,
        channel_counts: Sequence[int],
        geometries: Sequence[FeatureMapGeometry],
        num_classes: int,
        normal_index: int | None,
    ) -> None:
        super().__init__()
        self.normal_index = normal_index
        self.geometries = [geometry for geometry in reversed(geometries) if geometry.stride >= OUTPUT_STRIDE]
        input_widths = list(reversed(channel_counts))[: len(self.geometries)]
        widths = [_DECODER_WIDTH if geometry.stride > OUTPUT_STRIDE else _OUTPUT_WIDTH for geometry in self.geometries]
        next_widths = [*widths[1:], _OUTPUT_WIDTH]
        type_count = num_classes if normal_index is None else num_classes - 1

        # These attribute names are tensor names in stored models.
        self.lateral = nn.ModuleList(
            nn.Conv2d(input_width, width, 1) for input_width, width in zip(input_widths, widths, strict=True)
        )
        self.blocks = nn.ModuleList(
            _create_conv_block(width, next_width) for width, next_width in zip(widths, next_widths, strict=True)
        )
        self.tumour = nn.Conv2d(_OUTPUT_WIDTH, 1, 1)  # The segmentation logits.
        self.kind = nn.ModuleList(nn.Linear(width, type_count) for width in input_widths[:_TYPE_MAP_COUNT])
        self.tumour.bias = nn.Parameter(torch.tensor([_INITIAL_TUMOR_LOGIT]))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, feature_maps: Sequence[Tensor], image_size: int) -> SegmentationOutput:
        """Segment and classify images of height and width `image_size` from their feature maps, finest first."""
        feature_maps = feature_maps[::-1]
        x = self.blocks[0](self.lateral[0](feature_maps[0]))
        for i in range(1, len(self.geometries)):
            upsampled = resample_feature_map(x, self.geometries[i - 1], self.geometries[i], feature_maps[i].shape[-1])
            x = self.blocks[i](self.lateral[i](feature_maps[i]) + upsampled)
        x = self.tumour(x)
        with torch.autocast(x.device.type, enabled=False):
            x = resample_feature_map(x.float(), self.geometries[-1], _OUTPUT_GEOMETRY, image_size // OUTPUT_STRIDE)
            segmentation_logits = x[:, 0]
            type_logits = self._classify_type(feature_maps, segmentation_logits)
            logits = self._combine_logits(compute_topk_mean(segmentation_logits)[:, None], type_logits)
        return SegmentationOutput(logits, segmentation_logits, type_logits)

    def _classify_type(self, feature_maps: Sequence[Tensor], segmentation_logits: Tensor) -> Tensor:
        """Classify the tumor type at each location, and pool the logits where the tumor probability is highest."""
        attention = _ATTENTION_EXPONENT * F.logsigmoid(segmentation_logits.detach())
        attention = attention.flatten(1).softmax(1).view_as(segmentation_logits)
        type_maps = []
        for classifier, feature_map, geometry in zip(self.kind, feature_maps, self.geometries, strict=False):
            type_map = classifier(feature_map.float().movedim(1, 3)).movedim(3, 1)
            type_maps.append(resample_feature_map(type_map, geometry, _OUTPUT_GEOMETRY, attention.shape[-1]))
        return (torch.stack(type_maps).sum(0) * attention[:, None]).sum((2, 3))

    def _combine_logits(self, tumor_logit: Tensor, type_logits: Tensor) -> Tensor:
        """Return the log-probabilities of all classes, from the (N, 1) tumor logit and the type logits."""
        if self.normal_index is None:
            return type_logits.log_softmax(1)
        tumor_classes = F.logsigmoid(tumor_logit) + type_logits.log_softmax(1)
        normal_class = F.logsigmoid(-tumor_logit)
        index = self.normal_index
        return torch.cat([tumor_classes[:, :index], normal_class, tumor_classes[:, index:]], dim=1)
