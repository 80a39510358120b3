"""`record` mode: the episodes of a saved or a random policy, as a dataset."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from gymnasium import Space

from lab.env.config import EnvConfig
from lab.env.evaluation import Actor, run_episodes
from lab.env.making import make_env
from lab.env.random_actor import RandomActor
from lab.experiment.modes.checking import validated
from lab.experiment.modes.playback import find_sessions, logging_progress, scores
from lab.experiment.request import Request, require_positive
from lab.experiment.runs import RANDOM
from lab.util.errors import InputError
from lab.util.mode import lab_mode
from lab.util.seeding import derive_seed, draw_seed
from lab.util.tracebacks import showing_own_frames


@dataclass(frozen=True)
class Recording:
    """Where a dataset was written, and the episodes in it."""

    out: str
    returns: list[float]
    lengths: list[int]
    mean: float


@showing_own_frames()
def record(
    run: str | Path,
    request: Request,
    data_dir: str | Path,
    checkpoint: str | None,
    episodes: int,
    out: str | Path | None = None,
    force: bool = False,
) -> Recording:
    require_positive("episodes", episodes)
    actor: Actor
    with lab_mode("record"):
        if run == RANDOM:
            spec = validated(request) if request.raw else None
            if spec is None or spec.env is None:
                raise InputError("a random policy needs a spec to name its environment: give SPEC record@random")
            env, seed = spec.env, derive_seed(draw_seed() if spec.meta.seed is None else spec.meta.seed, "record")
            actor, label = RandomActor(_spaces(env)[1], seed), RANDOM
            out = out or Path(data_dir).expanduser() / "datasets" / f"{spec.name}_random"
        else:
            session = find_sessions(run, request, data_dir, checkpoint)[0]
            env, seed, actor, label = session.env, session.seed("record"), session.policy, session.prepath.stem
            out = out or session.prepath.file(f"_{session.checkpoint}", "datasets")
        return _write(env, actor, label, episodes, seed, str(out), force)


def _spaces(config: EnvConfig) -> tuple[Space, Space]:
    with closing(make_env(config)) as env:
        return env.observation_space, env.action_space


def _write(env: EnvConfig, actor: Actor, label: str, episodes: int, seed: int, out: str, force: bool) -> Recording:
    from lab.experience.saving import recording_to

    with recording_to(out, *_spaces(env), 1, force=force, metadata={"algorithm_name": label}) as recorder:
        played = run_episodes(env, actor, episodes, seed, [recorder.observe], progress=logging_progress(episodes))
    return Recording(out, **scores(played))
