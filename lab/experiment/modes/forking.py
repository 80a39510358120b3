"""The `fork` mode: a new run whose sessions go on from another's checkpoints. The parent is only read."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from lab.experiment.datasets import COPY
from lab.experiment.experiment import Experiment, new_experiment, settings_to_save
from lab.experiment.modes.checking import refuse_bad_input, with_possible_workers
from lab.experiment.modes.fork_rules import changed_paths, forked_spec, history, require_effect
from lab.experiment.modes.resuming import edited_code, first_budget
from lab.experiment.modes.retuning import Retuning
from lab.experiment.request import Request
from lab.experiment.schema import Spec
from lab.results import layout
from lab.results.finding import LATEST, best_first
from lab.results.saved_spec import SavedSpec, read_saved_spec
from lab.results.session_result import SessionResult
from lab.runtime.checkpoint import WARM_START_ADVICE, Checkpoints
from lab.runtime.executors.transfer import files_of
from lab.runtime.options import Options
from lab.spec.validation import validate
from lab.util.dicts import flatten
from lab.util.errors import InputError, naming
from lab.util.paths import Prepath

log = logging.getLogger(__name__)


def forked(run: str | Path, request: Request, options: Options) -> AbstractContextManager[Experiment]:
    """Refuse what cannot be forked, with nothing written. Entering the result makes the fork's folder."""
    parent = _parent(run, request, options)
    saved = _spec_to_fork(parent)
    request.require_trust(saved.data, saved.path)
    before = validate(Spec, saved.data, str(saved.path))
    spec = forked_spec(before, saved, request)
    sources = [parent] if parent.session is not None else _sessions(parent, spec)
    reached = _frames_reached(sources)
    require_effect(before, spec, reached, str(parent.folder))
    refuse_bad_input(spec.as_resumed(), "train", request)
    fill = partial(_fill, sources, spec, Retuning(before, spec), changed=bool(changed_paths(before, spec)))
    provenance = {
        "parent": str(parent.folder if parent.trial is None else parent),
        "forked_at": reached,
        "settings": saved.provenance["settings"] | settings_to_save(request),
        **first_budget(saved, spec),
        **history(before, spec, saved, max(reached)),
    }
    if request.comparison:
        provenance |= {key: value for key, value in saved.provenance.items() if key.startswith("variant")}
    options = with_possible_workers(spec, options)
    return new_experiment(spec, "train", request, options, provenance, fill, edited_code(saved, spec))


def require_fork_of(folder: Path, run: str | Path, request: Request, options: Options) -> None:
    """Refuse to take the run in `folder` for a fork of RUN if it is not one. The parent may be gone by now."""
    recorded = read_saved_spec(Prepath.parse(folder)).provenance.get("parent")
    if recorded is None:
        raise InputError(f"{folder} holds a run that is not a fork; give another --run-id")
    if run == LATEST:  # which by now is the fork itself
        return
    parents = set()
    for each in (run, recorded):
        with suppress(InputError):
            parents.add(_parent(each, request, options))
    if len(parents) > 1:
        raise InputError(f"{folder} is a fork of {recorded}, not of {run}; give another --run-id")


def _parent(run: str | Path, request: Request, options: Options) -> Prepath:
    """A search stands for its best trial, and any other experiment for its only one."""
    parent = request.find_run(run, options.data_dir)
    parent = replace(parent, folder=parent.folder.resolve())
    if read_saved_spec(parent).provenance.get("mode") != "search":
        return parent if parent.session is not None else parent.for_experiment()
    return parent if parent.trial is not None else replace(best_first(parent, "latest")[0].prepath, session=None)


def _spec_to_fork(parent: Prepath) -> SavedSpec:
    """What sets a trial or a session apart from its experiment counts among its settings, so a SPEC cannot undo it."""
    saved = read_saved_spec(parent)
    experiment = parent.for_experiment()
    shared = flatten(read_saved_spec(experiment).data) if layout.spec(experiment).is_file() else None
    own = {path: value for path, value in flatten(saved.data).items() if shared and shared.get(path) != value}
    settings = {path: value for path, value in saved.provenance.get("settings", {}).items() if path != "search"}
    return saved._replace(provenance=saved.provenance | {"settings": settings | own})


def _sessions(parent: Prepath, spec: Spec) -> list[Prepath]:
    return [parent.for_trial(parent.trial or 0).for_session(number) for number in range(spec.sessions_per_trial)]


def _frames_reached(sources: list[Prepath]) -> list[int]:
    reached = []
    for source in sources:
        if not Checkpoints(source).exist:
            raise InputError(
                f"{source} has no checkpoint to go on from; if it never began, resume its run first. "
                + WARM_START_ADVICE
            )
        result = SessionResult.read(source)
        reached.append(min(result.frames, result.budget) if result else 0)
    return reached


def _fill(sources: list[Prepath], spec: Spec, retuning: Retuning, fork: Prepath, changed: bool) -> None:
    layout.make_subfolders(fork.folder)
    if (given := layout.dataset(sources[0].for_experiment(), COPY)).is_dir():
        shutil.copytree(given, layout.dataset(fork, COPY), symlinks=True, dirs_exist_ok=True)
    for number, source in enumerate(sources):
        session = fork.for_trial(0).for_session(number)
        state = Checkpoints(source).load()
        assert state is not None
        with naming(source):
            retuning.apply(state)
        Checkpoints(session).save(state)
        # After the checkpoint, in case the parent is still training: what is newer than it gets cut back.
        for path in _history(source, spec):
            copy = session.folder / _renamed(path.relative_to(source.folder), source, session)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        layout.result(session).unlink(missing_ok=True)  # of an attempt that was killed
        if not changed and (result := SessionResult.read(source)) and result.status == "done":
            result.model_copy(update={"trial": 0, "session": number}).write(session)
    log.info("forked %s from %s", fork.folder.name, sources[0].folder)


def _history(session: Prepath, spec: Spec) -> Iterator[Path]:
    """Yield the files that training wrote, other than checkpoints. Logs, trackers' runs and evaluations stay behind."""
    folders = [layout.MODEL, layout.GRAPH, layout.INFO, spec.record.folder if spec.record else "episodes"]
    for folder in folders:
        for path in files_of(session.folder / folder, session.stem):
            suffix = path.relative_to(session.folder / folder).parts[0].removeprefix(session.stem)
            is_table = suffix.startswith(("_session_", layout.episodes.suffix))
            is_wanted = is_table if folder == layout.INFO else not (suffix.startswith("_resume") or ".onnx" in suffix)
            # A link in someone else's folder must not pull in a file from elsewhere.
            if is_wanted and path.resolve().is_relative_to((session.folder / folder).resolve()):
                yield path


def _renamed(path: Path, source: Prepath, session: Prepath) -> Path:
    parts = (session.stem + part[len(source.stem) :] if part.startswith(source.stem) else part for part in path.parts)
    return Path(*parts)
