"""From RUN, as the user gives it, to an experiment, a trial or a session on disk."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lab.results import layout
from lab.results.documents import read_object
from lab.results.folder import Experiment, Session, as_number, descending
from lab.results.saved_spec import read_saved_spec
from lab.results.session_result import SessionResult
from lab.spec.scalars import parse_number
from lab.util.errors import InputError, LabError
from lab.util.paths import EXPERIMENT_FOLDER, Prepath, entries, experiment_name, holds_run, user_path

LATEST = "latest"
NAMED_SNAPSHOTS = 5
_POLICY_FILE = re.compile(rf".*_(latest|[0-9]+){re.escape(layout.POLICY_EXTENSION)}")


def find_run(run: str | Path, data_dir: str | Path, name: str | None = None, spec_file: Path | None = None) -> Prepath:
    """Return what RUN names: a folder, a prepath, one of a run's files, or `latest`, the newest run of spec `name`."""
    data_dir = user_path(data_dir).absolute()
    if run == LATEST:
        return _newest(data_dir, name)
    path = user_path(run)
    # SLM Lab's book names a saved spec, and then a session of the same folder by its stem alone.
    beside_spec = [spec_file.parent / path] if spec_file else []
    for candidate in (_folder_meant(path, data_dir), *beside_spec, data_dir / path):
        if candidate.is_dir():
            return Prepath.parse(candidate.resolve())
        if candidate.parent.is_dir() and layout.spec(prepath := Prepath.parse(candidate.resolve())).is_file():
            return prepath
    if len(path.parts) == 1 and (stem := Prepath.parse(data_dir / path)).trial is not None:
        prepath = replace(stem, folder=_newest(data_dir, stem.name).folder)
        if layout.spec(prepath).is_file():
            return prepath
    hint = "give `latest`, a run's folder, or a trial or session in it, such as FOLDER/demo_t0_s1"
    if path.suffix.lower() == ".zip":
        hint = "make one of a Stable-Baselines3 model with `import MODEL.zip --env ID`, or lab.import_model"
    raise InputError(f"there is no run at {run}; {hint}")


def _newest(data_dir: Path, name: str | None) -> Prepath:
    if newest := next((run for run in runs_in(data_dir) if name in (None, run.name)), None):
        return newest
    which = f"no run of {name!r}" if name else "no run"
    raise InputError(f"there is {which} in {data_dir}; train one first, or give its --data-dir or MODE@FOLDER")


def runs_in(data_dir: Path) -> list[Prepath]:
    """Return the runs that lie where a command put them, newest first."""
    started: dict[Prepath, str] = {}
    for top in entries(data_dir, "*/"):
        named = EXPERIMENT_FOLDER.fullmatch(top.name)
        if named and layout.spec(run := Prepath(top, named["name"])).is_file():
            started[run] = named["timestamp"]
            continue
        for folder in (top, *_members(top)):
            if (provenance := provenance_in(folder)).get("run_id") == folder.relative_to(data_dir).as_posix():
                started[Prepath.parse(folder)] = str(provenance.get("started"))
    return sorted(started, key=lambda run: (started[run], layout.spec(run).stat().st_mtime_ns), reverse=True)


def runs_under_id(run: str | Path, data_dir: str | Path) -> list[Path]:
    """If RUN is the folder that `--run-id` made for several runs, return theirs."""
    return _members(_folder_meant(user_path(run), user_path(data_dir)).resolve())


def _folder_meant(path: Path, data_dir: Path) -> Path:
    """A run's id may also be the name of an unrelated folder in the current one."""
    return next((each for each in (path, data_dir / path) if holds_run(each) or _members(each)), path)


def _members(folder: Path) -> list[Path]:
    below = [] if holds_run(folder) else sorted(entries(folder, "*/"))
    return [each for each in below if "/" in str(provenance_in(each).get("run_id"))]


def provenance_in(folder: Path) -> dict[str, Any]:
    """Return how the experiment in `folder` came about, or nothing: a stray folder must not hide the others."""
    with suppress(LabError, OSError):
        found = holds_run(folder) and read_object(layout.spec(Prepath.parse(folder))).get("provenance")
        if isinstance(found, dict):
            return found
    return {}


