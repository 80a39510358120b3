"""`record` mode: the episodes of a saved or a random policy, as a dataset."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from gymnasium import Space

from lab.env.config import EnvConfig
from lab.env.evaluation import Actor, run_episodes
from lab.env.making import make_env
from lab.env.random_actor import RandomActor
from lab.experience.saving import recording_to
from lab.experiment.modes.checking import validated
from lab.experiment.modes.names import RANDOM
from lab.experiment.modes.playback import DEFAULT_EPISODES, find_sessions, logging_progress, playing, scores
from lab.experiment.request import Request
from lab.results import layout
from lab.runtime.options import Options
from lab.util.errors import InputError
from lab.util.seeding import derive_seed, draw_seed


@dataclass(frozen=True)
class Recording:
    """Where a dataset was written, and the episodes in it."""

    out: str
    returns: list[float]
    lengths: list[int]
    mean: float


@playing("record")
def record(run: str | Path, request: Request, options: Options) -> Recording:
    actor: Actor
    if run == RANDOM:
        spec = validated(request) if request.raw else None
        if spec is None or spec.env is None:
            raise InputError("a random policy needs a spec to name its environment: give SPEC record@random")
        env, seed = spec.env, derive_seed(draw_seed() if spec.meta.seed is None else spec.meta.seed, "record")
        actor, label = RandomActor(_spaces(env)[1], seed), RANDOM
        out = str(options.out or Path(options.data_dir).expanduser() / "datasets" / f"{spec.name}_random")
    else:
        session = find_sessions(run, request, options)[0]
        env, seed, actor, label = session.env, session.seed("record"), session.policy, session.prepath.stem
        out = str(options.out or layout.dataset(session.prepath, session.checkpoint))
    episodes = options.episodes or DEFAULT_EPISODES["record"]
    with recording_to(out, *_spaces(env), 1, force=options.force, metadata={"algorithm_name": label}) as recorder:
        played = run_episodes(env, actor, episodes, seed, [recorder.observe], progress=logging_progress(episodes))
    return Recording(out, **scores(played))


def _spaces(config: EnvConfig) -> tuple[Space, Space]:
    with closing(make_env(config)) as env:
        return env.observation_space, env.action_space
