"""Direct 3x3 convolution with max pooling and ReLU, for the first block, whose input has few channels.

The unpooled output of the convolution is never stored. `x` has the shape (N, C, H, W); `output`, `grad_output` and
`argmax_indices` are (N, H', W', K); `packed_weights` and their gradients have the layout (K / LANES, C, 3, 3, LANES).
"""

from typing import Any

import torch
from numba import int64, njit, prange

from endec.kernels.compilation import compile_parallel
from endec.kernels.cpu_features import LANES
from endec.kernels.simd import fma, load_scalar, load_vector, prefetch, store_vector, store_vectors
from endec.kernels.simd_patches import PATCH_AREA, PATCH_SIZE, accumulate_scalar_patch, load_patch
from endec.kernels.simd_pooling import store_pool_relu, unpool_gradient

_PREFETCH_DISTANCE = 32  # In pooling windows.


def pack_weights(weight: torch.Tensor) -> torch.Tensor:
    """Rearrange `weight` of shape (K, C, 3, 3) to the packed layout."""
    return weight.reshape(-1, LANES, weight.shape[1] * PATCH_AREA).mT


def unpack_weights(packed_weights: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """Rearrange contiguous `packed_weights` to `shape`, which is (K, C, 3, 3)."""
    return packed_weights.view(-1, shape[1] * PATCH_AREA, LANES).mT.reshape(shape)


@compile_parallel
def forward(thread_count: int, x: Any, packed_weights: Any, bias: Any, output: Any, argmax_indices: Any) -> None:
    """Fill `output` and `argmax_indices`, dividing the output rows among the threads."""
    for thread_index in prange(thread_count):
        _forward_shard(int64(thread_index), thread_count, x, packed_weights, bias, output, argmax_indices)


@compile_parallel
def backward(
    thread_count: int, x: Any, grad_output: Any, argmax_indices: Any, grad_weight: Any, grad_bias: Any
) -> None:
    """Add each thread's partial gradients to its row of `grad_weight` and `grad_bias`."""
    for thread_index in prange(thread_count):
        _backward_shard(
            int64(thread_index),
            thread_count,
            x,
            grad_output,
            argmax_indices,
            grad_weight[thread_index],
            grad_bias[thread_index],
        )


@njit(error_model="numpy")
def _forward_shard(
    thread_index: int, thread_count: int, x: Any, packed_weights: Any, bias: Any, output: Any, argmax_indices: Any
) -> None:
    """Compute the output rows of one thread, which are numbered consecutively across the batch."""
    _, in_channels, height, width = x.shape
    batch_size, out_height, out_width, out_channels = output.shape
    start_row = thread_index * batch_size * out_height // thread_count
    stop_row = (thread_index + 1) * batch_size * out_height // thread_count
    for row in range(start_row, stop_row):
        row_offset = (row // out_height * in_channels * height + row % out_height * 2) * width
        for out_channel in range(0, out_channels, LANES):
            for column in range(out_width):
                top_left = top_right = bottom_left = bottom_right = load_vector(bias, out_channel)
                for in_channel in range(in_channels):
                    weight_offset = (out_channel * in_channels + in_channel * LANES) * PATCH_AREA
                    weights = load_patch(packed_weights, weight_offset, PATCH_SIZE * LANES, LANES)
                    offset = row_offset + in_channel * height * width + 2 * column
                    top_left = _convolve_patch(top_left, weights, x, offset, width)
                    top_right = _convolve_patch(top_right, weights, x, offset + 1, width)
                    bottom_left = _convolve_patch(bottom_left, weights, x, offset + width, width)
                    bottom_right = _convolve_patch(bottom_right, weights, x, offset + width + 1, width)
                window = (top_left, top_right, bottom_left, bottom_right)
                output_offset = (row * out_width + column) * out_channels + out_channel
                store_pool_relu(window, output, argmax_indices, output_offset)


@njit(error_model="numpy")
def _backward_shard(
    thread_index: int,
    thread_count: int,
    x: Any,
    grad_output: Any,
    argmax_indices: Any,
    grad_weight: Any,
    grad_bias: Any,
) -> None:
    """Add the gradients from the output rows of one thread to `grad_weight` and `grad_bias`."""
    _, in_channels, height, width = x.shape
    batch_size, out_height, out_width, out_channels = grad_output.shape
    start_row = thread_index * batch_size * out_height // thread_count
    stop_row = (thread_index + 1) * batch_size * out_height // thread_count
    for row in range(start_row, stop_row):
        for out_channel in range(0, out_channels, LANES):
            for in_channel in range(in_channels):
                row_offset = ((row // out_height * in_channels + in_channel) * height + row % out_height * 2) * width
                weight_offset = (out_channel * in_channels + in_channel * LANES) * PATCH_AREA
                weight_sums = load_patch(grad_weight, weight_offset, PATCH_SIZE * LANES, LANES)
                bias_sum = load_vector(grad_bias, out_channel)
                for column in range(out_width):
                    output_offset = (row * out_width + column) * out_channels + out_channel
                    prefetch(grad_output, output_offset + _PREFETCH_DISTANCE * out_channels, LANES)
                    prefetch(argmax_indices, output_offset + _PREFETCH_DISTANCE * out_channels, 1)
                    window_gradients = unpool_gradient(grad_output, argmax_indices, output_offset)
                    top_left, top_right, bottom_left, bottom_right = window_gradients
                    offset = row_offset + 2 * column
                    weight_sums = accumulate_scalar_patch(weight_sums, top_left, x, offset, width)
                    weight_sums = accumulate_scalar_patch(weight_sums, top_right, x, offset + 1, width)
                    weight_sums = accumulate_scalar_patch(weight_sums, bottom_left, x, offset + width, width)
                    weight_sums = accumulate_scalar_patch(weight_sums, bottom_right, x, offset + width + 1, width)
                    bias_sum = bias_sum + ((top_left + top_right) + (bottom_left + bottom_right))
                store_vectors(grad_weight, weight_offset, LANES, weight_sums)
                if in_channel == 0:  # Every input channel computes the same bias gradient.
                    store_vector(grad_bias, out_channel, bias_sum)


@njit(inline="always")
def _convolve_patch(accumulator: Any, weights: Any, x: Any, offset: int, row_stride: int) -> Any:
    """Add to `accumulator` the products of nine `weights` vectors with the 3x3 pixels of `x` at `offset`."""
    accumulator = fma(accumulator, load_scalar(x, offset), weights[0])
    accumulator = fma(accumulator, load_scalar(x, offset + 1), weights[1])
    accumulator = fma(accumulator, load_scalar(x, offset + 2), weights[2])
    offset += row_stride
    accumulator = fma(accumulator, load_scalar(x, offset), weights[3])
    accumulator = fma(accumulator, load_scalar(x, offset + 1), weights[4])
    accumulator = fma(accumulator, load_scalar(x, offset + 2), weights[5])
    offset += row_stride
    accumulator = fma(accumulator, load_scalar(x, offset), weights[6])
    accumulator = fma(accumulator, load_scalar(x, offset + 1), weights[7])
    return fma(accumulator, load_scalar(x, offset + 2), weights[8])
