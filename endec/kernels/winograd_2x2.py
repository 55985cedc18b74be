"""The forward pass of a 3x3 convolution with max pooling and ReLU, by Winograd's F(2x2, 3x3) (Lavin and Gray, 2016).

The algorithm computes the four outputs of a pooling window as `A^T [(G g G^T) * (B^T d B)] A`, for a filter g and a
4x4 input tile d. That takes 16 multiplications instead of 36, and the outputs are pooled while still in registers.

`x` has the shape (N, H, W, C); `output` and `argmax_indices` are (N, H', W', K); `packed_weights` have the layout
(K / LANES, 16, C, LANES).
"""

from typing import Any

import torch
from numba import int64, njit, prange

from endec.kernels.compilation import compile_parallel
from endec.kernels.cpu_features import BLOCK_ROWS, LANES
from endec.kernels.simd import accumulate_outer_product, create_accumulators, load_vector, prefetch, store_vectors
from endec.kernels.simd_bfloat16 import accumulate_outer_product_bfloat16, store_vectors_bfloat16
from endec.kernels.simd_patches import PATCH_AREA
from endec.kernels.simd_pooling import store_pool_relu

_TILE_SIZE = 4
_TILE_AREA = _TILE_SIZE * _TILE_SIZE
_PRODUCT_STRIDE = BLOCK_ROWS * LANES  # Floats per tile element in `products`: one vector for each window of a block.

_G = torch.tensor([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], dtype=torch.float32, device="cpu")
_FILTER_TRANSFORM = torch.kron(_G, _G)  # Maps a flattened filter g to the flattened G g G^T.


