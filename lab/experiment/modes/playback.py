"""The modes that use a saved policy: `eval`, `enjoy`, `record` and `export`. None changes a training file."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from lab.agent.policy.trained import Policy
from lab.agent.policy.units import stated_units
from lab.env import evaluation
from lab.env.config import EnvConfig
from lab.env.evaluation import run_episodes
from lab.env.spaces import Batched
from lab.experiment.meta import Meta
from lab.experiment.request import Request
from lab.experiment.session.plan import session_seed
from lab.experiment.session.policies import build_policy
from lab.results import layout
from lab.results.finding import best_first, checkpoint_named
from lab.results.saved_spec import SavedSpec, read_saved_spec
from lab.runtime.checkpoint import Checkpoints, read_state
from lab.runtime.options import Options
from lab.runtime.state import State
from lab.spec.overrides import with_values
from lab.spec.validation import validate
from lab.util.errors import DamagedFileError, InputError, LabError
from lab.util.machine import limit_threads, preserved_threads
from lab.util.mode import lab_mode
from lab.util.paths import Prepath
from lab.util.seeding import derive_seed, preserved_global_random
from lab.util.tracebacks import showing_own_frames

log = logging.getLogger(__name__)

DEFAULT_EPISODES = {"eval": 10, "enjoy": 3, "record": 10}
LINE_SECONDS = 5.0  # between lines of progress


@contextmanager
def playing(mode: str) -> Iterator[None]:
    """Use one thread: on a busy machine, threads that share one observation mostly wait for each other."""
    with lab_mode(mode), showing_own_frames(), preserved_threads():
        limit_threads(1)
        yield


def read_policy(path: Path, request: Request) -> Policy:
    state = read_state(path)
    with preserved_global_random():
        return build_policy(state if "agent" in state else _from_saved_spec(path) | state, request.trust)


def _from_saved_spec(path: Path) -> State:
    """Return what questions need and the first release's policy files lack, if the session's spec is there."""
    try:
        spec = read_saved_spec(Prepath.parse(path)).data
        return {"agent": spec["agent"], "rewards": stated_units(spec.get("env") or {}, spec.get("dataset") or {})}
    except (LabError, KeyError):
        return {}


@dataclass(frozen=True)
class SavedSession:
    """A session's policy, and the environment in which to run it. The agent's block of its spec is never needed."""

    prepath: Prepath
    checkpoint: str
    request: Request

    @cached_property
    def policy(self) -> Policy:
        try:
            return read_policy(layout.policy(self.prepath, self.checkpoint), self.request)
        except DamagedFileError as error:
            other = "latest" if self.checkpoint == "best" else "best"
            advice = f"Use --checkpoint {other}"
            if Checkpoints(self.prepath).exist:
                result = layout.result(self.prepath)
                advice += f"; or delete {result} and resume the run, which writes its policies anew"
            raise DamagedFileError(f"{error}. {advice}") from None

    @cached_property
    def env(self) -> EnvConfig:
        if (block := self._saved.data.get("env")) is None:
            raise InputError(f"{self.prepath.stem} was trained with no environment; name one with --set env.name=ID")
        self.request.require_trust(block, self._saved.path)
        return validate(EnvConfig, block, f"{self._saved.path}: env")

    def seed(self, purpose: str) -> int:
        """Return a seed that neither training nor the session's own evaluations have used."""
        meta = validate(Meta, self._saved.data.get("meta"), f"{self._saved.path}: meta")
        return derive_seed(session_seed(meta), purpose)

    @cached_property
    def _saved(self) -> SavedSpec:
        saved = read_saved_spec(self.prepath)
        return saved._replace(data=with_values(saved.data, self.request.overrides))


def find_sessions(run: str | Path, request: Request, options: Options) -> list[SavedSession]:
    """Return the sessions of RUN that have a policy, the best first. A policy's file as RUN names its checkpoint."""
    checkpoint = options.checkpoint or checkpoint_named(run)
    if checkpoint not in ("best", "latest"):
        raise InputError(f"the checkpoint should be best or latest (found {checkpoint!r})")
    found = request.find_run(run, options.data_dir)
    usable = best_first(found, checkpoint)
    if not request.source and (
        unused := [path for path in request.overrides if not path.startswith(("env.", "meta.seed"))]
    ):
        raise InputError(f"--set {unused[0]} cannot change a saved policy; only env.* and meta.seed apply")
    for each in usable:
        if each.status != "done" and found.session is None:
            log.warning("%s is %s: its policy is from frame %d", each.prepath.stem, each.status, each.result.frames)
    return [SavedSession(each.prepath, checkpoint, request) for each in usable]


