"""The report's sections on several experiments, each represented by its best trial."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lab.analysis.charts import WIDE, Series, line_chart
from lab.analysis.curves import centre_with_interval, return_curves
from lab.analysis.report import markup
from lab.analysis.report.markup import Html, join, section, table, tag
from lab.analysis.report.methods import method_labels, task_labels
from lab.analysis.report.overview import describe, experiment_sections
from lab.analysis.report.svg import figure
from lab.analysis.report.trial_sections import band_remark, progress_unit
from lab.analysis.statistics import bootstrap_interval, interquartile_mean, stratified_interval
from lab.results.folder import Experiment, Trial, lookup
from lab.util.dicts import flatten


@dataclass(frozen=True)
class Entry:
    """An experiment, as it is compared."""

    label: str
    env: str
    method: str
    trial: Trial
    spec: dict[str, Any]
    scores: list[float]


def comparison_sections(experiments: Sequence[Experiment]) -> Html:
    entries = _entries(experiments)
    by_env = defaultdict(list)
    for entry in entries:
        by_env[entry.env].append(entry)
    details = [
        tag("details", tag("summary", entry.label, tag("small", describe(experiment))), experiment_sections(experiment))
        for entry, experiment in zip(entries, experiments, strict=True)
    ]
    return join(
        _scores(entries),
        _aggregate(by_env) if len(by_env) > 1 else None,
        [_environment(env, group) for env, group in by_env.items()],
        _differences(entries),
        section("Each experiment", "", details),
    )


def _entries(experiments: Sequence[Experiment]) -> list[Entry]:
    names = [experiment.prepath.name for experiment in experiments]
    labels = [
        name if names.count(name) == 1 else f"{name} ({names[: index + 1].count(name)})"
        for index, name in enumerate(names)
    ]
    trials = [next(iter(each.ranked()), Trial(each.prepath.for_trial(0), [])) for each in experiments]
    specs = [trial.spec or each.spec for trial, each in zip(trials, experiments, strict=True)]
    scores = map(Experiment.final_returns, experiments, trials)
    return list(map(Entry, labels, task_labels(specs, labels), method_labels(specs, labels), trials, specs, scores))


def _scores(entries: Sequence[Entry]) -> Html:
    rows = [
        [
            entry.label,
            str(lookup(entry.spec, "agent.algorithm.name")),
            entry.env,
            markup.status(entry.trial.status),
            interquartile_mean(entry.scores),
            markup.interval(bootstrap_interval(entry.scores)),
            len(entry.scores),
            entry.trial.prepath.folder.resolve().name,
        ]
        for entry in entries
    ]
    headings = ["Experiment", "Algorithm", "Environment", "Status", "Score", "95% interval", "Sessions", "Folder"]
    remark = (
        "Score is the interquartile mean of the sessions' final returns. "
        "A search stands for its best trial, scored on its confirmation runs if it had any."
    )
    return section("Scores", remark, table(headings, rows))


def _environment(env: str, entries: Sequence[Entry]) -> Html:
    by_unit = defaultdict(list)  # frames and gradient steps cannot share an axis
    for entry in entries:
        by_unit[progress_unit(entry.trial.tables())].append(
            Series(entry.label, centre_with_interval(return_curves(entry.trial.tables())))
        )
    charts = [figure(line_chart("Return", unit, series, WIDE, _baseline(entries))) for unit, series in by_unit.items()]
    remark = band_remark(max(len(entry.trial.counted) for entry in entries))
    return section(env, remark, charts, _chances(entries) if len(entries) > 1 else None)


def _chances(entries: Sequence[Entry]) -> Html:
    def beats(ours: Entry, theirs: Entry) -> markup.Cell | None:
        return None if ours is theirs else markup.chance(ours.scores, theirs.scores)

    rows = [[ours.label, *(beats(ours, theirs) for theirs in entries)] for ours in entries]
    return table(["Chance that a session of", *(f"beats one of {entry.label}" for entry in entries)], rows)


def normalised_scores(by_env: dict[str, list[Entry]]) -> dict[str, dict[str, list[float]]]:
    """Return scores by method and environment, where 0 is a random policy and 1 the best session of any method."""
    methods: defaultdict[str, dict[str, list[float]]] = defaultdict(dict)
    for env, entries in by_env.items():
        baseline = np.nan_to_num(_baseline(entries))
        span = max((score for entry in entries for score in entry.scores), default=baseline) - baseline
        for entry in entries if span > 0 else []:
            scores = methods[entry.method].setdefault(env, [])
            scores += [float((score - baseline) / span) for score in entry.scores]
    return methods


def _aggregate(by_env: dict[str, list[Entry]]) -> Html:
    rows = [
        [
            method,
            interquartile_mean([score for scores in by_task.values() for score in scores]),
            markup.interval(stratified_interval(list(by_task.values()))),
            markup.Cell(f"{len(by_task)} of {len(by_env)}", len(by_task)),
            *(interquartile_mean(by_task.get(env, [])) for env in by_env),
        ]
        for method, by_task in normalised_scores(by_env).items()
    ]
    remark = (
        "In each environment 0 is a random policy (a return of 0 where that is unknown) and 1 is the best session on "
        "this page; one where no session beats 0 is left out. The aggregate is the interquartile mean over all of a "
        "method's sessions, so compare only methods that ran in the same environments. A method is a spec, less its "
        "environment, its offline data, its seed and its meta block."
    )
    headings = ["Method", "Aggregate", "95% interval", "Environments", *by_env]
    return section("Normalised scores", remark, table(headings, rows))


def _baseline(entries: Sequence[Entry]) -> float:
    """Action repeat changes a random policy's return, so this is the baseline of the runs with the least."""
    by_repeat = defaultdict(list)
    for entry in entries:
        if not np.isnan(baseline := entry.trial.baseline):
            by_repeat[lookup(entry.spec, "env.action_repeat") or 1].append(baseline)
    return interquartile_mean(by_repeat[min(by_repeat, default=1)])


def _differences(entries: Sequence[Entry]) -> Html:
    specs = [flatten(entry.spec) for entry in entries]
    rows = [
        [path, *(markup.setting(spec[path]) if path in spec else None for spec in specs)]
        for path in sorted({path for spec in specs for path in spec})
        if any(spec.get(path) != specs[0].get(path) for spec in specs)
    ]
    if not rows:
        return section("How the specs differ", "They are the same.")
    return section("How the specs differ", "", table(["Key", *(entry.label for entry in entries)], rows))
