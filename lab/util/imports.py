"""Importing a user's own code by path, and optional packages with advice when they are missing."""

import functools
import importlib
import sys
import weakref
from types import ModuleType
from typing import Any

from lab.util.errors import InputError
from lab.util.tracebacks import own_frames
from lab.util.users_modules import users_modules

# Classes made in a function or a notebook cannot be imported, yet this process must find them again by their path.
_named_here: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def import_module(name: str) -> ModuleType:
    """Import a module from the Python path or, failing that, the current folder."""
    if name not in sys.modules:
        importlib.invalidate_caches()
        users_modules.admit(name.partition(".")[0])
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise InputError(f"there is no module {name!r} in the current folder or on the Python path") from None
        cause = f"{type(error).__name__}: {error}{own_frames(error)}"
        raise InputError(f"importing {name!r} failed with {cause}") from error


def import_object(path: Any) -> Any:
    """The object that "module:Name" names. A class or function given in place of a path is returned as it is."""
    if not isinstance(path, str):
        return path
    module_name, _, name = path.partition(":")
    if not (module_name and name):
        raise InputError(f"{path!r} is not an import path such as 'module:Name'")
    if (known := _named_here.get(path)) is not None:
        return known
    module = import_module(module_name)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise InputError(f"the module {module_name!r} has no {name!r}") from None


def import_path(target: Any) -> str:
    """The "module:Name" of a class or function; `import_object` gives it back."""
    if not hasattr(target, "__qualname__"):
        raise InputError(f"{target!r} has no import path; give a class or a function")
    path = f"{target.__module__}:{target.__qualname__}"
    if target.__module__ == "__main__" or "<" in path:
        _named_here[path] = target
    return path


def importable_elsewhere(path: str) -> bool:
    """Tell whether a worker of this process would find what "module:Name" means here."""
    package = path.partition(":")[0].partition(".")[0]
    if package == "__main__" or "<" in path:
        return False
    return package not in sys.modules or any(finder.find_spec(package, None) for finder in sys.meta_path)


def require_extra(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say in one line how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"this needs {module}, which is not installed: pip install 'rl-spec-lab[{extra}]'") from None
