"""A package's public names, imported on first use.

`python -m lab` loads this while the current folder could still stand in for the standard library, so at first it
imports only what Python has loaded already.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def lazy_exports(package: str, file: str) -> "tuple[Callable[[str], Any], Callable[[], list[str]]]":
    """Return `__getattr__` and `__dir__` for a package that imports its names under `if TYPE_CHECKING`."""
    homes: dict[str, str] = {}

    def names() -> list[str]:
        import ast
        from pathlib import Path

        if not homes:
            (block,) = (each for each in ast.parse(Path(file).read_bytes()).body if isinstance(each, ast.If))
            imports = (each for each in block.body if isinstance(each, ast.ImportFrom))
            homes.update({alias.name: str(each.module) for each in imports for alias in each.names})
        return sorted(homes)

    def get(name: str) -> object:
        if name == "__all__":
            return names()
        if name.startswith("__") or name not in (homes or names()):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = homes[name]
        return import_module(f"{package}.{name}") if home == package else getattr(import_module(home), name)

    return get, names
