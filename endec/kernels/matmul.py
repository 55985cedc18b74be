"""The matrix multiplication microkernel that the inference-only convolutions share."""

from typing import Any

from numba import njit

from endec.kernels.cpu_features import BLOCK_ROWS, LANES
from endec.kernels.simd import accumulate_outer_product, create_accumulators, load_vector, store_vectors


@njit(error_model="numpy")
def multiply_packed(
    inputs: Any,
    input_offset: int,
    row_count: int,
    depth: int,
    weights: Any,
    weight_offset: int,
    products: Any,
    product_offset: int,
) -> None:
    """Multiply `inputs` (row_count, depth) by `weights` (depth, LANES) into `products` (row_count, LANES).

    Each matrix starts at its offset. `inputs` has the layout (row_count / BLOCK_ROWS, depth / LANES, BLOCK_ROWS,
    LANES), and `row_count` is rounded up to a multiple of `BLOCK_ROWS`.
    """
    for start_row in range(0, row_count, BLOCK_ROWS):
        sums = create_accumulators()
        for channel in range(0, depth, LANES):
            for lane in range(LANES):
                offset = input_offset + start_row * depth + channel * BLOCK_ROWS + lane
                weight_row = load_vector(weights, weight_offset + (channel + lane) * LANES)
                sums = accumulate_outer_product(sums, inputs, offset, LANES, weight_row)
        store_vectors(products, product_offset + start_row * LANES, LANES, sums)
