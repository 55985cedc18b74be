"""The EnDeC network, with the paper's layer names."""

import torch.nn.functional as F
from torch import Tensor, nn

from endec.errors import InvalidValueError
from endec.kernels import conv_pool_relu
from endec.nets.base import Net, flatten_channels_last, init_keras_weights, validate_dropout, validate_in_channels
from endec.nets.feature_map_geometry import FeatureMapGeometry

_VARIANCE_EPSILON = 1e-4
_BLOCK_COUNT = 5
_MIN_SIZE = 94  # The input size at which C5's output is 1 x 1.


def _compute_map_sizes(size: int) -> list[int]:
    """Return the output size of each block: an unpadded 3 x 3 convolution, and then 2 x 2 pooling."""
    map_sizes = []
    for _ in range(_BLOCK_COUNT):
        size = (size - 2) // 2
        map_sizes.append(size)
    return map_sizes


class EnDeCNet(Net):
    """Five convolutional blocks and two dense layers: 959,908 parameters for four classes.

    Args:
        num_classes: The number of outputs.
        in_channels: The channels of the input, 3 by default.
        size: The height and width of the input, 224 by default.
        standardize: Whether to scale each image to zero mean and unit variance. The paper does not.
        dropout: The dropout probability before each dense layer. The paper has none.
    """

    architecture = "endec"
    size = 224
    head = "F2"
    has_pooled_blocks = True
    regularized_layers = ("C5", "F1")

    def __init__(
        self,
        num_classes: int = 4,
        *,
        in_channels: int | None = None,
        size: int | None = None,
        standardize: bool = False,
        dropout: float = 0,
    ) -> None:
        super().__init__()
        self.in_channels = validate_in_channels(in_channels)
        self.size = size or self.size
        if self.size < _MIN_SIZE:
            raise InvalidValueError(f"data.size must be at least {_MIN_SIZE} for EnDeC, got {size}.")
        self.map_sizes = _compute_map_sizes(self.size)
        self.standardize = standardize
        self.dropout = validate_dropout(dropout)
        self.C1 = nn.Conv2d(self.in_channels, 32, 3)  # 32 x 222 x 222, pooled to 111
        self.C2 = nn.Conv2d(32, 32, 3)  # 32 x 109 x 109, pooled to 54
        self.C3 = nn.Conv2d(32, 64, 3)  # 64 x 52 x 52, pooled to 26
        self.C4 = nn.Conv2d(64, 64, 3)  # 64 x 24 x 24, pooled to 12
        self.C5 = nn.Conv2d(64, 128, 3)  # 128 x 10 x 10, pooled to 5
        self.F1 = nn.Linear(128 * self.map_sizes[-1] ** 2, 256)
        self.F2 = nn.Linear(256, num_classes)
        init_keras_weights(self)

    def blocks(self, x: Tensor) -> list[Tensor]:
        """Return the pooled outputs of C1 to C5."""
        if self.standardize:
            x = x - x.mean((1, 2, 3), keepdim=True)
            x = x * (x.square().mean((1, 2, 3), keepdim=True) + _VARIANCE_EPSILON).rsqrt()
        feature_maps = []
        for conv in (self.C1, self.C2, self.C3, self.C4, self.C5):
            x = conv_pool_relu(x, conv)
            feature_maps.append(x)
        return feature_maps

    def forward_head(self, features: Tensor) -> Tensor:
        """Apply F1 and F2 to the output of C5."""
        x = flatten_channels_last(features)
        x = F.dropout(x, self.dropout, self.training)
        x = self.F1(x).relu()
        x = F.dropout(x, self.dropout, self.training)
        return self.F2(x)

    def get_feature_map_geometry(self, map_size: int) -> FeatureMapGeometry:
        """Return the geometry of a block's output. Each unpadded convolution drops one location at the border."""
        stride = 2 ** (self.map_sizes.index(map_size) + 1)
        return FeatureMapGeometry(offset=1.5 * (stride - 1), stride=stride)
