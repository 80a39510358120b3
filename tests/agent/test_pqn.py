"""Q(λ) on rollouts, against known answers."""

import math

import pytest
import torch

from tests.agent.helpers import assert_resumes_exactly, make_stage, quick_agent, score, toy, trained
from tests.agent.test_engines import CALM, Noise, assert_engines_agree
from tests.agent.test_recurrence import CUE, EVERYTHING


def with_values(values, env):
    """Return the algorithm after four steps, with these action values in every state."""
    stage = make_stage(quick_agent("PQN", algorithm={"gamma": 0.5, "lam": 0.5}), env)
    with torch.no_grad():
        stage.algorithm.actor.head.weight.zero_()
        stage.algorithm.actor.head.bias.copy_(torch.tensor(values))
    stage.advance(4, math.inf)
    return stage.algorithm


@pytest.mark.parametrize(("terminate", "returns"), [(False, [2.6875, 2.75, 3, 3]), (True, [2.5625, 2.25, 1, 3])])
def test_lambda_returns_mix_the_best_next_value_with_the_next_return(terminate, returns):
    """Each is 1 + ½ (½ × 4 + ½ × the next), but for the episode's third step and the rollout's last."""
    algorithm = with_values([1, 4], toy("Counter", kwargs={"terminate": terminate}))
    assert algorithm.lambda_returns(algorithm.rollout.take()).tolist() == returns


def test_a_forbidden_action_is_not_bootstrapped_from():
    """Step t forbids action t mod 3, so the best values after steps 0 and 1 are 4 and 8."""
    algorithm = with_values([0, 8, 4], EVERYTHING | {"num_envs": 1, "max_t": 2})
    assert algorithm.lambda_returns(algorithm.rollout.take()).tolist() == [3.25, 5, 3.25, 5]


@pytest.mark.parametrize("recurrent", [None, {"cell": "GRU", "size": 8}])
def test_the_step_is_replayed_by_kernels_alone(recurrent):
    agent = quick_agent("PQN", algorithm={"time_horizon": 8}, net=CALM | {"recurrent": recurrent})
    assert_engines_agree(agent, {"name": Noise, "num_envs": 3, "kwargs": {"actions": "choice", "masked": True}})


@pytest.mark.parametrize("recurrent", [{"cell": "LSTM", "size": 16}, None])
def test_learning_a_cue_that_must_be_kept_for_8_steps(recurrent):
    env = CUE | {"kwargs": {"delay": 8}}
    agent = quick_agent("PQN", algorithm={"time_horizon": 18, "minibatch_size": 72}, net={"recurrent": recurrent})
    returns = score(trained(agent, env, 8000, engine="fused"), env, episodes=40)
    assert returns == 1 if recurrent else returns < 0.75


def test_a_recurrent_run_resumes_exactly_from_the_middle_of_an_episode(tmp_path):
    agent = quick_agent("PQN", algorithm={"sequence_length": 6}, net={"recurrent": {"size": 8}})
    assert assert_resumes_exactly(agent, EVERYTHING, tmp_path, pause=57, end=150).algorithm.opt_step > 0
