"""An experiment's folder, held by one process at a time."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock

from lab.agent.datasets.in_memory import is_data
from lab.env.tasks.registry import find_spec
from lab.experiment.datasets import with_kept_data
from lab.experiment.request import Request
from lab.experiment.schema import Spec
from lab.experiment.session.plan import session_seed
from lab.results import layout, saved_spec
from lab.results.session_result import SessionResult
from lab.runtime.options import Options
from lab.spec.kwargs import with_tagged_settings
from lab.spec.scalars import plain
from lab.spec.trust import import_paths
from lab.util import files
from lab.util.errors import InputError
from lab.util.git import git_commit, git_diff
from lab.util.imports import import_path
from lab.util.paths import Prepath, create_experiment_folder, entries, holds_run
from lab.util.seeding import draw_seed
from lab.util.sources import source_digests
from lab.util.timestamps import timestamp
from lab.util.trees import map_data

log = logging.getLogger(__name__)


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

    @property
    def is_compared(self) -> bool:
        return "comparison" in self.provenance

    def write_spec(self, prepath: Prepath, spec: Spec) -> None:
        """Save the spec of the experiment, of a trial or of a session."""
        seeds = {} if prepath.session is None else {"session_seed": session_seed(spec.meta)}
        saved_spec.write_spec(layout.spec(prepath), spec.to_dict(), self.provenance | seeds)

    def results(self) -> list[SessionResult]:
        results = (*SessionResult.read_all(self.prepath.folder), *self.failures)
        by_number = {(result.trial, result.session): result for result in results}
        return [by_number[number] for number in sorted(by_number)]


@contextmanager
def new_experiment(
    spec: Spec,
    mode: str,
    request: Request,
    options: Options,
    origin: Mapping[str, Any] = {},
    fill: Callable[[Prepath], None] | None = None,
    edited: tuple[str, ...] = (),
) -> Iterator[Experiment]:
    """Make a folder for the spec. It is removed again if the input or the disk fails before any session has begun.

    A fork adds its `origin` to the provenance, and `fill`s the folder. The spec is saved last: with it, a run exists.
    """
    if spec.meta.seed is None:
        spec = spec.with_meta(seed=request.comparison["seed"] if request.comparison else draw_seed())
    if spec.keys_over_auto is not None:
        log.info("Auto chose %s; `check` prints its settings", spec.agent.algorithm.name)
    spec = spec.resolved()
    if mode == "search" and spec.meta.eval_seed is None:  # a better score should not be one of easier episodes
        spec = spec.with_meta(eval_seed=spec.meta.seed)
    provenance = _provenance(spec, mode, request, options.data_folder) | dict(origin)
    diff = git_diff() if provenance["git_commit"] else None
    if folder := request.folder:
        prepath, made = Prepath(folder, spec.name), _missing(folder)
    else:
        above, prepath = _missing(options.data_folder), create_experiment_folder(options.data_folder, spec.name)
        made = [prepath.folder, *above]
    is_ours = False
    try:
        with locked(prepath.folder):
            if holds_run(prepath.folder):
                raise InputError(f"{prepath.folder} is in use: another process has just begun an experiment in it")
            is_ours = True
            if diff is not None:
                files.write(prepath.folder / layout.CODE_DIFF, diff)
            if fill:
                fill(prepath)
            experiment = Experiment(prepath, with_kept_data(spec, prepath), mode, options, provenance, edited)
            experiment.write_spec(prepath, experiment.spec)
            yield experiment
    except (InputError, OSError):
        if is_ours and not SessionResult.read_all(prepath.folder):
            _take_back(prepath, made)
        raise


def _provenance(spec: Spec, mode: str, request: Request, data_dir: Path) -> dict[str, Any]:
    provenance = {
        "mode": mode,
        "settings": settings_to_save(request),
        "git_commit": git_commit(),
        "versions": saved_spec.package_versions(),
        "code": code_digests(spec),
        **request.labels,
    }
    if spec.keys_over_auto is not None and mode != "search":  # whose trials each change the recipe
        provenance["auto"] = spec.keys_over_auto
    if request.comparison:
        provenance["comparison"] = request.comparison
    if folder := request.folder:
        provenance["run_id"] = folder.name if folder.parent == data_dir else f"{folder.parent.name}/{folder.name}"
        provenance["started"] = timestamp()
    return provenance


def _missing(folder: Path) -> list[Path]:
    return [each for each in (folder, *folder.parents) if not os.path.exists(each)]  # noqa: PTH110 (never raises)


def _take_back(prepath: Prepath, made: list[Path]) -> None:
    """Remove the folders that were `made` for it. One that was there before may hold the user's own files."""
    with suppress(OSError):
        if made:
            shutil.rmtree(prepath.folder)
        for spec in entries(prepath.folder, f"*{layout.spec.suffix}"):
            spec.unlink()
        for above in made[1:]:
            above.rmdir()


def code_digests(spec: Spec) -> dict[str, str]:
    """Return digests of the user's code that the spec names, or that stands behind its environment's id."""
    paths = list(import_paths(spec.to_dict()))
    for env in filter(None, (spec.env, spec.evaluation_env)):
        paths += import_paths(find_spec(env.name).entry_point)
    return source_digests(paths)


def settings_to_save(request: Request) -> dict[str, Any]:
    settings = {path: value for path, value in request.overrides.items() if not is_data(value)}
    settings = map_data(lambda value: import_path(value) if callable(value) else plain(value), settings)
    return with_tagged_settings(settings)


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
