"""The first three stages of ResNet-18."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from endec.errors import InvalidValueError
from endec.kernels import X86_MACHINES, can_fuse
from endec.nets.backbone import TimmNet
from endec.nets.base import Net
from endec.nets.feature_map_geometry import FeatureMapGeometry
from endec.nets.weight_loading import load_partial_state_dict

_PRETRAINED_NAME = "resnet18.a1_in1k"
_STAGE_COUNT = 3
_FOREGROUND_THRESHOLD = 0.5  # As a fraction of the image's mean intensity.
_MIN_FOREGROUND_INTENSITY = 0.02


class _BasicBlock(nn.Module):
    """torchvision's `BasicBlock`, repeated here because importing torchvision would delay each prediction command."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(in_channels, out_channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(out_channels))

    def forward(self, x: Tensor) -> Tensor:
        """Add the residual of two convolutions to `x`."""
        residual = self.bn1(self.conv1(x)).relu_()
        residual = self.bn2(self.conv2(residual))
        return (residual + self.downsample(x)).relu_()


def _normalize_by_foreground(x: Tensor) -> Tensor:
    """Map the mean foreground intensity to 0 and black to -2, so that the amount of background has no effect."""
    foreground_mask = (x > _FOREGROUND_THRESHOLD * x.mean((2, 3), keepdim=True)).to(x.dtype)
    foreground_area = foreground_mask.sum((2, 3), keepdim=True).clamp(min=1)
    foreground_intensity = (x * foreground_mask).sum((2, 3), keepdim=True) / foreground_area
    return 2 * x / foreground_intensity.clamp(min=_MIN_FOREGROUND_INTENSITY) - 2


class ResNet(Net):
    """A grayscale ResNet-18 without its last stage: 2.8 million parameters, with timm's and torchvision's layer names.

    Args:
        num_classes: The number of outputs.
        pretrained: Whether to start from ImageNet weights, which timm downloads.
        freeze: The number of leading stages that are not trained. Any value above 0 also freezes the stem.
    """

    architecture = "resnet"
    size = 224
    head = "output"
    supports_patches = True
    saliency_map_index = 1
    _is_inference_only = False

    def __init__(self, num_classes: int = 4, *, pretrained: bool = False, freeze: int = 0) -> None:
        super().__init__()
        if not 0 <= freeze <= _STAGE_COUNT:
            raise InvalidValueError(f"model.freeze must be from 0 to {_STAGE_COUNT} for the ResNet, got {freeze}.")
        self.conv1 = nn.Conv2d(1, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(_BasicBlock(64, 64), _BasicBlock(64, 64))
        self.layer2 = nn.Sequential(_BasicBlock(64, 128), _BasicBlock(128, 128))
        self.layer3 = nn.Sequential(_BasicBlock(128, 256), _BasicBlock(256, 256))
        self.output = nn.Linear(256, num_classes)
        if pretrained:
            self._load_imagenet_weights()
        if freeze:
            for layer in (self.conv1, self.bn1, *self._stages[:freeze]):
                layer.requires_grad_(False)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def _stages(self) -> list[nn.Sequential]:
        """The residual stages, in order."""
        return [self.layer1, self.layer2, self.layer3]

    def _load_imagenet_weights(self) -> None:
        """Load timm's ResNet-18, with the stem's three color kernels summed for grayscale input."""
        state_dict = TimmNet(name=_PRETRAINED_NAME, pretrained=True).backbone.state_dict()
        state_dict["conv1.weight"] = state_dict["conv1.weight"].sum(1, keepdim=True)
        load_partial_state_dict(self, state_dict, optional_prefixes=("layer4.", "output."))

    def blocks(self, x: Tensor) -> list[Tensor]:
        """Return the output of each stage."""
        x = _normalize_by_foreground(x.mean(1, keepdim=True))
        x = x.contiguous(memory_format=torch.channels_last)
        if self._is_inference_only and can_fuse(x, supported_machines=X86_MACHINES):
            return self._fused_blocks(x)
        x = self.bn1(self.conv1(x))
        x = F.max_pool2d(x, 3, stride=2, padding=1).relu_()
        feature_maps = []
        for stage in self._stages:
            x = stage(x)
            feature_maps.append(x)
        return feature_maps

    def forward_head(self, features: Tensor) -> Tensor:
        """Apply global average pooling and the linear classifier."""
        return self.output(features.mean((2, 3)))

    def optimize_for_inference(self) -> Self:
        """Return a shallow copy that runs fused CPU kernels with batch normalization folded into the weights."""
        network = copy.copy(self)
        network._is_inference_only = True
        return network

    @cached_property
    def _fused_blocks(self) -> Callable[[Tensor], list[Tensor]]:
        """The fused stem and stages. They are built on first use, because they import numba."""
        from endec.kernels.fused_resnet import FusedResNet

        return FusedResNet(self.conv1, self.bn1, self._stages)

    def get_feature_map_geometry(self, map_size: int) -> FeatureMapGeometry:
        """Return the geometry of a stage's output. A padded, strided convolution is centered on the first pixel."""
        return FeatureMapGeometry(offset=0, stride=self.size / map_size)
