"""A session as an executor's task: its process is set up, and whatever happens ends in a result."""

import logging
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from lab.analysis.baseline import random_baseline
from lab.analysis.findings import Evidence, find
from lab.experiment.analysing import analyse
from lab.experiment.session.estimating import final_estimate, wants_estimate
from lab.experiment.session.logs import DETAIL, logging_to_file
from lab.experiment.session.plan import Interrupted, SessionPlan
from lab.experiment.session.runner import SessionRunner
from lab.experiment.session.stages import OpenStages
from lab.experiment.session.tracking import Tracking
from lab.results import layout
from lab.results.session_result import SessionResult
from lab.results.tables import read_table
from lab.runtime.checkpoint import read_state
from lab.runtime.executors import open_executor
from lab.runtime.executors.base import Link
from lab.runtime.stage import StageContext
from lab.runtime.stopwatch import Stopwatch
from lab.util.devices import release_gpu_memory
from lab.util.errors import LabError
from lab.util.machine import limit_threads
from lab.util.mode import lab_mode
from lab.util.seeding import preserved_global_random, seed_everything
from lab.util.tracebacks import own_frames

log = logging.getLogger(__name__)


def run_session(arguments: dict[str, Any], link: Link) -> SessionResult:
    """Run `arguments["plan"]`; `arguments["in_worker"]` tells whether this process is there only for sessions."""
    plan: SessionPlan = arguments["plan"]
    plan = replace(plan, prepath=replace(plan.prepath, folder=link.folder or plan.prepath.folder))
    if link.gpu is not None:
        plan = replace(plan, device_slot=link.gpu)
    result = plan.blank_result()
    tracking = Tracking(plan.spec.meta.all_trackers, plan.prepath, home=arguments["plan"].prepath)
    if earlier := SessionResult.read(plan.prepath):
        result.pauses, result.frames = earlier.pauses, earlier.frames
    layout.make_subfolders(plan.prepath.folder)

    forward_to = link if arguments["in_worker"] else None
    with logging_to_file(plan.prepath, plan.debug or plan.verbose, forward_to), preserved_global_random():
        try:
            _train(plan, result, link, tracking)
            if env := plan.spec.evaluation_env:
                result.random_baseline = random_baseline(env, plan.prepath.folder)
            if result.status == "running":
                result.estimate = final_estimate(plan, result.frames, link) if wants_estimate(plan.spec) else None
                result.findings = _findings(plan, result)
            result.write(plan.prepath)
            if result.status == "running":
                # Marked as done only afterwards, so that a kill in between leaves no finished session without graphs.
                analyse(plan.prepath, brief=plan.mode == "search")
                result.status = "done"
                result.write(plan.prepath)
        except (Interrupted, KeyboardInterrupt):
            result.status = "interrupted"
            record_ending(plan, result)
        except (Exception, SystemExit) as error:
            log.log(DETAIL, "the whole traceback:", exc_info=True)
            record_failure(plan, result, cause_of(error), own_frames(error))
        tracking.finish(result)
        log.log(DETAIL, "%s after %d frames; evaluation mean %s", result.status, result.frames, result.eval_mean)
    release_gpu_memory()  # this process may go on to other work
    link.saved()
    return result


def _train(plan: SessionPlan, result: SessionResult, link: Link, tracking: Tracking) -> None:
    meta, stopwatch = plan.spec.meta, Stopwatch()
    executor = plan.spec.executor(plan.options) if plan.spec.agent.distributes_episodes else "local"
    context = StageContext(
        seed=plan.seed,
        engine=meta.engine,
        threads=meta.threads,
        device_slot=plan.device_slot,
        debug=plan.debug,
        options=plan.options,
        prepath=plan.prepath,
        workers=plan.workers,
        open_executor=partial(open_executor, executor, plan.workers, plan.options.ray_address),
        stopwatch=stopwatch,
    )
    with lab_mode(plan.mode):
        limit_threads(meta.threads)
        seed_everything(plan.seed)
        log.log(DETAIL, "starting with seed %d", plan.seed)
        with closing(OpenStages(plan.spec, context)) as stages:
            SessionRunner(plan, stages, result, link, stopwatch, tracking).run()


def _findings(plan: SessionPlan, result: SessionResult) -> list[dict[str, str]]:
    spec, table = plan.spec, read_table(layout.table(plan.prepath, "train"))
    online = spec.agent.learns_online
    units = read_state(layout.policy(plan.prepath, "latest")).get("rewards", {}) if online else {}
    found = find(Evidence(result, spec.to_dict(), table, online, units.get("scale", 1.0)))
    for finding in found:
        log.log(DETAIL, "%s: %s", finding["code"], finding["message"])
    return found


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, LabError) else f"{type(error).__name__}: {error}"


def record_failure(plan: SessionPlan, result: SessionResult, cause: str, frames: str = "") -> None:
    result.status = "failed"
    result.error = cause if "at frame" in cause.lower() else f"{cause} (at frame {result.frames})"
    log.error("%s failed: %s%s", plan.prepath.stem, result.error, frames)
    record_ending(plan, result)


def record_ending(plan: SessionPlan, result: SessionResult) -> None:
    """Store how the session ended. One that was done, and whose extension never got going, keeps its scores."""
    with suppress(OSError, LabError):  # the disk may be what failed; the caller still gets the result
        stored = SessionResult.read(plan.prepath)
        if stored is None or stored.status != "done":
            result.write(plan.prepath)