def pack_weights(weight: torch.Tensor, use_bfloat16: bool = False) -> torch.Tensor:
    """Transform `weight` of shape (K, C, 3, 3) to the Winograd domain, in the packed layout.

    With `use_bfloat16`, each float of the result holds the bfloat16 weights of two adjacent input channels.
    """
    out_channels, in_channels = weight.shape[:2]
    filters = weight.reshape(-1, LANES, in_channels, PATCH_AREA).permute(0, 3, 2, 1)
    packed_weights = _FILTER_TRANSFORM @ filters.reshape(out_channels // LANES, PATCH_AREA, -1)
    if not use_bfloat16:
        return packed_weights
    channel_pairs = packed_weights.view(-1, 2, LANES).mT.to(torch.bfloat16, memory_format=torch.contiguous_format)
    return channel_pairs.view(torch.float32).view(*packed_weights.shape[:2], -1)


def get_workspace_sizes(in_channels: int) -> tuple[int, int]:
    """Return the number of floats that one thread needs in `input_tiles` and in `products`."""
    return _TILE_AREA * BLOCK_ROWS * in_channels, _TILE_AREA * _PRODUCT_STRIDE


@compile_parallel
def forward(
    thread_count: int,
    x: Any,
    packed_weights: Any,
    bias: Any,
    output: Any,
    argmax_indices: Any,
    input_tiles: Any,
    products: Any,
) -> None:
    """Fill `output` and `argmax_indices`, using one row of the workspaces `input_tiles` and `products` per thread."""
    for thread_index in prange(thread_count):
        _forward_shard(
            int64(thread_index),
            thread_count,
            x,
            packed_weights,
            bias,
            output,
            argmax_indices,
            input_tiles[thread_index],
            products[thread_index],
        )


@njit(error_model="numpy")
def _forward_shard(
    thread_index: int,
    thread_count: int,
    x: Any,
    packed_weights: Any,
    bias: Any,
    output: Any,
    argmax_indices: Any,
    input_tiles: Any,
    products: Any,
) -> None:
    """Compute the pooling windows of one thread, in blocks of `BLOCK_ROWS` windows."""
    _, height, width, in_channels = x.shape
    batch_size, out_height, out_width, out_channels = output.shape
    total_windows = batch_size * out_height * out_width
    row_stride = width * in_channels
    element_stride = BLOCK_ROWS * in_channels  # Floats per tile element in `input_tiles`.
    use_bfloat16 = packed_weights.shape[2] < in_channels * LANES
    block_count = (total_windows + BLOCK_ROWS - 1) // BLOCK_ROWS
    for block in range(thread_index * block_count // thread_count, (thread_index + 1) * block_count // thread_count):
        start_window = block * BLOCK_ROWS
        window_count = min(BLOCK_ROWS, total_windows - start_window)

        # Transform the input tile of each window: B^T d B.
        tile_offset = 0
        for window in range(window_count):
            row, column = divmod(start_window + window, out_width)
            tile_offset = (row // out_height * height + row % out_height * 2) * row_stride + 2 * column * in_channels
            for in_channel in range(0, in_channels, LANES):
                source_offset = tile_offset + in_channel
                target_offset = in_channel * BLOCK_ROWS + window * LANES
                row0 = _transform_input_row(x, source_offset, in_channels)
                row1 = _transform_input_row(x, source_offset + row_stride, in_channels)
                row2 = _transform_input_row(x, source_offset + 2 * row_stride, in_channels)
                row3 = _transform_input_row(x, source_offset + 3 * row_stride, in_channels)
                column0 = _transform_input(row0[0], row1[0], row2[0], row3[0])
                _store_column(use_bfloat16, input_tiles, target_offset, element_stride, column0)
                column1 = _transform_input(row0[1], row1[1], row2[1], row3[1])
                _store_column(use_bfloat16, input_tiles, target_offset + 4 * element_stride, element_stride, column1)
                column2 = _transform_input(row0[2], row1[2], row2[2], row3[2])
                _store_column(use_bfloat16, input_tiles, target_offset + 8 * element_stride, element_stride, column2)
                column3 = _transform_input(row0[3], row1[3], row2[3], row3[3])
                _store_column(use_bfloat16, input_tiles, target_offset + 12 * element_stride, element_stride, column3)

        for out_channel in range(0, out_channels, LANES):
            # Multiply by the weights and sum over the input channels: one matrix product per tile element.
            for element in range(_TILE_AREA):
                sums = create_accumulators()
                # The workspaces hold tiles in column-major order, and the weights in row-major order.
                weight_element = element % _TILE_SIZE * _TILE_SIZE + element // _TILE_SIZE
                weight_offset = (out_channel // LANES * _TILE_AREA + weight_element) * packed_weights.shape[2]
                element_offset = element * element_stride
                if use_bfloat16:
                    for in_channel in range(0, in_channels, LANES):
                        for pair in range(LANES // 2):
                            offset = element_offset + in_channel * BLOCK_ROWS + pair
                            weights = load_vector(packed_weights, weight_offset + (in_channel // 2 + pair) * LANES)
                            sums = accumulate_outer_product_bfloat16(sums, input_tiles, offset, weights)
                else:
                    for in_channel in range(0, in_channels, LANES):
                        for lane in range(LANES):
                            offset = element_offset + in_channel * BLOCK_ROWS + lane
                            weights = load_vector(packed_weights, weight_offset + (in_channel + lane) * LANES)
                            sums = accumulate_outer_product(sums, input_tiles, offset, LANES, weights)
                store_vectors(products, element * _PRODUCT_STRIDE, LANES, sums)
                if out_channel == 0:
                    # Prefetch a 16th of the next block's two new input rows, and of this block's output.
                    next_offset = tile_offset + (2 + element % 2) * row_stride + (4 + element // 2 * 3) * in_channels
                    prefetch(x, next_offset, 3 * in_channels)
                    output_offset = start_window * out_channels + element * BLOCK_ROWS * out_channels // _TILE_AREA
                    prefetch(output, output_offset, BLOCK_ROWS * out_channels // _TILE_AREA)

            # Transform the products to the four outputs of each window, A^T m A, and pool them.
            biases = load_vector(bias, out_channel)
            for window in range(window_count):
                product_offset = window * LANES
                output_row0 = _transform_output_row(products, product_offset)
                output_row1 = _transform_output_row(products, product_offset + _PRODUCT_STRIDE)
                output_row2 = _transform_output_row(products, product_offset + 2 * _PRODUCT_STRIDE)
                output_row3 = _transform_output_row(products, product_offset + 3 * _PRODUCT_STRIDE)
                left = _transform_output(output_row0[0], output_row1[0], output_row2[0], output_row3[0])
                right = _transform_output(output_row0[1], output_row1[1], output_row2[1], output_row3[1])
                pixels = (left[0] + biases, right[0] + biases, left[1] + biases, right[1] + biases)
                store_pool_relu(pixels, output, argmax_indices, (start_window + window) * out_channels + out_channel)


@njit(inline="always")
def _transform_input(d0: Any, d1: Any, d2: Any, d3: Any) -> Any:
    """Compute B^T d for one row or column d of an input tile."""
    return d0 - d2, d1 + d2, d2 - d1, d1 - d3


@njit(inline="always")
def _transform_input_row(x: Any, offset: int, stride: int) -> Any:
    """Load four vectors of `x`, `stride` floats apart, and apply the input transform."""
    return _transform_input(
        load_vector(x, offset),
        load_vector(x, offset + stride),
        load_vector(x, offset + 2 * stride),
        load_vector(x, offset + 3 * stride),
    )


@njit(inline="always")
def _transform_output(m0: Any, m1: Any, m2: Any, m3: Any) -> Any:
    """Compute A^T m for one row or column m of a tile of products."""
    return m0 + m1 + m2, m1 - m2 - m3


@njit(inline="always")
def _transform_output_row(products: Any, offset: int) -> Any:
    """Load one row of a column-major tile of `products` and apply the output transform."""
    column_stride = _TILE_SIZE * _PRODUCT_STRIDE
    return _transform_output(
        load_vector(products, offset),
        load_vector(products, offset + column_stride),
        load_vector(products, offset + 2 * column_stride),
        load_vector(products, offset + 3 * column_stride),
    )


@njit(inline="always")
def _store_column(use_bfloat16: bool, input_tiles: Any, offset: int, stride: int, vectors: Any) -> None:
    """Store one column of a transformed tile in `input_tiles`, as bfloat16 or float32."""
    if use_bfloat16:
        store_vectors_bfloat16(input_tiles, offset, stride, vectors)
    else:
        store_vectors(input_tiles, offset, stride, vectors)
