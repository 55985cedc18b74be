"""The inference kernel of ResNet's stem: a 7x7 convolution and 3x3 max pooling, both with stride 2, and ReLU.

Only three rows of the convolution's output are stored at a time, in a ring buffer. `x` has the shape (N, H, W) and is
already padded with `INPUT_PADDING`; `output` is (N, H', W', K); `packed_weights` have the layout
(K / LANES, 7, 7, LANES).
"""

from typing import Any

import torch
from numba import int64, njit, prange

from endec.kernels.compilation import compile_parallel
from endec.kernels.cpu_features import BLOCK_ROWS, LANES
from endec.kernels.simd import (
    accumulate_outer_product,
    create_accumulators,
    load_vector,
    maximum,
    store_vector,
    store_vectors,
    zeros,
)

_KERNEL_SIZE = 7
_KERNEL_AREA = _KERNEL_SIZE * _KERNEL_SIZE
_PADDING = _KERNEL_SIZE // 2
_STRIDE = 2
_POOL_SIZE = 3

# Left, right, top and bottom. The last block of `BLOCK_ROWS` outputs in a row reads beyond the convolution's padding.
INPUT_PADDING = (_PADDING, _PADDING + _STRIDE * BLOCK_ROWS, _PADDING, _PADDING)


def pack_weights(weight: torch.Tensor) -> torch.Tensor:
    """Rearrange `weight` of shape (K, 1, 7, 7) to the packed layout."""
    return weight.reshape(-1, LANES, _KERNEL_AREA).mT.contiguous()


def get_workspace_size(width: int) -> int:
    """Return the number of floats that one thread needs in `row_buffer` for an unpadded input `width`."""
    return _POOL_SIZE * (width // _STRIDE + BLOCK_ROWS) * LANES


@compile_parallel
def forward(thread_count: int, x: Any, packed_weights: Any, bias: Any, output: Any, row_buffer: Any) -> None:
    """Fill `output`, using one row of the workspace `row_buffer` per thread."""
    for thread_index in prange(thread_count):
        _forward_shard(int64(thread_index), thread_count, x, packed_weights, bias, output, row_buffer[thread_index])


@njit(error_model="numpy")
def _forward_shard(
    thread_index: int, thread_count: int, x: Any, packed_weights: Any, bias: Any, output: Any, row_buffer: Any
) -> None:
    """Compute the tasks of one thread, each of which is `LANES` output channels of one image."""
    _, height, width = x.shape
    batch_size, out_height, out_width, out_channels = output.shape
    buffer_stride = len(row_buffer) // _POOL_SIZE
    start_task = thread_index * batch_size * out_channels // LANES // thread_count
    stop_task = (thread_index + 1) * batch_size * out_channels // LANES // thread_count
    for task in range(start_task, stop_task):
        image = task // (out_channels // LANES)
        out_channel = task % (out_channels // LANES) * LANES
        for conv_row in range(_STRIDE * out_height):
            # Convolve one row into the ring buffer.
            for start_column in range(0, _STRIDE * out_width, BLOCK_ROWS):
                sums = create_accumulators()
                for i in range(_KERNEL_SIZE):
                    input_offset = (image * height + _STRIDE * conv_row + i) * width + _STRIDE * start_column
                    for j in range(_KERNEL_SIZE):
                        weight_offset = out_channel * _KERNEL_AREA + (_KERNEL_SIZE * i + j) * LANES
                        weights = load_vector(packed_weights, weight_offset)
                        sums = accumulate_outer_product(sums, x, input_offset + j, _STRIDE, weights)
                store_vectors(row_buffer, conv_row % _POOL_SIZE * buffer_stride + start_column * LANES, LANES, sums)

            # Every second row completes a row of pooling windows. The first of those has no top row.
            if conv_row % _STRIDE:
                top_offset = max(conv_row - 2, 0) % _POOL_SIZE * buffer_stride
                middle_offset = (conv_row - 1) % _POOL_SIZE * buffer_stride
                bottom_offset = conv_row % _POOL_SIZE * buffer_stride
                window_maximum = load_vector(row_buffer, bottom_offset)
                for conv_column in range(_STRIDE * out_width):
                    column_offset = conv_column * LANES
                    top = load_vector(row_buffer, top_offset + column_offset)
                    middle = load_vector(row_buffer, middle_offset + column_offset)
                    upper_maximum = maximum(top, middle)
                    column_maximum = maximum(upper_maximum, load_vector(row_buffer, bottom_offset + column_offset))
                    window_maximum = maximum(window_maximum, column_maximum)
                    if conv_column % _STRIDE:
                        pixel = (image * out_height + conv_row // _STRIDE) * out_width + conv_column // _STRIDE
                        output_offset = pixel * out_channels + out_channel
                        activation = maximum(window_maximum + load_vector(bias, out_channel), zeros())
                        store_vector(output, output_offset, activation)
                        window_maximum = column_maximum  # Adjacent windows overlap in this column.
