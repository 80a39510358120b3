"""Writing datasets. The files are made out of sight and appear only once all of them are complete."""

import contextlib
import importlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from lab.experience.dataset import Dataset
from lab.experience.destinations import check_destination, publish, scratch_beside
from lab.experience.episode import Episode
from lab.experience.formats.writing import WriteJob, WriteOptions
from lab.experience.recording.recorder import Recorder
from lab.experience.uris import Location, Uri
from lab.util.errors import InputError

Progress = Callable[[Episode], None]


@dataclass(frozen=True)
class _Format:
    module: str
    file_name: str | None = None  # for a format of one file: its name when the destination is a folder
    options: tuple[str, ...] = ()


FORMATS = {
    "minari": _Format("minari.hdf5", None, ("jpeg", "metadata")),
    "tfagents": _Format("tfagents.writer", "episodes.tfrecord", ("jpeg", "gzip", "transitions", "convention")),
    "tfrecord": _Format("tfrecord.plain", None, ("gzip",)),
    "d4rl": _Format("d4rl", "dataset.hdf5"),
    "runs": _Format("runs.folders"),
    "hdf5": _Format("runs.hdf5", "train.hdf5"),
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
    uri, file_name = Uri.parse(destination), _format(to, options).file_name
    is_file = file_name is not None and uri.name.lower().endswith(_FILE_SUFFIXES)
    if to == "hdf5" and not is_file:
        return split(dataset, destination, to, force=force, on_episode=on_episode, allow_empty=True)
    if "gzip" in FORMATS[to].options and uri.name.lower().endswith(".gz"):
        options = {"gzip": True} | options
    inner = "" if is_file else file_name or ""
    return _write(dataset, uri, to, options, force, on_episode, {"": (inner, dataset)})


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
    uri = Uri.parse(destination)
    check_destination(uri, force, dataset.sources)
    chosen = np.arange(len(dataset)) < math.floor(Fraction(str(fraction)) * len(dataset))
    if not (chosen.any() or allow_empty):
        raise InputError(f"{fraction} of {len(dataset)} episodes leaves none for training")
    if seed is not None:
        np.random.default_rng(seed).shuffle(chosen)
    suffix = Path(file_name or "").suffix
    masks = {"train": chosen, "validation": ~chosen}
    parts = {name: (name + suffix, itertools.compress(dataset, mask)) for name, mask in masks.items()}
    return _write(dataset, uri, to, options, force, on_episode, parts)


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
    uri = Uri.parse(destination)
    _format(to, options)
    check_destination(uri, force)
    with scratch_beside(uri) as scratch:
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
    uri: Uri,
    to: str,
    options: dict[str, Any],
    force: bool,
    on_episode: Progress | None,
    parts: dict[str, tuple[str, Any]],  # each part's path inside the destination, and its episodes
) -> Saved:
    check_destination(uri, force, dataset.sources)
    if not dataset.sources:
        raise dataset.emptiness()
    writer = importlib.import_module(f"lab.experience.formats.{FORMATS[to].module}").write
    saved = Saved(str(uri), to, parts={part: 0 for part in parts if part})
    job = WriteJob(dataset, dataset.sources[0].metadata, uri, WriteOptions(**options))

    def counted(part: str, episodes: Iterable[Episode]) -> Iterator[Episode]:
        for episode in episodes:
            saved.episodes += 1
            if part:
                saved.parts[part] += 1
            saved.steps += len(episode)
            if on_episode:
                on_episode(episode)
            yield episode

    with scratch_beside(uri) as scratch:
        for part, (inner, episodes) in parts.items():
            path = scratch / uri.name / inner
            path.parent.mkdir(exist_ok=True)
            job.destination = uri / inner if inner else uri
            writer(counted(part, episodes), path, job)
        if not saved.steps:
            raise dataset.emptiness()
        publish(scratch, uri, force)
    saved.losses = dict(job.losses)
    return saved
