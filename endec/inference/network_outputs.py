"""The forward pass that prediction, calibration and ONNX export share."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from endec.inference.ood_detection import compute_background_intensity
from endec.kernels import disable_fused_kernels
from endec.nets import Net, to_class_logits
from endec.nets.base import UINT8_MAX

_MAX_FEATURE_COUNT = 512


class NetworkOutputs(NamedTuple):
    """The uncalibrated outputs for a batch of N images.

    Attributes:
        logits: The class logits, of shape (N, num_classes).
        features: The signed square root of the mean activation of the filters of all blocks, of shape (N, F).
        background_intensity: The result of `compute_background_intensity`, of shape (N,).
        segmentation_logits: The logits of the segmentation head, of shape (N, h, w), or (N, 0, 0) without that head.
    """

    logits: Tensor
    features: Tensor
    background_intensity: Tensor
    segmentation_logits: Tensor


def _pool_features(feature_maps: list[Tensor]) -> Tensor:
    """Average the (N, C, H, W) `feature_maps` over space, and subsample them to at most `_MAX_FEATURE_COUNT`."""
    channel_means = torch.cat([feature_map.mean((2, 3)) for feature_map in feature_maps], dim=1)
    channel_stride = math.ceil(channel_means.shape[1] / _MAX_FEATURE_COUNT)
    channel_means = channel_means[:, ::channel_stride]
    return channel_means.sign() * channel_means.abs().sqrt()


def run_network(network: Net, images: Tensor) -> NetworkOutputs:
    """Run `network` on `images`, uint8 of shape (N, 1, size, size), and return its logits and pooled features."""
    x = images.float() / UINT8_MAX
    if network.has_segmentation_head:
        segmentation_output, feature_maps = network.forward_segmentation(x)
        logits = segmentation_output.logits
        segmentation_logits = segmentation_output.segmentation_logits
    else:
        logits, feature_maps = network.forward_intermediates(x)
        segmentation_logits = x[:, 0, :0, :0]
    return NetworkOutputs(
        logits=to_class_logits(logits),
        features=_pool_features(feature_maps),
        background_intensity=compute_background_intensity(x),
        segmentation_logits=segmentation_logits,
    )


def run_on_blank_image(network: Net) -> NetworkOutputs:
    """Run `network`, which must be on the CPU, on one black image, to reveal the shapes of its outputs."""
    blank_image = torch.zeros(1, 1, network.size, network.size, dtype=torch.uint8)
    with torch.no_grad(), disable_fused_kernels():
        return run_network(network, blank_image)


def count_features(network: Net) -> int:
    """Return the number of pooled features that `run_network` outputs for `network`."""
    return run_on_blank_image(network).features.shape[1]
