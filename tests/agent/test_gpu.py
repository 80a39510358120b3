import math

import pytest
import torch

from tests.agent.helpers import make_stage, quick_agent, score, through_disk, toy, trained

pytestmark = pytest.mark.gpu

CASES = [
    ("PPO", "BoxBandit"),
    ("A2C", "MaskedBandit"),
    ("DoubleDQN", "NestedBandit"),
    ("SAC", "BoxBandit"),
    ("TD3", "BoxBandit"),
]


@pytest.mark.parametrize(("name", "bandit"), CASES)
def test_learns_through_captured_graphs(name, bandit):
    stage = trained(quick_agent(name, net={"gpu": True}), toy(bandit, num_envs=4), 3000)
    assert stage.algorithm.optimiser.weights.is_cuda
    steps = [step for step in stage.algorithm.setup.engine.steps.values() if not step.optional]
    assert steps and all(step.history.calls > 0 and not step.history.declined for step in steps)
    assert score(stage, toy(bandit)) > 0.9


@pytest.mark.parametrize("starts_on_gpu", [True, False])
@pytest.mark.parametrize(("name", "bandit"), CASES)
def test_resumes_on_another_device(name, bandit, starts_on_gpu, tmp_path):
    env = toy(bandit, num_envs=4)
    first = trained(quick_agent(name, net={"gpu": starts_on_gpu}), env, 1000)
    second = make_stage(quick_agent(name, net={"gpu": not starts_on_gpu}), env)
    second.load_state_dict(through_disk(first.state_dict(), tmp_path))
    assert second.algorithm.optimiser.second_moment.cpu().equal(first.algorithm.optimiser.second_moment.cpu())
    second.advance(3000, math.inf)
    assert score(second, env) > 0.9


@pytest.mark.parametrize("slot", range(3))
def test_sessions_are_spread_over_the_devices(slot):
    stage = make_stage(quick_agent("PPO", net={"gpu": True}), toy("BoxBandit"), device_slot=slot)
    assert stage.algorithm.optimiser.weights.device == torch.device("cuda", slot % torch.cuda.device_count())
