"""Recording the steps of several environments as whole episodes."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import Space

from lab.experience.dataset import Dataset
from lab.experience.episode import Episode, Outcome, Step
from lab.experience.recording.stores import ChunkFolder, MemoryStore, to_state
from lab.experience.spaces import space_fields
from lab.experience.uris import Location, Uri
from lab.runtime.state import State
from lab.spec.config import Config, PositiveCount
from lab.util import files
from lab.util.errors import InputError
from lab.util.paths import Prepath
from lab.util.trees import Tree, concatenate, fill, leaves, map_tree, take

CHUNK_BYTES = 2**22
CHUNK_STEPS = 2048  # of the collector; each holds on to a few small arrays until it is flushed
FLUSH_SECONDS = 10.0


class RecordConfig(Config):
    """Keeps a session's training episodes as a dataset."""

    folder: str = "episodes"
    """A folder inside the experiment's, an absolute path or a URL. Each session has a subfolder of its own."""
    max_size: PositiveCount | None = None
    """The most steps kept in a session's subfolder; the oldest whole episodes go first. Unlimited if absent."""
    infos: list[str] = []
    """Keys of `info` whose numbers are kept for each step; NaN where a step lacks one."""


class Recorder:
    """Observes a collector. Episodes are kept in the order in which they end, in `folder` or, if that is None, in RAM.

    `max_size` caps the steps kept, earlier recordings in the folder included. A recording with a `label` replaces an
    earlier one with that label. Episodes that are cut short by `restart` or `close` are kept as unfinished ones,
    unless `keep_unfinished` is false.
    """

    def __init__(
        self,
        folder: Location | None,
        observation_space: Space,
        action_space: Space,
        num_envs: int = 1,
        *,
        max_size: int | None = None,
        infos: Sequence[str] = (),
        keep_unfinished: bool = True,
        label: str | None = None,
    ) -> None:
        if max_size is not None and max_size < 1:
            raise InputError(f"max_size must be at least 1, or None for no limit, not {max_size}")
        if label is not None and (not label or "/" in label or "\\" in label):
            raise InputError(f"the label {label!r} becomes part of file names, so it must be a plain name")
        self._fields = (space_fields(observation_space), space_fields(action_space))
        spaces = (observation_space, action_space)
        self._store = (
            MemoryStore(*spaces, max_size)
            if folder is None
            else ChunkFolder(Uri.parse(folder), *spaces, max_size, label or secrets.token_hex(4))
        )
        self._info_keys = list(infos)
        self._keep_unfinished = keep_unfinished
        step_bytes = num_envs * sum(field.nbytes for field in leaves(self._fields).values())
        self._chunk_steps = min(CHUNK_STEPS, 1 + CHUNK_BYTES // max(step_bytes, 1))
        self._flush_at = time.monotonic() + FLUSH_SECONDS
        self._closed = False
        self._waiting: list[tuple[Tree, Tree, np.ndarray]] = []  # steps not yet cut into episodes
        self._waiting_infos: list[dict[str, list[float]]] = []
        self._endings: list[tuple[int, Step]] = []
        self._latest: Tree = None  # each environment's observation after its last step
        # Each environment's open episode, in pieces of (observations, actions, rewards, infos).
        self._open: list[list[Tree]] = [[] for _ in range(num_envs)]
        self._finished: list[Episode] = []
        self.episodes_written = 0
        """How many episodes are in the store for certain, whatever happens to this process; `max_size` aside."""

    @classmethod
    def for_session(
        cls, config: RecordConfig, prepath: Prepath, observation_space: Space, action_space: Space, num_envs: int
    ) -> Self:
        """A session's recorder. If the session starts again from nothing, so does its recording."""
        remote = "://" in config.folder
        folder = Uri.parse(config.folder if remote or config.folder.startswith("~") else prepath.folder / config.folder)
        label = "training" if folder.is_within(Uri.parse(prepath.folder)) else _label_among_others(prepath)
        options: dict[str, Any] = {"max_size": config.max_size, "infos": config.infos, "label": label}
        return cls(str(folder / prepath.stem), observation_space, action_space, num_envs, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def observe(self, step: Step) -> None:
        """Take a step. This only keeps references; the work is done in bulk by `flush`."""
        if self._closed:
            raise InputError("the recorder is closed")
        waiting = self._waiting
        waiting.append((step.observation, step.action, step.reward))
        self._latest = step.next_observation
        if self._info_keys:
            self._waiting_infos.append({key: [_number(info, key) for info in step.infos] for key in self._info_keys})
        if step.ended:
            self._endings.append((len(waiting), step))
        if len(waiting) >= self._chunk_steps or (step.ended and time.monotonic() > self._flush_at):
            self.flush()

    def restart(self, copies: Sequence[int] | np.ndarray) -> None:
        """These environments (indices or a mask) start anew without having ended their episodes."""
        self._cut()
        for env in np.arange(len(self._open))[np.asarray(copies)] if len(copies) else ():
            if self._open[env] and self._keep_unfinished:
                self._finished.append(self._unfinished(env))
            self._open[env] = []

    def flush(self) -> None:
        """Write every episode that has ended."""
        self._cut()
        if self._finished:
            self._store.add(self._finished, self.episodes_written)
            self.episodes_written += len(self._finished)
            self._finished = []
        self._flush_at = time.monotonic() + FLUSH_SECONDS

    def close(self) -> None:
        """Flush, and write the open episodes too. They stay open in the state, so a resumed run takes them back."""
        if self._closed:
            return
        self.flush()
        self._closed = True
        unfinished = [self._unfinished(env) for env, pieces in enumerate(self._open) if pieces]
        if unfinished and self._keep_unfinished:
            self._store.add(unfinished, self.episodes_written, unfinished=True)

    def dataset(self) -> Dataset:
        """Flush, and return all that is kept."""
        self.flush()
        return self._store.dataset()

    def state_dict(self) -> State:
        self.flush()
        return {
            "written": self.episodes_written,
            "store": self._store.state_dict(),
            "open": [_in_order(concatenate(pieces)) if pieces else [] for pieces in self._open],
            "latest": [] if self._latest is None else _in_order(_cast(self._fields[0], self._latest)),
        }

    def load_state_dict(self, state: State) -> None:
        """Go back to a state. Episodes written since then are removed, as they are about to be recorded again."""
        piece = (*self._fields, None, dict.fromkeys(self._info_keys))
        self._open = [[_from_order(piece, arrays)] if arrays else [] for arrays in state["open"]]
        self._latest = _from_order(self._fields[0], state["latest"]) if state["latest"] else None
        self._waiting, self._waiting_infos, self._endings, self._finished = [], [], [], []
        self._closed = False
        self.episodes_written = state["written"]
        self._store.rewind(state["store"], self.episodes_written)

    def _cut(self) -> None:
        """Turn the waiting steps into finished episodes and pieces of open ones."""
        if not self._waiting:
            return
        observations, actions, rewards = zip(*self._waiting, strict=True)
        block = (
            map_tree(_stack, self._fields[0], *observations),
            map_tree(_stack, self._fields[1], *actions),
            np.array(rewards, dtype=np.float64),
            {key: np.array([row[key] for row in self._waiting_infos]) for key in self._info_keys},
        )
        starts = [0] * len(self._open)
        for stop, env, final, ending in self._ends() if self._endings else ():
            if ending is not None:
                self._open[env].append(take(block, (slice(starts[env], stop), env)))
                self._finished.append(self._episode(env, final, *ending))
            self._open[env], starts[env] = [], stop
        for env, start in enumerate(starts):
            if start < len(rewards):
                self._open[env].append(map_tree(np.copy, take(block, (slice(start, None), env))))
        self._waiting, self._waiting_infos, self._endings = [], [], []

    def _ends(self) -> Iterator[tuple[int, int, Tree, tuple[bool, bool, Outcome | None] | None]]:
        """Each waiting episode's stop, environment, final observation and ending (none for a reset row)."""
        stops, steps = zip(*self._endings, strict=True)
        finals = map_tree(_stack, self._fields[0], *[step.next_observation for step in steps])
        terminated = np.array([step.terminated for step in steps], bool)
        truncated = np.array([step.truncated for step in steps], bool)
        for row, env in np.argwhere(terminated | truncated).tolist():
            ending = terminated.item(row, env), truncated.item(row, env), _outcome(steps[row].infos[env])
            is_reset = (idle := getattr(steps[row], "idle", None)) is not None and idle[env]
            yield stops[row], env, take(finals, (slice(row, row + 1), env)), None if is_reset else ending

    def _unfinished(self, env: int) -> Episode:
        return self._episode(env, _cast(self._fields[0], take(self._latest, slice(env, env + 1))), False, False)

    def _episode(
        self, env: int, final: Tree, terminated: bool, truncated: bool, outcome: Outcome | None = None
    ) -> Episode:
        pieces = self._open[env]
        observations, actions, rewards, infos = pieces[0] if len(pieces) == 1 else concatenate(pieces)
        return Episode(
            concatenate([observations, final]), actions, rewards, terminated, truncated, outcome, None, infos
        )


def _label_among_others(prepath: Prepath) -> str:
    """Runs that share a folder may agree in name, time and seed, so each session draws a label once, and keeps it."""
    file = prepath.file("_recording_label.txt", "info")
    if not file.is_file():
        named = (part for part in reversed(prepath.folder.parts) if part.startswith(f"{prepath.name}_"))
        files.write(file, f"{next(named, prepath.folder.name)}_{secrets.token_hex(4)}")
    return files.read(file).strip()


def _stack(field: Any, *batches: Any) -> np.ndarray:
    if field.dtype == "str":  # a collector's arrays are as wide as the longest text that the space allows
        batches = tuple(np.asarray(batch).tolist() for batch in batches)
    try:
        return np.array(batches, dtype=field.dtype).reshape(len(batches), len(batches[0]), *field.shape)
    except ValueError:
        raise InputError(f"a recorded value does not fit its space, which holds {field}") from None


def _cast(fields: Tree, batch: Tree) -> Tree:
    return map_tree(lambda field, leaf: np.asarray(leaf, field.dtype).reshape(len(leaf), *field.shape), fields, batch)


def _in_order(tree: Tree) -> list[Any]:
    return [to_state(column) for column in leaves(tree).values()]


def _from_order(template: Tree, arrays: Sequence[Any]) -> Tree:
    return fill(template, dict(zip(leaves(template), map(np.asarray, arrays), strict=True)))


def _number(info: Mapping[str, Any], key: str) -> float:
    try:
        return float(info.get(key, np.nan))
    except (TypeError, ValueError):
        raise InputError(f"info[{key!r}] is {info[key]!r}, and only single numbers can be recorded") from None


def _outcome(info: Mapping[str, Any]) -> Outcome | None:
    return None if (success := info.get("is_success")) is None else "success" if np.all(success) else "failure"
