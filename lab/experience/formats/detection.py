"""Telling a file's format from its content."""

import contextlib
import re
from collections.abc import Iterator

from lab.experience.episode import Episode
from lab.experience.formats import chunks
from lab.experience.formats.minari import arrow, storage
from lab.experience.formats.source import AmbiguousError, Fault, ReadOptions, Source, parsing
from lab.experience.formats.tfagents.reader import TFAgentsSource
from lab.experience.formats.tfrecord import framing
from lab.experience.formats.tfrecord.plain import PlainSource
from lab.experience.uris import Uri, reaching
from lab.util.errors import DamagedFileError, LabError

HEAD_BYTES = 4096
HDF5_MARKS = [(offset, b"\x89HDF\r\n\x1a\n") for offset in (0, 512, 1024, 2048)]
_HDF5_NAME = re.compile(r".*\.(hdf5|h5)", re.IGNORECASE)
_TFRECORD_NAME = re.compile(r".*\.tfrecords?([-_][0-9][0-9of-]*)?(\.(gz|zlib))?", re.IGNORECASE)


def identify(file: Uri, options: ReadOptions) -> Source | None:
    """Content decides. Where it fits no format but the name promises one, the file is damaged, not foreign."""
    with reaching(file):
        head = file.read(HEAD_BYTES)
        if chunks.is_chunk(head) or chunks.NAME.fullmatch(file.name):
            return chunks.ChunkSource(file, options)
        if any(head.startswith(mark, offset) for offset, mark in HDF5_MARKS):
            return _identify_hdf5(file, options)
        if arrow.PART.search(file.path) and file.parent.parent.name == "data":
            return Unreadable(file, options, "it is one episode of a Minari dataset, and needs the metadata.json")
        if sidecar := _sidecar(file, options):
            return TFAgentsSource(file, options, [sidecar])
    if framing.is_tfrecord(head) or _TFRECORD_NAME.fullmatch(file.name):
        return PlainSource(file, options)
    return Unreadable(file, options, "it is not an HDF5 file") if _HDF5_NAME.fullmatch(file.name) else None


def _sidecar(file: Uri, options: ReadOptions) -> Uri | None:
    sidecar = file.parent / f"{file.name}.spec"
    try:
        return sidecar if sidecar.is_file() else None
    except PermissionError as denial:  # without permission to list, S3 says this of a missing file too
        with contextlib.suppress(DamagedFileError):
            with contextlib.suppress(AmbiguousError), parsing():
                PlainSource(file, options).open()
            return None  # it needs none
        raise LabError(f"{sidecar} cannot be reached: {denial}") from denial


def _identify_hdf5(file: Uri, options: ReadOptions) -> Source | None:
    from lab.experience.formats.d4rl import D4RLSource
    from lab.experience.formats.hdf5_files import open_hdf5
    from lab.experience.formats.minari.hdf5 import MinariSource
    from lab.experience.formats.runs.hdf5 import RunHdf5Source, holds_runs

    try:
        with parsing(), open_hdf5(file) as root:
            if "episode_0" not in root and file.name != storage.DATA_FILE:
                if "actions" in root or "observations" in root:
                    return D4RLSource(file, options)
                return RunHdf5Source(file, options) if holds_runs(root) else None
    except DamagedFileError as error:
        return Unreadable(file, options, str(error))
    metadata = file.parent / storage.METADATA_FILE
    return MinariSource(file, options, [metadata] if metadata.is_file() else [])


def identify_lone_metadata(file: Uri, options: ReadOptions) -> Source | None:
    """Minari's metadata with no episodes beside it is a dataset that has lost them."""
    if not file.path.endswith(f"/data/{storage.METADATA_FILE}"):
        return None
    with reaching(file), contextlib.suppress(DamagedFileError):
        metadata = storage.read_metadata(file)
        if "minari_version" in metadata and metadata.get("total_episodes"):
            return Unreadable(file, options, "no HDF5, Arrow or Parquet episodes lie beside it")
    return None


class Unreadable(Source):
    format = "unknown"

    def __init__(self, uri: Uri, options: ReadOptions, reason: str) -> None:
        super().__init__(uri, options)
        self._reason = reason

    def open(self) -> None:
        raise DamagedFileError(self._reason)

    def read(self) -> Iterator[Episode | Fault]:
        yield Fault(self.name, None, self._reason)
