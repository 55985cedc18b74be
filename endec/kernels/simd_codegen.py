"""A numba type for a SIMD vector of floats, and the LLVM code generation that its intrinsics share.

numba's auto-vectorizer stores an accumulator after every addition. An explicit vector type keeps accumulators in
registers, and LLVM lowers its portable vector instructions to those of the target CPU.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from endec.kernels.cpu_features import BLOCK_ROWS, LANES

FLOAT_BYTES = 4
INT8 = ir.IntType(8)
INT32 = ir.IntType(32)
FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
ZERO_VECTOR = ir.Constant(FLOAT_VECTOR, None)


class _VectorType(types.Type):
    """The numba type of a vector of `LANES` float32 values."""

    def __init__(self) -> None:
        """Name the type for numba's signatures and error messages."""
        super().__init__(name="Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """The data model that represents `_VectorType` as an LLVM vector."""

    def __init__(self, model_manager: Any, numba_type: Any) -> None:
        """Map `numba_type` to `FLOAT_VECTOR`."""
        super().__init__(model_manager, numba_type, FLOAT_VECTOR)


VECTOR = _VectorType()
ROW_ACCUMULATORS = types.UniTuple(VECTOR, BLOCK_ROWS)


def define_intrinsic(return_type: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a decorator that converts `emit(builder, *values)` to an intrinsic with the numba `return_type`.

    Compiled code calls the intrinsic without `builder`. `emit` receives arrays as pointers to their data and tuples as
    lists, and returns a list for a tuple.
    """

    def create_intrinsic(emit: Callable[..., Any]) -> Any:
        """Wrap `emit` as a variadic numba intrinsic."""

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            """Emit the LLVM instructions of one call."""
            result = emit(builder, *_unpack_arguments(context, builder, signature.args[0], arguments[0]))
            if isinstance(result, list):
                return context.make_tuple(builder, return_type, result)
            return context.get_dummy_value() if result is None else result

        def resolve_signature(typing_context: Any, *argument_types: Any) -> Any:
            """Return the signature and the code generator for a call with `argument_types`."""
            return return_type(types.StarArgTuple.from_types(argument_types)), generate_code

        resolve_signature.__name__ = emit.__name__
        resolve_signature.__qualname__ = emit.__name__
        return intrinsic(resolve_signature)

    return create_intrinsic


def emit_pointer(builder: Any, data: Any, offset: Any, llvm_type: Any = FLOAT_VECTOR) -> Any:
    """Emit the address of `data[offset]` as a pointer to `llvm_type`."""
    return builder.bitcast(builder.gep(data, [offset]), llvm_type.as_pointer())


def emit_strided_offset(builder: Any, offset: Any, stride: Any, index: int) -> Any:
    """Emit `offset + stride * index`."""
    return builder.add(offset, builder.mul(stride, stride.type(index)))


def emit_broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector with `scalar` in every lane."""
    vector = builder.insert_element(ir.Constant(FLOAT_VECTOR, ir.Undefined), scalar, INT32(0))
    first_lane_mask = ir.Constant(ir.VectorType(INT32, LANES), None)
    return builder.shuffle_vector(vector, vector, first_lane_mask)


def emit_call(builder: Any, function_name: str, return_type: Any, *arguments: Any) -> Any:
    """Emit a call of the LLVM intrinsic `function_name`."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, function_name)
    return builder.call(function, arguments)


def emit_fma(builder: Any, x: Any, y: Any, addend: Any) -> Any:
    """Emit `x * y + addend` for three vectors."""
    return emit_call(builder, f"llvm.fmuladd.v{LANES}f32", FLOAT_VECTOR, x, y, addend)


def _unpack_arguments(context: Any, builder: Any, argument_types: Any, packed_arguments: Any) -> list[Any]:
    """Unpack an intrinsic's arguments, converting arrays to data pointers and tuples to lists."""
    values = []
    for numba_type, value in zip(argument_types, cgutils.unpack_tuple(builder, packed_arguments), strict=True):
        if isinstance(numba_type, types.Array):
            values.append(context.make_array(numba_type)(context, builder, value).data)
        elif isinstance(numba_type, types.BaseTuple):
            values.append(cgutils.unpack_tuple(builder, value))
        else:
            values.append(value)
    return values


def _register_binary_operator(function: Callable[..., Any], instruction: str) -> None:
    """Implement the operator `function` for two vectors with the LLVM `instruction`."""

    @type_callable(function)
    def create_typer(context: Any) -> Any:
        """Return a typer that accepts only two vectors."""
        return lambda x, y: VECTOR if x == y == VECTOR else None

    @lower_builtin(function, _VectorType, _VectorType)
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        """Emit `instruction` for the two operands."""
        return getattr(builder, instruction)(*arguments)


_register_binary_operator(operator.add, "fadd")
_register_binary_operator(operator.sub, "fsub")
