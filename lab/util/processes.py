"""Worker processes that start cleanly from any caller and never outlive it."""

import contextlib
import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess
from typing import Any

from lab.util.python_path import LAB_PARENT, drop_from_path, is_on_path
from lab.util.streams import outlive_readers

_PR_SET_PDEATHSIG = 1
_CAN_MASK_SIGNALS = hasattr(signal, "pthread_sigmask")
_starting = threading.Lock()


def start_process(target: Callable[..., object], *args: Any) -> BaseProcess:
    """Run `target(*args)` in a spawned process, which imports what this one can and may have children of its own.

    It does not import the caller's script, so that needs no `__main__` guard, and `target` must live in a module.
    It ignores Ctrl-C, which is the parent's to handle, and it ends when the parent does, even by `kill -9`.
    """
    # Pickled apart, so that the child is tied to its parent before it spends seconds importing the target's module.
    pickled_target = pickle.dumps(target)
    with _starting:
        arguments = (_Surroundings(), in_main_thread(), pickled_target, args)
        process = multiprocessing.get_context("spawn").Process(target=_run, args=arguments, daemon=True)
        # The child starts as `python -c`, which would look for the standard library in the current folder first.
        with environment({"PYTHONSAFEPATH": "1"}), lab_on_path(), _main_module_hidden(), _interrupts_held():
            process.start()
    return process


def describe_exit(exit_code: int | None) -> str:
    """Say how a process ended, in words that follow its name."""
    if exit_code is None or exit_code >= 0:
        return f"exited with status {exit_code}"
    name = next((known.name for known in signal.Signals if known == -exit_code), f"signal {-exit_code}")
    if name == "SIGKILL":
        return (
            "was killed by SIGKILL, which most often means that the machine ran out of memory; "
            "if so, use fewer workers or a smaller replay memory"
        )
    return f"was killed by {name} ({signal.strsignal(-exit_code)})"


def in_main_thread() -> bool:
    """Tell whether this is the thread that receives signals."""
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for a block."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


@contextlib.contextmanager
def lab_on_path() -> Iterator[None]:
    """Let processes started in the block find the lab, also where its checkout was dropped from the path."""
    if is_on_path(LAB_PARENT):
        yield
        return
    sys.path.insert(0, LAB_PARENT)
    try:
        yield
    finally:
        sys.path.remove(LAB_PARENT)


class _Surroundings:
    """Undoes what was set to start a child. It acts as it is unpickled, before the other arguments import anything."""

    def __init__(self) -> None:
        self._before = (is_on_path(LAB_PARENT), os.environ.get("PYTHONSAFEPATH", ""))

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, self._before


def _restore(lab_was_on_path: bool, safe_path: str) -> None:
    os.environ["PYTHONSAFEPATH"] = safe_path  # empty means unset
    if not lab_was_on_path:
        drop_from_path(LAB_PARENT)


@contextlib.contextmanager
def _main_module_hidden() -> Iterator[None]:
    main = sys.modules["__main__"]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


@contextlib.contextmanager
def _interrupts_held() -> Iterator[None]:
    """The child inherits the mask, so a Ctrl-C cannot reach it while it starts."""
    if not _CAN_MASK_SIGNALS:
        yield
        return
    resource_tracker.ensure_running()  # Starting it would lift the mask.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _run(_surroundings: None, from_main_thread: bool, pickled_target: bytes, args: tuple[Any, ...]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if _CAN_MASK_SIGNALS:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
    multiprocessing.current_process().daemon = False  # A daemon to its parent, yet allowed children.
    # The kernel's signal ends even a process stuck in native code, but it follows the thread that started us.
    if sys.platform == "linux" and from_main_thread:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    outlive_readers()
    pickle.loads(pickled_target)(*args)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
