"""The report's sections on one trial: its curves, its sessions, each stage's table and their pictures."""

import base64
from typing import Any

import numpy as np

from lab.analysis.charts.chart import WIDE, Series, line_chart
from lab.analysis.curves import Curve, iqm_with_interval, progress_unit, random_line, return_curves, suitable_window
from lab.analysis.metrics import measure_session
from lab.analysis.report import markup
from lab.analysis.report.markup import TOO_FEW, Html, join, section, table, tag
from lab.analysis.report.sections import diagnosis, glossary
from lab.analysis.report.svg import figure
from lab.analysis.statistics import MIN_SESSIONS
from lab.results import layout
from lab.results.folder import MODES, Session, Trial, is_number
from lab.results.tables import AXES, RETURN, read_sample
from lab.util.dicts import lookup
from lab.util.formatting import format_count

NOT_CHARTED = {*AXES, "t", "epi", "wall_t", "total_reward_ma"}  # counters, and what is derived from a charted column
POINTS = 100
MAX_FAINT = 10
PICTURED_SESSIONS = 2
_FAIR_SAMPLE = 10  # sessions, with which a 95% bootstrap interval holds the centre about as often as it claims


def trial_sections(trial: Trial, is_winner: bool) -> Html:
    of = f" of trial {trial.number}" if is_winner else ""
    stages = sorted({stage for session in trial.sessions for stage in session.stages} - set(MODES))
    return join(
        None if is_winner else _returns(trial),
        _sessions(trial, f"Sessions{of}"),
        diagnosis.actions(trial, of),
        diagnosis.video(trial, of),
        _stage(f"Training{of}", trial, "train"),
        [_stage(f"Stage “{stage}”{of}", trial, stage) for stage in stages],
        _pictures(trial, f"Pictures{of}"),
    )


def band_remark(sessions: int) -> str:
    if sessions >= MIN_SESSIONS:
        caveat = f" From only {sessions} sessions, such intervals are too narrow." if sessions < _FAIR_SAMPLE else ""
        return f"A line is the interquartile mean over sessions, and its band a 95% bootstrap interval.{caveat}"
    line = "one session" if sessions == 1 else f"the mean of {format_count(sessions, 'session')}"
    return f"A line is {line}: {TOO_FEW}."


def _returns(trial: Trial) -> Html:
    charts = []
    for mode, title in (("train", "Return in training"), ("eval", "Return in evaluation")):
        if mode not in ("train", trial.mode):
            continue  # a final evaluation alone is no curve; it is in the table of sessions
        tables = trial.tables(mode)
        logged = return_curves(tables)
        window = suitable_window(logged)
        curves = [curve.smoothed(window).thinned(POINTS) for curve in logged]
        series = [Series(format_count(len(curves), "session"), iqm_with_interval(curves))]
        explanation = glossary.RETURNS[mode] + (f" Averaged over {window} rows of the log." if window > 1 else "")
        if len(curves) == 1 and window > 1:
            series.append(Series("as logged", logged[0].thinned(POINTS), faint=True))
            explanation += " The grey line is as logged."
        elif 1 < len(curves) <= MAX_FAINT:
            names = (f"session {session.prepath.session}" for session in trial.counted)
            series += [Series(name, curve, faint=True) for name, curve in zip(names, curves, strict=True)]
        random = random_line(trial.baseline, trial.spec, mode)
        charts.append(figure(line_chart(title, progress_unit(tables), series, WIDE, random), explanation))
    if not any(charts):
        return section("Learning curve", "No return has been logged.")
    faint = " Grey lines are single sessions." if 1 < len(trial.counted) <= MAX_FAINT else ""
    return section("Learning curve", band_remark(len(trial.counted)) + faint, charts)


def _sessions(trial: Trial, title: str) -> Html | None:
    unit = progress_unit(trial.tables("train")).capitalize()
    rows = [_session_row(session, unit) for session in trial.sessions]
    remark = glossary.SESSIONS
    if inexact := [str(each.prepath.session) for each in trial.sessions if each.result.exact_resume is False]:
        remark += f" Resumed, but not exactly: session {', '.join(inexact)}."
    return section(title, remark, table(rows[0], (row.values() for row in rows))) if rows else None


def _session_row(session: Session, unit: str) -> dict[str, Any]:
    scalars = measure_session(session).scalar
    return {
        "Session": session.prepath.session,
        "Status": _status(session),
        "Score": session.score,
        "Best policy": session.result.best_eval_mean,
        "Strength": scalars["strength"],
        "Stability": scalars["stability"],
        unit: session.frames,
        "Seconds": session.result.wall_t,
        "Time spent on": _profile(session.result.profile),
        "Engine": session.result.engine,
        "Seed": session.result.seed,
    }


def _status(session: Session) -> markup.Cell:
    found = session.result.findings
    return markup.status(f"{session.status}, {format_count(len(found), 'finding')}" if found else session.status)


def _profile(profile: dict[str, Any]) -> str | None:
    seconds = {activity: spent for activity, spent in profile.items() if is_number(spent) and spent > 0}
    largest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:2]  # more would not fit the page
    return ", ".join(f"{activity} {seconds[activity] / sum(seconds.values()):.0%}" for activity in largest) or None


def _lengths(trial: Trial) -> Html | None:
    tables = (read_sample(layout.episodes(session.prepath)) for session in trial.counted)
    curves = [Curve.through(each["frame"], each["length"]) for each in tables]
    series = [Series("episode length", iqm_with_interval(curves, POINTS // 2))]
    return figure(line_chart("episode length", "frames", series), glossary.LENGTHS)


def _stage(title: str, trial: Trial, stage: str) -> Html | None:
    """Chart each column that changes, and state those that do not."""
    tables, is_main = trial.tables(stage), stage == "train"
    explanations = dict.fromkeys(lookup(trial.spec, "env.info_metrics") or (), glossary.INFO_METRIC) | glossary.CHARTS
    skipped = NOT_CHARTED | {RETURN} if is_main else NOT_CHARTED
    unit = progress_unit(tables)
    if unit == "frames" and not is_main:
        unit = "progress"  # its `frame` column may count episodes or generations
    charts = [lengths] if is_main and (lengths := _lengths(trial)) else []
    constants = []
    for column in dict.fromkeys(name for each in tables for name in each.columns if name not in skipped):
        curves = [Curve(*each.points(column)) for each in tables]
        values = np.unique(np.concatenate([curve.y for curve in curves]))
        if len(values) == 1:
            constants.append(f"{column} = {markup.number(float(values[0]))}")
        elif len(values):
            series = [Series(column, iqm_with_interval(curves, POINTS // 2))]
            charts.append(join(figure(line_chart(column, unit, series), explanations.get(column, glossary.OTHER))))
    remark = f"Throughout: {', '.join(constants)}." if constants else ""
    return section(title, remark, tag("div", charts, class_="charts")) if charts or constants else None


def _pictures(trial: Trial, title: str) -> Html | None:
    figures = []
    for session in trial.counted[:PICTURED_SESSIONS]:
        for name, path in session.pictures().items():
            caption = f"{name.replace('_', ' ')} (session {session.prepath.session})"
            image = tag("img", src=f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}", alt=caption)
            figures.append(tag("figure", tag("figcaption", caption), image))
    return section(title, "", figures) if figures else None
