"""Keeping two copies of a task's files alike, by messages alone."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

CHUNK_BYTES = 32 * 2**20


class Chunk(NamedTuple):
    """A part of a transfer. Nothing in a transfer takes effect until its last chunk has arrived."""

    pieces: list[tuple[str, bytes]]  # each continues the file of that relative name
    removed: list[str]
    last: bool


def files_of(folder: Path, stem: str, skip: Iterable[str] = ()) -> Iterator[Path]:
    """The files and folders named after `stem`, anywhere under `folder` but in the folders that `skip` names."""
    # Other sessions' folders are named like this one but for the numbers, and may hold any number of files.
    sibling = re.compile(re.sub(r"\d+", r"\\d+", re.escape(stem)))
    places = [folder] if folder.is_dir() else []
    for place in places:
        for entry in _entries(place):
            if entry.name == stem or entry.name.startswith((f"{stem}_", f"{stem}.")):
                yield from _walk(Path(entry))
            elif entry.is_dir(follow_symlinks=False) and entry.name not in skip and not sibling.match(entry.name):
                places.append(Path(entry))


def pack(folder: Path, files: Iterable[Path], removed: Iterable[str] = ()) -> Iterator[Chunk]:
    """Yield a transfer, oldest file first: its receiver then passes through the states that its writer did."""
    pieces: list[tuple[str, bytes]] = []
    room = CHUNK_BYTES
    for path, _ in sorted(_stats(files), key=lambda entry: entry[1].st_mtime_ns):
        name = path.relative_to(folder).as_posix()
        with suppress(FileNotFoundError), path.open("rb") as file:
            while True:
                pieces.append((name, file.read(room)))
                room -= len(pieces[-1][1])
                if room:
                    break
                yield Chunk(pieces, [], last=False)
                pieces, room = [], CHUNK_BYTES
    yield Chunk(pieces, list(removed), last=True)


class Outbox:
    """Sends what has changed in a folder since this was made, or since the previous transfer."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sent = self._fingerprints()

    def changes(self) -> Iterator[Chunk]:
        now = self._fingerprints()
        changed = [path for path, fingerprint in now.items() if self._sent.get(path) != fingerprint]
        removed = [path.relative_to(self._folder).as_posix() for path in self._sent if path not in now]
        if changed or removed:
            yield from pack(self._folder, changed, removed)
        self._sent = now

    def _fingerprints(self) -> dict[Path, tuple[int, int, int]]:
        return {path: (stat.st_ino, stat.st_size, stat.st_mtime_ns) for path, stat in _stats(_walk(self._folder))}


class Inbox:
    """Holds arriving files aside, and puts them in place once their whole transfer is here."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: dict[str, Path] = {}

    def receive(self, chunk: Chunk) -> None:
        for name, content in chunk.pieces:
            if name not in self._held:
                self._held[name] = self._path(name).with_name(f".partial-{secrets.token_hex(6)}")
                self._held[name].parent.mkdir(parents=True, exist_ok=True)
            with self._held[name].open("ab") as file:
                file.write(content)
        if chunk.last:
            for name, held in self._held.items():
                held.replace(self._path(name))
            self._held.clear()
            for name in chunk.removed:
                self._path(name).unlink(missing_ok=True)

    def discard(self) -> None:
        """Drop a transfer that will never be completed."""
        while self._held:
            self._held.popitem()[1].unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"{name!r} lies outside the task's folder")
        return self._folder / name


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return [entry for entry in entries if not entry.name.startswith(".")]


def _stats(paths: Iterable[Path]) -> Iterator[tuple[Path, os.stat_result]]:
    for path in paths:
        with suppress(FileNotFoundError):  # a tracker's files come and go while the task runs
            yield path, path.stat()


def _walk(path: Path) -> Iterator[Path]:
    if path.is_dir():
        with suppress(FileNotFoundError):
            for entry in _entries(path):
                yield from _walk(Path(entry))
    else:
        yield path
