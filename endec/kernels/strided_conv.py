"""The inference kernel of a padded convolution with stride 2, as an im2col product over groups of output pixels.

`x` has the shape (N, H, W, C); `output` is (N, H', W', K); `packed_weights` are (K / LANES, S, S, C, LANES) for a
kernel size S.
"""

from typing import Any

import torch
from numba import int64, njit, prange

from endec.kernels.compilation import compile_parallel
from endec.kernels.cpu_features import BLOCK_ROWS, LANES
from endec.kernels.matmul import multiply_packed
from endec.kernels.simd import load_vector, maximum, store_vector, zeros

_STRIDE = 2
_GROUP_SIZE = 4 * BLOCK_ROWS  # Output pixels that share one pass over the weights.


def pack_weights(weight: torch.Tensor) -> torch.Tensor:
    """Rearrange `weight` of shape (K, C, S, S) to the packed layout."""
    return weight.unflatten(0, (-1, LANES)).permute(0, 3, 4, 2, 1).contiguous()


def get_workspace_sizes(packed_weights: torch.Tensor) -> tuple[int, int]:
    """Return the number of floats that one thread needs in `patches` and in `products`."""
    depth = packed_weights.shape[1:4].numel()
    return _GROUP_SIZE * depth, _GROUP_SIZE * LANES


@compile_parallel
def forward(
    thread_count: int,
    x: Any,
    packed_weights: Any,
    bias: Any,
    lower_bound: Any,
    output: Any,
    patches: Any,
    products: Any,
) -> None:
    """Fill `output`, using one row of the workspaces `patches` and `products` per thread.

    The output is clamped to the vector `lower_bound`, which is 0 for ReLU and -inf for no activation.
    """
    for thread_index in prange(thread_count):
        _forward_shard(
            int64(thread_index),
            thread_count,
            x,
            packed_weights,
            bias,
            lower_bound,
            output,
            patches[thread_index],
            products[thread_index],
        )


@njit(error_model="numpy")
def _forward_shard(
    thread_index: int,
    thread_count: int,
    x: Any,
    packed_weights: Any,
    bias: Any,
    lower_bound: Any,
    output: Any,
    patches: Any,
    products: Any,
) -> None:
    """Compute the output pixels of one thread, which are numbered consecutively across the batch."""
    _, height, width, in_channels = x.shape
    batch_size, out_height, out_width, out_channels = output.shape
    kernel_size = packed_weights.shape[1]
    depth = kernel_size * kernel_size * in_channels
    start_pixel = thread_index * batch_size * out_height * out_width // thread_count
    stop_pixel = (thread_index + 1) * batch_size * out_height * out_width // thread_count
    for group_start in range(start_pixel, stop_pixel, _GROUP_SIZE):
        pixel_count = min(_GROUP_SIZE, stop_pixel - group_start)

        # Copy each pixel's receptive field into `patches`, in the layout of `multiply_packed`.
        for pixel in range(pixel_count):
            row, column = divmod(group_start + pixel, out_width)
            image = row // out_height
            top = row % out_height * _STRIDE - kernel_size // 2
            left = column * _STRIDE - kernel_size // 2
            patch_offset = pixel // BLOCK_ROWS * BLOCK_ROWS * depth + pixel % BLOCK_ROWS * LANES
            for i in range(top, top + kernel_size):
                for j in range(left, left + kernel_size):
                    is_in_bounds = 0 <= i < height and 0 <= j < width
                    input_offset = ((image * height + i) * width + j) * in_channels
                    for in_channel in range(0, in_channels, LANES):
                        vector = load_vector(x, input_offset + in_channel) if is_in_bounds else zeros()
                        store_vector(patches, patch_offset, vector)
                        patch_offset += BLOCK_ROWS * LANES

        for out_channel in range(0, out_channels, LANES):
            multiply_packed(patches, 0, pixel_count, depth, packed_weights, out_channel * depth, products, 0)
            for pixel in range(pixel_count):
                result = load_vector(products, pixel * LANES) + load_vector(bias, out_channel)
                output_offset = (group_start + pixel) * out_channels + out_channel
                store_vector(output, output_offset, maximum(result, load_vector(lower_bound, 0)))
