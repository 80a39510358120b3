"""What a command ends with: a few lines, or one JSON object."""

import json
import os
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import pydash

from lab.cli.output import FAILED, INTERRUPTED, Output, error_output, report_error
from lab.env.info_metrics import pool_metrics
from lab.experiment.modes.evaluating import Evaluation
from lab.experiment.modes.recording import Recording
from lab.experiment.modes.training import Result, RunInterrupted
from lab.results import layout
from lab.results.estimates import Estimate
from lab.results.evaluations import Baseline
from lab.results.saved_spec import read_saved_spec
from lab.results.session_result import SessionResult, count_statuses, findings_by_code
from lab.spec.trust import import_paths
from lab.util.formatting import format_command, format_count, format_number
from lab.util.paths import Prepath

LISTED_SESSIONS = 12
ACTIVITIES = ("environment", "acting", "updating", "logging", "saving")
# The parts of a saved spec whose code a mode imports. Resuming may import any.
FOLLOWED = {
    "eval": ("agent", "env", "eval_env", "meta.baselines"),
    "enjoy": ("agent", "env", "eval_env"),
    "estimate": ("agent",),
    "export": ("agent",),
}


def of_jobs(results: list[Any], program: str, profile: bool) -> Output:
    """Describe what `lab.run` returned."""
    several = len(results) > 1
    outputs = [_of_job(result, program, profile, several) for result in results if result is not None]
    if not several:
        return outputs[0]
    data, texts, statuses = zip(*outputs, strict=True)
    reports = list(dict.fromkeys(each.report for each in results if isinstance(each, Result) and each.report))
    texts += tuple(f"Report on them all: {_shortened(report)}" for report in reports)
    if sum(isinstance(each, RunInterrupted) for each in results) > 1:
        texts += ("To resume them all, give the same --run-id again, or the SPEC and train@latest (or search@latest).",)
    whole: dict[str, Any] = {"runs": list(data)} | ({"report": reports[-1]} if reports else {})
    if all(isinstance(each, Result | RunInterrupted) for each in results):
        whole["folder"] = os.path.commonpath([run["folder"].absolute().parent for run in data])
        whole["sessions"] = [session for run in data for session in run["sessions"]]
    return Output(whole, "\n\n".join(filter(None, texts)), max(statuses))


def _of_job(result: Any, program: str, profile: bool, several: bool) -> Output:
    match result:
        case Result():
            return _of_training(result, program, FAILED if result.failed else 0, profile, several)
        case RunInterrupted():
            return _of_training(result.result, program, INTERRUPTED, profile, several)
        case KeyboardInterrupt():
            return report_error(result)
        case Exception():  # which was reported when it happened
            return error_output(result)
        case Evaluation():
            return Output(asdict(result) | _baselines_data(result), _of_evaluation(result))
        case Estimate():
            return Output(result.model_dump(), _of_estimate(result))
        case Recording():
            return Output(asdict(result), f"Wrote {_of_episodes(result.returns)} to {result.out}")
        case Path():
            return Output({"out": result}, f"Wrote {result}")
    spec = result.to_dict()
    return Output(spec, json.dumps(spec, indent=2, ensure_ascii=False))


def _of_training(result: Result, program: str, status: int, profile: bool, several: bool) -> Output:
    listed, saved = result.sessions, read_saved_spec(Prepath.parse(result.folder))
    mode = "search" if saved.provenance.get("mode") == "search" else "train"
    unit = "steps" if (saved.data.get("dataset") or {}).get("max_step") else "frames"
    lines = []
    if mode == "search" or len(listed) > LISTED_SESSIONS:
        lines.append(f"Sessions: {count_statuses(listed)}")
        listed = result.failed[:LISTED_SESSIONS]
    lines += [_of_session(session, unit) for session in listed]
    if result.best:
        lines += _of_best(result.best)
    if mode != "search":
        lines += _of_policies(result.sessions)
    judged = [session for session in result.sessions if session.trial == (result.best["trial"] if result.best else 0)]
    lines += _of_metrics(pool_metrics([session.metrics for session in judged if session.status == "done"]))
    lines += _of_baselines(result.comparisons)
    lines += _of_findings(judged, is_search=mode == "search")
    if profile:
        lines += ["", *_of_profile(result.sessions)]
    if several and "comparison" in saved.provenance:  # the next step is one for them all
        lines = [f"{_shortened(result.folder)}:", *(lines or ["not begun"])]
    else:
        lines += ["", *_next_steps(result, saved.data, mode, program, status == INTERRUPTED)]
    data = {"folder": result.folder, "sessions": [session.model_dump() for session in result.sessions]}
    data |= _baselines_data(result)
    return Output(data | ({"best": result.best} if mode == "search" else {}), "\n".join(lines), status)


def _of_session(session: SessionResult, unit: str) -> str:
    line = f"trial {session.trial} session {session.session}: {session.status}"
    if session.findings:
        line += f" with {format_count(len(session.findings), 'finding')}"
    if session.error:
        return f"{line}: {session.error}"
    if session.frames:
        line += f", {session.frames:,} {unit} in {format_number(session.wall_t)} s ({session.engine} engine)"
    if session.eval_mean is not None:
        line += f", evaluation mean {format_number(session.eval_mean)}"
    if session.estimate is not None:
        line += f", estimate {format_number(session.estimate)}"
    return line if session.exact_resume else f"{line}; exact_resume is false, and its log says why"


