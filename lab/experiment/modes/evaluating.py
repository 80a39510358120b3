"""`eval` and `enjoy`: playing saved policies, or a function, in the environment that is meant for evaluation."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lab.env import evaluation
from lab.env.actors import Actor, FunctionActor
from lab.env.config import EnvConfig
from lab.env.evaluation import run_episodes
from lab.env.evaluation.held_out import spaces_of
from lab.env.info_metrics import MetricMeans
from lab.env.spaces import Batched
from lab.experiment.analysing import keep, refresh_report
from lab.experiment.baselines import Episodes, baseline_actors, compare
from lab.experiment.meta import Meta
from lab.experiment.modes.checking import validated
from lab.experiment.modes.playback import (
    DEFAULT_EPISODES,
    SavedSession,
    find_sessions,
    logging_progress,
    playing,
    scores,
)
from lab.experiment.request import Request
from lab.experiment.session.plan import evaluation_seed
from lab.results import layout
from lab.results.evaluations import Baseline, Conditions, SavedEvaluation, pool_baselines
from lab.results.session_result import SessionResult
from lab.runtime.options import Options
from lab.spec.scalars import plain
from lab.spec.trust import untrusted
from lab.spec.validation import validate
from lab.util.dicts import flatten, lookup
from lab.util.errors import InputError
from lab.util.formatting import notebook_table
from lab.util.paths import output_file
from lab.util.seeding import draw_seed

log = logging.getLogger(__name__)

SETTABLE = ("env", "eval_env", "meta.seed", "meta.eval_seed")

Scored = tuple[Episodes, dict[str, Baseline]]


@dataclass(frozen=True)
class Evaluation:
    """The episodes that saved policies played: over all sessions, and in `sessions` for each. A function has none."""

    folder: Path | None
    checkpoint: str
    returns: list[float]
    lengths: list[int]
    mean: float
    sessions: list[dict[str, Any]]
    video: Path | None = None
    metrics: dict[str, float] = field(default_factory=dict)  # the mean of each of `info_metrics`
    comparisons: dict[str, Baseline] = field(default_factory=dict)  # with each of `meta.baselines`
    eval_env: dict[str, Any] = field(default_factory=dict)  # where the environment was not the training's

    @property
    def baselines(self) -> dict[str, float]:
        """The mean return of each of `meta.baselines`."""
        return {name: baseline.mean for name, baseline in self.comparisons.items()}

    def _repr_html_(self) -> str:
        played = {f"session {each['session']}": each for each in self.sessions}
        if len(played) != 1:
            played["all"] = {"returns": self.returns, "mean": self.mean, "metrics": self.metrics}
        rows = [
            {"policy": name, "episodes": len(each["returns"]), "mean return": each["mean"]} | each["metrics"]
            for name, each in played.items()
        ]
        rows += [{"policy": name, "mean return": mean} for name, mean in self.baselines.items()]
        return notebook_table(rows, f"{self.folder}: {self.checkpoint}" if self.folder else self.checkpoint)


class _Sampling:
    """Plays a session's stochastic policy."""

    def __init__(self, session: SavedSession) -> None:
        self._policy = session.policy
        self._policy.seed(session.seed("actions"))

    def act_batch(self, observation: Batched, mask: np.ndarray | None, starts: np.ndarray) -> Batched:
        return self._policy.act_batch(observation, mask, starts, stochastic=True)


@playing("eval")
def evaluate(run: str | Path, request: Request, options: Options) -> Evaluation:
    sessions = find_sessions(run, request, options, (*SETTABLE, "meta.baselines"))
    sessions.sort(key=lambda session: session.prepath.session or 0)
    episodes, baselines = options.episodes or DEFAULT_EPISODES["eval"], _trusted_baselines(sessions[0])
    _warn_of_another_eval_env(sessions[0])
    scored = [
        _score(
            _Sampling(each) if options.stochastic else each.policy,
            each.evaluation_env,
            episodes,
            each.seed("eval"),
            baselines,
        )
        for each in sessions
    ]
    found = _summarise(sessions, scored)
    _save(found, sessions, episodes, options.stochastic)
    return found


