"""The unfused reference implementation, against which the fused kernels are tested."""

import torch.nn.functional as F
from torch import Tensor


def pool_relu(x: Tensor) -> Tensor:
    """Apply 2x2 max pooling and ReLU to `x` of shape (N, C, H, W)."""
    # The two operations commute, and pooling first reduces the input of ReLU to a quarter.
    return F.relu(F.max_pool2d(x, 2))


def conv_pool_relu(x: Tensor, weight: Tensor, bias: Tensor, padding: int = 0) -> Tensor:
    """Apply a convolution, 2x2 max pooling and ReLU to `x` of shape (N, C, H, W)."""
    return pool_relu(F.conv2d(x, weight, bias, padding=padding))
