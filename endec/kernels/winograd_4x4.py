"""The inference kernel of a padded 3x3 convolution, by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).

The algorithm computes a tile of 16 outputs as `A^T [(G g G^T) * (B^T d B)] A`, for a filter g and a 6x6 input tile d.
That takes 36 multiplications instead of 144. The bias, a residual and ReLU are applied before the tile is stored.

`x` has the shape (N, H, W, C); `output` is (N, H, W, K); `packed_weights` have the layout (K / LANES, 36, C, LANES).
"""

from typing import Any

import torch
from numba import float32, int64, njit, prange

from endec.kernels.compilation import compile_parallel
from endec.kernels.cpu_features import BLOCK_ROWS, LANES
from endec.kernels.matmul import multiply_packed
from endec.kernels.simd import fma, load_vector, maximum, store_vector, store_vectors, zeros
from endec.kernels.simd_patches import PATCH_AREA

_OUTPUT_SIZE = 4
_TILE_SIZE = 6
_TILE_AREA = _TILE_SIZE * _TILE_SIZE
# A group of tiles shares one pass over the weights, which exceed the cache, so it grows with the input channels.
_MAX_GROUP_SIZE = 4 * BLOCK_ROWS
_CHANNELS_PER_GROUP_BLOCK = 64

_G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], device="cpu").double() / 24
_FILTER_TRANSFORM = torch.kron(_G, _G).float()  # Maps a flattened filter g to the flattened G g G^T.


