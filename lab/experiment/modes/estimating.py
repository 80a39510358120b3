"""`estimate`: judging a saved policy by logged episodes, where there is no environment to play it in."""

from pathlib import Path

from lab.agent.config import AgentConfig
from lab.agent.datasets.config import READING_KEYS, DatasetConfig
from lab.agent.estimation.estimate import check_policy, estimate_value
from lab.experiment.analysing import keep
from lab.experiment.datasets import following_the_run
from lab.experiment.modes.playback import SavedSession, find_sessions, playing
from lab.experiment.request import Request
from lab.results.estimates import Estimate
from lab.results.saved_spec import SavedSpec, read_saved_spec
from lab.results.session_result import SessionResult
from lab.runtime.options import Options
from lab.spec.overrides import with_values
from lab.spec.validation import validate
from lab.util.dicts import is_under
from lab.util.errors import InputError

DATA_PATHS = tuple(f"dataset.{key}" for key in READING_KEYS)


@playing("estimate")
def estimate(run: str | Path, request: Request, options: Options) -> Estimate:
    session = find_sessions(run, request, options, (*DATA_PATHS, "meta.seed"))[0]
    policy, saved = session.policy, read_saved_spec(session.prepath)
    check_policy(policy)
    request.require_trust(saved.data["agent"], saved.path)
    agent = validate(AgentConfig, saved.data["agent"], f"{saved.path}: agent")
    data, learnt_from = _datasets(session, saved)
    env = session.env if policy.observations.images and saved.data.get("env") else None  # to preprocess raw pictures
    value = estimate_value(policy, agent, data, learnt_from, env, session.seed("estimate"))
    result = SessionResult.read(session.prepath)
    frames = None if result is None else result.frames
    found = Estimate(**value, session=session.prepath.stem, checkpoint=session.checkpoint, frames=frames)
    keep(found, session.prepath)
    return found


def _datasets(session: SavedSession, saved: SavedSpec) -> tuple[DatasetConfig, DatasetConfig | None]:
    """Return the data to judge by, which `--set` may change, and the data that the policy learnt from."""

    def checked(block: object) -> DatasetConfig:
        config = validate(DatasetConfig, block, f"{saved.path}: dataset")
        return following_the_run(config, session.prepath.for_experiment())

    own = saved.data.get("dataset")
    learnt_from = checked(own) if own else None
    if changes := {path: value for path, value in session.request.overrides.items() if is_under(path, DATA_PATHS)}:
        block = with_values({"dataset": own}, changes | {"dataset.fingerprint": None})["dataset"]
        return checked(block).pinned(codes_are_fixed=True), learnt_from
    if learnt_from is None:
        raise InputError(f"{session.prepath.stem} learnt from no dataset; name one with --set dataset.path=PATH")
    return learnt_from, learnt_from
