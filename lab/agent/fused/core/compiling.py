"""Compiling with Numba, once for all shapes, into a cache that belongs to the user and not to the package."""

import functools
import hashlib
import inspect
import logging
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from llvmlite import binding
from numba.core.codegen import get_host_cpu_features

from lab.agent.fused.core.structs import numba_type
from lab.util.paths import cache_folder

logger = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's type hints know neither its settings nor some of the options below.
_njit: Any = numba.njit
_settings: Any = numba.config
PROCESSOR_FEATURES: str = get_host_cpu_features() if _settings.CPU_FEATURES is None else _settings.CPU_FEATURES

# Without Numba's runtime (_nrt) there is no reference counting, and code that would allocate does not compile.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
_NO_WRAPPERS = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_shared: list[Callable[..., Any]] = []


def kernel(function: Function) -> Function:
    """Mark a function that only compiled code calls."""
    return _as_annotated(_njit(function, **_NO_WRAPPERS, **_OPTIONS))


def inlined(function: Function) -> Function:
    """Mark a kernel so small that a call would cost more than its work."""
    return _as_annotated(_njit(function, forceinline=True, **_NO_WRAPPERS, **_OPTIONS))


def shared(function: Function) -> Function:
    """Mark a large kernel, with no result and no array arguments, that is compiled on its own and linked by name.

    Numba would otherwise copy it into each caller, and each caller's caller, and optimise it again every time.
    """
    _shared.append(function)
    return cast(Function, numba.types.ExternalFunction(_symbol(function), numba.void(*_signature(function))))


def compiled(function: Function) -> Function:
    """Return `function` as machine code, from the cache if possible.

    The result trusts its arguments to be as annotated: skipping Numba's dispatch is most of what makes a call cheap.
    """
    for each in _shared:
        code = _machine_code(each)
        binding.add_symbol(_symbol(each), code.library.get_pointer_to_function(code.fndesc.llvm_cfunc_wrapper_name))
    return _machine_code(function).entry_point


def cache_for(name: str) -> Path:
    """Return a folder that lasts as long as this version of the fused engine."""
    return cache_folder() / "fused" / _VERSION / name


def version_of(*sources: Path) -> str:
    """Return a name that changes with the sources, the compiler and the processor.

    Numba alone would miss an edit to a function that is called from another file.
    """
    tools = (sys.version, numba.__version__, platform.machine(), PROCESSOR_FEATURES)
    digest = hashlib.sha256(repr(tools).encode())
    for source in sorted(sources):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


# Read on import, with the code itself. The few constants that kernels take from the algorithms are compiled in too.
_AGENT = Path(__file__).parents[2]
_VERSION = version_of(*(_AGENT / "fused").rglob("*.py"), _AGENT / "distributions.py")


def _signature(function: Callable[..., Any]) -> tuple[Any, ...]:
    return tuple(numba_type(each.annotation) for each in inspect.signature(function).parameters.values())


def _as_annotated(dispatcher: Any) -> Any:
    """Compile on first use, and only for the annotated types: Numba would start again for each constant or layout."""
    compile_for = dispatcher.compile
    dispatcher.compile = lambda _: compile_for(_signature(dispatcher.py_func))
    return dispatcher


def _symbol(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


@functools.cache
def _machine_code(function: Callable[..., Any]) -> Any:
    dispatcher, signature = _njit(function, **_OPTIONS), _signature(function)
    folder = cache_for(".".join(_symbol(function).split(".")[-2:]))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):  # one worker compiles; the others wait, and load its work
            _load_or_compile(dispatcher, signature, folder)
    except OSError as error:
        logger.warning("Compiling %s for this process only, since it cannot be cached: %s", folder.name, error)
        dispatcher = _njit(function, **_OPTIONS)
        dispatcher.compile(signature)
    return dispatcher.overloads[signature]


def _load_or_compile(dispatcher: Any, signature: tuple[Any, ...], folder: Path) -> None:
    users_choice, _settings.CACHE_DIR = _settings.CACHE_DIR, str(folder)
    try:
        dispatcher.enable_caching()
    finally:
        _settings.CACHE_DIR = users_choice
    if saved := list(Path(dispatcher.stats.cache_path).glob("*.nb[ic]")):
        try:
            dispatcher.compile(signature)
            return
        except Exception as error:  # a damaged file can fail in any way
            logger.warning("The cached %s is unreadable (%s), so it will be replaced", folder.name, error)
            for path in saved:
                path.unlink()
    logger.info("Compiling the fused engine's %s, once for networks of every shape", folder.name)
    dispatcher.compile(signature)
