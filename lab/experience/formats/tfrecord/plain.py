"""TFRecords of float features with no sidecar: one file for each episode, and no shapes."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lab.experience.episode import Episode
from lab.experience.formats.source import AmbiguousError, Fault, IndexedSource
from lab.experience.formats.tfrecord import examples, framing
from lab.experience.formats.writing import WriteJob
from lab.experience.schema import Field, Schema
from lab.util.errors import DamagedFileError
from lab.util.trees import Tree, concatenate, count_bytes, leaves, nest, take

Shapes = Mapping[str, Sequence[int]]
_DTYPES = {examples.FLOATS: "float32", examples.INTEGERS: "int64"}


class PlainSource(IndexedSource):
    """A record is one step, or several if the given shapes say so: a whole episode can be one record."""

    format = "tfrecord"
    _guessed = False

    def open(self) -> None:
        record = framing.first_record(self.uri, self.options.max_record_bytes)
        self.count = int(record is not None)
        if record is None:
            self.records = 0
            return
        features = dict(sorted(examples.describe(record).items()))
        has_action = any(name.partition("/")[0] == "action" for name in features)
        if not has_action or any(kind not in _DTYPES or "step_type" in name for name, (kind, _) in features.items()):
            raise DamagedFileError(
                f"its sidecar {self.uri.name}.spec is missing; without one, a TFRecord needs lists of numbers only, "
                f"one of them named action, and this has {', '.join(list(features)[:20]) or 'no features'}"
            )
        self._stored = {name: Field((size,), _DTYPES[kind]) for name, (kind, size) in features.items()}
        shapes = self._step_shapes(self.options.shapes or self._guess_shapes(len(record)))
        self._fields = {name: replace(self._stored[name], shape=shape) for name, shape in shapes.items()}
        observation, action, reward, _ = _sort_out(self._fields)
        if reward is not None and reward.shape:
            raise AmbiguousError(f"a record has {reward.size} rewards; if it holds several steps, give --shape reward=")
        self.schema = Schema(observation, action, reward is not None)

    def select(self, indices: Iterable[int]) -> Iterator[Episode | Fault]:
        for _ in indices:
            yield from self._read()

    def _read(self) -> Iterator[Episode | Fault]:
        reader = examples.BlockReader(self.uri, self._stored, self.options.max_record_bytes)
        blocks, size, damaged = [], 0, False
        for item in reader:
            if isinstance(item, Fault):
                yield replace(item, lost_episodes=int(not damaged))
                damaged = True
            elif not damaged:
                blocks.append(item)
                self.options.check_episode_size(size := size + count_bytes(item))
        self.records = reader.position
        if self.records == 1 and not self.options.shapes and not self._guessed:
            self.note("a file of one record is read as one step; if it is a whole episode, give --shape action=SIZE")
        if not damaged:
            columns = concatenate(blocks)
            shaped = {name: columns[name].reshape(-1, *field.shape) for name, field in self._fields.items()}
            observations, actions, rewards, infos = _sort_out(shaped)
            yield Episode(observations, actions, rewards, infos=infos)

    def _guess_shapes(self, record_bytes: int) -> Shapes:
        """World Models' two layouts are known by their features: square RGB frames, and a whole episode's latents."""
        sizes = {name: field.size for name, field in self._stored.items()}
        side, steps = math.isqrt(sizes.get("observation", 0) // 3), math.gcd(*sizes.values())
        guess: Shapes = {}
        if sizes.keys() == {"observation", "action"} and side >= 16 and 3 * side**2 == sizes["observation"]:
            guess = {"observation": (side, side, 3)}
        elif sizes.keys() == {"mu", "logvar", "action"} and steps > 1 and self._is_one_record(record_bytes):
            guess = {name: (size // steps,) for name, size in sizes.items()}
        self._guessed = bool(guess)
        words = " ".join(f"--shape {name}={','.join(map(str, shape))}" for name, shape in guess.items())
        advice = f"it is read as World Models' data, with {words}; --shape overrides that"
        self.note(f"the file stores no shapes, so {advice if guess else 'features are flat; give --shape NAME=H,W,C'}")
        return guess

    def _is_one_record(self, record_bytes: int) -> bool:
        whole = framing.HEADER_BYTES + record_bytes + framing.FOOTER_BYTES
        return all(size <= whole for size in itertools.accumulate(map(len, framing.read_pieces(self.uri))))

    def _step_shapes(self, stated: Shapes) -> dict[str, tuple[int, ...]]:
        given = {name: tuple(shape) for name, shape in stated.items()}
        sizes = {name: field.size for name, field in self._stored.items()}
        if unknown := given.keys() - sizes.keys():
            raise AmbiguousError(f"it has no feature {min(unknown)!r}, only {', '.join(sizes)}")
        steps = min((sizes[name] // math.prod(shape) for name, shape in given.items()), default=1)
        shapes = {name: given.get(name, (size // max(steps, 1),)) for name, size in sizes.items()}
        if shapes.get("reward") == (1,):
            shapes["reward"] = ()
        for name, shape in shapes.items():
            if not steps or steps * math.prod(shape) != sizes[name]:
                found = ", ".join(f"{size} for {feature}" for feature, size in sizes.items())
                raise AmbiguousError(f"the shapes {given} do not fit the values in a record: {found}")
        return shapes


def _sort_out(features: Tree) -> tuple[Tree, Tree, Tree, Tree]:
    """Observation, action, reward and infos. With no feature named observation, all other features make it up."""
    rest = nest(features)
    action, reward = rest.pop("action"), rest.pop("reward", None)
    return (rest.pop("observation"), action, reward, rest) if "observation" in rest else (rest, action, reward, {})


def write(episodes: Iterable[Episode], path: Path, job: WriteJob) -> None:
    path.mkdir()
    for index, episode in enumerate(episodes):
        steps = {"observation": take(episode.observations, slice(len(episode))), "action": episode.actions}
        columns = leaves(steps | ({} if episode.rewards is None else {"reward": episode.rewards}))
        for name, column in columns.items():
            if column.ndim != 2 and name != "reward":
                job.lose(f"{name}: shape dropped; read it with --shape {name}={','.join(map(str, column.shape[1:]))}")
        if episode.terminated is not None:
            job.lose("kind of ending: dropped")
        job.drop(episode, "final observation", "outcome", "time stamps", "infos", "seed")
        floats: dict[str, np.ndarray] = {name: job.as_float32(name, column) for name, column in columns.items()}
        with framing.create(path / f"episode{index}.tfrecord{'.gz' * job.options.gzip}", job.options.gzip) as file:
            file.write(examples.encode(floats))
