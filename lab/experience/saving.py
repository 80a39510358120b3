"""Writing datasets. The files are made out of sight and appear only once all of them are complete."""

import contextlib
import importlib
import itertools
import math
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from lab.experience.dataset import Dataset
from lab.experience.discovery import sources_in
from lab.experience.episode import Episode
from lab.experience.formats.writing import Job, WriteOptions
from lab.experience.places import Location, Place, reaching
from lab.experience.recorder import Recorder
from lab.experience.source import ReadOptions
from lab.util.errors import InputError, LabError

Progress = Callable[[Episode], None]


@dataclass(frozen=True)
class _Format:
    module: str
    file_name: str | None = None  # for a format of one file: its name when the destination is a folder
    options: tuple[str, ...] = ()


FORMATS = {
    "minari": _Format("minari", None, ("jpeg", "metadata")),
    "tfagents": _Format("tfagents_writer", "episodes.tfrecord", ("jpeg", "gzip", "transitions", "convention")),
    "tfrecord": _Format("plain", None, ("gzip",)),
    "d4rl": _Format("d4rl", "dataset.hdf5"),
    "runs": _Format("runs"),
    "hdf5": _Format("run_hdf5", "train.hdf5"),
}
_FILE_SUFFIXES = (".hdf5", ".h5", ".tfrecord", ".tfrecords", ".gz")


@dataclass
class Saved:
    path: str
    format: str
    episodes: int = 0
    steps: int = 0
    parts: dict[str, int] = field(default_factory=dict)  # after a split: the episodes in train and in validation
    losses: dict[str, int] = field(default_factory=dict)  # what the format could not keep, and in how many episodes


def save(
    dataset: Dataset | Iterable[Episode],
    destination: Location,
    to: str = "minari",
    *,
    force: bool = False,
    on_episode: Progress | None = None,
    **options: Any,
) -> Saved:
    """Write episodes in one of `FORMATS`. The other options are those of `WriteOptions`.

    A format of one file is written at a destination that has such a file's suffix; any other is a folder.
    """
    dataset = dataset if isinstance(dataset, Dataset) else Dataset.from_episodes(dataset)
    place, file_name = Place.parse(destination), _format(to, options).file_name
    is_file = file_name is not None and place.name.lower().endswith(_FILE_SUFFIXES)
    if to == "hdf5" and not is_file:
        return split(dataset, destination, to, force=force, on_episode=on_episode, allow_empty=True)
    if "gzip" in FORMATS[to].options and place.name.lower().endswith(".gz"):
        options = {"gzip": True} | options
    inner = "" if is_file else file_name or ""
    return _write(dataset, place, to, options, force, on_episode, {"": (inner, dataset)})


def split(
    dataset: Dataset,
    destination: Location,
    to: str = "minari",
    *,
    fraction: float = 0.9,
    seed: int | None = None,
    force: bool = False,
    allow_empty: bool = False,
    on_episode: Progress | None = None,
    **options: Any,
) -> Saved:
    """Write floor(`fraction` × episodes) whole episodes to train and the rest to validation.

    Train gets the first ones, or with a seed a random choice. Both parts keep the episodes' order.
    """
    file_name = _format(to, options).file_name
    if not 0 < fraction < 1:
        raise InputError(f"the fraction for training must lie between 0 and 1, not {fraction}")
    if seed is not None and seed < 0:
        raise InputError(f"the seed must not be negative, and is {seed}")
    place = Place.parse(destination)
    _check_destination(place, force, dataset)
    chosen = np.arange(len(dataset)) < math.floor(Fraction(str(fraction)) * len(dataset))
    if not (chosen.any() or allow_empty):
        raise InputError(f"{fraction} of {len(dataset)} episodes leaves none for training")
    if seed is not None:
        np.random.default_rng(seed).shuffle(chosen)
    suffix = Path(file_name or "").suffix
    masks = {"train": chosen, "validation": ~chosen}
    parts = {name: (name + suffix, itertools.compress(dataset, mask)) for name, mask in masks.items()}
    return _write(dataset, place, to, options, force, on_episode, parts)


