"""Fused convolution, max pooling and ReLU as an autograd function. Importing this module imports numba."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from endec.kernels import direct_conv, reference, sparse_backward, winograd_2x2
from endec.kernels.buffer_pool import allocate_channels_last
from endec.kernels.cpu_features import HAS_BFLOAT16, LANES
from endec.kernels.kernel_launch import launch_kernel, to_nhwc

_MAX_DIRECT_CONV_CHANNELS = 4


def is_supported_shape(x: Tensor, weight: Tensor) -> bool:
    """Return whether a kernel exists for the channel counts of `x` (N, C, H, W) and `weight` (K, C, 3, 3)."""
    if weight.shape[0] % LANES != 0:
        return False
    if _is_winograd_input(x):
        return True
    # The direct convolution computes no input gradient.
    return x.shape[1] <= _MAX_DIRECT_CONV_CHANNELS and not x.requires_grad


class ConvPoolReluFunction(torch.autograd.Function):
    """An unpadded 3x3 convolution, 2x2 max pooling and ReLU on float32 CPU tensors."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, use_bfloat16: bool) -> Tensor:
        """Compute the output of shape (N, K, (H - 2) // 2, (W - 2) // 2).

        With `use_bfloat16`, the Winograd kernel rounds the operands of its products to bfloat16 if the CPU supports it.
        """
        batch_size, _, height, width = x.shape
        output_shape = (batch_size, len(weight), (height - 2) // 2, (width - 2) // 2)
        output = allocate_channels_last(output_shape)
        argmax_indices = allocate_channels_last(output_shape, np.uint8)
        if _is_winograd_input(x):
            _run_winograd_forward(x, weight, bias, output, argmax_indices, use_bfloat16 and HAS_BFLOAT16)
        else:
            _run_direct_forward(x, weight, bias, output, argmax_indices)
        ctx.save_for_backward(x, weight, bias, argmax_indices)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        """Compute the gradients with respect to `x`, `weight` and `bias`."""
        x, weight, bias, argmax_indices = ctx.saved_tensors
        gradients: tuple[Tensor | None, ...]
        if torch.is_grad_enabled():  # Double backward needs an autograd graph of this pass.
            gradients = _run_reference_backward(x, weight, bias, grad_output)
        elif _is_winograd_input(x):
            gradients = _run_sparse_backward(x, weight, grad_output, argmax_indices)
        else:
            gradients = _run_direct_backward(x, weight, grad_output, argmax_indices)
        return *gradients, None


def _is_winograd_input(x: Tensor) -> bool:
    """Return whether the channels of `x` fill complete vectors, as the Winograd and sparse kernels require."""
    return x.shape[1] % LANES == 0


def _run_direct_forward(x: Tensor, weight: Tensor, bias: Tensor, output: Tensor, argmax_indices: Tensor) -> None:
    """Fill `output` and `argmax_indices` with the direct convolution kernel."""
    packed_weights = direct_conv.pack_weights(weight)
    thread_count = torch.get_num_threads()
    launch_kernel(direct_conv.forward, thread_count, x, packed_weights, bias, to_nhwc(output), to_nhwc(argmax_indices))


def _run_winograd_forward(
    x: Tensor, weight: Tensor, bias: Tensor, output: Tensor, argmax_indices: Tensor, use_bfloat16: bool
) -> None:
    """Fill `output` and `argmax_indices` with the Winograd kernel."""
    thread_count = torch.get_num_threads()
    input_tiles_size, products_size = winograd_2x2.get_workspace_sizes(x.shape[1])
    input_tiles = x.new_zeros(thread_count, input_tiles_size)
    products = x.new_empty(thread_count, products_size)
    launch_kernel(
        winograd_2x2.forward,
        thread_count,
        to_nhwc(x),
        winograd_2x2.pack_weights(weight, use_bfloat16),
        bias,
        to_nhwc(output),
        to_nhwc(argmax_indices),
        input_tiles,
        products,
    )


def _run_direct_backward(
    x: Tensor, weight: Tensor, grad_output: Tensor, argmax_indices: Tensor
) -> tuple[None, Tensor, Tensor]:
    """Compute the gradients of `weight` and the bias with the direct kernel, and return None for that of `x`."""
    thread_count = torch.get_num_threads()
    partial_grad_weight = x.new_zeros(thread_count, weight.numel())
    partial_grad_bias = x.new_zeros(thread_count, len(weight))
    launch_kernel(
        direct_conv.backward,
        thread_count,
        x,
        to_nhwc(grad_output),
        to_nhwc(argmax_indices),
        partial_grad_weight,
        partial_grad_bias,
    )
    grad_weight = direct_conv.unpack_weights(partial_grad_weight.sum(0), weight.shape)
    return None, grad_weight, partial_grad_bias.sum(0)


def _run_sparse_backward(
    x: Tensor, weight: Tensor, grad_output: Tensor, argmax_indices: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the gradients of `x`, `weight` and the bias with the sparse kernel."""
    thread_count = torch.get_num_threads()
    partial_grad_weight = x.new_zeros(thread_count, weight.numel())
    partial_grad_bias = x.new_zeros(thread_count, len(weight))
    batch_size, channels, height, width = x.shape
    grad_input = allocate_channels_last((batch_size, channels, height, width))
    launch_kernel(
        sparse_backward.backward,
        thread_count,
        to_nhwc(x),
        to_nhwc(weight),
        to_nhwc(grad_output),
        to_nhwc(argmax_indices),
        to_nhwc(grad_input),
        partial_grad_weight,
        partial_grad_bias,
    )
    grad_weight = partial_grad_weight.sum(0).view(len(weight), 3, 3, channels).permute(0, 3, 1, 2)
    return grad_input, grad_weight, partial_grad_bias.sum(0)


def _run_reference_backward(x: Tensor, weight: Tensor, bias: Tensor, grad_output: Tensor) -> tuple[Tensor | None, ...]:
    """Compute differentiable gradients of `x`, `weight` and `bias`, with None for those that require none."""
    inputs = (x, weight, bias)
    differentiable_inputs = [tensor for tensor in inputs if tensor.requires_grad]
    output = reference.conv_pool_relu(x, weight, bias)
    gradients = iter(torch.autograd.grad(output, differentiable_inputs, grad_output, create_graph=True))
    return tuple(next(gradients) if tensor.requires_grad else None for tensor in inputs)
