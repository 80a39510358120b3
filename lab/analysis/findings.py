"""What looks wrong with a finished session, and what to try. A finding needs evidence beyond the scores' own noise."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from statistics import stdev
from typing import Any

import numpy as np

from lab.analysis.curves import Curve
from lab.results.session_result import SessionResult
from lab.results.tables import RETURN, Table
from lab.util.dicts import lookup
from lab.util.formatting import format_number

CLEAR = 2.3  # standard errors; about 95% for ten episodes
CLEAR_PEAK = 4.0  # more, since a peak is the luckiest of many
NEARLY_ALL = 0.9
CONSTANT = 0.98  # of the steps
ENOUGH_ACTIONS = 20
ENOUGH_ROWS = 10
OVERSHOOT = 3.0  # times the greatest value that the returns could explain
GROWTH, HUGE = 1_000.0, 1e5  # of a value or a loss
NO_ENTROPY, NO_ENTROPY_A_DIMENSION = 0.05, -2.0  # of choices; of a Gaussian, whose deviation is then 0.03


@dataclass(frozen=True)
class Evidence:
    result: SessionResult
    spec: dict[str, Any]
    table: Table  # of training
    online: bool  # whether it learnt from its own episodes, in one stage
    reward_scale: float = 1.0  # from the environment's units to the learner's

    @cached_property
    def returns(self) -> Curve:
        """Training returns, without the rows that only repeat the one before because no episode ended."""
        fresh = np.diff(self.table["epi"], prepend=0) > 0
        return Curve.through(self.table["frame"][fresh], self.table[RETURN][fresh])

    @cached_property
    def row_noise(self) -> float:
        return math.sqrt(np.mean(np.diff(self.returns.y) ** 2) / 2) if len(self.returns) > 1 else math.inf

    @property
    def floor(self) -> float:
        """The return of no skill, from which gains are measured."""
        if self.result.random_baseline is not None:
            return self.result.random_baseline
        return float(self.returns.y[0]) if len(self.returns) else math.nan


def find(evidence: Evidence) -> list[dict[str, str]]:
    """Return a `code` and a `message` for each thing that looks wrong, the plainest first."""
    if lookup(evidence.spec, "agent.algorithm.name") == "Random":
        return []
    found = {code: message for code, test in TESTS.items() if (message := test(evidence))}
    # A policy that has mastered its task may well be sure of itself.
    if not found.keys() & {"no_better_than_random", "no_better_than_baseline", "constant_action", "collapse"}:
        found.pop("entropy_gone_early", None)
    return [{"code": code, "message": message} for code, message in found.items()]


def _no_episode_ended(evidence: Evidence) -> str | None:
    if not evidence.online or evidence.result.recent_return is not None:
        return None
    return (
        f"No episode ended in {evidence.result.frames:,} frames, so training had no return to report or to choose the "
        "best policy by. Set env.max_t, or raise env.max_frame."
    )


def _no_better_than_random(evidence: Evidence) -> str | None:
    result, random = evidence.result, evidence.result.random_baseline
    if random is None or not math.isfinite(result.score):
        return None
    returns = result.eval_returns
    if not returns and evidence.spec.get("eval_env"):
        return None  # its score is then of another environment than random play's
    if len(returns) >= ENOUGH_ROWS // 2 and np.mean(np.greater(returns, random)) >= NEARLY_ALL:
        return None  # however widely they spread
    noise = _standard_error(returns) if len(returns) > 1 else evidence.row_noise
    if result.score - random > CLEAR * (noise if math.isfinite(noise) else 0) and not math.isclose(
        result.score, random
    ):
        return None
    advice = "Run `check` on the spec, and see that actions change the reward; then try" if evidence.online else "Try"
    return (
        f"The final policy is not clearly better than random: it scores {format_number(result.score)}, and random "
        f"actions {format_number(random)}. {advice} a larger budget, or another learning rate."
    )


def _no_better_than_baseline(evidence: Evidence) -> str | None:
    unbeaten = {name: rule for name, rule in evidence.result.baselines.items() if rule.difference <= 0}
    if not unbeaten:
        return None
    rules = " and ".join(f"{name} {format_number(rule.mean)}" for name, rule in unbeaten.items())
    return (
        f"The final policy is no better than a baseline: it scores {format_number(evidence.result.score)}, and "
        f"{rules} on the same episodes. Try a larger budget, and see that the observation holds all that the rule uses."
    )


def _constant_action(evidence: Evidence) -> str | None:
    slots = [Counter(counts) for counts in evidence.result.actions.values()]
    if not slots or slots[0].total() < ENOUGH_ACTIONS:
        return None
    usual, counts = zip(*(slot.most_common(1)[0] for slot in slots), strict=True)
    share = min(counts) / slots[0].total()
    if share < CONSTANT or any(" to " in value for value in usual):  # a range of a Box's values is no one action
        return None
    advice = "more exploration or a lower learning rate"
    if evidence.online and not all(lookup(evidence.spec, f"env.normalize_{each}") for each in ("obs", "reward")):
        advice = f"env.normalize_obs and env.normalize_reward, {advice}"
    return (
        f"The final policy takes one constant action ({', '.join(usual)}) at {math.floor(100 * share)}% of the "
        f"steps of its evaluation. Unless that is right, try {advice}."
    )


def _collapse(evidence: Evidence) -> str | None:
    if not (fall := _fall_in_evaluation(evidence) or _fall_in_training(evidence)):
        return None
    return (
        f"The return collapsed from its best: {fall}. `eval` and `export` take the best policy, not the final one. "
        "Try a lower or a decaying learning rate."
    )


def _fall_in_evaluation(evidence: Evidence) -> str | None:
    best, final = evidence.result.best_eval_mean, evidence.result.eval_mean
    if best is None or final is None:
        return None
    noise = math.sqrt(2) * _standard_error(evidence.result.eval_returns)
    if not _lost_half(best, final, evidence.floor, CLEAR_PEAK * noise):
        return None
    return f"the best policy scores {format_number(best)}, and the final one {format_number(final)}"


def _fall_in_training(evidence: Evidence) -> str | None:
    if len(evidence.returns) < ENOUGH_ROWS:
        return None
    window = len(evidence.returns) // ENOUGH_ROWS
    means = evidence.returns.smoothed(window).y
    peak = window - 1 + int(means[window - 1 :].argmax())
    if not _lost_half(means[peak], means[-1], evidence.floor, CLEAR_PEAK * evidence.row_noise / math.sqrt(window)):
        return None
    evaluated = None if evidence.spec.get("eval_env") else evidence.result.eval_mean
    if evaluated is not None and not _lost_half(means[peak], evaluated, evidence.floor, margin=0):
        return None  # the policy is sound, and the fall was luck or exploration
    return (
        f"in training it reached {format_number(means[peak])} by frame {evidence.returns.x[peak]:,.0f}, "
        f"and ended at {format_number(means[-1])}"
    )


def _eval_below_training(evidence: Evidence) -> str | None:
    trained, evaluated = evidence.result.recent_return, evidence.result.eval_mean
    if trained is None or evaluated is None or not evidence.online:
        return None
    noise = math.hypot(_standard_error(evidence.result.eval_returns), evidence.row_noise)
    if not _lost_half(trained, evaluated, evidence.floor, CLEAR * noise):
        return None
    advice = (
        "The policy may fit only its training conditions: train on more varied ones, nearer to eval_env."
        if evidence.spec.get("eval_env")
        else "Evaluation takes the likeliest action, so the policy may rely on its noise: compare `eval --stochastic`."
    )
    return (
        f"Evaluation is far below training: {format_number(evaluated)}, against {format_number(trained)} in the last "
        f"training episodes. {advice}"
    )


def _values_running_away(evidence: Evidence) -> str | None:
    for column in ("q_value", "value_loss", "loss"):
        values = evidence.table.points(column)[1]
        if len(values) < ENOUGH_ROWS:
            continue
        tenth = len(values) // ENOUGH_ROWS
        first, last = np.median(abs(values[:tenth])), np.median(abs(values[-tenth:]))
        limit = OVERSHOOT * _greatest_value(evidence) if column == "q_value" else math.inf
        if last > limit or last > max(HUGE, GROWTH * first, GROWTH * _greatest_value(evidence, unknown=0) ** 2):
            return (
                f"Values are running away: {column} went from {values[0]:.3g} to {values[-1]:.3g}, far beyond what "
                "the rewards explain. Try a lower learning rate or gamma, or a target network that follows more slowly."
            )
    return None


def _greatest_value(evidence: Evidence, unknown: float = math.inf) -> float:
    """Return a generous bound on a discounted return in the learner's units, an entropy bonus included."""
    table, gamma = evidence.table, lookup(evidence.spec, "agent.algorithm.gamma") or 0
    ended = np.diff(table["epi"], prepend=0) > 0
    if not (evidence.online and ended.any()):
        return unknown
    lengths = np.diff(table["frame"][ended], prepend=0) / np.diff(table["epi"][ended], prepend=0)
    returns = abs(table[RETURN][ended] * evidence.reward_scale)
    bonus = np.nan_to_num(abs(table["alpha"] * table["entropy"])).max()
    horizon = 1 / (1 - gamma) if gamma < 1 else lengths.max()
    return float(np.nanmax([*returns, *(horizon * returns / lengths), horizon]) + horizon * bonus)


