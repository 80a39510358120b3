"""`record` mode: the episodes of a saved policy, a random one or a function, as a dataset."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.env.actors import Actor, FunctionActor, RandomActor
from lab.env.evaluation import run_episodes
from lab.env.evaluation.held_out import spaces_of
from lab.experience.saving import recording_to
from lab.experiment.modes.checking import validated
from lab.experiment.modes.names import RANDOM
from lab.experiment.modes.playback import DEFAULT_EPISODES, find_sessions, logging_progress, playing, scores
from lab.experiment.request import Request
from lab.experiment.session.plan import session_seed
from lab.results import layout
from lab.runtime.options import Options
from lab.util.errors import InputError
from lab.util.paths import user_path
from lab.util.seeding import derive_seed, draw_seed


@dataclass(frozen=True)
class Recording:
    """Where a dataset was written, and the episodes in it."""

    out: str
    returns: list[float]
    lengths: list[int]
    mean: float


@playing("record")
def record(run: str | Path | Callable[[Any], Any], request: Request, options: Options) -> Recording:
    actor: Actor
    if callable(run) or run == RANDOM:
        spec = validated(request) if request.raw else None
        if spec is None or spec.env is None:
            who, advice = ("a function", "spec=") if callable(run) else ("a random policy", "SPEC record@random")
            raise InputError(f"{who} needs a spec to name its environment: give {advice}")
        env, seed = spec.env, derive_seed(draw_seed() if spec.meta.seed is None else spec.meta.seed, "record")
        action_space = spaces_of(env)[1]
        actor = FunctionActor(run, action_space) if callable(run) else RandomActor(action_space, seed)
        label = actor.name.strip("<>") if isinstance(actor, FunctionActor) else RANDOM
        out = str(options.out or user_path(options.data_dir) / "datasets" / f"{spec.name}_{label}")
    else:
        session = find_sessions(run, request, options)[0]
        env, actor, label = session.env, session.policy, session.prepath.stem
        seed = derive_seed(session_seed(session.meta), "record")
        out = str(options.out or layout.dataset(session.prepath, session.checkpoint))
    episodes = options.episodes or DEFAULT_EPISODES["record"]
    with recording_to(out, *spaces_of(env), 1, force=options.force, metadata={"algorithm_name": label}) as recorder:
        played = run_episodes(env, actor, episodes, seed, [recorder.observe], progress=logging_progress(episodes))
    return Recording(out, **scores(played))
