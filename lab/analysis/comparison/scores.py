"""What a comparison measures (Agarwal et al., 2021). Every table and figure of one is drawn from here."""

import logging
import math
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lab.analysis.comparison import scales
from lab.analysis.comparison.pooling import Pool, label_runs, pool
from lab.analysis.curves import (
    Curve,
    aligned,
    iqm_with_interval,
    progress_unit,
    random_line,
    return_curves,
    return_label,
)
from lab.analysis.statistics import (
    MIN_SESSIONS,
    Interval,
    improvement_interval,
    interquartile_mean,
    performance_profile,
    probability_of_improvement,
    stratified_interval,
)
from lab.results.folder import Experiment, descending
from lab.results.tables import RETURN, Table
from lab.util.dicts import grouped, lookup

log = logging.getLogger(__name__)

ALL = "all"  # the environment of a method's aggregate
MAX_SHOWN = 8  # methods that one chart can tell apart
MAX_PAIRED = 4  # with more methods, only the best is set against each other one
POINTS = 50
NO_INTERVAL = Interval(math.nan, math.nan)


class Score(NamedTuple):
    method: str
    env: str
    sessions: int
    score: float
    low: float
    high: float
    normalised: float


class Improvement(NamedTuple):
    method: str
    over: str
    probability: float
    low: float
    high: float


class Plot(NamedTuple):
    """A curve for each method, as both the figure and the page draw them."""

    x_label: str
    y_label: str
    curves: dict[str, Curve]
    random: float = math.nan  # a random policy's return


