"""Observations that do not lie in their space."""

import logging

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from lab.agent.policy.trained import Policy
from lab.env.actors import RandomActor
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.evaluation import run_episodes
from tests.agent.helpers import make_stage, quick_agent
from tests.env.collector.test_collector import collect
from tests.env.cue_envs import Gives
from tests.env.marks import needs_box2d

MONTHS = "tests.env.cue_envs:Months"


def warnings_of(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("space", "usual", "odd", "words"),
    [
        (Box(0, 1, (2,), np.int32), [0, 1], [1, 0.75], ["0.75 (float64)", "Box(0, 1, (2,), int32)", "sees 0 in"]),
        (Box(0, 255, (1,), np.uint8), [0], np.array([300]), ["300 (int64)", "dtype uint8", "sees 44 in"]),
        (Discrete(12), 1, 12, ["observation has the value 12", "Discrete(12)", "dtype int64", "`start`"]),
        (Discrete(3, start=1), 1, 0, ["value 0", "Discrete(3, start=1)"]),
        (MultiDiscrete([9, 2]), [8, 1], [1, 2], ["value 2", "MultiDiscrete([9 2])"]),
        (Dict(load=Box(-1, 1, (1,))), {"load": [0]}, {"load": [4e7]}, ["observation/load", "float32", "far outside"]),
        (Box(0, 9, (3,)), [1, 2, 3], [4], ["observation has the shape (1,)", "(3,)", "repeated"]),
        (Dict(load=Box(0, 9, (2, 2))), {"load": np.eye(2)}, {"load": 4}, ["observation/load has the shape ()"]),
    ],
)
def test_a_misfit_is_named_once(space, usual, odd, words, caplog):
    collect(lambda: Gives(space, usual, odd), 30, num_envs=2)
    (message,) = warnings_of(caplog)
    assert [word for word in words if word not in message] == []


def test_a_misfit_that_starts_late_is_found(caplog):
    collect(lambda: Gives(Discrete(12), 1, 12, after=500), 1500)
    assert "value 12" in caplog.text


def test_a_misfit_in_a_subprocess_reaches_the_sessions_log(caplog):
    with Collector(EnvConfig(name=MONTHS, vector="subprocess"), 0) as collector:
        for _ in range(3):
            collector.step([0])
    assert "value 12" in caplog.text


def test_evaluations_do_not_repeat_the_warning(caplog):
    collector, _ = collect(MONTHS, 5)
    run_episodes(EnvConfig(name=MONTHS), RandomActor(collector.action_space, 0), 2, 0)
    assert len(warnings_of(caplog)) == 1


def test_a_policy_warns_too(caplog):
    policy = Policy.from_state(make_stage(quick_agent("DQN"), {"name": MONTHS}).policy_state())
    for month in (11, 12, 12):
        policy.act(month)
    (message,) = warnings_of(caplog)
    assert "value 12" in message


@pytest.mark.parametrize(
    ("space", "usual", "odd"),
    [
        (Box(0, 9, (1,), np.int32), [0], [3.0]),
        (Box(-1, 1, (1,)), [0], np.array([1.5], np.float64)),
        (Box(-np.finfo("f8").max, np.finfo("f8").max, (1,), np.float64), [0], [1e300]),
    ],
)
def test_harmless_slips_pass(space, usual, odd, caplog):
    collect(lambda: Gives(space, usual, odd), 10)
    assert warnings_of(caplog) == []


@pytest.mark.parametrize(
    "name",
    [
        *("CartPole", "Acrobot", "Blackjack", "Taxi", "Hopper", "ALE/Pong-v5"),
        *(pytest.param(name, marks=needs_box2d) for name in ("LunarLander", "BipedalWalker")),
    ],
)
def test_stock_environments_raise_no_alarm(name, caplog):
    collect(name, 250)
    assert warnings_of(caplog) == []
