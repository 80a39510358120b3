"""Noticing edits to the user's own source code."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from types import ModuleType

from lab.util.errors import InputError
from lab.util.imports import import_module, import_object
from lab.util.tracebacks import is_users

_STOCK_PACKAGES = ("lab", "gymnasium", "ale_py", "torch")  # their versions are saved instead


def source_digests(paths: Iterable[str]) -> dict[str, str]:
    """Return a digest of each module that these `module:Name` paths name, and of the user's that those import.

    Of the running script only the named class counts, since the rest is edited in order to resume.
    """
    sources: dict[str, str] = {}
    for path in paths:
        name = path.partition(":")[0]
        with suppress(InputError, OSError, TypeError):  # not a module, or one without source
            if name == "__main__":
                sources[path] = inspect.getsource(import_object(path))
            elif name.partition(".")[0] not in _STOCK_PACKAGES:
                _gather(import_module(name), sources)
    return {name: hashlib.sha256(source.encode()).hexdigest()[:16] for name, source in sorted(sources.items())}


def _gather(module: ModuleType, sources: dict[str, str]) -> None:
    if module.__name__ in sources:
        return
    with suppress(OSError, TypeError, SyntaxError, ImportError):
        source = sources[module.__name__] = inspect.getsource(module)
        for imported in filter(None, map(sys.modules.get, _imported_names(source, module.__package__))):
            if (file := vars(imported).get("__file__")) and is_users(file):
                _gather(imported, sources)


def _imported_names(source: str, package: str | None) -> Iterator[str]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))
