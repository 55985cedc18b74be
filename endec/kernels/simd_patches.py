"""SIMD intrinsics for 3x3 patches, with the calling convention of `endec.kernels.simd`.

Element (i, j) of a patch in memory is at `offset + i * row_stride + j * column_stride`. A patch in registers is a tuple
of nine vectors in row-major order.
"""

from typing import Any

from numba import types

from endec.kernels.simd_codegen import FLOAT_BYTES, VECTOR, define_intrinsic, emit_broadcast, emit_fma, emit_pointer

PATCH_SIZE = 3
PATCH_AREA = PATCH_SIZE * PATCH_SIZE
_PATCH = types.UniTuple(VECTOR, PATCH_AREA)


@define_intrinsic(_PATCH)
def load_patch(builder: Any, data: Any, offset: Any, row_stride: Any, column_stride: Any) -> Any:
    """Load a patch of vectors from `data`."""
    pointers = _emit_patch_pointers(builder, data, offset, row_stride, column_stride)
    return [builder.load(pointer, align=FLOAT_BYTES) for pointer in pointers]


@define_intrinsic(_PATCH)
def accumulate_vector_patch(
    builder: Any, accumulators: Any, scale: Any, data: Any, offset: Any, row_stride: Any, column_stride: Any
) -> Any:
    """Compute `accumulators + scale * patch` for a scalar `scale` and a patch of vectors in `data`."""
    scales = emit_broadcast(builder, scale)
    pointers = _emit_patch_pointers(builder, data, offset, row_stride, column_stride)
    return [
        emit_fma(builder, scales, builder.load(pointer, align=FLOAT_BYTES), accumulator)
        for pointer, accumulator in zip(pointers, accumulators, strict=True)
    ]


@define_intrinsic(_PATCH)
def accumulate_scalar_patch(
    builder: Any, accumulators: Any, vector: Any, data: Any, offset: Any, row_stride: Any
) -> Any:
    """Compute `accumulators + patch * vector` for a patch of scalars in `data` with a column stride of 1."""
    vector_pointers = _emit_patch_pointers(builder, data, offset, row_stride, row_stride.type(1))
    pointers = [builder.bitcast(pointer, data.type) for pointer in vector_pointers]
    return [
        emit_fma(builder, emit_broadcast(builder, builder.load(pointer)), vector, accumulator)
        for pointer, accumulator in zip(pointers, accumulators, strict=True)
    ]


@define_intrinsic(types.none)
def scatter_add_patch(
    builder: Any, vectors: Any, scale: Any, data: Any, offset: Any, row_stride: Any, column_stride: Any
) -> None:
    """Add `scale * vectors` to a patch of vectors in `data`, in place."""
    scales = emit_broadcast(builder, scale)
    pointers = _emit_patch_pointers(builder, data, offset, row_stride, column_stride)
    for pointer, vector in zip(pointers, vectors, strict=True):
        result = emit_fma(builder, scales, vector, builder.load(pointer, align=FLOAT_BYTES))
        builder.store(result, pointer, align=FLOAT_BYTES)


def _emit_patch_pointers(builder: Any, data: Any, offset: Any, row_stride: Any, column_stride: Any) -> list[Any]:
    """Emit the nine vector pointers of a patch, in row-major order."""
    relative_offsets = []
    for row in range(PATCH_SIZE):
        for column in range(PATCH_SIZE):
            row_offset = builder.mul(row_stride, row_stride.type(row))
            column_offset = builder.mul(column_stride, column_stride.type(column))
            relative_offsets.append(builder.add(row_offset, column_offset))
    base_pointer = builder.gep(data, [offset])
    return [emit_pointer(builder, base_pointer, relative_offset) for relative_offset in relative_offsets]
