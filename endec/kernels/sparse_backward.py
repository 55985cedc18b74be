"""The backward pass of the Winograd blocks, which visits only the nonzero gradients.

After max pooling and ReLU, at most one in four outputs of the convolution has a nonzero gradient. Each of those adds a
3x3 input patch to its filter's gradient, and its filter to a patch of the input gradient. The kernel processes a tile
of the image one filter at a time, so the filter stays in registers and the tile stays in the L1 cache.

`x` and `grad_input` have the shape (N, H, W, C); `grad_output` and `argmax_indices` are (N, H', W', K); `weight` and
its gradient have the layout (K, 3, 3, C).
"""

from typing import Any

import numpy as np
from numba import int64, njit, prange, uint64

from endec.kernels.compilation import compile_parallel
from endec.kernels.cpu_features import LANES
from endec.kernels.simd import count_trailing_zeros, load_scalar, prefetch, store_vectors
from endec.kernels.simd_patches import PATCH_AREA, PATCH_SIZE, accumulate_vector_patch, load_patch, scatter_add_patch
from endec.kernels.simd_pooling import INACTIVE_INDEX

_TILE_SIZE = 6  # In pooling windows. At most 8, because a tile's windows are the bits of one int64.


@compile_parallel
def backward(
    thread_count: int,
    x: Any,
    weight: Any,
    grad_output: Any,
    argmax_indices: Any,
    grad_input: Any,
    grad_weight: Any,
    grad_bias: Any,
) -> None:
    """Fill `grad_input`, and add each thread's partial gradients to its row of `grad_weight` and `grad_bias`."""
    for thread_index in prange(thread_count):
        _backward_shard(
            int64(thread_index),
            thread_count,
            x,
            weight,
            grad_output,
            argmax_indices,
            grad_input,
            grad_weight[thread_index],
            grad_bias[thread_index],
        )


