"""Minari's HDF5 layout. What Minari has no place for goes into attributes named lab_*, which it ignores."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import Space, spaces

from lab.experience.episode import Episode
from lab.experience.formats import jpeg
from lab.experience.formats.hdf5_files import (
    as_groups,
    create_hdf5,
    member,
    member_tree,
    open_hdf5,
    per_step,
    read_rows,
)
from lab.experience.formats.minari.storage import (
    DATA_FILE,
    METADATA_FILE,
    VERSION,
    MinariStorage,
    namespace,
    read_metadata,
)
from lab.experience.formats.source import AmbiguousError, Fault
from lab.experience.formats.writing import WriteJob
from lab.experience.schema import Field, Schema
from lab.experience.spaces import map_space, space_fields, space_to_json, with_flat_choices
from lab.util.errors import DamagedFileError
from lab.util.trees import Tree, count_rows, leaves, map_tree, take

# A reader refuses versions newer than itself, so a dataset names the oldest that can read it.
PLAIN_SINCE, ENCODED_PICTURES_SINCE, RAW_PICTURES_SINCE = "0.5.0", "0.5.3", "0.5.4"


class MinariSource(MinariStorage):
    def open(self) -> None:
        with open_hdf5(self.uri) as file:
            self.take_metadata(self._read_metadata(file), len(file))
            if self.count != len(file):
                raise DamagedFileError(f"it holds {len(file)} episodes, but its metadata says {self.count}")
            if self.count and not self.schema:
                self.schema = Schema.of(self._episode(file, 0))

    def select(self, indices: Iterable[int]) -> Iterator[Episode | Fault]:
        with open_hdf5(self.uri) as file:
            yield from self._read_each(partial(self._episode, file), indices)

    def _read_metadata(self, file: h5py.File) -> dict[str, Any]:
        if len(self.files) > 1:
            return read_metadata(self.files[1])
        if "total_episodes" not in file.attrs:  # where Minari 0.4 kept it
            raise DamagedFileError(f"its {METADATA_FILE} is missing")
        return {key: np.asarray(value).tolist() for key, value in file.attrs.items()}

    def _episode(self, file: h5py.File, index: int) -> Episode:
        group = member(file, f"episode_{index}")
        flags = [member(group, name) for name in ("rewards", "terminations", "truncations")]
        rewards, terminations, truncations = (column.reshape(len(column)) for column in self._read(tuple(flags)))
        steps, attributes = len(rewards), group.attrs
        ending = self.ending(rewards, terminations, truncations)
        observations = self._values(group, "observations", self.schema and self.schema.observation)
        if count_rows(observations) != steps + 1:
            raise DamagedFileError(f"it has {count_rows(observations)} observations for {steps} steps")
        ended = (None, None) if "lab_unknown_ending" in attributes else ending
        outcome, seed = attributes.get("lab_outcome"), attributes.get("seed")
        return Episode(
            take(observations, slice(steps)) if "lab_no_final_observation" in attributes else observations,
            self._values(group, "actions", self.schema and self.schema.action),
            rewards if not self.schema or self.schema.has_rewards else None,
            terminated=ended[0],
            truncated=ended[1],
            outcome=outcome if outcome in ("success", "failure") else None,
            timestamps=self._read(member(group, "lab_timestamps")) if "lab_timestamps" in group else None,
            infos=self._read(per_step(member_tree(group, "infos"), (steps, steps + 1))) if "infos" in group else {},
            seed=int(seed) if isinstance(seed, np.integer) else None,
        )

    def _values(self, group: h5py.Group, path: str, fields: Tree) -> Tree:
        if fields is None:
            columns = self._read(member_tree(group, path))
            if any(column.dtype.kind == "O" for column in leaves(columns).values()):
                raise AmbiguousError(f"its {path} are JPEGs, and its metadata has no space to give their shape")
            return columns
        if isinstance(fields, dict):
            return {key: self._values(group, f"{path}/{key}", part) for key, part in fields.items()}
        if isinstance(fields, tuple):
            return tuple(self._values(group, f"{path}/_index_{index}", part) for index, part in enumerate(fields))
        column = self._read(member(group, path))
        if fields.dtype == "uint8" and len(fields.shape) > 1 and column.ndim <= 2:
            return self.pictures(column, fields)
        return self.shaped(path, column, fields)

    def _read(self, datasets: Tree) -> Tree:
        return read_rows(datasets, self.options)


def write(episodes: Iterable[Episode], path: Path, job: WriteJob) -> None:
    dataset, count, steps = job.dataset, 0, 0
    both = spaces.Dict([("observations", dataset.observation_space), ("actions", dataset.action_space)])
    pictures = map_space(_picture_field, both)
    fields = [field for field in leaves(pictures).values() if field]
    encode = _picture_encoder(fields, job)
    encoders = map_tree(lambda field: field and encode, pictures)
    with create_hdf5(path / "data" / DATA_FILE) as file:
        for episode in episodes:
            group = file.create_group(f"episode_{count}")
            _write_episode(group, count, with_flat_choices(episode, dataset.action_space), encoders, job)
            count, steps = count + 1, steps + len(episode)
    name = re.sub(r"[^-\w]", "_", job.destination.name)
    metadata = {
        **job.source_metadata,
        **job.options.metadata,
        "dataset_id": namespace(job.destination) + (name if re.search(r"-v[0-9]+$", name) else f"{name}-v0"),
        "total_episodes": count,
        "total_steps": steps,
        "data_format": "hdf5",
        "jpeg_encoding": encode is not None,
        "observation_space": json.dumps(space_to_json(dataset.observation_space)),
        "action_space": json.dumps(space_to_json(dataset.action_space)),
        "dataset_size": round((path / "data" / DATA_FILE).stat().st_size / 1e6, 1),
        "minari_version": (ENCODED_PICTURES_SINCE if encode else RAW_PICTURES_SINCE) if fields else PLAIN_SINCE,
        "lab_version": VERSION if encode is jpeg.encode_as_png else 1,
        **({} if dataset.schema.has_rewards else {"lab_no_rewards": True}),
    }
    (path / "data" / METADATA_FILE).write_text(json.dumps(metadata), encoding="utf-8")


def _write_episode(group: h5py.Group, index: int, episode: Episode, encoders: Tree, job: WriteJob) -> None:
    observations, rewards = episode.observations, job.rewards(episode).astype(np.float64)
    attributes = {"id": index, "total_steps": len(episode), "seed": episode.seed, "lab_outcome": episode.outcome}
    with np.errstate(invalid="ignore", over="ignore"):
        attributes |= {f"rewards_{name}": getattr(rewards, name)() for name in ("sum", "mean", "std", "min", "max")}
    if not episode.has_final_observation:
        job.lose("final observation: unknown, so Minari will see the one before it twice")
        observations = map_tree(lambda column: np.concatenate([column, column[-1:]]), observations)
        attributes["lab_no_final_observation"] = True
    if episode.terminated is None or episode.truncated is None:
        job.lose("kind of ending: unknown, so Minari will see neither flag")
        attributes["lab_unknown_ending"] = True
    values = {"observations": observations, "actions": episode.actions}
    values = map_tree(lambda encode, column: list(map(encode, column)) if encode else column, encoders, values)
    if jpeg.encode in leaves(encoders).values():
        job.lose(f"pictures: {jpeg.LOSS}")
    columns = {"rewards": rewards, "terminations": episode.terminations, "truncations": episode.truncations}
    _write_tree(group, as_groups(values | columns | {"infos": episode.infos, "lab_timestamps": episode.timestamps}))
    group.attrs.update({key: value for key, value in attributes.items() if value is not None})


def _write_tree(group: h5py.Group, tree: dict[str, Any]) -> None:
    for name, value in tree.items():
        if isinstance(value, dict):
            _write_tree(group.create_group(name), value)
        elif isinstance(value, list):
            dataset = group.create_dataset(name, (len(value),), h5py.vlen_dtype(np.uint8))
            for index, content in enumerate(value):
                dataset[index] = np.frombuffer(content, np.uint8)
        elif value is not None and value.dtype.kind == "U":
            group.create_dataset(name, data=value.astype(object), dtype=h5py.string_dtype())
        elif value is not None:
            group.create_dataset(name, data=value, compression="gzip" if Field.of(value).is_picture else None)


def _picture_encoder(pictures: list[Field], job: WriteJob) -> Callable[[np.ndarray], bytes] | None:
    """Minari 0.5.3 hands every picture to Pillow, so those that are to stay exact are PNG where they all can be."""
    if job.options.jpeg:
        for picture in itertools.filterfalse(jpeg.can_hold, pictures):
            raise AmbiguousError(f"JPEG cannot hold pictures of shape {picture.shape}; leave out --jpeg")
        return jpeg.encode
    return jpeg.encode_as_png if pictures and all(each.shape[2:] in ((), (3,), (4,)) for each in pictures) else None


def _picture_field(space: Space) -> Field | None:
    """The field of a space that Minari takes for a picture. It expects all of them encoded, or none."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or len(space.shape) not in (2, 3):
        return None
    is_picture = min(space.shape[:2]) >= 32 and np.all(space.low == 0) and np.all(space.high == 255)
    return space_fields(space) if is_picture else None
