"""The language that kernels are written in: running a kernel's Python once writes it out as LLVM instructions.

A `Number` is a scalar or a SIMD vector, so one source serves AVX-512, AVX2, SSE and NEON. Python's own loops and
conditions unroll and specialise; `loop` and `when` are those of the machine code. Sums are taken in the order written
and no access needs alignment, so results do not depend on where an array happens to lie.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from llvmlite import binding, ir

# Numba's switch for holding back instruction sets holds them back here too.
FEATURES = os.environ.get("NUMBA_CPU_FEATURES", binding.get_host_cpu_features().flatten())
IS_X86 = binding.get_process_triple().startswith("x86_64")
LANES = 16 if "+avx512f" in FEATURES.split(",") else 8 if "+avx" in FEATURES.split(",") else 4  # floats in a register
REGISTERS = 16 if IS_X86 and LANES < 16 else 32

TYPES = {
    torch.float32: ir.FloatType(),
    torch.float64: ir.DoubleType(),
    torch.int64: ir.IntType(64),
    torch.int32: ir.IntType(32),
    torch.uint8: ir.IntType(8),
    torch.bool: ir.IntType(1),
}
INT, WORD = TYPES[torch.int32], TYPES[torch.int64]

writing: ContextVar[ir.IRBuilder] = ContextVar("writing")  # where the next instruction goes


def _arithmetic(real: str, whole: str, reflected: bool = False) -> Callable[[Number, Any], Number]:
    def operate(self: Number, other: Any) -> Number:
        first, second = _alike(other, self) if reflected else _alike(self, other)
        if not first.dtype.is_floating_point:
            return Number(getattr(writing.get(), whole)(first.value, second.value), first.dtype)
        # "contract" allows fused multiply-add and nothing else: NaNs and infinities behave as usual.
        return Number(getattr(writing.get(), real)(first.value, second.value, flags=["contract"]), first.dtype)

    return operate


def _comparison(symbol: str) -> Callable[[Number, Any], Any]:
    def compare(self: Number, other: Any) -> Number:
        (first, second), code = _alike(self, other), writing.get()
        real = code.fcmp_unordered if symbol == "!=" else code.fcmp_ordered
        emit = real if first.dtype.is_floating_point else code.icmp_signed
        return Number(emit(symbol, first.value, second.value), torch.bool)

    return compare


class Number:
    """A value in the machine code, with the usual operators, lane by lane."""

    def __init__(self, value: ir.Value, dtype: torch.dtype) -> None:
        self.value, self.dtype = value, dtype
        self.lanes: int = getattr(value.type, "count", 1)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", reflected=True)
    __floordiv__, __mod__ = _arithmetic("", "sdiv"), _arithmetic("frem", "srem")  # both round towards zero
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))

    def __neg__(self) -> Number:
        return self * -1

    def __invert__(self) -> Number:
        return Number(writing.get().not_(self.value), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a Number has no value while its kernel is being written; use `when` or `where`")

    def to(self, dtype: torch.dtype) -> Number:
        if dtype == self.dtype:
            return self
        if dtype == torch.bool:
            return self != 0
        code, wider, unsigned = writing.get(), dtype.itemsize >= self.dtype.itemsize, not self.dtype.is_signed
        if self.dtype.is_floating_point and dtype.is_floating_point:
            convert = code.fpext if wider else code.fptrunc
        elif self.dtype.is_floating_point:
            signed = dtype if dtype.is_signed else torch.int32
            return Number(code.fptosi(self.value, _type(signed, self.lanes)), signed).to(dtype)
        elif dtype.is_floating_point:
            convert = code.uitofp if unsigned else code.sitofp
        else:
            convert = code.trunc if not wider else code.zext if unsigned else code.sext
        return Number(convert(self.value, _type(dtype, self.lanes)), dtype)

    def view(self, dtype: torch.dtype) -> Number:
        """Return the same bits as another type."""
        return Number(writing.get().bitcast(self.value, _type(dtype, self.lanes)), dtype)

    def shuffle(self, other: Number, picks: Sequence[int]) -> Number:
        """Return these lanes of the two vectors laid end to end."""
        order = ir.VectorType(INT, len(picks))(list(picks))
        return Number(writing.get().shuffle_vector(self.value, other.value, order), self.dtype)

    def fold(self, combine: Callable[[Number, Number], Number]) -> Number:
        """Combine the lanes into a scalar, by folding the vector in half again and again."""
        rest = self
        while (half := rest.lanes // 2) > 1:
            rest = combine(rest.shuffle(rest, range(half)), rest.shuffle(rest, range(half, 2 * half)))
        return combine(*(Number(writing.get().extract_element(rest.value, INT(i)), self.dtype) for i in (0, 1)))


def number(value: Any, dtype: torch.dtype = torch.int64, lanes: int = 1) -> Number:
    """Return a constant, or a Number, in each of `lanes` lanes."""
    if not isinstance(value, Number):
        value = float(value) if dtype.is_floating_point else int(value)
        return Number(_type(dtype, lanes)([value] * lanes if lanes > 1 else value), dtype)
    if value.lanes == lanes:
        return value
    single = writing.get().insert_element(ir.VectorType(value.value.type, 1)(None), value.value, INT(0))
    return Number(single, value.dtype).shuffle(Number(single, value.dtype), [0] * lanes)


def where(condition: Number, if_true: Any, if_false: Any) -> Number:
    first, second = _alike(if_true, if_false, condition.lanes)
    return Number(writing.get().select(condition.value, first.value, second.value), first.dtype)


def intrinsic(name: str, *operands: Number) -> Number:
    """Apply one of LLVM's own functions, such as `sqrt`."""
    first = operands[0]
    suffix = _suffix(first.value.type)
    return Number(call(f"llvm.{name}.{suffix}", first.value.type, *(each.value for each in operands)), first.dtype)


