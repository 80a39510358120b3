"""The two scores that count as 0 and 1 in an environment, so that scores can be aggregated across environments."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lab.analysis.comparison.pooling import Pool
from lab.maths.statistics import interquartile_mean
from lab.results.folder import is_number
from lab.spec.parsing import parse_file
from lab.util.dicts import grouped, lookup
from lab.util.errors import InputError
from lab.util.files import to_plain
from lab.util.paths import user_path

Reference = Mapping[str, Any] | str | Path

STANDARD_ERRORS, LEAST_GAIN = 3, 0.1
RULE = (
    "In each environment 0 is a random policy (a return of 0 where that is unknown) and 1 is the best session. "
    "An environment is left out unless some method's mean beats random by three standard errors and by a tenth."
)
GIVEN = "In each environment 0 and 1 are the reference scores."


class Scale(NamedTuple):
    zero: float
    one: float

    def normalise(self, scores: Any) -> np.ndarray:
        return (np.asarray(scores, dtype=float) - self.zero) / (self.one - self.zero)


def random_baseline(pools: Sequence[Pool]) -> float:
    """Action repeat changes a random policy's return, so this is the baseline of the runs with the least."""
    runs = [run for each in pools for run in each.runs if not math.isnan(run.trial.baseline)]
    by_repeat = grouped(runs, lambda run: lookup(run.spec, "env.action_repeat") or 1)
    return interquartile_mean([run.trial.baseline for run in by_repeat.get(min(by_repeat, default=1), [])])


def own_scales(by_env: Mapping[str, list[Pool]]) -> dict[str, Scale]:
    """Scale by `RULE`. Where nothing has learnt, stretching the scores to 1 would make a win of their noise."""
    scales = {}
    for env, pools in by_env.items():
        zero = float(np.nan_to_num(random_baseline(pools)))
        widest = max((float(np.std(each.scores, ddof=1)) for each in pools if len(each.scores) > 1), default=0.0)
        if any(_clearly_above(each.scores, zero, widest) for each in pools):
            scales[env] = Scale(zero, max(score for each in pools for score in each.scores))
    return scales


def _clearly_above(scores: Sequence[float], baseline: float, widest: float) -> bool:
    """A lone session is taken to vary as much as those of the method whose standard deviation is the `widest`."""
    error = np.std(scores, ddof=1) / math.sqrt(len(scores)) if len(scores) > 1 else widest
    return bool(scores) and bool(np.mean(scores) - baseline > max(STANDARD_ERRORS * error, LEAST_GAIN * abs(baseline)))


def given_scales(by_env: Mapping[str, list[Pool]], reference: Reference) -> dict[str, Scale]:
    """Look each environment up in a mapping, or a JSON or YAML file of one: by its label, and then by its name."""
    source = "the reference" if isinstance(reference, Mapping) else user_path(reference)
    given = parse_file(source) if isinstance(source, Path) else to_plain(reference)
    example = "such as {CartPole-v1: [22, 500]}"
    if not isinstance(given, Mapping):
        raise InputError(f"{source} should map each environment to the scores that count as 0 and 1, {example}")
    scales = {}
    for env, pools in by_env.items():
        pair = given.get(env, given.get(lookup(pools[0].runs[0].spec, "env.name")))
        if pair is None:
            raise InputError(f"{source} has no scores for {env}; it has {', '.join(map(str, given)) or 'none'}")
        if not (isinstance(pair, list) and len(pair) == 2 and all(map(is_number, pair)) and pair[0] < pair[1]):
            raise InputError(f"{source}: {env} should have two numbers, the lower first, {example} (found {pair!r})")
        scales[env] = Scale(*pair)
    return scales