@contextlib.contextmanager
def recording_to(
    destination: Location,
    observation_space: Space,
    action_space: Space,
    num_envs: int = 1,
    *,
    to: str = "minari",
    force: bool = False,
    **options: Any,
) -> Iterator[Recorder]:
    """Give a recorder whose ended episodes are saved as a dataset when the block succeeds."""
    place = Place.parse(destination)
    _format(to, options)
    _check_destination(place, force)
    with _scratch_beside(place) as scratch:
        recorder = Recorder(scratch, observation_space, action_space, num_envs, keep_unfinished=False)
        yield recorder
        save(recorder.dataset(), destination, to, force=force, **options)


def _format(name: str, options: dict[str, Any]) -> _Format:
    if name not in FORMATS:
        raise InputError(f"{name!r} is not a format; choose from {', '.join(FORMATS)}")
    if unused := [option for option in options if option not in FORMATS[name].options]:
        raise InputError(f"the {name} format has no option {unused[0]}")
    if options.get("convention", "driver") not in ("driver", "converter"):
        raise InputError(f"the convention is 'driver' or 'converter', not {options['convention']!r}")
    return FORMATS[name]


def _write(
    dataset: Dataset,
    place: Place,
    to: str,
    options: dict[str, Any],
    force: bool,
    on_episode: Progress | None,
    parts: dict[str, tuple[str, Any]],  # each part's path inside the destination, and its episodes
) -> Saved:
    _check_destination(place, force, dataset)
    if not dataset.sources:
        raise dataset.emptiness()
    writer = importlib.import_module(f"lab.experience.formats.{FORMATS[to].module}").write
    saved = Saved(str(place), to, parts={part: 0 for part in parts if part})
    job = Job(dataset, place.name, WriteOptions(**options))

    def counted(part: str, episodes: Iterable[Episode]) -> Iterator[Episode]:
        for episode in episodes:
            saved.episodes += 1
            if part:
                saved.parts[part] += 1
            saved.steps += len(episode)
            if on_episode:
                on_episode(episode)
            yield episode

    with _scratch_beside(place) as scratch:
        for part, (inner, episodes) in parts.items():
            path = scratch / place.name / inner
            path.parent.mkdir(exist_ok=True)
            job.name = inner or place.name
            writer(counted(part, episodes), path, job)
        if not saved.steps:
            raise dataset.emptiness()
        _publish(scratch, place, force)
    saved.losses = dict(job.losses)
    return saved


def _check_destination(place: Place, force: bool, dataset: Dataset | None = None) -> None:
    if any(
        file.is_within(place)
        for source in (dataset.sources if dataset is not None else ())
        for file in source.files[:1]
    ):
        raise InputError(f"{place} holds the data that is being read; choose another destination")
    if not force and (place.files() or (place.parent / f"{place.name}.spec").is_file()):
        raise InputError(f"{place} exists; choose another destination, or replace it with --force")


@contextlib.contextmanager
def _scratch_beside(place: Place) -> Iterator[Path]:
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


def _publish(scratch: Path, place: Place, force: bool) -> None:
    """Move the new files in. Forcing removes an old dataset there, and no other file unless its name is needed."""
    _check_destination(place, force)
    if place.is_file():
        old = [place, place.parent / f"{place.name}.spec"]
    else:
        old = [file for source in sources_in([place], ReadOptions()) for file in source.files if file.is_file()]
    new = {place.parent / path.relative_to(scratch).as_posix(): path for path in scratch.rglob("*") if path.is_file()}
    with reaching(place):
        if place.origin:  # an upload can fail, so the old files stay until it is done
            for target, path in new.items():
                place.fs.put_file(str(path), target.path)
        for file in old:
            if file not in new:
                file.remove()
    if place.origin:
        return
    for folder in sorted({Path(file.path).parent for file in old if file.parent.is_within(place)}, reverse=True):
        with contextlib.suppress(OSError):
            folder.rmdir()
    Path(place.path).parent.mkdir(parents=True, exist_ok=True)
    _move_into(scratch, Path(place.path).parent)


def _move_into(source: Path, folder: Path) -> None:
    for path in source.iterdir():
        target = folder / path.name
        if path.is_dir() and target.is_dir():
            _move_into(path, target)
            continue
        if target.is_dir():
            target.rmdir()
        shutil.move(path, target)
