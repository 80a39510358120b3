"""Vectors of float32 for compiled code: `load` some, use the usual operators, and `store` the result.

They are LLVM's own vector types, so one source serves AVX-512, AVX2, SSE and NEON. Every sum is taken in the order
written and no access needs alignment, so results do not depend on where an array happens to lie.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from lab.agent.fused.core.compiling import PROCESSOR_FEATURES

intrinsic: Any = extending.intrinsic  # Numba's own hints count the typing context among a caller's arguments

_FEATURES = PROCESSOR_FEATURES.split(",")
_IS_X86 = binding.get_process_triple().startswith("x86_64")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4  # numbers in one register
REGISTERS = 16 if _IS_X86 and LANES < 16 else 32

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLUSH_BITS = 0x8040  # x86's flush-to-zero and denormals-are-zero


class _VectorType(types.Type):
    def __init__(self, lanes: int, is_mask: bool = False) -> None:
        self.lanes = lanes
        self.llvm = ir.VectorType(ir.IntType(1) if is_mask else _FLOAT, lanes)
        super().__init__(f"{'Mask' if is_mask else 'Vector'}{lanes}")


Vector = Annotated[Any, _VectorType(LANES)]  # exists only in compiled code


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, kind.llvm)


def _shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, picks: Any) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT, len(picks))(list(picks)))


def _as_vector(context: Any, builder: ir.IRBuilder, value: ir.Value, kind: types.Type, lanes: int) -> ir.Value:
    """Repeat a number in every lane; leave a vector as it is."""
    if isinstance(kind, _VectorType):
        return value
    number = context.cast(builder, value, kind, types.float32)
    single = builder.insert_element(ir.VectorType(_FLOAT, 1)(None), number, _INT(0))
    return _shuffle(builder, single, single, [0] * lanes)


def _pointer(context: Any, builder: ir.IRBuilder, kinds: Any, values: Any, lanes: int) -> ir.Value:
    """Point at the vector that starts at `matrix[row, column]`, the first three of `values`."""
    matrix = context.make_array(kinds[0])(context, builder, values[0])
    first = cgutils.get_item_pointer(context, builder, kinds[0], matrix, values[1:3])
    return builder.bitcast(first, ir.VectorType(_FLOAT, lanes).as_pointer())


def _define(operations: list[Any], emit: Callable[..., ir.Value], gives_mask: bool = False) -> None:
    """Make Python's operators work lane by lane, between two vectors or a vector and a number."""

    def result_type(left: types.Type, right: types.Type) -> _VectorType | None:
        vectors = [kind for kind in (left, right) if isinstance(kind, _VectorType)]
        return _VectorType(vectors[0].lanes, gives_mask) if vectors else None

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        lanes, pairs = signature.return_type.lanes, zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, value, kind, lanes) for value, kind in pairs))

    for operation in operations:
        type_callable(operation)(lambda context: result_type)
        for kinds in [(_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)]:
            lower_builtin(operation, *kinds)(lower)


