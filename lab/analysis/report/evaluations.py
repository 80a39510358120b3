"""The report's sections on evaluations: the final ones' metrics and baselines, and what `eval` has found since."""

import json
from collections.abc import Mapping
from typing import Any

from lab.analysis.report.estimates import estimates_section
from lab.analysis.report.markup import BLANK, Html, join, number, section, table
from lab.env.info_metrics import pool_metrics
from lab.maths.statistics import mean_interval
from lab.results.evaluations import Baseline, SavedEvaluation, pool_baselines
from lab.results.folder import Experiment, Trial


def evaluation_sections(experiment: Experiment, trial: Trial) -> Html:
    sessions = {session.prepath.stem for session in trial.sessions}
    estimates = estimates_section([each for each in experiment.estimates() if each.session in sessions])
    return join(_baselines(trial), _metrics(trial), _saved(experiment.evaluations()), estimates)


def _baselines(trial: Trial) -> Html | None:
    pooled = pool_baselines([each.result.baselines for each in trial.sessions])
    rows = [
        (name, each.mean, each.mean + each.difference, each.difference, _range(each.low, each.high), each.over)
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
    rows = list(map(_row, evaluations))
    headings = dict.fromkeys(heading for row in rows for heading in row)
    remark = "What the eval command found, oldest first. Intervals are over episodes, unless they say otherwise."
    return (
        section("Saved evaluations", remark, table(headings, (map(row.get, headings) for row in rows)))
        if rows
        else None
    )


def _row(evaluation: SavedEvaluation) -> dict[str, Any]:
    asked = evaluation.conditions
    return {
        "Policy": asked.checkpoint + ", sampled" * asked.stochastic,
        "Sessions": asked.sessions[0] if len(asked.sessions) == 1 else len(asked.sessions),
        "Run's length": max(asked.frames, default=None),
        "Environment": _settings(asked.eval_env) or "as in training",
        "Episodes": len(evaluation.returns),
        "Mean return": evaluation.mean,
        "95% interval": _range(*mean_interval(evaluation.returns) or (None, None)),
        **{f"Mean {key}": value for key, value in evaluation.metrics.items()},
        **{f"Lead over {name}": _lead(each) for name, each in evaluation.baselines.items()},
    }


def _settings(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{path}={json.dumps(value, ensure_ascii=False)}" for path, value in values.items())


def _lead(baseline: Baseline) -> str:
    return f"{number(baseline.difference)} ({_range(baseline.low, baseline.high)} over {baseline.over})"


def _range(low: float | None, high: float | None) -> str:
    return BLANK if low is None else f"{number(low)} to {number(high)}"
