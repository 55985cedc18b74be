"""The three networks of the second paper, for binary tumor detection."""

import math
from itertools import pairwise
from typing import ClassVar, cast

import torch.nn.functional as F
from torch import Tensor, nn

from endec.kernels import conv_pool_relu
from endec.nets.base import Net, flatten_channels_last, init_keras_weights, validate_in_channels
from endec.nets.feature_map_geometry import FeatureMapGeometry


class BinaryNet(Net):
    """Padded convolutional blocks followed by dense layers, in the widths that a subclass sets."""

    is_binary = True
    head = "output"
    has_pooled_blocks = True

    filter_counts: ClassVar[tuple[int, ...]]
    unit_counts: ClassVar[tuple[int, ...]]
    dropout: ClassVar[float]
    output_count: ClassVar[int]  # For two classes: 1 for a sigmoid, 2 for a softmax.

    def __init__(self, num_classes: int = 2, *, in_channels: int | None = None, size: int | None = None) -> None:
        super().__init__()
        self.in_channels = validate_in_channels(in_channels)
        self.size = size or self.size
        self.convs = nn.ModuleList(
            nn.Conv2d(in_channels, out_channels, 3, padding=1)
            for in_channels, out_channels in pairwise((self.in_channels, *self.filter_counts))
        )
        map_size = self.size // 2 ** len(self.filter_counts)
        feature_count = self.filter_counts[-1] * map_size**2
        self.dense = nn.ModuleList(
            nn.Linear(in_features, out_features)
            for in_features, out_features in pairwise((feature_count, *self.unit_counts))
        )
        self.output = nn.Linear(self.unit_counts[-1], self.output_count if num_classes == 2 else num_classes)
        init_keras_weights(self)

    def blocks(self, x: Tensor) -> list[Tensor]:
        """Return the pooled output of each convolution."""
        feature_maps = []
        for conv in self.convs:
            x = conv_pool_relu(x, cast(nn.Conv2d, conv))
            feature_maps.append(x)
        return feature_maps

    def forward_head(self, features: Tensor) -> Tensor:
        """Apply the dense layers to the output of the last block."""
        x = flatten_channels_last(features)
        for layer in self.dense:
            x = F.dropout(layer(x).relu(), self.dropout, self.training)
        return self.output(x)

    def get_feature_map_geometry(self, map_size: int) -> FeatureMapGeometry:
        """Return the geometry of a block's output. The stride is rounded, as pooling drops an odd last location."""
        return FeatureMapGeometry.from_stride(2 ** round(math.log2(self.size / map_size)))


class StandardNet(BinaryNet):
    """The network of the paper's Table 2: 21,327,937 parameters."""

    architecture = "standard_cnn"
    size = 150
    filter_counts = (32, 64, 128)
    unit_counts = (512,)
    dropout = 0.5
    output_count = 1


class MultilayerNet(BinaryNet):
    """The network of the paper's Table 3: 22,148,417 parameters."""

    architecture = "multilayer_cnn"
    size = 150
    filter_counts = (32, 64, 128, 256)
    unit_counts = (1024, 512)
    dropout = 0.5
    output_count = 1


class MultilayerWideNet(BinaryNet):
    """The network that the paper's section 3.2.2 describes: 103,263,618 parameters."""

    architecture = "multilayer_wide_cnn"
    size = 224
    filter_counts = (64, 128, 256)
    unit_counts = (512, 256)
    dropout = 0.0
    output_count = 2