@dataclass(frozen=True)
class Evaluation:
    """The episodes that saved policies played: over all sessions, and in `sessions` for each."""

    folder: Path
    checkpoint: str
    returns: list[float]
    lengths: list[int]
    mean: float
    sessions: list[dict[str, Any]]
    video: Path | None = None


class _Sampling:
    """Plays a session's stochastic policy."""

    def __init__(self, session: SavedSession) -> None:
        self._policy = session.policy
        self._policy.seed(session.seed("actions"))

    def act_batch(self, observation: Batched, mask: np.ndarray | None, starts: np.ndarray) -> Batched:
        return self._policy.act_batch(observation, mask, starts, stochastic=True)


@playing("eval")
def evaluate(run: str | Path, request: Request, options: Options) -> Evaluation:
    sessions = sorted(find_sessions(run, request, options), key=lambda session: session.prepath.session or 0)
    episodes = options.episodes or DEFAULT_EPISODES["eval"]
    actors = (_Sampling(each) if options.stochastic else each.policy for each in sessions)
    played = [
        run_episodes(each.env, actor, episodes, each.seed("eval"), progress=logging_progress(episodes))
        for each, actor in zip(sessions, actors, strict=True)
    ]
    return _summarise(sessions, played)


@playing("enjoy")
def enjoy(run: str | Path, request: Request, options: Options) -> Evaluation:
    """Show the policy in a window. Write a video instead where there is no display, or if `out` names one."""
    session, out = find_sessions(run, request, options)[0], options.out
    if out and Path(out).suffix.lower() != ".mp4":
        raise InputError(f"a video's name should end in .mp4 (found {str(out)!r})")
    episodes = options.episodes or DEFAULT_EPISODES["enjoy"]
    play = (session.env, session.policy, episodes, session.seed("eval"))
    path: Path | None
    if out:
        path = Path(out).expanduser()
        rows = evaluation.record_video(*play, path)
    elif options.render is False:
        rows, path = run_episodes(*play, progress=logging_progress(episodes)), None
    else:
        rows, path = evaluation.enjoy(*play, layout.video(session.prepath, session.checkpoint))
    return _summarise([session], [rows], path)


def export(run: str | Path, request: Request, options: Options) -> Path:
    from lab.agent.policy.export import export_onnx

    session, out = find_sessions(run, request, options)[0], options.out
    path = Path(out).expanduser() if out else layout.onnx(session.prepath, session.checkpoint)
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file, such as {path / 'policy.onnx'}")
    if path.suffix.lower() not in ("", ".onnx"):
        raise InputError(f"a policy is exported as ONNX, not as {path.suffix}; name it {path.with_suffix('.onnx')}")
    with lab_mode("export"):
        export_onnx(session.policy, path)
    return path


def logging_progress(episodes: int) -> Callable[[int], None]:
    started = said = time.monotonic()

    def say(ended: int) -> None:
        nonlocal said
        if time.monotonic() - said >= LINE_SECONDS:
            said = time.monotonic()
            log.info("%d/%d episodes in %.0f s", ended, episodes, said - started)

    return say


def _summarise(
    sessions: list[SavedSession], played: list[list[dict[str, Any]]], video: Path | None = None
) -> Evaluation:
    first = sessions[0]
    each = [
        {"trial": session.prepath.trial, "session": session.prepath.session, **scores(rows)}
        for session, rows in zip(sessions, played, strict=True)
    ]
    overall = scores([row for rows in played for row in rows])
    return Evaluation(first.prepath.folder, first.checkpoint, sessions=each, video=video, **overall)


def scores(episodes: list[dict[str, Any]]) -> dict[str, Any]:
    returns = [float(episode["total_reward"]) for episode in episodes]
    return {"returns": returns, "lengths": [int(episode["length"]) for episode in episodes], "mean": fmean(returns)}
