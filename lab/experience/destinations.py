"""Moving finished files to their destination, without ever deleting unrelated ones."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from lab.experience.formats.discovery import survey
from lab.experience.formats.source import ReadOptions, Source
from lab.experience.uris import Uri, reaching
from lab.util.errors import InputError, LabError

# What the writers put in a folder: all that forcing may remove from one.
_WRITTEN = re.compile(
    r"((train|validation)/)?(data/(main_data\.hdf5|metadata\.json)|raw_data/.+|episode[0-9]+\.tfrecord(\.gz)?)"
    r"|(episodes|train|validation)\.tfrecord(\.spec)?|(dataset|train|validation)\.hdf5"
)


def check_destination(uri: Uri, force: bool, reading: Iterable[Source] = ()) -> list[Uri]:
    """Refuse a destination that cannot be used, and return the files of the dataset that writing there replaces."""
    if any(uri in source.files or any(file.is_within(uri) for file in source.files[:1]) for source in reading):
        raise InputError(f"{uri} holds the data that is being read; choose another destination")
    files, sidecar = uri.files(), uri.parent / f"{uri.name}.spec"
    with reaching(uri):
        if not force and (files or (Path(uri.name).suffix and sidecar.is_file())):
            taken = uri if files else sidecar
            raise InputError(f"{taken} exists; choose another destination, or replace it with --force")
        if uri.is_file():
            return [uri, sidecar] if sidecar.is_file() else [uri]
    if not files:
        return []
    sources, _ = survey([uri], ReadOptions(), None)
    old = [file for source in sources for file in source.files if file.is_file()]
    for file in old:
        if not (_WRITTEN.fullmatch(file.path.removeprefix(f"{uri.path}/")) and file.parent.is_within(uri)):
            raise InputError(
                f"{uri} holds other data, such as {file}, which --force does not remove; choose another destination"
            )
    return old


@contextlib.contextmanager
def scratch_beside(uri: Uri) -> Iterator[Path]:
    """A hidden folder on the destination's own disk, so that renaming is enough; for a URL, a temporary one."""
    nearest = None if uri.origin else next(folder for folder in Path(uri.path, "x").parents[1:] if folder.exists())
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".partial-", dir=nearest)
    except OSError as error:
        raise InputError(f"{uri} cannot be written: {error.strerror}") from None
    try:
        with scratch as folder:
            yield Path(folder)
    except OSError as error:
        raise LabError(f"{uri} cannot be written: {error.strerror or error}") from error


def publish(scratch: Path, uri: Uri, force: bool) -> None:
    """Move what is in `scratch` beside `uri`. The old dataset goes only once the new one is there."""
    old = check_destination(uri, force)
    made = {uri.parent / path.relative_to(scratch).as_posix(): path for path in scratch.rglob("*")}
    if uri.origin:
        new = {target: path for target, path in made.items() if path.is_file()}
        with reaching(uri):
            for target, path in new.items():
                uri.fs.put_file(str(path), target.path)
    else:
        new = made
        for target, path in made.items():
            if target not in old and _is_in_the_way(Path(target.path), path):
                raise InputError(f"{target} is in the way; move it, or choose another destination")
        Path(uri.path).parent.mkdir(parents=True, exist_ok=True)
        _move_into(scratch, Path(uri.path).parent)
    with reaching(uri):
        for file in old:
            if file not in new:
                file.remove()
    if not uri.origin:
        _remove_empty_folders(old, Path(uri.path))


def _is_in_the_way(target: Path, new: Path) -> bool:
    return target.is_file() if new.is_dir() else target.is_dir() and any(target.iterdir())


def _move_into(source: Path, folder: Path) -> None:
    for path in source.iterdir():
        target = folder / path.name
        if path.is_dir() and target.is_dir():
            _move_into(path, target)
            continue
        if target.is_dir():
            target.rmdir()
        elif path.is_dir() and target.is_file():
            target.unlink()
        shutil.move(path, target)


def _remove_empty_folders(files: list[Uri], root: Path) -> None:
    folders = {folder for file in files for folder in Path(file.path).parents if root in folder.parents}
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()
