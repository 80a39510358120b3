"""The kernels as one library: compiled once for all algorithms and shapes, and cached for the user.

An instruction is a row of 64-bit words: its kernel's address, its own length in bytes, and the lengths of three nested
loops. Then, for each operand, come its address, its stride in each loop, and the lengths and strides of its own axes.
"""

import ctypes
import functools
import hashlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import torch
from filelock import FileLock
from llvmlite import binding, ir

from lab.engine.kernels import language
from lab.engine.kernels.language import WORD, Array, Number, Variable, call, finish, loop, number, when
from lab.util.files import atomic_path
from lab.util.paths import cache_folder

logger = logging.getLogger(__name__)

Kernel = TypeVar("Kernel", bound=Callable[..., Any])
Dtypes = tuple[torch.dtype, ...]

LOOPS = 3
KERNELS: dict[tuple[str, Dtypes], tuple[Callable[..., Any], Sequence[int]]] = {}

_SIGNATURE = ir.FunctionType(WORD, [WORD])
_FLUSH_BITS = 0x8040  # x86's flush-to-zero and denormals-are-zero
_DIGEST_BYTES = 32


def kernel(*signatures: Dtypes, axes: Sequence[int] = (), name: str = "") -> Callable[[Kernel], Kernel]:
    """Add a function to the library, for each of these types of its operands.

    It is called within the two outer loops. An operand's first axis is the inner loop, and `axes` of its own follow.
    """

    def register(function: Kernel) -> Kernel:
        for dtypes in signatures:
            KERNELS[name or function.__name__, dtypes] = function, axes or [0] * len(dtypes)
        return function

    return register


class Library:
    def __init__(self, code: bytes) -> None:
        self._linker = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
        self._linker.add_object_file(binding.ObjectFileRef.from_data(code))
        self._linker.finalize_object()
        entry = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)  # which keeps the interpreter's lock
        self.run, self.differs = (entry(self._linker.get_function_address(name)) for name in ("run", "differs"))
        self.addresses = {key: self._linker.get_function_address(_symbol(*key)) for key in KERNELS}


@functools.cache
def load() -> Library:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    path = cache_folder() / "fused" / f"{_version()}.kernels"
    try:
        path.parent.mkdir(exist_ok=True)
        with FileLock(path.with_suffix(".lock")):  # one worker compiles; the others wait, and load its work
            return Library(_cached(path))
    except OSError as error:
        logger.warning("The kernels serve this process only, since they cannot be cached: %s", error)
        return Library(_compile())


def _cached(path: Path) -> bytes:
    """Damaged machine code would crash the process, so the file begins with a checksum."""
    if path.exists():
        content = path.read_bytes()
        if content[:_DIGEST_BYTES] == hashlib.sha256(content[_DIGEST_BYTES:]).digest():
            return content[_DIGEST_BYTES:]
        logger.warning("The cached kernels in %s are damaged, and will be replaced", path)
    code = _compile()
    with atomic_path(path) as temporary:
        temporary.write_bytes(hashlib.sha256(code).digest() + code)
    return code


def _version() -> str:
    tools = llvmlite.__version__, binding.get_process_triple(), binding.get_host_cpu_name(), language.FEATURES
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(repr((tools, sources)).encode()).hexdigest()[:16]


def _machine() -> binding.TargetMachine:
    is_host = binding.get_host_cpu_features().flatten() == language.FEATURES
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(binding.get_host_cpu_name() if is_host else "", language.FEATURES, jit=True)


@functools.cache
def _compile() -> bytes:
    logger.info("Compiling the fused engine's kernels, once for every algorithm and network")
    module = ir.Module()
    with _function(module, "run") as first:
        _write_interpreter(first)
    with _function(module, "differs") as first:
        _write_comparison(first)
    for (name, dtypes), (function, axes) in KERNELS.items():
        with _function(module, _symbol(name, dtypes)) as instruction:
            _write_kernel(instruction, function, dtypes, axes)
    machine, compiled = _machine(), binding.parse_assembly(str(module))
    compiled.triple, compiled.data_layout = machine.triple, str(machine.target_data)
    compiled.verify()
    # The kernels come vectorised and unrolled, so a few clean-ups are all that they need.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(compiled, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return machine.emit_object(compiled)


