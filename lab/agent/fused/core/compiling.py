"""Compiling with Numba, once for all shapes, into a cache that belongs to the user and not to the package."""

import functools
import hashlib
import inspect
import logging
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from filelock import FileLock
from numba.core.codegen import get_host_cpu_features

from lab.agent.fused.core.structs import numba_type
from lab.util.paths import cache_folder

logger = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime (_nrt) there is no reference counting, and code that would allocate does not compile.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Mark a function that only compiled code calls."""
    return _as_annotated(numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


def inlined(function: Function) -> Function:
    """Mark a kernel so small that a call would cost more than its work."""
    return _as_annotated(numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_OPTIONS))


@functools.cache
def compiled(function: Function) -> Function:
    """Return `function` as machine code, from the cache if possible.

    The result trusts its arguments to be as annotated: skipping Numba's dispatch is most of what makes a call cheap.
    """
    signature = _signature(function)
    folder = cache_for(f"{function.__module__.rpartition('.')[2]}.{function.__name__}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):  # one worker compiles; the others wait, and load its work
            return _load_or_compile(function, signature, folder)
    except OSError as error:
        logger.warning("Compiling %s for this process only, since it cannot be cached: %s", folder.name, error)
        return numba.njit(function, **_OPTIONS).compile(signature)


def cache_for(name: str) -> Path:
    """Return a folder that lasts as long as this version of the fused engine."""
    return cache_folder() / "fused" / _VERSION / name


def version_of(*sources: Path) -> str:
    """Return a name that changes with the sources, the compiler and the processor.

    Numba alone would miss an edit to a function that is called from another file.
    """
    tools = (sys.version, numba.__version__, platform.machine(), get_host_cpu_features(), numba.config.CPU_FEATURES)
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


def _load_or_compile(function: Any, signature: tuple[Any, ...], folder: Path) -> Any:
    dispatcher = numba.njit(function, **_OPTIONS)
    users_choice, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        dispatcher.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_choice
    saved = list(Path(dispatcher.stats.cache_path).glob("*.nb[ic]"))
    if saved:
        try:
            return dispatcher.compile(signature)
        except Exception as error:  # a damaged file can fail in any way
            logger.warning("The cached %s is unreadable (%s), so it will be replaced", folder.name, error)
            for path in saved:
                path.unlink()
    logger.info("Compiling the fused engine's %s; this happens once, for networks of every shape", folder.name)
    return dispatcher.compile(signature)
