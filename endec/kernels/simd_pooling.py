"""SIMD intrinsics for 2x2 max pooling with ReLU, with the calling convention of `endec.kernels.simd`.

A pooling window is a tuple of four vectors in row-major order. `argmax_indices` holds one uint8 per output: the index
of the window's maximum, or `INACTIVE_INDEX` where ReLU returned zero.
"""

from typing import Any

from llvmlite import ir
from numba import types

from endec.kernels.cpu_features import LANES
from endec.kernels.simd_codegen import FLOAT_BYTES, INT8, VECTOR, ZERO_VECTOR, define_intrinsic, emit_pointer

INACTIVE_INDEX = 4
_WINDOW_AREA = 4
_INDEX_VECTOR = ir.VectorType(INT8, LANES)


@define_intrinsic(types.none)
def store_pool_relu(builder: Any, window: Any, output: Any, argmax_indices: Any, offset: Any) -> None:
    """Store the ReLU of the maximum of `window` in `output`, and its index in `argmax_indices`, at `offset`.

    As in torch, NaN propagates and a tie selects the lowest index.
    """
    maximum = window[0]
    argmax = _create_index_vector(0)
    for index in range(1, _WINDOW_AREA):
        is_nan = builder.fcmp_unordered("uno", window[index], ZERO_VECTOR)
        is_new_maximum = builder.or_(builder.fcmp_ordered(">", window[index], maximum), is_nan)
        maximum = builder.select(is_new_maximum, window[index], maximum)
        argmax = builder.select(is_new_maximum, _create_index_vector(index), argmax)
    is_inactive = builder.fcmp_ordered("<=", maximum, ZERO_VECTOR)
    activation = builder.select(is_inactive, ZERO_VECTOR, maximum)
    builder.store(activation, emit_pointer(builder, output, offset), align=FLOAT_BYTES)
    argmax = builder.select(is_inactive, _create_index_vector(INACTIVE_INDEX), argmax)
    builder.store(argmax, emit_pointer(builder, argmax_indices, offset, _INDEX_VECTOR), align=1)


@define_intrinsic(types.UniTuple(VECTOR, _WINDOW_AREA))
def unpool_gradient(builder: Any, grad_output: Any, argmax_indices: Any, offset: Any) -> Any:
    """Return the gradient of each vector of the window that `store_pool_relu` pooled at `offset`."""
    gradient = builder.load(emit_pointer(builder, grad_output, offset), align=FLOAT_BYTES)
    argmax = builder.load(emit_pointer(builder, argmax_indices, offset, _INDEX_VECTOR), align=1)
    return [
        builder.select(builder.icmp_unsigned("==", argmax, _create_index_vector(index)), gradient, ZERO_VECTOR)
        for index in range(_WINDOW_AREA)
    ]


def _create_index_vector(index: int) -> Any:
    """Create a constant uint8 vector with `index` in every lane."""
    return ir.Constant(_INDEX_VECTOR, [index] * LANES)
