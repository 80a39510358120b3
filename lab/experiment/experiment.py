"""An experiment's folder, held by one process at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock

from lab.env.registry import find_spec
from lab.experiment.request import Request
from lab.experiment.schema import Spec
from lab.experiment.session.plan import session_seed
from lab.results import layout, saved_spec
from lab.results.session_result import SessionResult
from lab.runtime.options import Options
from lab.spec.scalars import plain
from lab.spec.trust import import_paths
from lab.util import files
from lab.util.errors import InputError
from lab.util.git import git_commit, git_diff
from lab.util.imports import import_path
from lab.util.paths import Prepath, create_experiment_folder
from lab.util.seeding import draw_seed
from lab.util.sources import source_digests
from lab.util.trees import map_data


@dataclass(frozen=True)
class Experiment:
    """The trials of one command. Its `spec` is resolved, and has a seed."""

    prepath: Prepath
    spec: Spec
    mode: str
    options: Options
    provenance: dict[str, Any]
    edited: tuple[str, ...] = ()  # the user's modules that have changed since it began
    failures: list[SessionResult] = field(default_factory=list)  # kept here too, as a full disk may have refused them

    def write_spec(self, prepath: Prepath, spec: Spec) -> None:
        """Save the spec of the experiment, of a trial or of a session."""
        seeds = {} if prepath.session is None else {"session_seed": session_seed(spec.meta)}
        saved_spec.write_spec(layout.spec(prepath), spec.to_dict(), self.provenance | seeds)

    def results(self) -> list[SessionResult]:
        results = (*SessionResult.read_all(self.prepath.folder), *self.failures)
        by_number = {(result.trial, result.session): result for result in results}
        return [by_number[number] for number in sorted(by_number)]


@contextmanager
def new_experiment(spec: Spec, mode: str, request: Request, options: Options) -> Iterator[Experiment]:
    """Make a folder for the spec. It is removed again if the input or the disk fails before any session has begun."""
    spec = spec.resolved().with_meta(seed=draw_seed() if spec.meta.seed is None else spec.meta.seed)
    if mode == "search" and spec.meta.eval_seed is None:  # a better score should not be one of easier episodes
        spec = spec.with_meta(eval_seed=spec.meta.seed)
    provenance = {
        "mode": mode,
        "settings": settings_to_save(request),
        "git_commit": git_commit(),
        "versions": saved_spec.package_versions(),
        "code": code_digests(spec),
    }
    diff = git_diff() if provenance["git_commit"] else None
    prepath = create_experiment_folder(Path(options.data_dir).expanduser().absolute(), spec.name)
    experiment = Experiment(prepath, spec, mode, options, provenance)
    try:
        with locked(prepath.folder):
            experiment.write_spec(prepath, spec)
            if diff is not None:
                files.write(prepath.folder / layout.CODE_DIFF, diff)
            yield experiment
    except (InputError, OSError):
        if not SessionResult.read_all(prepath.folder):
            shutil.rmtree(prepath.folder, ignore_errors=True)
        raise


def code_digests(spec: Spec) -> dict[str, str]:
    """Return digests of the user's code that the spec names, or that stands behind its environment's id."""
    paths = list(import_paths(spec.to_dict()))
    for env in filter(None, (spec.env, spec.evaluation_env)):
        paths += import_paths(find_spec(env.name).entry_point)
    return source_digests(paths)


def settings_to_save(request: Request) -> dict[str, Any]:
    return map_data(lambda value: import_path(value) if callable(value) else plain(value), request.overrides)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder. The operating system lets go when the process ends, however it ends."""
    try:
        held = filelock.FileLock(folder / layout.LOCK, timeout=0.25).acquire()  # `list` takes it for an instant
    except filelock.Timeout:
        raise InputError(f"{folder} is in use: another process is running this experiment") from None
    except OSError as error:
        raise InputError(f"cannot write in {folder} ({error.strerror}); copy it to somewhere writable") from None
    with held:
        yield
