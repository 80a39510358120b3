"""The Python interface to one spec or one run: `lab.train`, `lab.evaluate` and so on."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium

from lab.agent.policy.trained import Policy
from lab.env import making
from lab.env.config import EnvConfig
from lab.experiment.modes import checking, estimating, evaluating, playback, recording
from lab.experiment.modes.comparing import run_members
from lab.experiment.modes.evaluating import Evaluation
from lab.experiment.modes.members import members_in, members_of, placed
from lab.experiment.modes.playback import DEFAULT_EPISODES
from lab.experiment.modes.recording import Recording
from lab.experiment.modes.training import Result
from lab.experiment.request import Request, as_source
from lab.experiment.schema import Spec
from lab.experiment.session.plan import Progress
from lab.results.estimates import Estimate
from lab.results.finding import LATEST, as_policy_file
from lab.runtime.options import Callback, Options
from lab.spec.lookup import EXTENSIONS, shipped_names
from lab.spec.overrides import Settings, parse_settings
from lab.spec.reading import first_of, read_spec
from lab.spec.validation import validate
from lab.util.errors import InputError

SpecLike = Spec | Mapping[str, Any] | str | Path
Run = Result | str | Path
Rule = Callable[[Any], Any]  # from a raw observation to the environment's action


def load_spec(spec: SpecLike, name: str | None = None, *, settings: Settings = ()) -> Spec:
    """Read and validate a spec file, a shipped spec or a dict. `settings` are as for `--set`, or a dict of them."""
    raw = read_spec(spec.as_written() if isinstance(spec, Spec) else spec, name, settings)
    return validate(Spec, raw.data, raw.source)


def check(spec: SpecLike, *, settings: Settings = (), data_dir: str | Path = "data") -> Spec:
    """Validate the spec, build its environment and agent, and return it resolved. Nothing is trained or written."""
    return checking.check(Request.of(spec, settings), Options(data_dir))


def train(
    spec: SpecLike | None = None,
    *,
    resume: Run | None = None,
    settings: Settings = (),
    data_dir: str | Path = "data",
    workers: int | None = None,
    callbacks: Sequence[Callback] = (),
    progress: Callable[[Progress], None] | None = None,
    trust: bool = False,
    dev: bool = False,
    render: bool = False,
    cuda_offset: int = 0,
    ray_address: str | None = None,
    run_id: str | None = None,
) -> Result:
    """Run one trial of `spec`, or go on with the run `resume`. A session that fails is in the result, not raised.

    Each callback is called in this process with each logged row, and ends that session by returning True. A spec
    with `variants` is run as a comparison, whose result has each combination's in `runs`.
    """
    if dev and run_id is not None:
        raise InputError("run_id means nothing to dev, which always starts a new run")
    options = Options(data_dir, workers, callbacks, progress, render, cuda_offset, ray_address, run_id)
    return _run("dev" if dev else "train", spec, resume, settings, trust, options)


def search(
    spec: SpecLike | None = None,
    *,
    resume: Run | None = None,
    settings: Settings = (),
    data_dir: str | Path = "data",
    workers: int | None = None,
    callbacks: Sequence[Callback] = (),
    progress: Callable[[Progress], None] | None = None,
    trust: bool = False,
    cuda_offset: int = 0,
    ray_address: str | None = None,
    run_id: str | None = None,
) -> Result:
    """Run the trials of the spec's `search` block, or go on with the search `resume`. Otherwise as `train`."""
    options = Options(data_dir, workers, callbacks, progress, None, cuda_offset, ray_address, run_id)
    return _run("search", spec, resume, settings, trust, options)


def fork(
    run: Run = LATEST,
    *,
    spec: SpecLike | None = None,
    settings: Settings = (),
    data_dir: str | Path = "data",
    workers: int | None = None,
    callbacks: Sequence[Callback] = (),
    progress: Callable[[Progress], None] | None = None,
    trust: bool = False,
    cuda_offset: int = 0,
    ray_address: str | None = None,
    run_id: str | None = None,
) -> Result:
    """Go on from the run's checkpoints in a new folder, with other `settings`. Otherwise as `train`."""
    options = Options(data_dir, workers, callbacks, progress, None, cuda_offset, ray_address, run_id)
    return _run("fork", spec, run, settings, trust, options)


def evaluate(
    run: Run | Rule = LATEST,
    *,
    spec: SpecLike | None = None,
    episodes: int = DEFAULT_EPISODES["eval"],
    stochastic: bool = False,
    checkpoint: str | int | None = None,
    settings: Settings = (),
    data_dir: str | Path = "data",
    trust: bool = False,
) -> Evaluation:
    """Score each session of the run's best trial on `episodes` episodes, with its `best` or `latest` policy.

    With `stochastic`, actions are sampled from the policy's distribution. They too follow from `meta.seed`.
    A function from observation to action may stand in place of a run, with a `spec` that names the environment.
    """
    options = Options(data_dir, episodes=episodes, checkpoint=checkpoint, stochastic=stochastic)
    request = Request.of(spec, settings, trust)
    if callable(run):
        return evaluating.evaluate_function(run, request, options)
    return evaluating.evaluate(_path(run), request, options)


