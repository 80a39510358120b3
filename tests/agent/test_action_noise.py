import gymnasium as gym
import numpy as np
import pytest

from lab.agent.algorithms.common.action_noise import ActionNoiseConfig, CorrelatedNoise
from tests.agent.helpers import assert_resumes_exactly, make_stage, quick_agent, toy, trained
from tests.toy_envs import ConstantReward

ZOO = {"name": "ornstein_uhlenbeck", "theta": 0.15, "dt": 0.01}


def series(config, steps, num_envs=1):
    noise, rng = CorrelatedNoise(ActionNoiseConfig.model_validate(config), num_envs, 1), np.random.default_rng(0)
    samples = []
    for _ in range(steps):
        samples.append(noise.sample(rng)[:, 0])
        noise.starts = np.zeros(num_envs, bool)
    return np.array(samples)


def test_ornstein_uhlenbeck_takes_euler_steps_from_zero():
    first, second, third = np.random.default_rng(0).standard_normal(3)
    expected = [0.1 * first, 0.09985 * first + 0.1 * second, 0.0997002 * first + 0.09985 * second + 0.1 * third]
    np.testing.assert_allclose(series(ZOO, 3)[:, 0], expected, rtol=1e-5)


def test_pink_noise_has_unit_deviation_throughout_and_a_power_of_one_over_frequency():
    samples = series("pink", 512, num_envs=500)
    assert samples[[0, 10, -1]].std(1) == pytest.approx([1, 1, 1], abs=0.1)
    power = (np.abs(np.fft.rfft(samples, axis=0)) ** 2).mean(1)[1:64]
    assert np.polyfit(np.log(np.arange(1, 64)), np.log(power), 1)[0] == pytest.approx(-1, abs=0.1)


@pytest.mark.parametrize("name", ["TD3", "SAC"])
@pytest.mark.parametrize("start", [0, 10_000], ids=["learning", "warming up"])
def test_actions_are_alike_within_an_episode_but_not_across_episodes_or_environments(name, start):
    settings = {"action_noise": "pink", "training_start_step": start, "training_frequency": 10_000}
    stage = make_stage(
        quick_agent(name, algorithm=settings), toy("ConstantReward", kwargs={"continuous": True}, num_envs=2)
    )
    actions = []
    stage.collector.observers.append(lambda step, *_: actions.append(step.action[:, 0].copy()))
    stage.advance(2000, np.inf)
    episodes = np.reshape(actions, (200, 5, 2))
    assert np.corrcoef(episodes[:, 3, 0], episodes[:, 4, 0])[0, 1] > 0.5
    assert abs(np.corrcoef(episodes[:-1, 4, 0], episodes[1:, 0, 0])[0, 1]) < 0.25
    assert abs(np.corrcoef(episodes[:, 4].T)[0, 1]) < 0.25


class OutOfStep(gym.vector.SyncVectorEnv):
    def __init__(self, num_envs):
        super().__init__([lambda limit=limit: ConstantReward(limit, continuous=True) for limit in (2, 7)])


def test_noise_starts_afresh_with_each_episode_of_members_that_spend_a_step_on_resets():
    """Undamped, its variance is the number of steps that the episode has taken."""
    noise = {"name": "ornstein_uhlenbeck", "theta": 1e-9}
    agent = quick_agent("TD3", algorithm={"action_noise": noise, "training_start_step": 10_000})
    stage = make_stage(agent, {"name": OutOfStep, "num_envs": 2})
    values = []
    stage.collector.observers.append(lambda _: values.append(stage.algorithm.correlated_noise.parts[1, 0, 0]))
    true_steps = []
    stage.collector.observers.append(lambda step: true_steps.append(step.idle is None or not step.idle[1]))
    stage.advance(3000, np.inf)
    episodes = np.array(values)[true_steps][: 200 * 7].reshape(200, 7)
    assert episodes.var(0) == pytest.approx(np.arange(1, 8), rel=0.3)


@pytest.mark.parametrize(("name", "noise", "engine"), [("DDPG", ZOO, "torch"), ("SAC", "pink", "fused")])
def test_noise_resumes_bit_for_bit(name, noise, engine, tmp_path):
    env = {"name": "Pendulum-v1", "num_envs": 2, "max_t": 13}
    agent = quick_agent(name, algorithm={"action_noise": noise})
    assert_resumes_exactly(agent, env, tmp_path, pause=70, end=120, engine=engine)


@pytest.mark.parametrize(
    ("noise", "env", "message"),
    [
        ("pink", "CartPole-v1", "action_noise needs Box actions"),
        ({"name": "pink", "theta": 0.3}, "Pendulum-v1", "pink noise has no settings"),
        ({"name": "ornstein_uhlenbeck", "theta": 3}, "Pendulum-v1", "overshoots"),
    ],
)
def test_noise_that_cannot_work_is_refused(noise, env, message):
    with pytest.raises(ValueError, match=message):
        trained(quick_agent("SAC", algorithm={"action_noise": noise}), {"name": env}, 1)