def _symbol(name: str, dtypes: Dtypes) -> str:
    return "_".join([name, *(str(dtype).removeprefix("torch.") for dtype in dtypes)])


@contextmanager
def _function(module: ir.Module, name: str) -> Iterator[Number]:
    function = ir.Function(module, _SIGNATURE, name)
    code = ir.IRBuilder(function.append_basic_block())  # the first block is left to the variables
    body = code.append_basic_block()
    code.branch(body)
    code.position_at_end(body)
    token = language.writing.set(code)
    try:
        yield Number(function.args[0], torch.int64)
    finally:
        language.writing.reset(token)


def _words(instruction: Number) -> Iterator[Number]:
    return (Array(instruction + 8 * position, torch.int64).load() for position in itertools.count())


def _write_kernel(instruction: Number, function: Callable[..., Any], dtypes: Dtypes, axes: Sequence[int]) -> None:
    words = _words(instruction)

    def read(count: int) -> tuple[Number, ...]:
        return tuple(itertools.islice(words, count))

    lengths, operands = read(2 + LOOPS)[2:], []
    for dtype, rank in zip(dtypes, axes, strict=True):
        (address,), loop_strides, shape, strides = read(1), read(LOOPS), read(rank), read(rank)
        operands.append(Array(address, dtype, lengths + shape, loop_strides + strides))
    for i in loop(0, lengths[0]):
        for j in loop(0, lengths[1]):
            function(*(operand.at(i, j) for operand in operands))
    finish()


def _write_interpreter(first: Number) -> None:
    """Call each instruction's kernel, up to a word of 0. Return 0, or the address of an instruction that failed."""
    code, position, restore = language.writing.get(), Variable(first), _flush_denormals()
    for _ in loop(0, 1, step=0):
        address, length = itertools.islice(_words(position.get()), 2)
        with when(address == 0):
            restore()
            finish()
        status = code.call(code.inttoptr(address.value, _SIGNATURE.as_pointer()), [position.get().value])
        with when(Number(status, torch.int64) != 0):
            restore()
            finish(position.get())
        position.set(position.get() + length)
    finish()


def _write_comparison(first: Number) -> None:
    """Go through rows of a function, its two arguments and its result, up to a 0. Return 1 if any result differs.

    The function 1 reads the word at its first argument.
    """
    code, signature = language.writing.get(), ir.FunctionType(WORD, [WORD, WORD])
    for row in loop(first, 2**63 - 1, step=4 * 8):
        words = _words(row)
        with when((function := next(words)) == 0):
            finish()
        one, other, expected = itertools.islice(words, 3)
        found = Variable(expected)
        with when(function == 1):
            found.set(next(_words(one)))
        with when(function != 1):
            result = code.call(code.inttoptr(function.value, signature.as_pointer()), [one.value, other.value])
            found.set(Number(result, torch.int64))
        with when(found.get() != expected):
            finish(1)
    finish()


def _flush_denormals() -> Callable[[], Any]:
    """Treat tiny numbers as zero, and return what undoes that. Adam's moments decay into them, and x86 crawls."""
    if not language.IS_X86:
        return lambda: None
    before = Variable(number(0, torch.int32))
    call("llvm.x86.sse.stmxcsr", ir.VoidType(), before.slot)
    call("llvm.x86.sse.ldmxcsr", ir.VoidType(), Variable(before.get() | _FLUSH_BITS).slot)
    return lambda: call("llvm.x86.sse.ldmxcsr", ir.VoidType(), before.slot)
