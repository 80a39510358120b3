"""The sections of one experiment's report, and those that every kind of experiment has."""

import json
import math
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from lab.analysis.report.markup import TOO_FEW, Html, between, join, notice, number, section, tag, tile
from lab.analysis.report.sections.diagnosis import findings
from lab.analysis.report.sections.evaluations import evaluation_sections
from lab.analysis.report.sections.search import search_sections
from lab.analysis.report.sections.trial import trial_sections
from lab.analysis.statistics import bootstrap_interval
from lab.results import layout
from lab.results.folder import Experiment, Trial, as_number
from lab.util.dicts import lookup
from lab.util.formatting import format_command, format_count, format_number

UNFINISHED = {"running", "interrupted", "paused", "waiting"}
NO_CAUSE = "No cause was recorded."
MAX_NAMED = 12  # trials named under one cause of failure


def describe(experiment: Experiment) -> str:
    algorithm, env = (lookup(experiment.spec, path) for path in ("agent.algorithm.name", "env.name"))
    task = " on ".join(str(name) for name in (algorithm, env) if name)
    seed = lookup(experiment.spec, "meta.seed")
    parts = [task, "search" if experiment.search else "", "" if seed is None else f"seed {seed}"]
    return " · ".join(filter(None, [*parts, experiment.prepath.folder.resolve().name]))


def experiment_sections(experiment: Experiment) -> Html:
    ranked = experiment.ranked()
    if not ranked:
        return join(notice("No session has started yet."), _reproduce(experiment))
    unfinished = any(trial.status in UNFINISHED for trial in ranked)
    return join(
        notice("This run has not finished. The page shows it as it stands.") if unfinished else None,
        findings(ranked[0], f" of trial {ranked[0].number}" if experiment.search else ""),
        tag("div", _score_tiles(experiment, ranked[0]), _effort_tiles(experiment), class_="tiles"),
        _failures(experiment),
        search_sections(experiment, experiment.search, ranked) if experiment.search else None,
        trial_sections(ranked[0], is_winner=bool(experiment.search)),
        evaluation_sections(experiment, ranked[0]),
        _reproduce(experiment),
    )


def _score_tiles(experiment: Experiment, best: Trial) -> list[Html]:
    rerun = experiment.confirmation(best)
    bounds = bootstrap_interval(rerun.scores if rerun and rerun.scores else best.objective_scores)
    interval = f"95% interval {between(*bounds)}" if bounds else TOO_FEW
    confirmed = as_number(experiment.search and experiment.search.best and experiment.search.best.confirmed_score)
    if not experiment.search:
        tiles = [tile("Score", number(best.score), f"interquartile mean; {interval}" if bounds else interval)]
    elif math.isnan(best.score):
        tiles = [tile("Best search score", number(best.score), "no trial has a score")]
    elif math.isnan(confirmed):
        tiles = [tile("Best search score", number(best.score), f"trial {best.number}; not confirmed on new seeds")]
    else:
        tiles = [
            tile("Confirmed score", number(confirmed), f"on new seeds; {interval}"),
            tile("Search score", number(best.score), f"trial {best.number}; the search's own seeds"),
        ]
    return tiles if math.isnan(best.baseline) else [*tiles, tile("Random policy", number(best.baseline), "mean return")]


def _effort_tiles(experiment: Experiment) -> list[Html]:
    sessions = [session for trial in experiment.trials for session in trial.sessions]
    statuses = [trial.status for trial in experiment.trials] if experiment.search else [s.status for s in sessions]
    counts = ", ".join(f"{count} {name}" for name, count in Counter(statuses).most_common())
    tiles = [tile("Trials" if experiment.search else "Sessions", str(len(statuses)), counts)]
    if seconds := np.nansum([session.result.wall_t for session in sessions]):
        tiles.append(tile("Time", _duration(seconds), f"summed over {format_count(len(sessions), 'session')}"))
    return tiles


def _duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{format_number(seconds / size)} {unit}"


def _failures(experiment: Experiment) -> Html | None:
    """List what failed, together where the cause is the same."""
    causes = defaultdict(list)
    for trial in [*experiment.trials, *experiment.reruns()]:
        failed = [session for session in trial.sessions if session.status == "failed"]
        numbers = defaultdict(list)
        for session in failed:
            numbers[session.result.error or NO_CAUSE].append(str(session.prepath.session))
        for cause, sessions in numbers.items():
            causes[cause].append(f"trial {trial.number} (session {', '.join(sessions)})")
        if trial.status == "failed" and not failed:
            causes[(trial.record and trial.record.error) or NO_CAUSE].append(f"trial {trial.number}")
    entries = []
    for cause, names in causes.items():
        more = f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else ""
        entries.append(tag("li", tag("strong", "; ".join(names[:MAX_NAMED]) + more), tag("pre", cause)))
    return section("Failures", "", tag("ul", entries, class_="failures")) if entries else None


def _reproduce(experiment: Experiment) -> Html:
    prepath = experiment.prepath
    commands = [_command(layout.spec(prepath), "search" if experiment.search else "train")]
    if (winner := prepath.folder / layout.WINNER_SPEC).exists() and experiment.search:
        commands.append(_command(winner, "train"))
    remark = "The saved spec holds the seed and every default."
    if len(commands) > 1:
        remark += " The second command trains the winner."
    spec = tag("pre", json.dumps(experiment.spec, indent=2, ensure_ascii=False))
    listed = [tag("pre", command, class_="command") for command in commands]
    return section("Reproduce", remark, listed, tag("details", tag("summary", "The spec"), spec))


def _command(spec: Path, mode: str) -> str:
    spec = spec.resolve()
    shown = f"./{spec.relative_to(Path.cwd())}" if spec.is_relative_to(Path.cwd()) else str(spec)
    return format_command("python", "run_lab.py", shown, mode)
