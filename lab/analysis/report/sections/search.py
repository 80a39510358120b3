"""The report's sections on a search: its winner, its best curves, its parameters and all of its trials."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lab.analysis.charts.axes import Axis, value_label
from lab.analysis.charts.chart import WIDE, Dot, Series, line_chart, scatter_chart
from lab.analysis.curves import (
    iqm_with_interval,
    mean_with_std,
    progress_unit,
    random_line,
    return_curves,
    return_label,
)
from lab.analysis.report import markup
from lab.analysis.report.markup import Cell, Html, join, section, table, tag
from lab.analysis.report.sections.trial import band_remark
from lab.analysis.report.svg import figure, sparkline
from lab.analysis.statistics import bootstrap_interval
from lab.results.folder import Experiment, Trial, as_number
from lab.results.search_record import SearchRecord

BEST_SHOWN = 5
SPARK_POINTS = 24


def search_sections(experiment: Experiment, search: SearchRecord, ranked: Sequence[Trial]) -> Html:
    return join(
        _curves(ranked[:BEST_SHOWN]),
        _confirmation(experiment, search),
        _parameters(experiment, ranked),
        _trials(experiment, search, ranked),
    )


def _curves(best: Sequence[Trial]) -> Html | None:
    series = [Series(f"trial {trial.number}", iqm_with_interval(return_curves(trial.tables()))) for trial in best]
    title, winner = return_label(trial.mode for trial in best).capitalize(), best[0]
    random = random_line(winner.baseline, winner.spec, winner.mode)
    chart = figure(line_chart(title, progress_unit(winner.tables()), series, WIDE, random))
    return chart and section("The best trials", band_remark(len(winner.counted)), chart)


def _confirmation(experiment: Experiment, search: SearchRecord) -> Html | None:
    trials = {trial.number: trial for trial in experiment.trials}
    paths = experiment.searched_paths
    rows = [
        [
            rerun.trial,
            as_number(rerun.score),
            markup.interval(bootstrap_interval(rerun.scores)),
            len(rerun.scores),
            trials[rerun.trial].score,
            *_settings(trials[rerun.trial], paths),
        ]
        for rerun in search.confirmation
    ]
    headings = ["Trial", "Confirmed score", "95% interval", "Sessions", "Search score", *paths]
    remark = "The top of a search is partly luck, so its best trials were run again on seeds that it had not used."
    return section("Confirmation", remark, table(headings, rows)) if rows else None


def _parameters(experiment: Experiment, ranked: Sequence[Trial]) -> Html | None:
    scored = [trial for trial in ranked if not math.isnan(trial.score)]
    charts = [
        figure(scatter_chart(path, "", [_dot(trial, path, ranked[0]) for trial in scored]))
        for path in experiment.searched_paths
        if scored
    ]
    remark = "Each dot is a trial's score. The best trial is orange; hollow ones did not run to the end."
    return section("Parameters", remark, tag("div", charts, class_="charts")) if charts else None


def _dot(trial: Trial, path: str, best: Trial) -> Dot:
    value, score = trial.params.get(path), trial.score
    style = "best" if trial is best else "done" if trial.status == "done" else "stopped"
    return Dot(value, score, style, f"trial {trial.number}: {value_label(value)}, score {markup.number(score)}")


def _trials(experiment: Experiment, search: SearchRecord, ranked: Sequence[Trial]) -> Html:
    paths, best_scores = experiment.searched_paths, ranked[0].objective_scores
    curves = [mean_with_std(return_curves(trial.tables())).thinned(SPARK_POINTS) for trial in ranked]
    x = Axis.linear(np.concatenate([[0], *(curve.x for curve in curves)]), margin=0)
    y = Axis.linear(np.concatenate([curve.y for curve in curves]), margin=0)

    def row(rank: int) -> list[Any]:
        trial, curve = ranked[rank], curves[rank]
        scores = trial.objective_scores if trial.status == "done" else []
        rivals = (best_scores, scores) if experiment.minimises else (scores, best_scores)
        return [
            trial.number,
            markup.status(trial.status),
            trial.score,
            markup.interval(bootstrap_interval(scores)) if scores else None,
            markup.chance(*rivals) if rank and scores else None,
            Cell(sparkline(curve, x, y), float(curve.y.mean()) if len(curve) else None),
            *_settings(trial, paths),
        ]

    headings = ["Trial", "Status", "Score", "95% interval", "Beats the best", "Curve", *paths]
    remark = (
        f"Score is the search's objective ({search.objective}), and "
        f"{'lower' if experiment.minimises else 'higher'} is better. The interval is that of the interquartile mean "
        "of a trial's sessions, and “beats the best” is the chance that one of them scores better than one of the "
        "first row's. Click a heading to sort."
    )
    return section("Trials", remark, table(headings, map(row, range(len(ranked))), searchable=len(ranked) > 15))


def _settings(trial: Trial, paths: Sequence[str]) -> list[Cell | None]:
    return [markup.setting(trial.params[path]) if path in trial.params else None for path in paths]
