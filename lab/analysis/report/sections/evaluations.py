"""The report's sections on evaluations: the final ones' metrics and baselines, and what `eval` and `estimate` found."""

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from lab.analysis.report.markup import Html, between, join, notice, number, section, table
from lab.env.info_metrics import pool_metrics
from lab.maths.statistics import mean_interval
from lab.results.estimates import Estimate
from lab.results.evaluations import Baseline, SavedEvaluation, pool_baselines
from lab.results.folder import Experiment, Trial


def evaluation_sections(experiment: Experiment, trial: Trial) -> Html:
    sessions = {session.prepath.stem for session in trial.sessions}
    estimates = _estimates([each for each in experiment.estimates() if each.session in sessions])
    return join(_baselines(trial), _metrics(trial), _saved(experiment.evaluations()), estimates)


def _baselines(trial: Trial) -> Html | None:
    pooled = pool_baselines([each.result.baselines for each in trial.sessions])
    rows = [
        (name, each.mean, each.mean + each.difference, each.difference, between(each.low, each.high), each.over)
        for name, each in pooled.items()
    ]
    headings = ("Baseline", "Its mean return", "The policy's", "Difference", "95% interval", "Interval over")
    remark = "Each rule played the final evaluation's episodes. An interval that includes 0 shows no clear difference."
    return section("Baselines", remark, table(headings, rows)) if rows else None


def _metrics(trial: Trial) -> Html | None:
    rows = pool_metrics([session.result.metrics for session in trial.sessions if session.status == "done"]).items()
    remark = "From each episode's last info: the mean over the final evaluation or, without one, the latest training."
    return section("Metrics", remark, table(("Metric", "Mean"), rows)) if rows else None


def _saved(evaluations: list[SavedEvaluation]) -> Html | None:
    if not (rows := list(map(_evaluation_row, evaluations))):
        return None
    headings = dict.fromkeys(heading for row in rows for heading in row)
    remark = "What the eval command found, oldest first. Intervals are over episodes, unless they say otherwise."
    return section("Saved evaluations", remark, table(headings, (map(row.get, headings) for row in rows)))


def _evaluation_row(evaluation: SavedEvaluation) -> dict[str, Any]:
    asked = evaluation.conditions
    return {
        "Policy": asked.checkpoint + ", sampled" * asked.stochastic,
        "Sessions": asked.sessions[0] if len(asked.sessions) == 1 else len(asked.sessions),
        "Run's length": max(asked.frames, default=None),
        "Environment": _settings(asked.eval_env) or "as in training",
        "Episodes": len(evaluation.returns),
        "Mean return": evaluation.mean,
        "95% interval": between(*mean_interval(evaluation.returns) or (None, None)),
        **{f"Mean {key}": value for key, value in evaluation.metrics.items()},
        **{f"Lead over {name}": _lead(each) for name, each in evaluation.baselines.items()},
    }


def _settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{path}={json.dumps(value, ensure_ascii=False)}" for path, value in values.items())


def _lead(baseline: Baseline) -> str:
    return f"{number(baseline.difference)} ({between(baseline.low, baseline.high)} over {baseline.over})"


def _estimates(estimates: list[Estimate]) -> Html | None:
    if not estimates:
        return None
    headings = ("Session", "Policy", "Run's length", "Data", "Episodes", "Gamma", "Estimate", "95% interval", "Logged")
    remark = (
        "The policy's discounted return by fitted Q evaluation, beside that of the logged episodes. The interval "
        "covers the luck of those episodes and of the fit, but not actions that the data never tried."
    )
    warnings = dict.fromkeys(f"{each.session}: {warning}." for each in estimates for warning in each.warnings)
    return section("Estimated return", remark, table(headings, map(_estimate_row, estimates)), *map(notice, warnings))


def _estimate_row(found: Estimate) -> tuple[object, ...]:
    data = ", ".join(PurePath(path).name for path in found.data)
    episodes = f"{found.episodes:,} {'held out' if found.held_out else 'not held out'}"
    returns = found.estimate, between(found.low, found.high), found.logged
    return found.session, found.checkpoint, found.frames, data, episodes, f"{found.gamma:g}", *returns
