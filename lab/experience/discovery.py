"""Finding the sources in a place, and telling their formats from their content."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from lab.experience.episode import Episode
from lab.experience.formats import chunks, runs
from lab.experience.formats.tfrecord import framing
from lab.experience.places import Location, Place, natural_order, reaching
from lab.experience.source import Fault, ReadOptions, Source, parsing
from lab.util.errors import DamagedFileError, InputError

HEAD_BYTES = 4096
HDF5_MARKS = [(offset, b"\x89HDF\r\n\x1a\n") for offset in (0, 512, 1024, 2048)]
_HDF5_NAME = re.compile(r".*\.(hdf5|h5)", re.IGNORECASE)
_TFRECORD_NAME = re.compile(r".*\.tfrecords?([-_][0-9][0-9of-]*)?(\.(gz|zlib))?", re.IGNORECASE)
_NEVER_DATA = re.compile(r".*(\.(spec|json|csv|log|md|txt|png|jpe?g|mp4|html|safetensors)|\.tfevents\..*)", re.I)


def find_sources(
    location: Location | Sequence[Location], options: ReadOptions, name_filter: str | None = None
) -> list[Source]:
    """Every source in the places given, unopened: in their order, and in natural order within each."""
    sources: dict[str, Source] = {}
    for each in [location] if isinstance(location, str | os.PathLike) else location:
        place = Place.parse(each)
        if not (matches := place.matches()):
            raise InputError(f"there is nothing at {place}")
        if not (found := sources_in(matches, options, name_filter)):
            wanted = f" whose name matches {name_filter!r}" if name_filter else ""
            raise InputError(
                f"{place} holds no dataset{wanted}: no recording, Minari or D4RL data, TFRecord or run folder"
            )
        if len(formats := {source.format for source in found} - {_Unreadable.format}) > 1:
            found[-1].note(
                f"{place} holds several formats ({', '.join(sorted(formats))}), which are read as one dataset; "
                "if one is a copy of another, give its own path or a --name-filter"
            )
        sources |= {source.name: source for source in found}
    return list(sources.values())


def sources_in(roots: Sequence[Place], options: ReadOptions, name_filter: str | None = None) -> list[Source]:
    names = {file: file.path.removeprefix(root.parent.path).lstrip("/") for root in roots for file in root.files()}
    folders, loose = _group_runs(list(names), roots)
    sources: list[Source] = [
        runs.RunSource(folder, options, files)
        for folder, files in folders.items()
        if _passes(names[files[0]].removesuffix(files[0].path.removeprefix(folder.path)), name_filter)
    ]
    loose = [file for file in loose if _passes(names[file], name_filter) and not _NEVER_DATA.fullmatch(file.name)]
    with ThreadPoolExecutor(8) as pool:
        identify = pool.map if any(root.origin for root in roots) else map
        sources += filter(None, identify(lambda file: _identify(file, options), loose))
    return sorted(sources, key=lambda source: natural_order(source.place.path))


def _passes(path: str, name_filter: str | None) -> bool:
    if not name_filter:
        return True
    path = path.partition("/")[2] or path  # the place's own name is common to all
    return name_filter in path or any(fnmatch.fnmatchcase(part, name_filter) for part in [path, *path.split("/")])


def _group_runs(files: list[Place], roots: Sequence[Place]) -> tuple[dict[Place, list[Place]], list[Place]]:
    """Give each run folder its files, pictures in subfolders included, and return the other files too."""
    given = set(roots)
    folders = {file.parent for file in files if file not in given and runs.marks_a_run(file.name)}
    grouped, loose = defaultdict(list), []
    for file in files:
        folder = next((folder for folder in (file.parent, file.parent.parent) if folder in folders), None)
        if folder is not None and runs.belongs_to_run(file.name):
            grouped[folder].append(file)
        else:
            loose.append(file)
    return grouped, loose


def _identify(file: Place, options: ReadOptions) -> Source | None:
    """Content decides. Where it fits no format but the name promises one, the file is damaged, not foreign."""
    with reaching(file):
        head = file.read(HEAD_BYTES)
        if chunks.is_chunk(head) or chunks.NAME.fullmatch(file.name):
            return chunks.ChunkSource(file, options)
        if any(head.startswith(mark, offset) for offset, mark in HDF5_MARKS):
            return _identify_hdf5(file, options)
        sidecar = file.parent / f"{file.name}.spec"
        if sidecar.is_file():
            from lab.experience.formats.tfagents import TFAgentsSource

            return TFAgentsSource(file, options, [sidecar])
    if framing.is_tfrecord(head) or _TFRECORD_NAME.fullmatch(file.name):
        from lab.experience.formats.plain import PlainSource

        return PlainSource(file, options)
    return _Unreadable(file, options, "it is not an HDF5 file") if _HDF5_NAME.fullmatch(file.name) else None


def _identify_hdf5(file: Place, options: ReadOptions) -> Source | None:
    from lab.experience.formats.d4rl import D4RLSource
    from lab.experience.formats.hdf5_files import open_hdf5
    from lab.experience.formats.minari import DATA_FILE, METADATA_FILE, MinariSource
    from lab.experience.formats.run_hdf5 import RunHdf5Source, holds_runs

    try:
        with parsing(), open_hdf5(file) as root:
            if "episode_0" in root or file.name == DATA_FILE:
                metadata = file.parent / METADATA_FILE
                return MinariSource(file, options, [metadata] if metadata.is_file() else [])
            if "actions" in root or "observations" in root:
                return D4RLSource(file, options)
            return RunHdf5Source(file, options) if holds_runs(root) else None
    except DamagedFileError as error:
        return _Unreadable(file, options, str(error))


class _Unreadable(Source):
    format = "unknown"

    def __init__(self, place: Place, options: ReadOptions, reason: str) -> None:
        super().__init__(place, options)
        self._reason = reason

    def open(self) -> None:
        raise DamagedFileError(self._reason)

    def read(self) -> Iterator[Episode | Fault]:
        yield Fault(self.name, None, self._reason)
