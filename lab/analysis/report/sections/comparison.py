"""The report's sections on several experiments. However many they are, a chart or a grid has only the best methods."""

import math
from collections import Counter
from collections.abc import Sequence

from lab.analysis.charts.chart import WIDE, Series, line_chart
from lab.analysis.comparison.methods import differing_keys, method_settings
from lab.analysis.comparison.pooling import Pool
from lab.analysis.comparison.scores import ALL, MAX_SHOWN, Improvement, Plot, Score, Scores
from lab.analysis.report import markup
from lab.analysis.report.markup import Html, join, section, table, tag
from lab.analysis.report.sections.overview import describe, experiment_sections
from lab.analysis.report.sections.trial import band_remark
from lab.analysis.report.svg import figure
from lab.analysis.statistics import Interval, interquartile_mean
from lab.results.folder import descending
from lab.util.dicts import lookup

MAX_EMBEDDED = 12  # experiments whose own reports are part of the page
MAX_NOTICES = 10
LONG = 20  # rows from which a table can be filtered


def comparison_sections(scores: Scores) -> Html:
    return join(
        _notices(scores.notices),
        _findings(scores.pools),
        _scores(scores),
        _aggregate(scores) if len(scores.by_env) > 1 and scores.scales else None,
        [_environment(scores, env, pools) for env, pools in scores.by_env.items()],
        _differences(scores),
        _experiments(scores),
    )


def _notices(notices: Sequence[str]) -> Html:
    shown = [markup.notice(f"Note: {notice}.") for notice in notices]
    more = shown[MAX_NOTICES:]
    return join(shown[:MAX_NOTICES], tag("details", tag("summary", f"{len(more)} more"), more) if more else None)


def _findings(pools: Sequence[Pool]) -> Html | None:
    entries = []
    for pool in pools:
        if counts := Counter(finding["code"] for session in pool.sessions for finding in session.result.findings):
            found = ", ".join(f"{code} in {count} of {len(pool.sessions)}" for code, count in counts.items())
            entries.append(tag("li", f"{pool.method} on {pool.env}: {found} sessions."))
    if not entries:
        return None
    more = f" There are {len(entries) - MAX_NOTICES} more." if len(entries) > MAX_NOTICES else ""
    remark = tag("p", f"Each experiment's own report says what to try.{more}")
    return tag("section", tag("h2", "Findings"), tag("ul", entries[:MAX_NOTICES]), remark, class_="findings")


def _scores(scores: Scores) -> Html:
    ranked = sorted((row for row in scores.rows if row.env != ALL), key=lambda row: (row.env, descending(row.score)))
    rows = [[row.method, row.env, row.score, _interval(row), row.sessions] for row in ranked]
    remark = (
        "Score is the interquartile mean of the sessions' final returns. Runs that differ only in their seeds are "
        "pooled. A search stands for its best trial, scored on its confirmation runs if it had any."
    )
    headings = ["Method", "Environment", "Score", "95% interval", "Sessions"]
    return section("Scores", remark, table(headings, rows, searchable=len(rows) > LONG))


def _aggregate(scores: Scores) -> Html:
    envs = list(scores.by_env) if len(scores.by_env) <= MAX_SHOWN else []
    shares = {(row.method, row.env): row.normalised for row in scores.rows}
    rows = [
        [
            row.method,
            row.score,
            _interval(row),
            markup.Cell(f"{(count := len(scores.aggregated(row.method)))} of {len(scores.by_env)}", count),
            *(shares.get((row.method, env)) for env in envs),
        ]
        for row in scores.aggregates
    ]
    chances = [[pair.method, pair.over, pair.probability, _interval(pair)] for pair in scores.improvements]
    return section(
        "Normalised scores",
        f"{scores.rule} The aggregate is the interquartile mean over all of a method's sessions.",
        table(["Method", "Aggregate", "95% interval", "Environments", *envs], rows, searchable=len(rows) > LONG),
        _chart(scores.aggregate_curves()),
        _chart(scores.profiles(), "Performance profile: the share of sessions above a score"),
        table(["A session of", "Beats one of", "With probability", "95% interval"], chances[:LONG])
        if chances
        else None,
    )


def _environment(scores: Scores, env: str, pools: Sequence[Pool]) -> Html:
    best = sorted(pools, key=lambda pool: descending(interquartile_mean(pool.scores)))[:MAX_SHOWN]
    best.sort(key=lambda pool: pool.method)
    remark = band_remark(max(len(pool.sessions) for pool in best)) + _of_many(len(pools))
    return section(env, remark, *map(_chart, scores.learning_curves(best)), _chances(best) if len(best) > 1 else None)


def _chart(plot: Plot, title: str = "") -> Html | None:
    series = [Series(*each) for each in plot.curves.items()]
    return figure(line_chart(title or plot.y_label.capitalize(), plot.x_label, series, WIDE, plot.random))


def _chances(pools: Sequence[Pool]) -> Html:
    def beats(ours: Pool, theirs: Pool) -> markup.Cell | None:
        return None if ours is theirs else markup.chance(ours.scores, theirs.scores)

    rows = [[ours.method, *(beats(ours, theirs) for theirs in pools)] for ours in pools]
    return table(["Chance that a session of", *(f"beats one of {pool.method}" for pool in pools)], rows)


def _differences(scores: Scores) -> Html | None:
    firsts = [scores.by_method[method][0].runs[0].spec for method in scores.shown]
    settings = method_settings(firsts, scores.by)
    rows = [
        [path, *(markup.setting(each[path]) if path in each else None for each in settings)]
        for path in differing_keys(settings)
    ]
    remark = f"Each as in its first environment.{_of_many(len(scores.by_method))}"
    return section("How the methods differ", remark, table(["Key", *scores.shown], rows)) if rows else None


def _experiments(scores: Scores) -> Html:
    rows = [
        [
            run.experiment.prepath.name,
            str(lookup(run.spec, "agent.algorithm.name")),
            run.env,
            markup.status(run.trial.status),
            interquartile_mean(run.trial.scores),
            len(run.trial.scores),
            run.method,
            run.experiment.prepath.folder.resolve().name,
        ]
        for run in scores.runs
    ]
    headings = ["Experiment", "Algorithm", "Environment", "Status", "Score", "Sessions", "Method", "Folder"]
    listed = table(headings, rows, searchable=len(rows) > LONG)
    if len(rows) > MAX_EMBEDDED:
        return section("Each experiment", "Each has a report of its own in its folder.", listed)
    details = [
        tag("details", tag("summary", each.prepath.name, tag("small", describe(each))), experiment_sections(each))
        for each in (run.experiment for run in scores.runs)
    ]
    return section("Each experiment", "", listed, details)


def _of_many(methods: int) -> str:
    return f" These are the best {MAX_SHOWN} of {methods} methods." if methods > MAX_SHOWN else ""


def _interval(row: Score | Improvement) -> markup.Cell:
    return markup.interval(None if math.isnan(row.low) else Interval(row.low, row.high))
