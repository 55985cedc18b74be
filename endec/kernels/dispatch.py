"""Selection between the fused CPU kernels and the reference implementation."""

import contextlib
import os
import platform
from collections.abc import Iterator
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from endec.kernels import reference
from endec.kernels.torch_adapter import has_hooks, is_func_transform_active

X86_MACHINES = ("x86_64", "amd64")
ARM_MACHINES = ("aarch64", "arm64")
HOST_MACHINE = platform.machine().lower()

_KERNEL_SIZE = (3, 3)
_MIN_INPUT_SIZE = 4  # The receptive field of one pooling window.
_IMPORTING_PROCESS_ID = os.getpid()
_fusion_disabled = ContextVar("fusion_disabled", default=False)


@contextlib.contextmanager
def disable_fused_kernels(disabled: bool = True) -> Iterator[None]:
    """Use the reference implementation within the context, if `disabled` is True.

    Importing numba takes longer than the unfused operators need for a few images.
    """
    token = _fusion_disabled.set(disabled)
    try:
        yield
    finally:
        _fusion_disabled.reset(token)


def conv_pool_relu(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """Apply `conv`, 2x2 max pooling and ReLU to `x`.

    On the CPU, the three run as one fused kernel if `conv` is a standard 3x3 convolution with a bias and no hooks.

    Args:
        x: Input of shape (N, C, H, W). A single channel is broadcast to `conv.in_channels`.
        conv: The convolution to apply.

    Returns:
        A tensor of shape (N, conv.out_channels, H' // 2, W' // 2), where (H', W') is the output size of `conv`.

    Raises:
        RuntimeError: If the shape of `x` is invalid for `conv`.

    Example:
        >>> conv_pool_relu(torch.rand(8, 1, 224, 224), nn.Conv2d(3, 32, 3)).shape
        torch.Size([8, 32, 111, 111])
    """
    if has_hooks(conv) or not _is_standard_conv(conv):
        return reference.pool_relu(conv(x.expand(-1, conv.in_channels, -1, -1)))

    weight: Tensor = conv.weight
    bias = conv.bias
    assert bias is not None
    padding = int(conv.padding[0])
    if x.shape[1] == 1:
        # Summing the weight over its input channels is equivalent to broadcasting `x`, and convolves only one channel.
        weight = weight.sum(1, keepdim=True)

    if can_fuse(x) and _has_valid_shapes(x, weight):
        from endec.kernels import fused

        if fused.is_supported_shape(x, weight):
            use_bfloat16 = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16
            with torch.autocast("cpu", enabled=False):
                if padding:
                    x = F.pad(x, (padding, padding, padding, padding))
                return fused.ConvPoolReluFunction.apply(x, weight, bias, use_bfloat16)

    if x.device.type == "cpu":
        weight = weight.contiguous(memory_format=torch.channels_last)
    else:
        # `contiguous` keeps the strides of a single-channel weight, and the output would not be channels-last.
        weight = weight.clone(memory_format=torch.channels_last)
    return reference.conv_pool_relu(x, weight, bias, padding)


def can_fuse(x: Tensor, supported_machines: tuple[str, ...] = X86_MACHINES + ARM_MACHINES) -> bool:
    """Return whether a fused kernel may process `x` in the current context.

    `supported_machines` holds the lowercase values of `platform.machine()` on which the kernel's tests have passed.
    """
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or is_func_transform_active():
        return False
    return (
        os.environ.get("ENDEC_KERNELS") != "0"
        and HOST_MACHINE in supported_machines
        and os.getpid() == _IMPORTING_PROCESS_ID  # OpenMP threads do not survive a fork.
        and not _fusion_disabled.get()
        and type(x) is Tensor
        and x.device.type == "cpu"
        and x.dtype == torch.float32
        and len(x) > 0
    )


def _is_standard_conv(conv: nn.Conv2d) -> bool:
    """Return whether `conv` has a bias, equal zero padding on all sides, and a stride, dilation and groups of 1."""
    return (
        conv.padding_mode == "zeros"
        and not isinstance(conv.padding, str)
        and conv.padding[0] == conv.padding[1]
        and conv.stride == (1, 1)
        and conv.dilation == (1, 1)
        and conv.groups == 1
        and conv.bias is not None
    )


def _has_valid_shapes(x: Tensor, weight: Tensor) -> bool:
    """Return whether `x` and `weight` are valid operands of a 3x3 convolution with 2x2 pooling.

    The kernels check no bounds, so invalid operands must go to torch, which raises an error.
    """
    return (
        weight.device == x.device
        and weight.dtype == x.dtype
        and x.ndim == 4
        and x.shape[1] == weight.shape[1]
        and weight.shape[2:] == _KERNEL_SIZE
        and min(x.shape[2:]) >= _MIN_INPUT_SIZE
    )
