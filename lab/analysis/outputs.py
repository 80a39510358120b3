"""The metrics, tables and graphs that a session, a trial and an experiment write, under SLM Lab's names."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lab.analysis.charts.chart import COLOURS, MEDIUM, Dot, Series, line_chart, scatter_chart
from lab.analysis.charts.png import save_png
from lab.analysis.curves import Curve, mean_with_std, progress_axis, return_curves, return_label, suitable_window
from lab.analysis.metrics import TRIAL_SCALARS, measure_session, measure_trial
from lab.results import layout
from lab.results.folder import MODES, Experiment, Session, Trial, descending
from lab.results.tables import AXES, Table, write_table
from lab.util.files import to_strict_json, write
from lab.util.paths import Prepath

DIAGNOSTICS = ("loss", "explore_var", "entropy")
GRID_METRICS = ("score", "strength", "sample_efficiency", "stability", "consistency")


def analyse_session(prepath: Prepath, brief: bool = False) -> None:
    """Write a session's metrics and graphs. `brief`, for a search, draws its returns and nothing else."""
    session = Session.read(prepath)
    main_mode = session.mode
    for mode in MODES:
        table = session.table(mode)
        if not len(table):
            continue
        metrics = measure_session(session, table)
        _write_json(layout.session_metrics(prepath, mode), metrics._asdict())
        _write_json(layout.session_scalars(prepath, mode), metrics.scalar)
        if mode == main_mode or (mode == "train" and not brief):
            _draw_returns(prepath, f"session_graph_{mode}", {mode: [table]}, [mode], brief)
        for column in DIAGNOSTICS if mode == "train" and not brief else ():
            path = layout.graph(prepath, f"session_graph_{mode}_{column}_vs_{table.axis}")
            _draw_curves(path, f"{prepath.stem}: {column}", table.axis, [Series(column, Curve(*table.points(column)))])


def analyse_trial(prepath: Prepath, brief: bool = False) -> dict[str, float | None]:
    """Write a trial's metrics and its mean curve, and return its scalars (None where undefined)."""
    trial = Trial.read(prepath)
    metrics = measure_trial(trial)
    _write_json(layout.trial_metrics(prepath), metrics._asdict())
    for path in layout.with_top_copy(layout.trial_scalars(prepath)):
        _write_json(path, metrics.scalar)
    mode = trial.mode
    _draw_returns(prepath, "trial_graph", {"mean": trial.tables(mode)}, [mode], brief)
    return to_strict_json(metrics.scalar)


def analyse_experiment(prepath: Prepath) -> Path:
    """Write a search's table and graphs, and any experiment's report. Return the report's path."""
    from lab.analysis.report import write_report  # workers never need it

    experiment = Experiment.read(prepath.folder)
    if experiment.search:
        rows = [_trial_row(trial) for trial in experiment.ranked()]
        if not experiment.minimises:  # SLM Lab's order, which takes it that more is better
            rows.sort(key=lambda row: descending(row["strength"]))
        _write_experiment_tables(experiment, rows)
        _draw_experiment(experiment, rows)
    del experiment  # the report reads its own, and a large search should not be held twice
    return write_report([prepath.folder])


def _trial_row(trial: Trial) -> dict[str, Any]:
    scalars = measure_trial(trial).scalar
    return {"trial": trial.number, **trial.params, **scalars, "score": trial.score, "status": trial.status}


def _write_experiment_tables(experiment: Experiment, rows: Sequence[dict[str, Any]]) -> None:
    prepath = experiment.prepath
    columns = ["trial", *experiment.searched_paths, *TRIAL_SCALARS, "score", "status"]
    for path in layout.with_top_copy(layout.experiment_table(prepath)):
        write_table(path, columns, rows)
    by_trial = {str(row["trial"]): row for row in sorted(rows, key=lambda row: row["trial"])}
    _write_json(layout.trial_data(prepath), by_trial)


def _draw_experiment(experiment: Experiment, rows: Sequence[dict[str, Any]]) -> None:
    best = experiment.ranked()[: len(COLOURS)]
    groups = {f"trial {trial.number}": trial.tables() for trial in best}
    _draw_returns(experiment.prepath, "multi_trial_graph", groups, [trial.mode for trial in best], brief=False)
    if paths := experiment.searched_paths:
        grid = [
            [scatter_chart(metric, path, [Dot(row.get(path), row[metric]) for row in rows]) for path in paths]
            for metric in GRID_METRICS
        ]
        save_png(layout.graph(experiment.prepath, "experiment_graph"), grid)


def _draw_returns(prepath: Prepath, kind: str, groups: dict[str, list[Table]], modes: list[str], brief: bool) -> None:
    """Draw each group's mean return and, unless `brief`, that of the moving averages."""
    axis = progress_axis(table for tables in groups.values() for table in tables)
    band = ", mean ± std" if any(len(tables) > 1 for tables in groups.values()) else ""
    for smooth in (False,) if brief else (False, True):
        path = layout.graph(prepath, f"{kind}_mean_returns{'_ma' if smooth else ''}_vs_{axis}s")
        title = f"{prepath.stem}: {'moving average of ' if smooth else ''}{return_label(modes)}{band}"
        _draw_curves(path, title, axis, [Series(name, _mean_return(tables, smooth)) for name, tables in groups.items()])


def _draw_curves(path: Path, title: str, axis: str, series: Sequence[Series]) -> None:
    if chart := line_chart(title, AXES[axis], series, MEDIUM):
        save_png(path, [[chart]])


def _mean_return(tables: Sequence[Table], smooth: bool) -> Curve:
    curves = return_curves(tables)
    return mean_with_std([curve.smoothed(suitable_window(curves)) for curve in curves] if smooth else curves)


def _write_json(path: Path, data: Any) -> None:
    write(path, f"{json.dumps(to_strict_json(data), allow_nan=False)}\n".encode())
