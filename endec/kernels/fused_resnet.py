"""Inference-only ResNet layers, with batch normalization folded into a copy of the weights.

Importing this module imports numba.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from endec.kernels import stem, strided_conv, winograd_4x4
from endec.kernels.buffer_pool import allocate_channels_last, allocate_workspace
from endec.kernels.cpu_features import LANES
from endec.kernels.kernel_launch import launch_kernel, to_nhwc


class FusedStem:
    """ResNet's 7x7 convolution, batch normalization, max pooling and ReLU."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        """Fold `norm` into the weights of `conv` and pack them."""
        weight, self.bias = _fold_batch_norm(conv, norm)
        self.packed_weights = stem.pack_weights(weight)

    def __call__(self, x: Tensor) -> Tensor:
        """Map `x` of shape (N, 1, H, W) to (N, K, H / 4, W / 4). H and W must be multiples of 4."""
        batch_size, _, height, width = x.shape
        thread_count = torch.get_num_threads()
        output = allocate_channels_last((batch_size, len(self.bias), height // 4, width // 4))
        row_buffer = x.new_empty(thread_count, stem.get_workspace_size(width))
        padded = F.pad(x[:, 0], stem.INPUT_PADDING)
        launch_kernel(stem.forward, thread_count, padded, self.packed_weights, self.bias, to_nhwc(output), row_buffer)
        return output


class FusedStridedConv:
    """A padded convolution with stride 2, batch normalization and an optional ReLU."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, *, relu: bool) -> None:
        """Fold `norm` into the weights of `conv` and pack them."""
        weight, self.bias = _fold_batch_norm(conv, norm)
        self.packed_weights = strided_conv.pack_weights(weight)
        self.lower_bound = weight.new_full([LANES], 0 if relu else -torch.inf)

    def __call__(self, x: Tensor) -> Tensor:
        """Map `x` of shape (N, C, H, W) to (N, K, ceil(H / 2), ceil(W / 2))."""
        batch_size, _, height, width = x.shape
        thread_count = torch.get_num_threads()
        output = allocate_channels_last((batch_size, len(self.bias), (height + 1) // 2, (width + 1) // 2))
        patches_size, products_size = strided_conv.get_workspace_sizes(self.packed_weights)
        launch_kernel(
            strided_conv.forward,
            thread_count,
            to_nhwc(x),
            self.packed_weights,
            self.bias,
            self.lower_bound,
            to_nhwc(output),
            allocate_workspace(thread_count, patches_size),
            allocate_workspace(thread_count, products_size),
        )
        return output


class FusedWinogradConv:
    """A padded 3x3 convolution, batch normalization, an optional residual addition and ReLU."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
        """Fold `norm` into the weights of `conv` and pack them."""
        weight, self.bias = _fold_batch_norm(conv, norm)
        self.packed_weights = winograd_4x4.pack_weights(weight)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """Map `x` of shape (N, C, H, W) to (N, K, H, W), adding `residual` of that shape before ReLU."""
        batch_size, channels, height, width = x.shape
        thread_count = torch.get_num_threads()
        output = allocate_channels_last((batch_size, len(self.bias), height, width))
        input_tiles_size, products_size = winograd_4x4.get_workspace_sizes(channels)
        if residual is None:
            residual = output[:0]
        launch_kernel(
            winograd_4x4.forward,
            thread_count,
            to_nhwc(x),
            self.packed_weights,
            self.bias,
            to_nhwc(residual),
            to_nhwc(output),
            allocate_workspace(thread_count, input_tiles_size),
            allocate_workspace(thread_count, products_size),
        )
        return output


class FusedBasicBlock:
    """A residual block of two 3x3 convolutions, with a stride of 1 or 2."""

    def __init__(self, block: Any) -> None:
        """Fuse the layers of `block`, which has the attributes of torchvision's `BasicBlock`."""
        self.downsample: FusedStridedConv | None = None
        self.conv1: FusedStridedConv | FusedWinogradConv
        if block.downsample:
            self.downsample = FusedStridedConv(*block.downsample, relu=False)
            self.conv1 = FusedStridedConv(block.conv1, block.bn1, relu=True)
        else:
            self.conv1 = FusedWinogradConv(block.conv1, block.bn1)
        self.conv2 = FusedWinogradConv(block.conv2, block.bn2)

    def __call__(self, x: Tensor) -> Tensor:
        """Apply the block to `x` of shape (N, C, H, W)."""
        features = self.conv1(x)
        residual = x if self.downsample is None else self.downsample(x)
        return self.conv2(features, residual)


class FusedResNet:
    """The stem and the residual stages of a ResNet for grayscale images."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, stages: list[nn.Sequential]) -> None:
        """Fuse the stem, given as `conv` and `norm`, and every block of `stages`."""
        self.stem = FusedStem(conv, norm)
        self.stages = [[FusedBasicBlock(block) for block in stage] for stage in stages]

    def __call__(self, x: Tensor) -> list[Tensor]:
        """Return the feature map of each stage for normalized images `x` of shape (N, 1, H, W)."""
        x = self.stem(x)
        feature_maps = []
        for stage in self.stages:
            for block in stage:
                x = block(x)
            feature_maps.append(x)
        return feature_maps


def _fold_batch_norm(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of the convolution that equals `conv` followed by `norm` in evaluation mode."""
    assert norm.running_mean is not None
    assert norm.running_var is not None
    weight, bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )
    return weight.detach(), bias.detach()