@njit(error_model="numpy")
def _backward_shard(
    thread_index: int,
    thread_count: int,
    x: Any,
    weight: Any,
    grad_output: Any,
    argmax_indices: Any,
    grad_input: Any,
    grad_weight: Any,
    grad_bias: Any,
) -> None:
    """Compute the gradients from the images of one thread."""
    _, height, width, in_channels = x.shape
    batch_size, out_height, out_width, out_channels = grad_output.shape
    row_stride = width * in_channels
    tile_rows = (out_height + _TILE_SIZE - 1) // _TILE_SIZE
    tile_columns = (out_width + _TILE_SIZE - 1) // _TILE_SIZE

    # For each filter, one bit per window of the current tile, which is set if the window's gradient is nonzero.
    active_masks = np.empty(out_channels, np.int64)
    # For each window of the current tile, its offset in `x` and in `grad_output`.
    input_offsets = np.empty(_TILE_SIZE * _TILE_SIZE, np.int64)
    output_offsets = np.empty(_TILE_SIZE * _TILE_SIZE, np.int64)
    # For each argmax index, the offset of its patch from the start of the window in `x`.
    argmax_offsets = np.array([0, in_channels, row_stride, row_stride + in_channels])

    flat_grad_output = grad_output.reshape(-1)
    flat_argmax = argmax_indices.reshape(-1)
    flat_grad_input = grad_input.reshape(-1)
    iterations_per_tile_row = tile_columns * out_channels * (in_channels // LANES)
    start_image = thread_index * batch_size // thread_count
    stop_image = (thread_index + 1) * batch_size // thread_count
    for image in range(start_image, stop_image):
        input_stop = image * height * row_stride
        for tile_row in range(tile_rows):
            top = tile_row * out_height // tile_rows
            bottom = (tile_row + 1) * out_height // tile_rows

            # Zero the rows of `grad_input` that no previous tile row has written.
            input_start = input_stop
            input_stop = (image * height + (height if bottom == out_height else 2 * bottom + 2)) * row_stride
            flat_grad_input[input_start:input_stop] = 0

            # Each iteration prefetches a fraction of the next tile row, which would otherwise stall on main memory.
            input_prefetch_offset = input_stop
            input_prefetch_count = (input_stop - input_start) // iterations_per_tile_row + 1
            output_prefetch_offset = (image * out_height + bottom) * out_width * out_channels
            output_prefetch_count = (bottom - top) * out_width * out_channels // iterations_per_tile_row + 1

            for tile_column in range(tile_columns):
                # Find the nonzero gradients of the tile.
                active_masks[:] = 0
                window = 0
                for row in range(top, bottom):
                    left = tile_column * out_width // tile_columns
                    right = (tile_column + 1) * out_width // tile_columns
                    for column in range(left, right):
                        output_offset = ((image * out_height + row) * out_width + column) * out_channels
                        input_offsets[window] = (image * height + 2 * row) * row_stride + 2 * column * in_channels
                        output_offsets[window] = output_offset
                        for out_channel in range(out_channels):
                            is_active = flat_argmax[uint64(output_offset + out_channel)] != INACTIVE_INDEX
                            is_nonzero = load_scalar(flat_grad_output, output_offset + out_channel) != 0
                            active_masks[out_channel] |= int64(is_active & is_nonzero) << window
                        window += 1

                for in_channel in range(0, in_channels, LANES):
                    # Accumulate the weight and bias gradients.
                    for out_channel in range(out_channels):
                        prefetch(x, input_prefetch_offset, input_prefetch_count)
                        prefetch(grad_input, input_prefetch_offset, input_prefetch_count)
                        prefetch(grad_output, output_prefetch_offset, output_prefetch_count)
                        prefetch(argmax_indices, output_prefetch_offset, 1)
                        input_prefetch_offset += input_prefetch_count
                        output_prefetch_offset += output_prefetch_count
                        mask = active_masks[out_channel]
                        if not mask:
                            continue
                        weight_offset = out_channel * PATCH_AREA * in_channels + in_channel
                        weight_sums = load_patch(grad_weight, weight_offset, PATCH_SIZE * in_channels, in_channels)
                        bias_sum = np.float32(0)
                        while mask:
                            mask, gradient, patch_offset = _pop_active_window(
                                mask,
                                out_channel,
                                output_offsets,
                                input_offsets,
                                argmax_offsets,
                                flat_grad_output,
                                flat_argmax,
                            )
                            weight_sums = accumulate_vector_patch(
                                weight_sums, gradient, x, patch_offset + in_channel, row_stride, in_channels
                            )
                            bias_sum += gradient
                        store_vectors(grad_weight, weight_offset, in_channels, weight_sums)
                        grad_bias[out_channel] += bias_sum if in_channel == 0 else 0

                    # Accumulate the input gradient.
                    for out_channel in range(out_channels):
                        mask = active_masks[out_channel]
                        if not mask:
                            continue
                        weight_offset = out_channel * PATCH_AREA * in_channels + in_channel
                        weights = load_patch(weight, weight_offset, PATCH_SIZE * in_channels, in_channels)
                        while mask:
                            mask, gradient, patch_offset = _pop_active_window(
                                mask,
                                out_channel,
                                output_offsets,
                                input_offsets,
                                argmax_offsets,
                                flat_grad_output,
                                flat_argmax,
                            )
                            scatter_add_patch(
                                weights, gradient, grad_input, patch_offset + in_channel, row_stride, in_channels
                            )


@njit(inline="always")
def _pop_active_window(
    mask: int,
    out_channel: int,
    output_offsets: Any,
    input_offsets: Any,
    argmax_offsets: Any,
    grad_output: Any,
    argmax_indices: Any,
) -> Any:
    """Return `mask` without its lowest window, that window's gradient, and the input offset of its argmax patch."""
    window = uint64(count_trailing_zeros(mask))  # numba skips its check for negative indices if they are unsigned.
    output_offset = output_offsets[window] + out_channel
    remaining_mask = mask & (mask - 1)
    gradient = load_scalar(grad_output, output_offset)
    patch_offset = input_offsets[window] + argmax_offsets[argmax_indices[uint64(output_offset)]]
    return remaining_mask, gradient, patch_offset