# "contract" allows fused multiply-add and nothing else: NaNs and infinities behave as usual.
_define([operator.add, operator.iadd], lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define([operator.sub], lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define([operator.mul], lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define([operator.truediv], lambda builder, a, b: builder.fdiv(a, b))
_define([operator.lt], lambda builder, a, b: builder.fcmp_ordered("<", a, b), gives_mask=True)
_define([operator.gt], lambda builder, a, b: builder.fcmp_ordered(">", a, b), gives_mask=True)

# Each intrinsic below returns its signature and a function that emits its instructions.


@intrinsic(prefer_literal=True)
def load(typing: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    """Return `matrix[row, column : column + lanes]`, where `lanes` is a constant."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return builder.load(_pointer(context, builder, signature.args, values, lanes.literal_value), align=4)

    return _VectorType(lanes.literal_value)(matrix, types.intp, types.intp, lanes), emit


@intrinsic
def store(typing: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write a vector along a row, starting at `matrix[row, column]`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        builder.store(values[3], _pointer(context, builder, signature.args, values, vector.lanes), align=4)

    return types.void(matrix, types.intp, types.intp, vector), emit


@intrinsic(prefer_literal=True)
def repeat(typing: Any, number: Any, lanes: Any) -> Any:
    """Return a vector with `number` in each of its lanes."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return _as_vector(context, builder, values[0], number, lanes.literal_value)

    return _VectorType(lanes.literal_value)(number, lanes), emit


@intrinsic
def where(typing: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Choose lane by lane between two vectors or numbers."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        choices = (_as_vector(context, builder, values[i], signature.args[i], mask.lanes) for i in (1, 2))
        return builder.select(values[0], *choices)

    return _VectorType(mask.lanes)(mask, if_true, if_false), emit


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """Return the sum of the lanes, folding the vector in half until one is left."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        (rest,) = values
        while half := rest.type.count // 2:
            rest = builder.fadd(*(_shuffle(builder, rest, rest, range(start, start + half)) for start in (0, half)))
        return builder.extract_element(rest, _INT(0))

    return types.float32(vector), emit


@intrinsic
def square_root(typing: Any, vector: Any) -> Any:
    """Return the square root of each lane."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return _call(builder, f"llvm.sqrt.v{vector.lanes}f32", vector.llvm, values[0])

    return vector(vector), emit


@intrinsic
def power_of_two(typing: Any, exponent: Any) -> Any:
    """Return 2 to the power of each lane, a whole number from -126 to 127, by writing a float's exponent bits."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        integers = ir.VectorType(_INT, exponent.lanes)
        whole = builder.fptosi(values[0], integers)
        biased = builder.add(whole, integers([127] * exponent.lanes))
        return builder.bitcast(builder.shl(biased, integers([23] * exponent.lanes)), exponent.llvm)

    return exponent(exponent), emit


@intrinsic
def transpose_square(typing: Any, source: Any, row: Any, column: Any, target: Any) -> Any:
    """Copy the LANES × LANES square at `source[row, column]`, transposed, to `target[column, row]`."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        def line(kind: Any, matrix: ir.Value, top: ir.Value, left: ir.Value, index: int) -> ir.Value:
            return _pointer(context, builder, [kind], [matrix, builder.add(top, top.type(index)), left], LANES)

        lines = [builder.load(line(source, values[0], values[1], values[2], index), align=4) for index in range(LANES)]
        half = LANES // 2
        zips = [[start + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for start in (0, half)]
        for _ in range(half.bit_length()):  # log2(LANES) perfect shuffles make a transposition
            lines = [_shuffle(builder, lines[i], lines[i + half], picks) for i in range(half) for picks in zips]
        for index, vector in enumerate(lines):
            builder.store(vector, line(target, values[3], values[2], values[1], index), align=4)

    return types.void(source, types.intp, types.intp, target), emit


@intrinsic
def flush_denormals(typing: Any) -> Any:
    """Treat tiny numbers as zero, and return the mode to restore. Adam's moments decay into them, and x86 crawls."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        if not _IS_X86:
            return _INT(0)
        slot = cgutils.alloca_once(builder, _INT)
        _call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), builder.bitcast(slot, cgutils.voidptr_t))
        before = builder.load(slot)
        _set_mode(builder, builder.or_(before, _INT(_FLUSH_BITS)))
        return before

    return types.int32(), emit


@intrinsic
def restore_denormals(typing: Any, mode: Any) -> Any:
    """Undo `flush_denormals`, so that environments and NumPy compute as they would without us."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> None:
        if _IS_X86:
            _set_mode(builder, values[0])

    return types.void(types.int32), emit


def _set_mode(builder: ir.IRBuilder, mode: ir.Value) -> None:
    slot = cgutils.alloca_once_value(builder, mode)
    _call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), builder.bitcast(slot, cgutils.voidptr_t))


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, argument: ir.Value) -> ir.Value:
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [argument.type]), name)
    return builder.call(function, [argument])
