"""Finding the sources in files and folders."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from lab.experience.formats.detection import Unreadable, identify, identify_lone_metadata
from lab.experience.formats.minari import arrow, storage
from lab.experience.formats.runs.folders import RunSource, belongs_to_run, marks_a_run
from lab.experience.formats.source import ReadOptions, Source
from lab.experience.uris import REMOTE_THREADS, Location, Uri, natural_order
from lab.util.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

_DATA_NAME = re.compile(r".*\.(arrow|feather|h5|hdf5|jsonl|mat|np[yz]|parquet|pickle|pkl|tar|zip)", re.IGNORECASE)
_NEVER_DATA = re.compile(r".*(\.(spec|json|csv|log|md|txt|png|jpe?g|mp4|html|safetensors)|\.tfevents\..*)", re.I)
_TABLE_NAME = re.compile(r"(?!~\$).*\.(csv|tsv|parquet|npz)", re.IGNORECASE)  # ~$ starts a spreadsheet's lock file


def find_sources(
    location: "Location | Sequence[Location] | DataFrame", options: ReadOptions, name_filter: str | None = None
) -> list[Source]:
    """Every source at the locations given, unopened: in their order, and in natural order within each."""
    if hasattr(location, "iloc"):
        return [_as_tables([location], options)]
    sources: dict[str, Source] = {}
    table_files: list[Uri] = []
    uris = [Uri.parse(each) for each in ([location] if isinstance(location, str | os.PathLike) else location)]
    for uri in [uri for uri in uris if not uri.name.startswith("._")] or uris:  # a Mac leaves these
        if not (matches := uri.matches()):
            raise InputError(f"there is nothing at {uri}")
        found, foreign = survey(matches, options, name_filter)
        if tables_here := _find_tables(matches, found, options, name_filter):
            table_files += tables_here
            foreign = [file for file in foreign if file not in tables_here]
        elif not found:
            wanted = f" whose name matches {name_filter!r}" if name_filter else ""
            raise InputError(
                f"{uri} holds no dataset{wanted}: no recording, Minari or D4RL data, TFRecord or run folder. "
                "For tables in a folder, or with unusual names, give their columns"
            )
        if len(formats := {source.format for source in found} - {Unreadable.format}) > 1:
            found[-1].note(
                f"{uri} holds several formats ({', '.join(sorted(formats))}), which are read as one dataset; "
                "if one is a copy of another, give its own path or a --name-filter"
            )
        for source in found if foreign else ():
            others = f" and {len(foreign) - 1} more" if foreign[1:] else ""
            source.note(f"passed over, being in no format that the lab reads: {foreign[0]}{others}")
        sources |= {source.name: source for source in found}
    if table_files:
        return [*sources.values(), _as_tables(list(dict.fromkeys(table_files)), options)]
    return list(sources.values())


def _find_tables(roots: Sequence[Uri], found: list[Source], options: ReadOptions, name_filter: str | None) -> list[Uri]:
    """A folder's tables may be logs and summaries, so they count only if `columns` are given, or they are named."""
    taken = {file for source in found for file in source.files}
    files = []
    for root in roots:
        if root.is_file():
            is_table = _TABLE_NAME.fullmatch(root.name) or (options.columns and len(roots) == 1)
            files += [root] if is_table and (options.columns or not found) and _passes(root.name, name_filter) else []
        elif options.columns:
            named = (file for file in root.files() if _TABLE_NAME.fullmatch(file.name))
            files += [file for file in named if _passes(file.path.removeprefix(root.parent.path)[1:], name_filter)]
    return [file for file in files if file not in taken]


def _as_tables(origins: list[Any], options: ReadOptions) -> Source:
    from lab.experience.formats.table.source import TableSource  # pandas is slow to import

    return TableSource(origins, options)


def survey(roots: Sequence[Uri], options: ReadOptions, name_filter: str | None) -> tuple[list[Source], list[Uri]]:
    """The sources, and the files whose names promise data but that belong to none."""
    names = {file: file.path.removeprefix(root.parent.path).lstrip("/") for root in roots for file in root.files()}
    folders, loose = _group_runs(list(names), roots)
    sources: list[Source] = [
        RunSource(folder, options, files)
        for folder, files in folders.items()
        if _passes(names[files[0]].removesuffix(files[0].path.removeprefix(folder.path)), name_filter)
    ]
    parts_of, loose = _group_arrow(loose)
    sources += [
        arrow.ArrowSource(metadata, options, parts)
        for metadata, parts in parts_of.items()
        if _passes(names[parts[0]].rsplit("/", 2)[0], name_filter)
    ]
    loose = [file for file in loose if _passes(names[file], name_filter)]
    with ThreadPoolExecutor(REMOTE_THREADS) as pool:
        each = pool.map if any(root.origin for root in roots) else map
        candidates = [file for file in loose if not _NEVER_DATA.fullmatch(file.name)]
        sources += filter(None, each(lambda file: identify(file, options), candidates))
    taken = {file for source in sources for file in source.files}
    rest = [file for file in loose if file not in taken]
    with_data = {file.parent for file in names if file in parts_of or file.name == storage.DATA_FILE}
    sources += filter(None, (identify_lone_metadata(file, options) for file in rest if file.parent not in with_data))
    sources.sort(key=lambda source: natural_order(source.uri.path))
    return sources, [file for file in rest if _DATA_NAME.fullmatch(file.name)]


def _passes(path: str, name_filter: str | None) -> bool:
    if not name_filter:
        return True
    path = path.partition("/")[2] or path  # the root's own name is common to all
    return name_filter in path or any(fnmatch.fnmatchcase(part, name_filter) for part in [path, *path.split("/")])


def _group_runs(files: list[Uri], roots: Sequence[Uri]) -> tuple[dict[Uri, list[Uri]], list[Uri]]:
    """Give each run folder its files, pictures in subfolders included, and return the other files too."""
    given = set(roots)
    folders = {file.parent for file in files if file not in given and marks_a_run(file.name)}
    grouped: dict[Any, list[Uri]] = defaultdict(list)
    for file in files:
        folder = next((folder for folder in (file.parent, file.parent.parent) if folder in folders), None)
        grouped[folder if belongs_to_run(file.name) else None].append(file)
    return grouped, grouped.pop(None, [])


def _group_arrow(files: list[Uri]) -> tuple[dict[Uri, list[Uri]], list[Uri]]:
    """Give the metadata of each of Minari's Arrow and Parquet datasets its tables, and return the other files too."""
    present = set(files)
    grouped: dict[Any, list[Uri]] = defaultdict(list)
    for file in files:
        metadata = file.parent.parent / storage.METADATA_FILE
        grouped[metadata if arrow.PART.search(file.path) and metadata in present else None].append(file)
    return grouped, grouped.pop(None, [])