def pack_weights(weight: torch.Tensor) -> torch.Tensor:
    """Transform `weight` of shape (K, C, 3, 3) to the Winograd domain, in the packed layout."""
    out_channels, in_channels = weight.shape[:2]
    filters = weight.reshape(-1, LANES, in_channels, PATCH_AREA).permute(0, 3, 2, 1)
    return _FILTER_TRANSFORM @ filters.reshape(out_channels // LANES, PATCH_AREA, -1)


def get_workspace_sizes(in_channels: int) -> tuple[int, int]:
    """Return the number of floats that one thread needs in `input_tiles` and in `products`."""
    input_tiles_size = _TILE_AREA * (_MAX_GROUP_SIZE * in_channels + LANES)
    products_size = _TILE_AREA * (_MAX_GROUP_SIZE + 1) * LANES
    tile_buffer_size = _TILE_AREA * LANES  # The tile buffer follows the products in the same workspace.
    return input_tiles_size, products_size + tile_buffer_size


@compile_parallel
def forward(
    thread_count: int,
    x: Any,
    packed_weights: Any,
    bias: Any,
    residual: Any,
    output: Any,
    input_tiles: Any,
    products: Any,
) -> None:
    """Fill `output`, using one row of the workspaces `input_tiles` and `products` per thread.

    `residual` has the shape of `output`, or a batch size of 0 for no residual.
    """
    for thread_index in prange(thread_count):
        _forward_shard(
            int64(thread_index),
            thread_count,
            x,
            packed_weights,
            bias,
            residual,
            output,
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
    residual: Any,
    output: Any,
    input_tiles: Any,
    products: Any,
) -> None:
    """Compute the output tiles of one thread, which are numbered consecutively across the batch."""
    batch_size, height, width, in_channels = x.shape
    out_channels = output.shape[3]
    tile_rows = (height + (_OUTPUT_SIZE - 1)) // _OUTPUT_SIZE
    tile_columns = (width + (_OUTPUT_SIZE - 1)) // _OUTPUT_SIZE
    start_tile = thread_index * batch_size * tile_rows * tile_columns // thread_count
    stop_tile = (thread_index + 1) * batch_size * tile_rows * tile_columns // thread_count
    group_size = min(_MAX_GROUP_SIZE, BLOCK_ROWS * max(1, in_channels // _CHANNELS_PER_GROUP_BLOCK))
    # The strides between tile elements are an odd number of vectors, so that elements map to different cache sets.
    input_stride = group_size * in_channels + LANES
    product_stride = (group_size + 1) * LANES
    tile_buffer = products[_TILE_AREA * product_stride :]
    for group_start in range(start_tile, stop_tile, group_size):
        tile_count = min(group_size, stop_tile - group_start)
        for tile in range(tile_count):
            row, column = divmod(group_start + tile, tile_columns)
            target_offset = tile // BLOCK_ROWS * BLOCK_ROWS * in_channels + tile % BLOCK_ROWS * LANES
            image = row // tile_rows
            top = row % tile_rows * _OUTPUT_SIZE
            left = column * _OUTPUT_SIZE
            _transform_input_tile(x, image, top, left, input_tiles, target_offset, input_stride, tile_buffer)

        for out_channel in range(0, out_channels, LANES):
            for element in range(_TILE_AREA):
                weight_offset = (out_channel // LANES * _TILE_AREA + element) * in_channels * LANES
                multiply_packed(
                    input_tiles,
                    element * input_stride,
                    tile_count,
                    in_channels,
                    packed_weights,
                    weight_offset,
                    products,
                    element * product_stride,
                )
            for tile in range(tile_count):
                row, column = divmod(group_start + tile, tile_columns)
                image = row // tile_rows
                top = row % tile_rows * _OUTPUT_SIZE
                left = column * _OUTPUT_SIZE
                _store_output_tile(
                    output,
                    image,
                    top,
                    left,
                    out_channel,
                    products,
                    tile * LANES,
                    product_stride,
                    tile_buffer,
                    bias,
                    residual,
                )


@njit(error_model="numpy")
def _transform_input_tile(
    x: Any, image: int, top: int, left: int, input_tiles: Any, target_offset: int, stride: int, tile_buffer: Any
) -> None:
    """Write B^T d B to `input_tiles` for the zero-padded 6x6 pixels d around the output tile at (`top`, `left`)."""
    _, height, width, in_channels = x.shape
    for in_channel in range(0, in_channels, LANES):
        for i in range(_TILE_SIZE):
            row = top + i - 1
            source_offset = ((image * height + row) * width + left - 1) * in_channels + in_channel
            if 0 <= row < height and 0 < left < width - _OUTPUT_SIZE:
                vectors = _load_six_vectors(x, source_offset, in_channels)
            else:
                for j in range(_TILE_SIZE):
                    is_in_bounds = 0 <= row < height and 0 <= left + j - 1 < width
                    buffer_offset = (_TILE_SIZE * j + i) * LANES
                    vector = load_vector(x, source_offset + j * in_channels) if is_in_bounds else zeros()
                    store_vector(tile_buffer, buffer_offset, vector)
                vectors = _load_six_vectors(tile_buffer, i * LANES, _TILE_SIZE * LANES)
            store_vectors(tile_buffer, i * LANES, _TILE_SIZE * LANES, _transform_input(vectors))
        for j in range(_TILE_SIZE):
            vectors = _load_six_vectors(tile_buffer, _TILE_SIZE * j * LANES, LANES)
            column_offset = target_offset + j * stride + in_channel * BLOCK_ROWS
            store_vectors(input_tiles, column_offset, _TILE_SIZE * stride, _transform_input(vectors))


@njit(error_model="numpy")
def _store_output_tile(
    output: Any,
    image: int,
    top: int,
    left: int,
    out_channel: int,
    products: Any,
    product_offset: int,
    stride: int,
    tile_buffer: Any,
    bias: Any,
    residual: Any,
) -> None:
    """Write `relu(A^T m A + bias + residual)` for one tile m of `products`, clipped to the bounds of `output`."""
    _, height, width, out_channels = output.shape
    for j in range(_TILE_SIZE):
        vectors = _load_six_vectors(products, product_offset + j * stride, _TILE_SIZE * stride)
        store_vectors(tile_buffer, j * LANES, _TILE_SIZE * LANES, _transform_output(vectors))
    for i in range(min(_OUTPUT_SIZE, height - top)):
        pixels = _transform_output(_load_six_vectors(tile_buffer, _TILE_SIZE * i * LANES, LANES))
        for j in range(_OUTPUT_SIZE):
            if left + j < width:
                output_offset = ((image * height + top + i) * width + left + j) * out_channels + out_channel
                result = pixels[j] + load_vector(bias, out_channel)
                if len(residual):
                    result = result + load_vector(residual, output_offset)
                store_vector(output, output_offset, maximum(result, zeros()))


@njit(inline="always")
def _transform_input(vectors: Any) -> Any:
    """Compute B^T d for one row or column d of an input tile."""
    d0, d1, d2, d3, d4, d5 = vectors
    even_terms = fma(d4, float32(-4), d2)
    odd_terms = fma(d3, float32(-4), d1)
    odd_difference = d3 - d1
    even_difference = d4 - d2
    first = fma(even_difference, float32(4), d0 - d2)
    last = fma(d5 - d3, float32(-4), odd_difference)
    return (
        first,
        even_terms + odd_terms,
        even_terms - odd_terms,
        fma(even_difference, float32(2), odd_difference),
        fma(even_difference, float32(-2), odd_difference),
        last,
    )


@njit(inline="always")
def _transform_output(vectors: Any) -> Any:
    """Compute A^T m for one row or column m of a tile of products."""
    m0, m1, m2, m3, m4, m5 = vectors
    sum_12 = m1 + m2
    difference_12 = m1 - m2
    sum_34 = m3 + m4
    difference_34 = m3 - m4
    return (
        m0 + sum_12 + sum_34,
        fma(difference_12, float32(2), difference_34),
        fma(sum_12, float32(4), sum_34),
        fma(difference_12, float32(8), difference_34) + m5,
    )


@njit(inline="always")
def _load_six_vectors(data: Any, offset: int, stride: int) -> Any:
    """Load one row or column of a tile from `data`, with `stride` floats between its vectors."""
    return (
        load_vector(data, offset),
        load_vector(data, offset + stride),
        load_vector(data, offset + 2 * stride),
        load_vector(data, offset + 3 * stride),
        load_vector(data, offset + 4 * stride),
        load_vector(data, offset + 5 * stride),
    )
