"""Finding out, before anything is written, whether a spec can run."""

import logging
import math
import multiprocessing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from lab.env.checking.diagnosis import old_api_advice
from lab.env.evaluation.held_out import require_spaces, spaces_of
from lab.env.tasks.registry import registered_only_here
from lab.experiment.baselines import check_baselines
from lab.experiment.datasets import with_settled_data
from lab.experiment.modes.cautions import cautions
from lab.experiment.modes.probing import probed, with_verdict
from lab.experiment.request import Request
from lab.experiment.schema import Spec
from lab.experiment.search.run import check_search
from lab.experiment.session.stages import open_stages
from lab.experiment.session.task import cause_of
from lab.experiment.units import with_sources_units
from lab.experiment.warm_starts import with_own_source, with_pinned_source
from lab.runtime.options import Options
from lab.runtime.stage import StageContext
from lab.spec.trust import import_paths
from lab.spec.validation import validate
from lab.util.errors import InputError, naming
from lab.util.imports import importable_elsewhere, require_extra
from lab.util.mode import lab_mode
from lab.util.seeding import preserved_global_random
from lab.util.tracebacks import showing_own_frames

log = logging.getLogger(__name__)

MOST_SNAPSHOTS = 10_000  # of each session


@showing_own_frames()
def validated(request: Request) -> Spec:
    if request.raw is None:
        raise InputError("there is no spec to run: give one, or a run to resume")
    return validate(Spec, request.raw.data, request.raw.source)


def runnable(request: Request, data_dir: str | Path) -> Spec:
    """Return the spec of a new run, with all settled that depends on the world outside it."""
    return probed(_pinned(request, data_dir))


def _pinned(request: Request, data_dir: str | Path) -> Spec:
    """Return the validated spec, with its data and the run that it starts from pinned: `latest` will not stay so."""
    spec = with_sources_units(with_pinned_source(validated(request), request, data_dir))
    return with_settled_data(spec, bool(request.raw and request.raw.from_slm_lab))


def check(request: Request, options: Options) -> Spec:
    """Validate the spec and its search block, build its agent, play its environment, and return it resolved."""
    spec = _pinned(request, options.data_dir)
    if spec.search:
        check_search(spec, strict=not (request.raw and request.raw.from_slm_lab))
    _dry_run(spec, request, strict=True)
    return with_verdict(spec).resolved()


def refuse_bad_input(spec: Spec, mode: str, request: Request) -> None:
    """Raise the InputErrors that `check` would. Any other error is left for the sessions to log."""
    if mode == "search":
        check_search(spec, strict=True)
    _dry_run(spec, request, strict=False, debug=mode == "dev")


@showing_own_frames()
def _dry_run(spec: Spec, request: Request, strict: bool, debug: bool = False) -> None:
    """Build the stages and close them. Unless `strict`, only an InputError is raised."""
    for caution in cautions(spec):
        log.warning("%s: %s", spec.name, caution)
    meta = spec.meta
    with naming("meta.trackers"):
        for tracker in meta.all_trackers:
            tracker.load()
    context = StageContext(meta.seed or 0, meta.engine, meta.threads, device_slot=None, debug=debug, dry_run=True)
    try:
        with lab_mode("check"), preserved_global_random(), open_stages(with_own_source(spec), context) as stages:
            for stage in stages:
                stage.begin()
        with lab_mode("check"), preserved_global_random():  # afterwards, in case it cannot be open twice
            _check_evaluation(spec)
    except Exception as error:
        log.debug("while building %s", spec.name, exc_info=True)
        advice = old_api_advice(error)
        if isinstance(error, InputError):
            raise InputError(f"{request.raw.source if request.raw else spec.name}: {error}{advice}") from error
        if strict:
            raise InputError(f"{spec.name} cannot be built: {cause_of(error)}{advice}") from error


def _check_evaluation(spec: Spec) -> None:
    meta, env = spec.meta, spec.evaluation_env
    if spec.env and env and spec.eval_env:
        require_spaces(env, *spaces_of(spec.env))
    if meta.baselines:
        if env is None or not meta.final_eval_episodes:
            raise InputError("meta.baselines play the final evaluation, which needs an env and final_eval_episodes")
        check_baselines(meta.baselines, env)
    if meta.snapshot_frequency and spec.budget // meta.snapshot_frequency > MOST_SNAPSHOTS:
        raise InputError(
            f"meta.snapshot_frequency: a session keeps at most {MOST_SNAPSHOTS:,} policies, so it should be "
            f"at least {math.ceil(spec.budget / MOST_SNAPSHOTS)} (found {meta.snapshot_frequency})"
        )


def with_possible_workers(spec: Spec, options: Options) -> Options:
    """Keep sessions in this process if they need something that only this process has."""
    on_ray = spec.executor(options) == "ray"
    if on_ray and not find_spec("ray"):  # not imported here: it has settings to be made first
        require_extra("ray", "ray")
    local = [path for path in import_paths(spec.to_dict()) if not importable_elsewhere(path)]
    names = (env.name for env in (spec.env, spec.evaluation_env) if env)
    local += [name for name in names if isinstance(name, str) and registered_only_here(name)]
    if not local:
        may_have_children = not multiprocessing.current_process().daemon  # a multiprocessing.Pool's worker may not
        return options if may_have_children else replace(options, workers=1)
    if (options.workers or 1) > 1 or on_ray:
        raise InputError(
            f"{local[0]} is defined only in this process, so workers cannot find it: "
            "use workers=1, or put it in a module and name it as module:Name"
        )
    return replace(options, workers=1)
