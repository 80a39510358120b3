"""Reading a pickle as a description: nothing that it names is imported or called, not even NumPy."""

import io
import pickle
import pickletools
from typing import Any, Self

import numpy as np

_NUMBERS = ("f2", "f4", "f8", "i4", "i8")


class Inert:
    """Stands for whatever a pickle would build, and keeps what that would have been given."""

    name = ""
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> Self:
        built = super().__new__(cls)
        built.arguments = arguments
        return built

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __call__(self, *arguments: Any) -> "Inert":
        return Inert(*arguments)

    def _ignore(self, *_: Any) -> None:
        """The contents of containers other than the built-in ones are never needed."""

    __setitem__ = append = extend = _ignore


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Inert", (Inert,), {"name": name})


def describe(content: bytes) -> Any:
    """Return built-in values as they are, and an `Inert` for any other. Raise ValueError if it is no pickle."""
    try:
        # The unpickler would allocate whatever a damaged length or index asks for. This checks the lengths, too.
        if any("PUT" in code.name and int(index or 0) > len(content) for code, index, _ in pickletools.genops(content)):
            raise ValueError("an index is out of range")
        return _Reader(io.BytesIO(content)).load()
    except Exception as error:  # damage shows as almost any kind
        raise ValueError(error) from None


def as_array(value: Any) -> np.ndarray:
    """Return a number, or the numbers that NumPy pickled, as flat float64."""
    match value:
        case int() | float():
            return np.array([value], np.float64)
        case Inert(name="_reconstruct", state=(_, _, dtype, is_fortran, content)) if not is_fortran:
            pass
        case Inert(name="_frombuffer", arguments=(content, dtype, _, "C")):
            pass
        case Inert(name="scalar", arguments=(dtype, content)):
            pass
        case _:
            raise ValueError("it is not an array")
    match dtype:
        case Inert(name="dtype", arguments=(code, *_), state=(_, "<" | ">" as order, *_)) if code in _NUMBERS:
            return np.frombuffer(content, order + code).astype(np.float64)
    raise ValueError("it is not an array of numbers")
