"""Putting finished files in place without ever costing the user others."""

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from lab.experience.discovery import sources_in
from lab.experience.places import Place, reaching
from lab.experience.source import ReadOptions, Source
from lab.util.errors import InputError, LabError

# What the writers put in a folder: all that forcing may remove from one.
_WRITTEN = re.compile(
    r"((train|validation)/)?(data/(main_data\.hdf5|metadata\.json)|raw_data/.+|episode[0-9]+\.tfrecord(\.gz)?)"
    r"|(episodes|train|validation)\.tfrecord(\.spec)?|(dataset|train|validation)\.hdf5"
)


def check_destination(place: Place, force: bool, reading: Iterable[Source] = ()) -> list[Place]:
    """Refuse a destination that cannot be used, and return the files of the dataset that writing there replaces."""
    if any(place in source.files or any(file.is_within(place) for file in source.files[:1]) for source in reading):
        raise InputError(f"{place} holds the data that is being read; choose another destination")
    files, sidecar = place.files(), place.parent / f"{place.name}.spec"
    with reaching(place):
        if not force and (files or (Path(place.name).suffix and sidecar.is_file())):
            taken = place if files else sidecar
            raise InputError(f"{taken} exists; choose another destination, or replace it with --force")
        if place.is_file():
            return [place, sidecar] if sidecar.is_file() else [place]
    if not files:
        return []
    old = [file for source in sources_in([place], ReadOptions()) for file in source.files if file.is_file()]
    for file in old:
        if not (_WRITTEN.fullmatch(file.path.removeprefix(f"{place.path}/")) and file.parent.is_within(place)):
            raise InputError(
                f"{place} holds other data, such as {file}, which --force does not remove; choose another destination"
            )
    return old


@contextlib.contextmanager
def scratch_beside(place: Place) -> Iterator[Path]:
    """A hidden folder on the destination's own disk, so that renaming is enough; for a URL, a temporary one."""
    nearest = None if place.origin else next(folder for folder in Path(place.path, "x").parents[1:] if folder.exists())
    try:
        scratch = tempfile.TemporaryDirectory(prefix=".partial-", dir=nearest)
    except OSError as error:
        raise InputError(f"{place} cannot be written: {error.strerror}") from None
    try:
        with scratch as folder:
            yield Path(folder)
    except OSError as error:
        raise LabError(f"{place} cannot be written: {error.strerror or error}") from error


def publish(scratch: Path, place: Place, force: bool) -> None:
    """Move what is in `scratch` beside `place`. The old dataset goes only once the new one is there."""
    old = check_destination(place, force)
    made = {place.parent / path.relative_to(scratch).as_posix(): path for path in scratch.rglob("*")}
    if place.origin:
        new = {target: path for target, path in made.items() if path.is_file()}
        with reaching(place):
            for target, path in new.items():
                place.fs.put_file(str(path), target.path)
    else:
        new = made
        for target, path in made.items():
            if target not in old and _is_in_the_way(Path(target.path), path):
                raise InputError(f"{target} is in the way; move it, or choose another destination")
        Path(place.path).parent.mkdir(parents=True, exist_ok=True)
        _move_into(scratch, Path(place.path).parent)
    with reaching(place):
        for file in old:
            if file not in new:
                file.remove()
    if not place.origin:
        _remove_empty_folders(old, Path(place.path))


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


def _remove_empty_folders(files: list[Place], root: Path) -> None:
    folders = {folder for file in files for folder in Path(file.path).parents if root in folder.parents}
    for folder in sorted(folders, reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()