def find_experiments(root: Path) -> list[Path]:
    """Return `root` if it is an experiment's folder, or else all such folders below it."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder; give an experiment's folder, or the data folder that holds it")
    found, suffix = [], layout.spec.suffix
    for parent, subfolders, files in os.walk(root, followlinks=True):
        folder = Path(parent)
        has_spec = any(file.endswith(suffix) and not file.startswith("._") for file in files)  # a Mac's notes
        name = experiment_name(folder) if has_spec else None
        if name and (layout.INFO in subfolders or f"{name}_t0{suffix}" in files or folder.name.startswith(f"{name}_")):
            found.append(folder)
            subfolders.clear()  # a search's confirmation runs are part of it
        subfolders[:] = [each for each in subfolders if not folder.resolve().is_relative_to((folder / each).resolve())]
    return sorted(found)


def read_experiments(roots: str | Path | Sequence[str | Path]) -> list[Experiment]:
    """Read each experiment that is in or under any of these folders, once."""
    if not roots:
        raise InputError("a report needs at least one experiment's folder")
    unique: dict[Path, Path] = {}
    for root in (user_path(each) for each in ([roots] if isinstance(roots, str | Path) else roots)):
        if not (found := find_experiments(root)):
            raise InputError(f"{root} holds no experiment; give a folder such as data/NAME_YYYY_MM_DD_HHMMSS")
        unique |= {folder.resolve(): folder for folder in found}
    return [Experiment.read(folder) for folder in unique.values()]


def best_first(run: Prepath, checkpoint: str) -> list[Session]:
    """Return the sessions of `run` that have this policy, finished ones first and then by score.

    An experiment stands for its best trial: a search's winner or, until there is one, the leader by its objective.
    """
    read_saved_spec(run)  # refuses a newer format
    results, trial = SessionResult.read_all(run.folder), run.trial
    if trial is None:
        begun = {result.trial for result in results}
        trial = next((each.number for each in Experiment.read(run.folder).ranked() if each.number in begun), None)
    sessions = [
        Session(run.for_trial(result.trial).for_session(result.session), result)
        for result in results
        if result.trial == trial and run.session in (None, result.session)
    ]
    usable = [session for session in sessions if layout.policy(session.prepath, checkpoint).is_file()]
    if not usable and checkpoint.isdecimal():
        frames = sorted({frame for session in sessions for frame in snapshot_frames(session.prepath)})
        nearest = sorted(sorted(frames, key=lambda frame: abs(frame - int(checkpoint)))[:NAMED_SNAPSHOTS])
        advice = f"the nearest are {', '.join(map(str, nearest))}" if frames else "meta.snapshot_frequency keeps some"
        raise InputError(f"{run} has no snapshot at frame {checkpoint}; {advice}")
    if not usable:
        raise InputError(f"{run} has no saved policy; if its training was cut short, resume it first")
    usable.sort(key=lambda session: descending(as_number(session.result.estimate)))  # for those with no return
    return sorted(usable, key=lambda session: (session.status != "done", descending(session.last_return)))


def as_policy_file(run: str | Path) -> Path | None:
    path = user_path(run)
    return path.absolute() if path.suffix == layout.POLICY_EXTENSION and path.is_file() else None


def checkpoint_named(run: str | Path, asked: str | int | None = None) -> str:
    """Return best, latest or a snapshot's frame: the one `asked` for, or that of the file RUN, or else `best`."""
    if asked is None:
        return match[1] if (match := _POLICY_FILE.fullmatch(Path(run).name)) else "best"
    if asked in ("best", "latest"):
        return str(asked)
    frame = parse_number(str(asked).strip())
    if frame is None or not 0 <= frame < 2**63 or frame != int(frame):
        raise InputError(f"the checkpoint should be best or latest, or a snapshot's frame (found {asked!r})")
    return str(int(frame))


def snapshot_frames(session: Prepath) -> list[int]:
    paths = entries(session.folder / layout.MODEL, f"*_s{session.session}_[0-9]*{layout.POLICY_EXTENSION}")
    named = ((path, checkpoint_named(path)) for path in paths)
    return sorted(int(word) for path, word in named if word.isdecimal() and path == layout.policy(session, word))