def call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    module, signature = writing.get().module, ir.FunctionType(result, [argument.type for argument in arguments])
    return writing.get().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def loop(start: Any, stop: Any, step: Any = 1) -> Iterator[Number]:
    """Like `range`, for a `for` statement that becomes a loop in the machine code."""
    code, counter = writing.get(), Variable(number(start))
    test, body, end = (code.append_basic_block() for _ in range(3))
    code.branch(test)
    code.position_at_end(test)
    index = counter.get()
    code.cbranch((index < stop).value, body, end)
    code.position_at_end(body)
    yield index
    counter.set(index + step)
    code.branch(test)
    code.position_at_end(end)


def when(condition: Number) -> AbstractContextManager[Any]:
    return writing.get().if_then(condition.value)


def finish(status: Any = 0) -> None:
    """Leave the kernel. Any status but 0 stops the tape with its instruction's error."""
    writing.get().ret(number(status).value)


class Variable:
    """A Number that changes within a loop."""

    def __init__(self, initial: Number) -> None:
        with writing.get().goto_entry_block():
            self.slot = writing.get().alloca(initial.value.type)
        self.dtype = initial.dtype
        self.set(initial)

    def get(self) -> Number:
        return Number(writing.get().load(self.slot), self.dtype)

    def set(self, value: Number) -> None:
        writing.get().store(value.value, self.slot)


@dataclass(frozen=True)
class Array:
    """Memory, indexed like a tensor. Strides count elements. Nothing is checked: the tape has done that."""

    address: Number
    dtype: torch.dtype
    shape: tuple[Any, ...] = ()
    strides: tuple[Any, ...] = ()

    def at(self, *indices: Any) -> Array:
        """Return what lies at these indices of the first axes."""
        offset = sum(index * stride for index, stride in zip(indices, self.strides, strict=False))
        rank = len(indices)
        return Array(self.address + offset * self.dtype.itemsize, self.dtype, self.shape[rank:], self.strides[rank:])

    def load(self, lanes: int = 1, count: Number | None = None) -> Number:
        """Return `lanes` neighbouring elements. Given a `count`, only so many are read, and the rest are 0."""
        stored = torch.uint8 if self.dtype == torch.bool else self.dtype
        kind, pointer = _type(stored, lanes), self._pointer(stored, lanes)
        if count is None:
            return Number(writing.get().load(pointer, align=1), stored).to(self.dtype)
        arguments = pointer, INT(1), _mask(count), kind(None)
        return Number(call(f"llvm.masked.load.{_suffix(kind)}.p0", kind, *arguments), stored).to(self.dtype)

    def store(self, value: Number, count: Number | None = None) -> None:
        value = value.to(self.dtype).to(torch.uint8 if self.dtype == torch.bool else self.dtype)
        pointer = self._pointer(value.dtype, value.lanes)
        if count is None:
            writing.get().store(value.value, pointer, align=1)
        else:
            arguments = value.value, pointer, INT(1), _mask(count)
            call(f"llvm.masked.store.{_suffix(value.value.type)}.p0", ir.VoidType(), *arguments)

    def _pointer(self, dtype: torch.dtype, lanes: int) -> ir.Value:
        return writing.get().inttoptr(self.address.value, _type(dtype, lanes).as_pointer())


def in_memory(value: Number) -> Array:
    """Return an array on the stack that holds a vector's lanes."""
    slot = Variable(number(0, torch.uint8, value.lanes * value.dtype.itemsize)).slot
    array = Array(Number(writing.get().ptrtoint(slot, WORD), torch.int64), value.dtype, (value.lanes,), (1,))
    array.store(value)
    return array


def vectors(length: Number) -> Iterator[tuple[Number, Number | None]]:
    """Loop along an axis a vector at a time. Yield its start, and for a last, partial vector the count of its lanes."""
    whole = length - length % LANES
    for start in loop(0, whole, LANES):
        yield start, None
    with when(whole < length):
        yield whole, length - whole


def lane_numbers() -> Number:
    return Number(ir.VectorType(INT, LANES)(list(range(LANES))), torch.int32)


def _mask(count: Number) -> ir.Value:
    return (lane_numbers() < count.to(torch.int32)).value


def _type(dtype: torch.dtype, lanes: int) -> ir.Type:
    return ir.VectorType(TYPES[dtype], lanes) if lanes > 1 else TYPES[dtype]


def _suffix(kind: ir.Type) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def _alike(first: Any, second: Any, lanes: int = 1) -> tuple[Number, Number]:
    """Give a constant its partner's type, and a scalar its partner's lanes."""
    known = [each for each in (first, second) if isinstance(each, Number)]
    dtype, lanes = known[0].dtype if known else torch.int64, max([lanes, *(each.lanes for each in known)])
    return number(first, dtype, lanes), number(second, dtype, lanes)