def _of_policies(sessions: list[SessionResult]) -> list[str]:
    final = [session.eval_mean for session in sessions if session.eval_mean is not None]
    best = [session.best_eval_mean for session in sessions if session.best_eval_mean is not None]
    lines = [f"Evaluation mean over {len(final)} sessions: {format_number(fmean(final))}"] if len(final) > 1 else []
    if len(best) == len(final) and best != final:
        scores = f"Final policy: {format_number(fmean(final))}; best policy: {format_number(fmean(best))}"
        lines.append(f"{scores}, on the same episodes. eval takes the best, and with --checkpoint latest the final")
        if fmean(best) < fmean(final):
            lines.append("The best was chosen by its returns during training, so the final one can score higher")
    return lines


def _of_findings(sessions: list[SessionResult], is_search: bool) -> list[str]:
    if not (found := findings_by_code(sessions)):
        return []
    heading = f"What looks wrong with trial {sessions[0].trial}:" if is_search else "What looks wrong:"
    return ["", heading, *(f"  [{label}] {message}" for label, message in found)]


def _of_metrics(means: dict[str, float]) -> list[str]:
    return [f"Mean {key}: {format_number(mean)}" for key, mean in means.items()]


def _of_baselines(baselines: dict[str, Baseline]) -> list[str]:
    lines = []
    for name, each in baselines.items():
        line = f"Baseline {name}: {format_number(each.mean)}"
        line += f"; the policy's lead on the same episodes is {format_number(each.difference)}"
        if each.low is not None and each.high is not None:
            line += f" (95% interval {format_number(each.low)} to {format_number(each.high)}, over {each.over})"
        lines.append(line)
    return lines


def _baselines_data(result: Result | Evaluation) -> dict[str, Any]:
    comparisons = {name: baseline.model_dump() for name, baseline in result.comparisons.items()}
    return {"baselines": result.baselines, "comparisons": comparisons}


def _of_best(best: dict[str, Any]) -> list[str]:
    scores = {"in the search": best.get("score"), "on new seeds": best.get("confirmed_score")}
    known = ", ".join(f"{score:.6g} {where}" for where, score in scores.items() if score is not None)
    values = [f"  {path} = {json.dumps(value, ensure_ascii=False)}" for path, value in best["params"].items()]
    merit = f"which scored {known}" if known else "though no trial has a score"
    return [f"Best: trial {best['trial']}, {merit}", *values]


def _of_profile(sessions: list[SessionResult]) -> list[str]:
    seconds = dict.fromkeys(ACTIVITIES, 0.0)
    for session in sessions:
        for activity, spent in session.profile.items():
            seconds[activity] = seconds.get(activity, 0.0) + spent
    total = sum(seconds.values()) or 1.0
    rows = [f"  {activity:<12}{format_number(spent):>9} s {spent / total:7.1%}" for activity, spent in seconds.items()]
    operators = sum((Counter(session.operators) for session in sessions), Counter[str]())
    if operators:
        rows.append("Operators that fell to PyTorch within replayed steps:")
        rows += [
            f"  {format_number(spent):>9} s {spent / total:7.1%}  {name}" for name, spent in operators.most_common()
        ]
    return ["Where the sessions' time went:", *rows]


def _next_steps(result: Result, saved: dict[str, Any], mode: str, program: str, interrupted: bool) -> list[str]:
    folder = _shortened(result.folder)

    def command(action: str) -> str:
        followed = pydash.pick(saved, *FOLLOWED[action]) if action in FOLLOWED else saved
        trust = " --trust" if any(import_paths(followed)) else ""
        return f"{program} {format_command(f'{action}@{folder}')}{trust}"

    steps: dict[str, str | Path] = {"Folder": folder}
    if not interrupted and (folder / layout.REPORT).exists():
        steps["Report"] = folder / layout.REPORT
    if interrupted or (result.failed and mode != "search"):
        steps["Resume"] = command(mode)
    if not interrupted and len(result.failed) < len(result.sessions):
        playable = {"Enjoy": command("enjoy"), "Evaluate": command("eval")}
        steps |= playable if saved.get("env") else {"Estimate": command("estimate"), "Export": command("export")}
    return [f"{label + ':':<10}{step}" for label, step in steps.items()]


def _shortened(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _of_episodes(returns: list[float]) -> str:
    count = format_count(len(returns), "episode")
    return f"{count} (mean return {format_number(fmean(returns))}, standard deviation {format_number(pstdev(returns))})"


def _of_estimate(found: Estimate) -> str:
    episodes = format_count(found.episodes, "held-out episode" if found.held_out else "episode")
    estimate, low, high, logged = map(format_number, (found.estimate, found.low, found.high, found.logged))
    return (
        f"The {_policy_name(found.checkpoint)} policy of {found.session}, by {episodes}, "
        f"discounted by {found.gamma:g}\n"
        f"Estimated return: {estimate} (95% interval {low} to {high})\n"
        f"Logged return:    {logged}"
    )


def _policy_name(checkpoint: str) -> str:
    return f"frame {checkpoint}" if checkpoint.isdecimal() else checkpoint


def _of_evaluation(evaluation: Evaluation) -> str:
    assert evaluation.folder is not None  # no command takes a function
    which = _policy_name(evaluation.checkpoint)
    changes = [f"{path}={json.dumps(value, ensure_ascii=False)}" for path, value in evaluation.eval_env.items()]
    lines = [
        f"The {which} policy of {_shortened(evaluation.folder)}" + (f", with {', '.join(changes)}" if changes else "")
    ]
    for each in evaluation.sessions:
        lines.append(f"trial {each['trial']} session {each['session']}: {_of_episodes(each['returns'])}")
    if len(evaluation.sessions) > 1:
        lines.append(f"All: {_of_episodes(evaluation.returns)}")
    lines += [*_of_metrics(evaluation.metrics), *_of_baselines(evaluation.comparisons)]
    if evaluation.video:
        lines.append(f"Video: {_shortened(evaluation.video)}")
    return "\n".join(lines)
