"""Finding a user's modules in the current folder, without opening that folder to every package."""

import multiprocessing
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import FrameType
from typing import Any

# It imports nothing but the entry points that running code has registered.
_GYMNASIUM_REGISTRY = "gymnasium.envs.registration"


class UsersModules:
    """An import hook for the packages that were admitted by name, and for those that their own code imports."""

    def __init__(self) -> None:
        self.folder: str | None = None  # stands in for the current one, on a machine that the modules were sent to
        self.homes: dict[str, str] = {}  # the folder of each top-level package

    def admit(self, package: str, folder: str | None = None) -> None:
        """Let a package come from `folder`, by default the current one, unless the Python path has it."""
        if package in sys.modules:
            return
        folder = folder or self.folder or str(Path.cwd())
        spec = PathFinder.find_spec(package, [*sys.path, folder])
        locations = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        if any(Path(location).parent == Path(folder) for location in locations):
            self.adopt(self.folder, {package: folder})

    def adopt(self, folder: str | None, homes: dict[str, str]) -> None:
        """Take on what was admitted, here or in another process."""
        self.folder = folder
        self.homes |= homes
        if self.homes and self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
            # Every child is handed this before its target, also one that a user's environment spawns.
            multiprocessing.current_process()._config["users_modules"] = self  # type: ignore[attr-defined]

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if path is not None:  # a submodule, which its package finds
            return None
        importer = _importer(sys._getframe(1))
        home = self.homes.get(importer.partition(".")[0])
        if name not in self.homes and (home or importer == _GYMNASIUM_REGISTRY):
            self.admit(name, home)
        return PathFinder.find_spec(name, [*sys.path, self.homes[name]]) if name in self.homes else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.folder, self.homes)


users_modules = UsersModules()


def _arrive(folder: str | None, homes: dict[str, str]) -> UsersModules:
    users_modules.adopt(folder, homes)
    return users_modules


def _importer(frame: FrameType | None) -> str:
    """The name of the module whose code asked for an import."""
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] == "importlib":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else ""
