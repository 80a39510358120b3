"""Where data is kept: files, folders, globs and fsspec URLs."""

import contextlib
import glob
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import IO, Any, Self

from lab.util.errors import InputError, LabError
from lab.util.files import write
from lab.util.imports import require_extra
from lab.util.paths import user_path

Location = str | os.PathLike[str]
REMOTE_THREADS = 8  # files opened at once


@dataclass(frozen=True)
class Uri:
    """A local or remote file or folder. It holds no connection, so it can go to another process."""

    path: str
    origin: str = field(default="", compare=False)  # the URL that names its file system; empty for this machine's

    @classmethod
    def parse(cls, location: Location) -> Self:
        text = os.fspath(location)
        if not text:
            raise InputError("the path is empty")
        if "://" not in text or text.startswith("file://"):
            return cls(Path(os.path.abspath(user_path(text.removeprefix("file://")))).as_posix())  # noqa: PTH100
        return cls(_connect(text)[1].rstrip("/"), text)

    def __str__(self) -> str:
        return self.fs.unstrip_protocol(self.path) if self.origin else self.path

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=posixpath.join(self.path, name))

    @property
    def fs(self) -> Any:
        return _connect(self.origin or "file://")[0]

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Self:
        return replace(self, path=posixpath.dirname(self.path))

    @property
    def real_path(self) -> str:
        return self.path if self.origin else Path(self.path).resolve().as_posix()

    def is_file(self) -> bool:
        return self._remote_kind() == "file" if self.origin else Path(self.path).is_file()

    def is_within(self, other: Self) -> bool:
        ours, theirs = self.real_path, other.real_path
        return bool(self.origin) == bool(other.origin) and f"{ours}/".startswith(theirs.rstrip("/") + "/")

    def open(self) -> IO[bytes]:
        if self.origin:
            return self.fs.open(self.path, "rb", block_size=2**22)
        return Path(self.path).open("rb")

    def read(self, limit: int) -> bytes:
        """The file's first `limit` bytes."""
        with self.fs.open(self.path, "rb", cache_type="none") if self.origin else self.open() as file:
            pieces = []
            while limit > 0 and (piece := file.read(min(limit, 2**22))):
                pieces.append(piece)
                limit -= len(piece)
            return b"".join(pieces)

    def write(self, content: bytes) -> None:
        """The file appears whole or not at all."""
        if self.origin:
            self.fs.pipe_file(self.path, content)
        else:
            write(self.path, content)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.fs.rm_file(self.path)

    def files(self) -> list[Self]:
        """This file, or every file under this folder, in natural order and with hidden ones left out."""
        with reaching(self):
            paths = self._find_remote() if self.origin else self._find_local()
        visible = (path for path in paths if "/." not in path.removeprefix(self.path) and not path.endswith("/"))
        return [replace(self, path=path) for path in sorted(visible, key=natural_order)]

    def matches(self) -> list[Self]:
        """This URI if it exists, else whatever its name matches as a glob."""
        with reaching(self):
            self.fs.invalidate_cache()
            if self._remote_kind() if self.origin else self.fs.exists(self.path):
                return [self]
            paths = self._glob_remote() if self.origin else self._glob_local()
        return [replace(self, path=path) for path in sorted(paths, key=natural_order)]

    def _remote_kind(self) -> str | None:
        """fsspec's own `isfile` and `exists` answer no when the look-up fails."""
        try:
            return self.fs.info(self.path)["type"]
        except FileNotFoundError:
            return None

    def _glob_remote(self) -> list[str]:
        """As on a disk, a wildcard does not match a hidden name."""
        spelt_out = self.path.count("/.")
        return [path for path in self.fs.glob(self.path) if path.count("/.") <= spelt_out]

    def _glob_local(self) -> list[str]:
        return [PurePath(path).as_posix() for path in glob.glob(self.path, recursive=True)]  # noqa: PTH207

    def _find_remote(self) -> list[str]:
        self.fs.invalidate_cache()
        try:
            return self.fs.find(self.path)
        except PermissionError:  # permission to read an object does not imply permission to list
            if self.is_file():
                return [self.path]
            raise

    def _find_local(self) -> Iterator[str]:
        if self.is_file():
            yield self.path
        visited = set()
        for folder, subfolders, names in os.walk(self.path, followlinks=True):
            if (real := os.path.realpath(folder)) in visited:  # links can lead in a circle
                subfolders.clear()
                continue
            visited.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            yield from (path.as_posix() for name in names if (path := Path(folder, name)).is_file())


def natural_order(path: str) -> list[list[Any]]:
    """A sort key that puts episode2 before episode10, and a run before the same name with a suffix."""
    return [
        [(len(run.lstrip("0")), run.lstrip("0")) if index % 2 else run for index, run in enumerate(runs)]
        for runs in (re.split(r"([0-9]+)", part) for part in path.split("/"))
    ]


@contextlib.contextmanager
def reaching(uri: Uri) -> Iterator[None]:
    """Each file system has errors of its own; all of them become one that names the URI."""
    try:
        yield
    except LabError:
        raise
    except Exception as error:
        raise LabError(f"{uri} cannot be reached: {error}") from error


def _connect(url: str) -> tuple[Any, str]:
    import fsspec

    if url.startswith(("s3://", "s3a://")):
        require_extra("s3fs", "s3")
    try:
        return fsspec.core.url_to_fs(url)
    except (ImportError, OSError, ValueError) as error:
        raise InputError(f"{url} cannot be opened: {error}") from None
