"""Carrying out each mode, and saying what came of it."""

import json
import logging
from argparse import Namespace
from dataclasses import asdict, replace

from lab.cli import summaries
from lab.cli.jobs import Job
from lab.cli.output import FAILED, INTERRUPTED, REPORTED, Outcome, report_error
from lab.cli.progress import show_progress
from lab.experiment.modes import checking, playback, recording
from lab.experiment.modes.training import RunInterrupted, run_experiment
from lab.experiment.request import DEFAULT_EPISODES, Options
from lab.experiment.runs import LATEST

log = logging.getLogger(__name__)

TRAINING_MODES = ("train", "search", "dev")


def run_jobs(jobs: list[Job], arguments: Namespace, program: str) -> Outcome:
    """Run the jobs in turn. One that fails does not stop the others; an interruption does."""
    if len(jobs) == 1:
        return _run_job(jobs[0], arguments, program)
    for mode, request in jobs:  # a slip in the last spec should not wait for the first to finish
        if mode.name in TRAINING_MODES and mode.run is None:
            spec = checking.validated(request)
            if spec.agent.warm_start is None:  # the run that it starts from may be an earlier job's
                checking.refuse_bad_input(spec, mode.name, request)
    outcomes: list[Outcome] = []
    for number, job in enumerate(jobs, 1):
        log.info("job %d of %d: %s %s", number, len(jobs), job.mode.name, job.request.raw and job.request.raw.name)
        try:
            outcomes.append(_run_job(job, arguments, program))
        except REPORTED as error:
            outcomes.append(report_error(error))
        if outcomes[-1].status == INTERRUPTED:
            break
    data, texts, statuses = zip(*outcomes, strict=True)
    return Outcome({"runs": list(data)}, "\n\n".join(filter(None, texts)), max(statuses))


def _run_job(job: Job, arguments: Namespace, program: str) -> Outcome:
    if job.mode.name == "check":
        spec = checking.check(job.request, arguments.data_dir).to_dict()
        return Outcome(spec, json.dumps(spec, indent=2, ensure_ascii=False))
    if job.mode.name in TRAINING_MODES:
        return _train(job, arguments, program)
    return _play(job, arguments)


def _train(job: Job, arguments: Namespace, program: str) -> Outcome:
    options = Options(
        arguments.data_dir,
        arguments.workers,
        render=bool(arguments.render),
        cuda_offset=arguments.cuda_offset,
        ray_address=arguments.ray_address,
    )
    try:
        with show_progress(quiet=arguments.log_level not in (None, "DEBUG", "INFO")) as progress:
            result = run_experiment(job.mode.name, job.request, replace(options, progress=progress), job.mode.run)
        status = FAILED if result.failed else 0
    except RunInterrupted as interruption:
        result, status = interruption.result, INTERRUPTED
    data = {"folder": result.folder, "sessions": [session.model_dump() for session in result.sessions]}
    if job.mode.name == "search":
        data["best"] = result.best
    text = summaries.of_training(result, job.mode.name, program, status == INTERRUPTED, arguments.profile)
    return Outcome(data, text, status)


def _play(job: Job, arguments: Namespace) -> Outcome:
    mode, run = job.mode.name, job.mode.run or LATEST
    where = (run, job.request, arguments.data_dir, arguments.checkpoint)
    if mode == "export":
        path = playback.export(playback.find_sessions(*where)[0], arguments.out)
        return Outcome({"out": path}, f"Wrote {path}")
    episodes = arguments.episodes or DEFAULT_EPISODES[mode]
    if mode == "record":
        recorded = recording.record(*where, episodes, arguments.out, bool(arguments.force))
        return Outcome(asdict(recorded), f"Wrote {summaries.of_episodes(recorded.returns)} to {recorded.out}")
    sessions = playback.find_sessions(*where)
    if mode == "eval":
        evaluation = playback.evaluate(sessions, episodes)
    else:
        evaluation = playback.enjoy(sessions[0], episodes, arguments.out, render=arguments.render is not False)
    return Outcome(asdict(evaluation), summaries.of_evaluation(evaluation))