def _entropy_gone_early(evidence: Evidence) -> str | None:
    frames, entropy = evidence.table.points("entropy")
    if len(entropy) < ENOUGH_ROWS or not evidence.online:
        return None
    if entropy.min() > -NO_ENTROPY:
        gone = entropy < NO_ENTROPY
    else:
        gone = entropy < NO_ENTROPY_A_DIMENSION * (len(evidence.result.actions) or math.inf)
    if not gone[: len(gone) // 3].any() or gone[len(gone) // 3 :].mean() < 0.5:
        return None
    return (
        f"The policy's entropy was gone by frame {frames[gone.argmax()]:,.0f} of {evidence.result.frames:,}, so it "
        "stopped exploring. Try a lower learning rate or a larger entropy bonus."
    )


def _lost_half(high: float, low: float, floor: float, margin: float) -> bool:
    """Tell whether a clear gain over `floor` was made, and then clearly more than half of it lost."""
    return high - floor > margin and high - low > max(margin, (high - floor) / 2)


def _standard_error(returns: list[float]) -> float:
    return stdev(returns) / math.sqrt(len(returns)) if len(returns) > 1 else math.inf


TESTS: dict[str, Callable[[Evidence], str | None]] = {
    "no_episode_ended": _no_episode_ended,
    "no_better_than_random": _no_better_than_random,
    "no_better_than_baseline": _no_better_than_baseline,
    "constant_action": _constant_action,
    "collapse": _collapse,
    "values_running_away": _values_running_away,
    "entropy_gone_early": _entropy_gone_early,
    "eval_below_training": _eval_below_training,
}
