"""Raw run folders: a .data file or a folder of JPEGs for each field, and Success or Failure markers."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from lab.experience.episode import Episode, StepState
from lab.experience.formats import jpeg
from lab.experience.formats.runs import data_files, shared
from lab.experience.formats.source import Fault, IndexedSource, parsing
from lab.experience.formats.writing import WriteJob
from lab.experience.schema import Field, Schema
from lab.experience.uris import Uri
from lab.util.errors import DamagedFileError, naming
from lab.util.trees import leaves, take

_MARKERS = {"success": StepState.SUCCESS, "failure": StepState.FAILURE}
_PICTURE = re.compile(r"(?P<stamp>[0-9]{1,18})\.jpe?g", re.IGNORECASE)


def marks_a_run(name: str) -> bool:
    return name.lower() in ("observation.data", "action.data", "reward.data", "done.data")


def belongs_to_run(name: str) -> bool:
    return name.lower().endswith(".data") or name.lower() in _MARKERS or bool(_PICTURE.fullmatch(name))


class RunSource(IndexedSource):
    """One folder. It holds several episodes where `done` says so. Fields are aligned by position, not by stamp."""

    format = "runs"

    def open(self) -> None:
        self.files = [file for file in self.files if file != self.uri]
        self._texts: dict[str, Uri] = {}
        self._pictures: dict[str, list[Uri]] = defaultdict(list)
        self._marker = StepState.UNKNOWN
        for file in self.files:
            if file.parent != self.uri:
                if _PICTURE.fullmatch(file.name):
                    self._pictures[_field_name(file.parent.name)].append(file)
            elif file.name.lower() in _MARKERS:
                self._marker = _MARKERS[file.name.lower()]
            elif file.name.lower().endswith(".data"):
                self._texts[_field_name(file.name[: -len(".data")])] = file
        for name in ("observation", "action"):
            if name not in self._texts and name not in self._pictures:
                raise DamagedFileError(f"the run has neither {name}.data nor pictures in {name}/")
        self._shapes = {name: self._picture_shape(files[0]) for name, files in self._pictures.items()}
        _, columns = self._read_texts()
        self.count = len(self._episode_rows(columns))
        fields = {name: Field.of(column) for name, column in columns.items()}
        fields |= {name: Field(shape, "uint8") for name, shape in self._shapes.items()}
        self.schema = Schema(fields["observation"], fields["action"], "reward" in columns) if self.count else None

    def select(self, indices: Iterable[int]) -> Iterator[Episode | Fault]:
        stamps, columns = self._read_texts()
        episode_rows = self._episode_rows(columns)
        return self._read_each(lambda index: self._episode(stamps, columns, episode_rows[index]), indices)

    def _episode(self, stamps: np.ndarray, columns: dict[str, np.ndarray], rows: np.ndarray) -> Episode:
        values = take(columns, rows) | {name: self._read_pictures(name, rows) for name in self._pictures}
        code = values.pop("done")[-1, 0] if "done" in values else StepState.UNKNOWN
        if code <= StepState.DONE and self._marker != StepState.UNKNOWN and self.count == 1:
            code = self._marker
        observations, actions, rewards = values.pop("observation"), values.pop("action"), values.pop("reward", None)
        infos = {name.removeprefix("info_"): _without_unit_axis(column) for name, column in values.items()}
        rewards = None if rewards is None else _without_unit_axis(rewards)
        return Episode(observations, actions, rewards, timestamps=stamps[rows], infos=infos, **shared.ending(code))

    def _read_texts(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        stamps, columns = {}, {}
        for name, file in self._texts.items():
            content = file.read(self.options.max_episode_bytes + 1)
            self.options.check_episode_size(len(content))
            try:
                with parsing():
                    stamps[name], columns[name] = data_files.parse(content)
            except DamagedFileError as error:
                if marks_a_run(file.name):
                    raise DamagedFileError(f"{file.name}: {error}") from None
                self.note(f"{file.name} is left out: {error}")
        lengths = {name: len(column) for name, column in (columns | self._pictures).items()}
        for name, length in lengths.items():
            if length != lengths["action"]:
                problem = f"{name} has {length} steps, but action has {lengths['action']}"
                if marks_a_run(f"{name}.data"):
                    raise DamagedFileError(problem)
                self.note(f"{problem}, so it is left out")
                columns.pop(name, None)
                self._pictures.pop(name, None)
        return stamps.get("action", np.arange(1, lengths["action"] + 1)), columns

    def _episode_rows(self, columns: dict[str, np.ndarray]) -> list[np.ndarray]:
        steps = len(columns["action"] if "action" in columns else self._pictures["action"])
        done = columns.get("done", np.zeros((steps, 1)))
        if done.shape[1] != 1 or not np.isin(done, range(StepState.UNKNOWN, StepState.FAILURE + 1)).all():
            raise DamagedFileError("done.data must hold one of -1, 0, 1, 2 and 3 for each step")
        known = np.flatnonzero(done[:, 0] != StepState.UNKNOWN)
        ends = 1 + np.flatnonzero(done[known, 0] != StepState.RUNNING)
        return [rows for rows in np.split(known, ends) if len(rows)]

    def _picture_shape(self, file: Uri) -> tuple[int, ...]:
        try:
            return jpeg.shape_of(file.read(self.options.max_record_bytes))
        except OSError:
            raise DamagedFileError(f"{file.parent.name}/{file.name} is not a JPEG") from None

    def _read_pictures(self, name: str, rows: np.ndarray) -> np.ndarray:
        shape = self._shapes[name]
        self.options.check_episode_size(len(rows) * Field(shape, "uint8").nbytes)
        pictures = np.empty((len(rows), *shape), np.uint8)
        for picture, row in zip(pictures, rows, strict=True):
            file = self._pictures[name][row]
            with naming(f"{file.parent.name}/{file.name}", DamagedFileError):
                picture[:] = jpeg.decode(file.read(self.options.max_record_bytes), shape)
        return pictures


def _field_name(name: str) -> str:
    return name.lower() if marks_a_run(f"{name}.data") else name


def _without_unit_axis(column: np.ndarray) -> np.ndarray:
    return column[:, 0] if column.shape[1:] == (1,) else column


def write(episodes: Iterable[Episode], path: Path, job: WriteJob) -> None:
    """Runs are named by the time, a second apart, so that their names keep their order."""
    start = datetime.now()
    for index, episode in enumerate(episodes):
        folder = path / "raw_data" / f"{start + timedelta(seconds=index):%y-%m-%d_%H-%M-%S}"
        folder.mkdir(parents=True)
        _write_run(episode, folder, job)


def _write_run(episode: Episode, folder: Path, job: WriteJob) -> None:
    steps, stamps = len(episode), episode.timestamps
    if stamps is None or stamps.dtype.kind not in "iu" or stamps[0] < 0 or np.any(stamps[1:] <= stamps[:-1]):
        job.drop(episode, "time stamps")  # they name the pictures, so they must be rising whole numbers
        stamps = np.arange(1, steps + 1)
    columns = {"action": job.as_vector("action", episode.actions), "done": shared.done_codes(episode, job)}
    if episode.rewards is not None:
        columns["reward"] = job.as_float32("reward", episode.rewards)
    observations = take(episode.observations, slice(steps))
    if (pictures := shared.as_pictures(observations)) is None:
        columns["observation"] = job.as_vector("observation", observations)
    else:
        if pictures.shape != observations.shape:
            job.lose("observation: channels moved last")
        _write_pictures(pictures, stamps, folder / "observation", job)
    for name, column in itertools.chain(columns.items(), _info_columns(episode, job)):
        (folder / f"{name}.data").write_text(data_files.render(stamps, column), encoding="utf-8", newline="\n")
    if episode.outcome:
        (folder / episode.outcome.capitalize()).touch()
    job.drop(episode, "final observation", "seed")


def _info_columns(episode: Episode, job: WriteJob) -> Iterator[tuple[str, np.ndarray]]:
    for path, column in leaves(episode.infos).items():
        name = re.sub(r"[^-\w.]", "_", path.replace("/", "-"))
        if column.dtype.kind not in "biuf" or column.size == 0:
            job.lose(f"infos/{path}: text dropped")
            continue
        if name != path or column.dtype != np.float32 or column.ndim > 2 or len(column) > len(episode):
            job.lose(f"infos/{path}: will be read as {name}, a float32 vector for each step")
        yield f"info_{name}", column[-len(episode) :]


def _write_pictures(pictures: np.ndarray, stamps: np.ndarray, folder: Path, job: WriteJob) -> None:
    if pictures.dtype != np.uint8:
        job.lose("observation: floats clipped to [0, 1] and scaled to uint8")
        pictures = np.rint(np.nan_to_num(pictures).clip(0, 1) * 255).astype(np.uint8)
    job.lose(f"observation: {jpeg.LOSS}")
    folder.mkdir()
    for stamp, picture in zip(stamps.tolist(), pictures, strict=True):
        (folder / f"{stamp:015d}.jpg").write_bytes(jpeg.encode(picture))
