"""Basic SIMD intrinsics for numba kernels. Vectors also support `+` and `-`.

Compiled code calls each intrinsic without its `builder` parameter. Offsets and strides count elements of the flattened
array, and no intrinsic checks bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from endec.kernels.cpu_features import BLOCK_ROWS
from endec.kernels.simd_codegen import (
    FLOAT_BYTES,
    INT8,
    INT32,
    ROW_ACCUMULATORS,
    VECTOR,
    ZERO_VECTOR,
    define_intrinsic,
    emit_broadcast,
    emit_call,
    emit_fma,
    emit_pointer,
    emit_strided_offset,
)

_FLOATS_PER_CACHE_LINE = 16

# Arguments of `llvm.prefetch`.
_PREFETCH_FOR_READ = INT32(0)
_PREFETCH_TO_L2 = INT32(2)
_PREFETCH_DATA_CACHE = INT32(1)


@define_intrinsic(VECTOR)
def load_vector(builder: Any, data: Any, offset: Any) -> Any:
    """Load `data[offset : offset + LANES]`."""
    return builder.load(emit_pointer(builder, data, offset), align=FLOAT_BYTES)


@define_intrinsic(types.float32)
def load_scalar(builder: Any, data: Any, offset: Any) -> Any:
    """Load `data[offset]` without numba's check for a negative index."""
    return builder.load(builder.gep(data, [offset]))


@define_intrinsic(types.none)
def store_vector(builder: Any, data: Any, offset: Any, vector: Any) -> None:
    """Store `vector` in `data[offset : offset + LANES]`."""
    builder.store(vector, emit_pointer(builder, data, offset), align=FLOAT_BYTES)


@define_intrinsic(types.none)
def store_vectors(builder: Any, data: Any, offset: Any, stride: Any, vectors: Any) -> None:
    """Store each `vectors[i]` of a tuple in `data` at `offset + i * stride`."""
    for index, vector in enumerate(vectors):
        pointer = emit_pointer(builder, data, emit_strided_offset(builder, offset, stride, index))
        builder.store(vector, pointer, align=FLOAT_BYTES)


@define_intrinsic(VECTOR)
def zeros(builder: Any) -> Any:
    """Return a vector of zeros."""
    return ZERO_VECTOR


@define_intrinsic(VECTOR)
def fma(builder: Any, accumulator: Any, scale: Any, vector: Any) -> Any:
    """Compute `accumulator + scale * vector` for a float32 scalar `scale`."""
    return emit_fma(builder, emit_broadcast(builder, scale), vector, accumulator)


@define_intrinsic(VECTOR)
def maximum(builder: Any, x: Any, y: Any) -> Any:
    """Compute the elementwise maximum, propagating NaN from `x` so that `maximum(x, zeros())` equals torch's ReLU."""
    return builder.select(builder.fcmp_ordered(">", y, x), y, x)


@define_intrinsic(types.none)
def prefetch(builder: Any, data: Any, start: Any, count: Any) -> None:
    """Prefetch `data[start : start + count]` into the L2 cache. Offsets past the end of `data` are safe."""
    stop = builder.add(start, count)
    with cgutils.for_range_slice(builder, start, stop, start.type(_FLOATS_PER_CACHE_LINE)) as (offset, _):
        pointer = emit_pointer(builder, data, offset, INT8)
        options = (_PREFETCH_FOR_READ, _PREFETCH_TO_L2, _PREFETCH_DATA_CACHE)
        emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *options)


@define_intrinsic(types.int64)
def count_trailing_zeros(builder: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of `bits`, which must be nonzero."""
    return builder.cttz(bits, cgutils.true_bit)


@define_intrinsic(ROW_ACCUMULATORS)
def create_accumulators(builder: Any) -> Any:
    """Return a tuple of `BLOCK_ROWS` zero vectors."""
    return [ZERO_VECTOR] * BLOCK_ROWS


@define_intrinsic(ROW_ACCUMULATORS)
def accumulate_outer_product(builder: Any, accumulators: Any, data: Any, offset: Any, stride: Any, vector: Any) -> Any:
    """Compute `accumulators[i] + data[offset + i * stride] * vector` for each row: one step of a matrix product."""
    base_pointer = builder.gep(data, [offset])
    results = []
    for row, accumulator in enumerate(accumulators):
        scale = builder.load(builder.gep(base_pointer, [builder.mul(stride, stride.type(row))]))
        results.append(emit_fma(builder, emit_broadcast(builder, scale), vector, accumulator))
    return results