def enjoy(
    run: Run = LATEST,
    *,
    episodes: int = DEFAULT_EPISODES["enjoy"],
    out: str | Path | None = None,
    checkpoint: str | int | None = None,
    settings: Settings = (),
    data_dir: str | Path = "data",
    trust: bool = False,
) -> Evaluation:
    """Show the run's best session in a window; or write a video, where there is no display or `out` names one."""
    options = Options(data_dir, episodes=episodes, checkpoint=checkpoint, out=out)
    return evaluating.enjoy(_path(run), Request.of(None, settings, trust), options)


def record(
    run: Run | Rule = LATEST,
    *,
    spec: SpecLike | None = None,
    episodes: int = DEFAULT_EPISODES["record"],
    out: str | Path | None = None,
    force: bool = False,
    checkpoint: str | int | None = None,
    settings: Settings = (),
    data_dir: str | Path = "data",
    trust: bool = False,
) -> Recording:
    """Write episodes of the run's best session as a dataset; or, for `spec`, those of "random" or of a function."""
    options = Options(data_dir, episodes=episodes, checkpoint=checkpoint, out=out, force=force)
    return recording.record(run if callable(run) else _path(run), Request.of(spec, settings, trust), options)


def estimate(
    run: Run = LATEST,
    *,
    checkpoint: str | int | None = None,
    settings: Settings = (),
    data_dir: str | Path = "data",
    trust: bool = False,
) -> Estimate:
    """Estimate the discounted return of the run's best session from its held-out episodes, with no environment.

    `settings` may give other data to judge by, as `dataset.path`.
    """
    return estimating.estimate(_path(run), Request.of(None, settings, trust), Options(data_dir, checkpoint=checkpoint))


def export(
    run: Run = LATEST,
    *,
    out: str | Path | None = None,
    checkpoint: str | int | None = None,
    data_dir: str | Path = "data",
    trust: bool = False,
) -> Path:
    """Write the policy of the run's best session as ONNX, and return the file's path."""
    return playback.export(_path(run), Request(trust_all=trust), Options(data_dir, checkpoint=checkpoint, out=out))


def load_policy(
    run: Run = LATEST, checkpoint: str | int | None = None, *, data_dir: str | Path = "data", trust: bool = False
) -> Policy:
    """Return the policy of the run's best session, or the one in a policy's file. No environment is built."""
    request = Request(trust_all=trust)
    if checkpoint is None and (path := as_policy_file(_path(run))):
        return playback.read_policy(path, request)
    return playback.find_sessions(_path(run), request, Options(data_dir, checkpoint=checkpoint))[0].policy


def make_env(spec: SpecLike | type, render_mode: str | None = None) -> gymnasium.Env:
    """Make an environment as a policy expects it: of a spec, of an `env` block, or of a name alone."""
    if not isinstance(spec, type | Spec) and _is_whole_spec(spec):
        spec = load_spec(spec)
    if isinstance(spec, Spec):
        if spec.env is None:
            raise InputError(f"{spec.name} has no env block")
        return making.make_env(spec.env, render_mode)
    block = spec.get("env", spec) if isinstance(spec, Mapping) else {"name": spec}
    return making.make_env(validate(EnvConfig, block, "env"), render_mode)


def _is_whole_spec(spec: Mapping[str, Any] | str | Path) -> bool:
    if isinstance(spec, Mapping):
        return "agent" in spec or "extends" in spec
    return str(spec).lower().endswith(EXTENSIONS) or str(spec) in shipped_names()


def _run(
    mode: str, spec: SpecLike | None, run: Run | None, settings: Settings, trust: bool, options: Options
) -> Result:
    request = Request(as_source(spec), None, parse_settings(settings), trust)
    if isinstance(run, Result) and run.runs:
        members = members_in([each.folder for each in run.runs], mode, request)
    else:
        members = members_of(mode, None if run is None else _path(run), request, options)
    specs = [member.request.raw for member in members if member.request.raw]
    if specs and (mode == "dev" or (specs[0].variant is None and run in (None, LATEST))):
        first_of(specs)  # which warns of the others
        members = members[:1]
    return run_members(mode, [placed(member, options, alone=len(members) == 1) for member in members], options)


def _path(run: Run) -> str | Path:
    if isinstance(run, str | os.PathLike):
        return run
    if not isinstance(run, Result):
        raise InputError(f'a run is a result, a path or "{LATEST}" (found {run!r})')
    if run.runs:
        raise InputError(f"this result is a comparison of {len(run.runs)} runs; give one of its `runs`")
    return run.folder
