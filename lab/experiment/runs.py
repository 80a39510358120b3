"""From RUN, as the user gives it, to an experiment, a trial or a session on disk."""

from dataclasses import replace
from pathlib import Path

from lab.analysis.folder import Experiment
from lab.experiment import saved_spec
from lab.experiment.request import Request
from lab.experiment.result import SessionResult
from lab.util.errors import InputError
from lab.util.paths import EXPERIMENT_FOLDER, SPEC_SUFFIX, Prepath, entries

LATEST = "latest"
RANDOM = "random"  # for `record`: no run, but a policy that acts at random


def find_run(run: str | Path, request: Request, data_dir: str | Path) -> Prepath:
    """Return what RUN names: `latest`, a folder, a prepath, or one of a run's files."""
    data_dir = Path(data_dir).expanduser().absolute()
    if run == LATEST:
        return _newest(data_dir, request.raw.name if request.raw else None)
    path = Path(run).expanduser()
    # SLM Lab's book names a saved spec, and then a session of the same folder by its stem alone.
    beside_spec = [Path(request.source).parent / path] if isinstance(request.source, str | Path) else []
    for candidate in (path, *beside_spec, data_dir / path):
        if candidate.is_dir():
            return Prepath.parse(candidate.resolve())
        if candidate.parent.is_dir() and _is_saved(prepath := Prepath.parse(candidate.resolve())):
            return prepath
    if len(path.parts) == 1 and (stem := Prepath.parse(data_dir / path)).trial is not None:
        prepath = replace(stem, folder=_newest(data_dir, stem.name).folder)
        if _is_saved(prepath):
            return prepath
    raise InputError(f"there is no run at {run}; give `latest`, an experiment's folder, a prepath or a saved spec")


def _is_saved(prepath: Prepath) -> bool:
    return prepath.file(SPEC_SUFFIX).is_file()


def _newest(data_dir: Path, name: str | None) -> Prepath:
    matches = filter(None, (EXPERIMENT_FOLDER.fullmatch(folder.name) for folder in entries(data_dir)))
    runs = [(match["timestamp"], Prepath(data_dir / match[0], match["name"])) for match in matches]
    runs = [(started, prepath) for started, prepath in runs if name in (None, prepath.name) and _is_saved(prepath)]
    if not runs:
        which = f"no run of {name!r}" if name else "no run"
        raise InputError(f"there is {which} in {data_dir}; train one first, or give its --data-dir or MODE@FOLDER")
    return max(runs, key=lambda run: (run[0], run[1].file(SPEC_SUFFIX).stat().st_mtime_ns))[1]


def sessions_of(run: Prepath) -> list[tuple[Prepath, SessionResult]]:
    """Return the session that `run` names, its trial's sessions, or those of its experiment's best trial."""
    results = SessionResult.read_all(run.folder)
    trial = _best_trial(run, results) if run.trial is None else run.trial
    return [
        (run.for_trial(result.trial).for_session(result.session), result)
        for result in results
        if result.trial == trial and run.session in (None, result.session)
    ]


def best_first(run: Prepath, checkpoint: str) -> list[tuple[Prepath, SessionResult]]:
    """Return those of `sessions_of(run)` that have this policy: finished ones first, and then by score."""
    saved_spec.read_saved_spec(run)  # refuses a newer format
    usable = [each for each in sessions_of(run) if policy_path(each[0], checkpoint).is_file()]
    if not usable:
        raise InputError(f"{run} has no saved policy; if its training was cut short, resume it first")
    return sorted(usable, key=lambda each: (each[1].status != "done", -each[1].score))


def policy_path(session: Prepath, checkpoint: str) -> Path:
    return session.file(f"_{checkpoint}.safetensors", "model")


def as_policy_file(run: str | Path) -> Path | None:
    path = Path(run).expanduser()
    return path.absolute() if path.suffix == ".safetensors" and path.is_file() else None


def _best_trial(experiment: Prepath, results: list[SessionResult]) -> int | None:
    """Return a search's winner or, until there is one, the trial that leads by its objective."""
    begun = {result.trial for result in results}
    return next((trial.number for trial in Experiment.read(experiment.folder).ranked() if trial.number in begun), None)