class Scores:
    def __init__(
        self, experiments: Sequence[Experiment], by: str | Sequence[str] = (), reference: scales.Reference | None = None
    ) -> None:
        self.by = [by] if isinstance(by, str) else by
        self.runs = label_runs(experiments, self.by)
        self.pools = pool(self.runs)
        self.by_method = grouped(self.pools, lambda each: each.method)
        self.by_env = dict(sorted(grouped(self.pools, lambda each: each.env).items()))
        self.scales = (
            scales.own_scales(self.by_env) if reference is None else scales.given_scales(self.by_env, reference)
        )
        self.rule = scales.RULE if reference is None else scales.GIVEN
        for notice in self.notices:
            log.warning("%s", notice)

    def aggregated(self, method: str) -> list[Pool]:
        return [each for each in self.by_method[method] if each.env in self.scales and each.scores]

    def normalised(self, method: str) -> dict[str, np.ndarray]:
        return {each.env: self.scales[each.env].normalise(each.scores) for each in self.aggregated(method)}

    @cached_property
    def notices(self) -> list[str]:
        """What a reader of the scores must know."""
        notices = [notice for each in self.pools for notice in each.notices]
        if (len(self.by_env) > 1 or len(self.by_method) > 1) and (
            left_out := [env for env in self.by_env if env not in self.scales]
        ):
            notices.append(
                f"the aggregate leaves out {', '.join(left_out)}, where no method is clearly better than random; "
                "--reference gives them a scale"
            )
        if partial := [method for method in self.by_method if len(self.aggregated(method)) < len(self.scales)]:
            named = "; ".join(partial[:MAX_SHOWN]) + (" and others" if len(partial) > MAX_SHOWN else "")
            notices.append(f"these lack some environments, so their aggregates do not compare with the rest: {named}")
            if not self.by and not any(lookup(run.spec, "provenance.variant") for run in self.runs):
                notices[-1] += (
                    "; to take settings tuned for each environment as one method, add --by agent.algorithm.name"
                )
        return notices

    @cached_property
    def rows(self) -> list[Score]:
        """For each method, its returns in each environment and then its aggregate of normalised scores."""
        rows = []
        for method, pools in self.by_method.items():
            normalised = self.normalised(method)
            for each in pools:
                share = interquartile_mean(normalised.get(each.env, []))
                rows.append(Score(method, each.env, len(each.scores), *_estimate([each.scores]), share))
            tasks = list(normalised.values())
            centre, low, high = _estimate(tasks)
            rows.append(Score(method, ALL, sum(map(len, tasks)), centre, low, high, centre))
        return rows

    @cached_property
    def aggregates(self) -> list[Score]:
        """Best first, but those that lack an environment after the rest."""
        totals = {row.method: row for row in self.rows}.values()  # each method's last row
        return sorted(totals, key=lambda row: (-len(self.aggregated(row.method)), descending(row.score)))

    @cached_property
    def shown(self) -> list[str]:
        """The methods that get a colour, in the order of their labels."""
        return sorted(row.method for row in self.aggregates[:MAX_SHOWN])

    @cached_property
    def improvements(self) -> list[Improvement]:
        """The chance that a session of one method beats one of another, averaged over the environments of both."""
        ranked = [row.method for row in self.aggregates]
        pairs = combinations(ranked, 2) if len(ranked) <= MAX_PAIRED else ((ranked[0], each) for each in ranked[1:])
        found = []
        for method, other in pairs:
            ours, theirs = self.normalised(method), self.normalised(other)
            shared = [(ours[env], theirs[env]) for env in ours if env in theirs]
            if shared and min(len(side) for pair in shared for side in pair) >= MIN_SESSIONS:
                chance = float(np.mean([probability_of_improvement(*pair) for pair in shared]))
                bounds = improvement_interval(*zip(*shared, strict=True))
                found.append(Improvement(method, other, chance, *(bounds or NO_INTERVAL)))
        return found

    def learning_curves(self, pools: Sequence[Pool]) -> list[Plot]:
        """Plot pools of one environment, by their unit of progress: frames and gradient steps cannot share an axis."""
        tables = {each.method: self._tables(each) for each in pools if each.sessions}
        plots = []
        for unit, methods in grouped(tables, lambda method: progress_unit(tables[method])).items():
            env = pools[0].env
            modes = sorted(self._modes[method, env] for method in methods)
            curves = {method: iqm_with_interval(return_curves(tables[method]), POINTS) for method in methods}
            random = random_line(scales.random_baseline(self.by_env[env]), pools[0].runs[0].spec, modes[0])
            plots.append(Plot(unit, return_label(modes), curves, random))
        return plots

    def aggregate_curves(self) -> Plot:
        """Plot normalised returns over all environments. Unequal budgets are each taken as 1."""
        tables = {(each.method, each.env): self._tables(each) for name in self.shown for each in self.aggregated(name)}
        budgets = {
            env: max(
                (float(np.nanmax(each[each.axis])) for key in keys for each in tables[key] if len(each)), default=1
            )
            for env, keys in grouped(tables, lambda key: key[1]).items()
        }
        units = set(map(progress_unit, tables.values()))
        same = len(units) == 1 and min(budgets.values()) > 0.95 * max(budgets.values())
        curves = {}
        for method, keys in grouped(tables, lambda key: key[0]).items():
            tasks = [
                [
                    Curve(curve.x / (1 if same else budgets[env]), self.scales[env].normalise(curve.y)).thinned(POINTS)
                    for curve in return_curves(tables[method, env])
                    if len(curve)
                ]
                for _, env in keys
            ]
            curves[method] = _aggregate_curve(tasks)
        returns = return_label(self._modes[key] for key in tables)
        return Plot(units.pop() if same else "share of the budget", f"normalised {returns}", curves)

    def profiles(self) -> Plot:
        """Plot the share of sessions whose normalised score is above each threshold."""
        tasks = {method: list(found.values()) for method in self.shown if (found := self.normalised(method))}
        scores = np.concatenate([[0, 1], *(task for each in tasks.values() for task in each)])
        thresholds = np.linspace(max(scores.min(), -1), scores.max(), 2 * POINTS + 1)
        curves = {}
        for method, each in tasks.items():
            points = [performance_profile(each, threshold) for threshold in thresholds]
            curves[method] = Curve(thresholds, *np.array([(y, *(band or NO_INTERVAL)) for y, band in points]).T)
        return Plot("normalised score τ", "share above τ", curves)

    def _tables(self, pool: Pool) -> list[Table]:
        return [session.table(self._modes[pool.method, pool.env]) for session in pool.sessions]

    @cached_property
    def _modes(self) -> dict[tuple[str, str], str]:
        """Periodic evaluations are shown only if all have them, since training returns include exploration."""
        modes = {}
        for env, pools in self.by_env.items():
            all_evaluated = all(session.mode == "eval" for each in pools for session in each.sessions)
            for each in pools:
                trained = not all_evaluated and any(session.table("train").has(RETURN) for session in each.sessions)
                modes[each.method, env] = "train" if trained else "eval"
        return modes


def _estimate(tasks: Sequence[Sequence[float] | np.ndarray]) -> tuple[float, float, float]:
    return interquartile_mean(np.concatenate([[], *tasks])), *(stratified_interval(tasks) or NO_INTERVAL)


def _aggregate_curve(tasks: list[list[Curve]]) -> Curve:
    """Only where every environment has a return: else the curve would jump as each one joins."""
    x, values = aligned([curve for task in tasks for curve in task])
    strata = np.split(values, np.cumsum([len(task) for task in tasks])[:-1])
    whole = np.flatnonzero(np.all([np.isfinite(stratum).any(axis=0) for stratum in strata], axis=0))
    estimates = [_estimate([stratum[:, index] for stratum in strata]) for index in whole]
    return Curve(x[whole], *np.reshape(estimates, (-1, 3)).T)
