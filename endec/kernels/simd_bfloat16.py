"""SIMD intrinsics for AVX-512 BF16, with the calling convention of `endec.kernels.simd`.

The kernels that use them compile on every CPU, so without AVX-512 BF16 they emit no instructions and must not be run.
"""

from typing import Any

from llvmlite import ir
from numba import types

from endec.kernels.cpu_features import HAS_BFLOAT16, LANES
from endec.kernels.simd_codegen import (
    FLOAT_BYTES,
    INT32,
    ROW_ACCUMULATORS,
    define_intrinsic,
    emit_broadcast,
    emit_call,
    emit_pointer,
    emit_strided_offset,
)

_FLOATS_PER_REGISTER = 16
_CONVERT_INTRINSIC = "llvm.x86.avx512bf16.cvtne2ps2bf16.512"
_DOT_PRODUCT_INTRINSIC = "llvm.x86.avx512bf16.dpbf16ps.512"


class _BFloat16Type(ir.Type):
    """LLVM's `bfloat` type, which llvmlite does not define."""

    def _to_string(self) -> str:
        """Return the name of the type in LLVM IR."""
        return "bfloat"


_BFLOAT16_REGISTER = ir.VectorType(_BFloat16Type(), 2 * _FLOATS_PER_REGISTER)


@define_intrinsic(types.none)
def store_vectors_bfloat16(builder: Any, data: Any, offset: Any, stride: Any, vectors: Any) -> None:
    """Store each `vectors[i]` as bfloat16 at `offset + i * stride`, where it occupies `LANES // 2` floats."""
    if not HAS_BFLOAT16:
        return
    for index, vector in enumerate(vectors):
        low, high = _emit_register_split(builder, vector)
        rounded = emit_call(builder, _CONVERT_INTRINSIC, _BFLOAT16_REGISTER, high, low)
        vector_offset = emit_strided_offset(builder, offset, stride, index)
        builder.store(rounded, emit_pointer(builder, data, vector_offset, _BFLOAT16_REGISTER), align=FLOAT_BYTES)


@define_intrinsic(ROW_ACCUMULATORS)
def accumulate_outer_product_bfloat16(builder: Any, accumulators: Any, data: Any, offset: Any, vector: Any) -> Any:
    """Compute two steps of `accumulate_outer_product` with a stride of `LANES`.

    Each float of `data` and `vector` holds a pair of bfloat16 values.
    """
    if not HAS_BFLOAT16:
        return accumulators
    base_pointer = builder.gep(data, [offset])
    results = []
    for row, accumulator in enumerate(accumulators):
        scale_pair = builder.load(builder.gep(base_pointer, [INT32(row * LANES)]))
        scale_register, _ = _emit_register_split(builder, emit_broadcast(builder, scale_pair))
        scales = builder.bitcast(scale_register, _BFLOAT16_REGISTER)
        accumulator_registers = _emit_register_split(builder, accumulator)
        vector_registers = _emit_register_split(builder, vector)
        sums = []
        for addend, register in zip(accumulator_registers, vector_registers, strict=True):
            pairs = builder.bitcast(register, _BFLOAT16_REGISTER)
            sums.append(emit_call(builder, _DOT_PRODUCT_INTRINSIC, addend.type, addend, pairs, scales))
        results.append(builder.shuffle_vector(*sums, _create_shuffle_mask(0, LANES)))
    return results


def _emit_register_split(builder: Any, vector: Any) -> tuple[Any, Any]:
    """Emit the low and the high AVX-512 register of `vector`."""
    low = builder.shuffle_vector(vector, vector, _create_shuffle_mask(0, _FLOATS_PER_REGISTER))
    high = builder.shuffle_vector(vector, vector, _create_shuffle_mask(_FLOATS_PER_REGISTER, LANES))
    return low, high


def _create_shuffle_mask(start: int, stop: int) -> Any:
    """Create the shuffle mask that selects the lanes in `range(start, stop)`."""
    return ir.Constant(ir.VectorType(INT32, stop - start), list(range(start, stop)))
