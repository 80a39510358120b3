"""A package's public names, imported on first use.

`python -m lab` loads this while the current folder could still stand in for the standard library, so it imports only
what Python has loaded already.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def lazy_exports(
    package: str, modules: dict[str, list[str]]
) -> "tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]":
    """Return a package's `__getattr__`, `__dir__` and `__all__`, given the names that each of its submodules supplies.

    Those submodules are attributes too.
    """
    module_of = {name: module for module, names in modules.items() for name in names}

    def get(name: str) -> object:
        if name in modules:
            return import_module(f"{package}.{name}")
        if name in module_of:
            return getattr(import_module(f"{package}.{module_of[name]}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    public = sorted(module_of)
    return get, lambda: public, public
