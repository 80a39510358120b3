"""Carrying the modules in the user's current folder to machines that do not have them."""

import hashlib
import io
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from lab.util.errors import InputError
from lab.util.files import write
from lab.util.paths import cache_folder

LIMIT_BYTES = 50 * 2**20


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


def install_modules(bundle: bytes) -> None:
    """Make a bundle importable here. It comes last on the path, so installed packages win."""
    path = cache_folder() / "modules" / f"{hashlib.sha256(bundle).hexdigest()[:32]}.zip"
    if str(path) not in sys.path:
        if not path.exists():
            write(path, bundle)
        sys.path.append(str(path))


def _sources(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.suffix == ".py" and path.is_file():
            yield path
        elif path.name.isidentifier() and path.is_dir() and not path.is_symlink() and any(path.glob("*.py")):
            yield path
            yield from _sources(path)
