"""Carrying the modules in the user's current folder to machines that do not have them."""

import functools
import hashlib
import io
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from lab.util.errors import InputError
from lab.util.files import write
from lab.util.paths import cache_folder
from lab.util.python_path import drop_from_path, is_on_path
from lab.util.users_modules import users_modules

LIMIT_BYTES = 50 * 2**20


class UserCode(NamedTuple):
    """What a worker on Ray needs to import what the driver would from its current folder, and no more."""

    folder: str
    on_path: bool
    admitted: tuple[str, ...]

    @classmethod
    def here(cls) -> Self:
        folder = str(Path.cwd())
        return cls(folder, is_on_path(folder), tuple(users_modules.homes))

    def install(self, bundle: bytes | None) -> None:
        """`bundle` holds the folder's modules, if this may be another machine."""
        if not self.on_path:
            drop_from_path(self.folder)
        users_modules.folder = _home(self.folder, bundle) if bundle else self.folder
        for package in self.admitted:
            users_modules.admit(package)


def bundle_modules(folder: Path) -> bytes:
    """Zip the Python files in `folder`, and in those of its subfolders that could be imported as packages."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in _sources(folder):
            name = path.relative_to(folder).as_posix()
            if path.is_dir():  # a package with no __init__.py is found only by its folder's own entry
                archive.writestr(zipfile.ZipInfo(f"{name}/"), b"")
            else:
                archive.writestr(zipfile.ZipInfo(name), path.read_bytes())
            if buffer.tell() > LIMIT_BYTES:
                raise InputError(
                    f"{folder} holds over {LIMIT_BYTES >> 20} MB of Python files, too much to send to a Ray cluster; "
                    "run from a folder with just your own modules"
                )
    return buffer.getvalue()


@functools.cache
def _home(folder: str, bundle: bytes) -> str:
    """The folder itself where this node has the same modules in it, since they may open files beside them."""
    with suppress(OSError, InputError):
        if bundle_modules(Path(folder)) == bundle:
            return folder
    path = cache_folder() / "modules" / f"{hashlib.sha256(bundle).hexdigest()[:32]}.zip"
    if not path.exists():
        write(path, bundle)
    return str(path)


def _sources(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.glob("[!.]*")):
        if path.suffix == ".py" and path.is_file():
            yield path
        elif path.name.isidentifier() and path.is_dir() and not path.is_symlink() and any(path.glob("*.py")):
            yield path
            yield from _sources(path)