@playing("eval")
def evaluate_function(function: Callable[[Any], Any], request: Request, options: Options) -> Evaluation:
    """Score a function on the episodes that `eval` would give the spec's first session."""
    spec = validated(request) if request.raw else None
    if spec is None or (env := spec.evaluation_env) is None:
        raise InputError("a function needs a spec to name its environment: give spec=")
    if options.checkpoint is not None or options.stochastic:
        raise InputError("checkpoint and stochastic are for saved policies, and mean nothing to a function")
    meta = spec.with_meta(seed=draw_seed() if spec.meta.seed is None else spec.meta.seed).meta
    actor, episodes = FunctionActor(function, spaces_of(env)[1]), options.episodes or DEFAULT_EPISODES["eval"]
    played, compared = _score(actor, env, episodes, evaluation_seed(meta, "eval"), meta.baselines)
    return Evaluation(None, actor.name, sessions=[], comparisons=compared, **_described(played))


@playing("enjoy")
def enjoy(run: str | Path, request: Request, options: Options) -> Evaluation:
    """Show the policy in a window. Write a video instead where there is no display, or if `out` names one."""
    session, out = find_sessions(run, request, options, SETTABLE)[0], options.out
    if out and Path(out).suffix.lower() != ".mp4":
        raise InputError(f"a video's name should end in .mp4 (found {str(out)!r})")
    episodes = options.episodes or DEFAULT_EPISODES["enjoy"]
    play = (session.evaluation_env, session.policy, episodes, session.seed("eval"))
    path: Path | None
    if out:
        path = output_file(out, "video.mp4")
        rows = evaluation.record_video(*play, path)
    elif options.render is False:
        rows, path = run_episodes(*play, progress=logging_progress(episodes)), None
    else:
        rows, path = evaluation.enjoy(*play, layout.video(session.prepath, session.checkpoint))
        if path:
            refresh_report(session.prepath.folder)
    return _summarise([session], [(rows, {})], path)


def _score(actor: Actor, env: EnvConfig, episodes: int, seed: int, baselines: Mapping[str, Any]) -> Scored:
    play = partial(run_episodes, env, episodes=episodes, seed=seed, progress=logging_progress(episodes))
    actors, played = baseline_actors(baselines, env), play(actor)
    return played, compare(actors, play, played)


def _trusted_baselines(session: SavedSession) -> dict[str, Any]:
    """Return the saved ones and the SPEC's. The policy can be scored without those that are not trusted."""
    raw, trust = session.request.raw, session.request.trust
    given = lookup(raw.data, "meta.baselines") if raw else None
    baselines = session.meta.baselines | validate(Meta, {"baselines": given or {}}, "meta").baselines
    if unknown := untrusted(list(baselines.values()), trust):
        log.warning(
            "baselines that name code to import are left out: %s. If you trust it, add --trust", ", ".join(unknown)
        )
    return {name: path for name, path in baselines.items() if not untrusted(path, trust)}


def _warn_of_another_eval_env(session: SavedSession) -> None:
    raw = session.request.raw
    if raw and isinstance(given := plain(raw.data.get("eval_env")), dict):
        used = flatten(session.evaluation_env.model_dump(mode="json"))
        for path, value in flatten(given).items():
            if isinstance(value, str | int | float) and used.get(path) != value:
                log.warning("the saved spec holds, and not the SPEC's eval_env.%s; give that with --set", path)


def _described(episodes: Episodes) -> dict[str, Any]:
    return scores(episodes) | {"metrics": MetricMeans(episodes).means()}


def _summarise(sessions: list[SavedSession], scored: list[Scored], video: Path | None = None) -> Evaluation:
    first = sessions[0]
    return Evaluation(
        first.prepath.folder,
        first.checkpoint,
        sessions=[
            {"trial": session.prepath.trial, "session": session.prepath.session, **_described(played)}
            for session, (played, _) in zip(sessions, scored, strict=True)
        ],
        video=video,
        comparisons=pool_baselines([compared for _, compared in scored]),
        eval_env=first.held_out,
        **_described([episode for played, _ in scored for episode in played]),
    )


def _save(found: Evaluation, sessions: list[SavedSession], episodes: int, stochastic: bool) -> None:
    conditions = Conditions(
        sessions=[each.prepath.stem for each in sessions],
        frames=[result.frames for each in sessions if (result := SessionResult.read(each.prepath))],
        checkpoint=found.checkpoint,
        episodes=episodes,
        stochastic=stochastic,
        eval_env=found.eval_env,
        seeds=[each.seed("eval") for each in sessions],
    )
    played = {key: getattr(found, key) for key in ("returns", "lengths", "mean", "metrics")}
    saved = SavedEvaluation(conditions=conditions, baselines=found.comparisons, **played)
    keep(saved, sessions[0].prepath.for_experiment())
