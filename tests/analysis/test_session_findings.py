"""Each finding, raised by a session that differs from a sound one in that respect alone."""

import numpy as np
import pytest

from lab.analysis.findings import TESTS, Evidence, find
from lab.results.evaluations import Baseline
from lab.results.session_result import SessionResult
from lab.results.tables import Table

ROWS = np.arange(1, 101)
NOISE = np.random.default_rng(0).normal(0, 1, 100)
RISING = np.minimum(20 + 8 * ROWS, 400) + 10 * NOISE
SPEC = {"agent": {"algorithm": {"name": "SAC", "gamma": 0.99}}, "env": {}}


def scoring(mean, spread=10):
    returns = [mean + spread, mean - spread] * 5
    return {"eval_returns": returns, "eval_mean": mean, "best_eval_mean": mean}


def lead(difference):
    return {"baselines": {"rule": Baseline.of([400 - difference] * 2, [difference] * 2)}}


def found(result=(), columns=(), spec=SPEC, online=True, scale=1.0):
    sound = {"trial": 0, "session": 0, "seed": 0, "frames": 100_000, "random_baseline": 20, "recent_return": 400}
    sound |= scoring(400) | {"actions": {"action": {"0": 70, "1": 30}}}
    table = {"frame": ROWS * 1000.0, "epi": ROWS * 5.0, "total_reward": RISING, "loss": 1 + abs(NOISE)}
    table |= {"q_value": ROWS * 0.9, "entropy": 0.7 - 0.005 * ROWS}
    evidence = Evidence(SessionResult(**sound | dict(result)), spec, Table(table | dict(columns)), online, scale)
    return {finding["code"]: finding["message"] for finding in find(evidence)}


FLAT = {"total_reward": 20 + NOISE}
NEVER_LEARNT = scoring(21) | {"recent_return": 20}
FAULTS = [
    ("no_episode_ended", {"recent_return": None}, {"epi": ROWS * 0.0}, "env.max_t"),
    ("no_better_than_random", NEVER_LEARNT, FLAT, "it scores 21.0, and random actions 20.0"),
    ("no_better_than_baseline", lead(-50), {}, "rule 450"),
    ("constant_action", {"actions": {"action": {"1": 100}}}, {}, "(1) at 100%"),
    ("constant_action", {"actions": {"action": {"0": 1, "2": 99}}}, {}, "(2) at 99%"),
    ("collapse", scoring(100) | {"best_eval_mean": 400, "recent_return": 100}, {}, "best policy scores 400"),
    ("collapse", scoring(100) | {"recent_return": 100}, {"total_reward": RISING - 300 * (ROWS > 80)}, "in training"),
    ("values_running_away", {}, {"q_value": ROWS * 20.0}, "q_value went from 20 to 2e+03"),
    ("values_running_away", {}, {"loss": 1.5**ROWS}, "loss went from"),
    ("entropy_gone_early", lead(-50), {"entropy": 0.7 * (ROWS < 10)}, "by frame 10,000 of 100,000"),
    ("entropy_gone_early", lead(-50), {"entropy": np.where(ROWS < 10, 1.4, -3.0)}, "by frame 10,000"),
    ("eval_below_training", scoring(100), {}, "100.0, against 400"),
]


@pytest.mark.parametrize(("code", "result", "columns", "words"), FAULTS)
def test_a_fault_raises_its_finding_and_no_other(code, result, columns, words):
    findings = found(result, columns)
    assert words in findings.pop(code)
    assert list(findings) == ["no_better_than_baseline"] * (code == "entropy_gone_early")


def test_every_finding_is_raised_above():
    assert {code for code, *_ in FAULTS} == TESTS.keys()


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"result": lead(5)},
        {"result": {"random_baseline": None}},
        {"result": {"eval_returns": [30] * 9 + [4000], "eval_mean": 427}},  # above random every time
        {"result": {"actions": {"action[0]": {"1": 100}, "action[1]": {"0": 50, "1": 50}}}},
        {"result": {"actions": {"action": {"0.0 to 0.1": 99, "0.9 to 1.0": 1}}}},
        {"result": scoring(300) | {"best_eval_mean": 400}},
        {"columns": {"total_reward": RISING + 150 * NOISE}},
        {"columns": {"total_reward": RISING - 300 * (ROWS > 80)}, "result": {"recent_return": 100}},  # evaluates well
        {"columns": {"entropy": 0.7 * (ROWS < 10)}},  # sure of itself, and right
        {"columns": {"q_value": ROWS * 20.0}, "scale": 10},
        {"result": {"recent_return": None}, "columns": {"epi": ROWS * 0.0}, "online": False},
        {"result": NEVER_LEARNT, "columns": FLAT, "spec": {"agent": {"algorithm": {"name": "Random"}}}},
    ],
)
def test_a_sound_session_raises_none(case):
    assert found(**case) == {}


def test_the_advice_on_a_low_evaluation_depends_on_where_it_was_played():
    assert "--stochastic" in found(scoring(100))["eval_below_training"]
    assert "eval_env" in found(scoring(100), spec=SPEC | {"eval_env": {"max_t": 5}})["eval_below_training"]
