"""Probabilities, values and sampled actions, against known answers."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

import lab
from lab.agent.algorithms import NAMES, OFFLINE_NAMES
from lab.agent.policy.trained import Policy
from lab.util.errors import InputError
from lab.util.trees import stack
from tests.agent.helpers import make_stage, quick_agent, toy, trained
from tests.agent.offline_helpers import offline_stage, play, saved, small_agent
from tests.experiment.support import cli, skip_analysis
from tests.test_stored_runs import unpack

PLACES = np.eye(3, dtype=np.float32)
CONTEXTS = np.eye(2, dtype=np.float32)
GAMMA = {"gamma": 0.5}
VALUES = [2.0, 4.0, 8.0]


class Chain(gym.Env):
    """Three places in a row, and 8 for leaving the last. Action 0 costs `toll`."""

    observation_space, action_space = spaces.Box(0, 1, (3,), np.float32), spaces.Discrete(2)

    def __init__(self, toll=1.0):
        self.toll = toll

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return PLACES[0], {}

    def step(self, action):
        self.place += 1
        over = self.place == 3
        return PLACES[self.place % 3], 8.0 * over - self.toll * (action == 0), over, False, {}


class Slope(Chain):
    """One step, which pays the action."""

    action_space = spaces.Box(2, 6, (1,), np.float32)

    def step(self, action):
        return PLACES[0], float(action[0]), True, False, {}


def chain(**settings):
    return {"name": f"{__name__}:Chain", "num_envs": 4, **settings}


def policy_of(stage):
    return Policy.from_state(stage.policy_state())


@pytest.mark.parametrize("scaling", [{}, {"reward_scale": 0.1}, {"reward_scale": 3, "normalize_reward": True}])
def test_q_values_are_those_of_the_chain(scaling):
    agent = quick_agent("DQN", algorithm=GAMMA, net={"update_frequency": 40, "optim_spec": {"lr": 0.01}})
    policy = policy_of(trained(agent, chain(**scaling), 1600))
    np.testing.assert_allclose(policy.q_values(PLACES), [[1, 2], [3, 4], [7, 8]], atol=0.2)
    np.testing.assert_allclose(policy.value(PLACES), VALUES, atol=0.2)
    assert policy.q_values(PLACES[1], 0) == policy.value(PLACES[1], mask=[1, 0]) == pytest.approx(3, abs=0.2)
    assert policy.q_values(PLACES[1], mask=[1, 0])[1] == -np.inf


@pytest.mark.parametrize(("shared", "scaling"), [(False, {"reward_scale": 0.1}), (True, {"normalize_reward": True})])
def test_values_are_those_of_the_chain(shared, scaling):
    agent = quick_agent("PPO", algorithm=GAMMA, net={"shared": shared})
    policy = policy_of(trained(agent, chain(kwargs={"toll": 0}, **scaling), 1280))
    np.testing.assert_allclose(policy.value(PLACES), VALUES, atol=0.2)
    assert type(policy.value(PLACES[0])) is float


def test_offline_values_are_in_the_datasets_units(tmp_path):
    env = chain(kwargs={"toll": 0}, reward_scale=5, normalize_reward=True)
    path = saved(play(chain(kwargs={"toll": 0}), 20), tmp_path)
    policy = policy_of(offline_stage(small_agent("IQL", algorithm=GAMMA), path, env, steps=400, engine="torch"))
    np.testing.assert_allclose(policy.value(PLACES), VALUES, atol=0.3)
    np.testing.assert_allclose(policy.q_values(PLACES).T, [VALUES] * 2, atol=0.3)


def test_a_box_action_is_valued_in_the_environments_units():
    env = chain(name=f"{__name__}:Slope", reward_scale=0.25)
    policy = policy_of(trained(quick_agent("DDPG", algorithm={"explore_var_spec": 1.0}), env, 800))
    np.testing.assert_allclose(policy.q_values(PLACES[[0, 0]], [[3], [5]]), [3, 5], atol=0.2)
    assert policy.value(PLACES[0]) == pytest.approx(policy.act(PLACES[0])[0], abs=0.2)
    with pytest.raises(InputError, match=r"the action has shape \(2,\)"):
        policy.q_values(PLACES[0], [3, 5])


@pytest.mark.parametrize("setting", [{"reward_scale": "sign"}, {"clip_reward": 1}])
def test_what_cannot_be_undone_is_said_once(setting, caplog):
    policy = policy_of(make_stage(quick_agent("PPO"), chain(**setting)))
    assert policy.value(PLACES[0]) == policy.value(PLACES[0])
    assert caplog.text.count(f"environment's returns, as env.{next(iter(setting))}") == 1


def test_samples_follow_the_probabilities_the_mask_and_the_seed():
    stage = make_stage(quick_agent("PPO"), toy("MultiDiscreteBandit"))
    with torch.no_grad():
        stage.algorithm.actor.head.weight.zero_()
        stage.algorithm.actor.head.bias.copy_(torch.tensor([1.0, 3, 1, 2, 4]).log())
    policy, mask = policy_of(stage), [1, 1, 1, 0, 1]
    np.testing.assert_allclose(policy.probabilities(CONTEXTS[0], mask), [0.25, 0.75, 0.2, 0, 0.8], atol=1e-6)
    draws = []
    for seed in (0, 0, 1):
        policy.seed(seed)
        draws.append(policy.act([CONTEXTS[0]] * 1000, [mask] * 1000, stochastic=True))
    assert (draws[0] == draws[1]).all() and (draws[0] != draws[2]).any() and 26 not in draws[0]
    assert (draws[0] == [1, 27]).mean(0) == pytest.approx([0.75, 0.8], abs=0.04)


STOCHASTIC = {"Reinforce", "ActorCritic", "PPO", "SIL", "PPOSIL", "SoftActorCritic", "CrossQ", "TQC", "XQC", "IQL"}
WITHOUT_Q = {"Random", "Reinforce", "ActorCritic", "PPO", "SIL", "PPOSIL", "BehaviourCloning"}


@pytest.mark.parametrize("name", [*NAMES, *OFFLINE_NAMES])
def test_each_algorithm_answers_what_the_manual_says(name, tmp_path):
    box = name in ("TD3", "DDPG", "TD3BC", "CrossQ", "TQC", "XQC")
    env = toy("BoxBandit" if box else "DiscreteBandit")
    if name in NAMES:
        policy = policy_of(make_stage(quick_agent(name), env))
    else:
        policy = policy_of(offline_stage(small_agent(name), saved(play(env, 4), tmp_path), env, engine="torch"))
    samples = name in STOCHASTIC or name == "BehaviourCloning"
    for question, shape, has in (
        (policy.probabilities, (2, 3), samples and not box),
        (policy.value, (2,), name not in ("Random", "Reinforce", "BehaviourCloning")),
        (policy.q_values, (2,) if box else (2, 3), name not in WITHOUT_Q),
        (lambda seen: policy.act(seen, stochastic=True), (2, 2) if box else (2,), samples or name == "Random"),
    ):
        if has:
            assert question(CONTEXTS).shape == shape
        else:
            with pytest.raises(InputError, match=r"has (value|probabilities, |only `act`)"):
                question(CONTEXTS)


def test_a_nested_batch_is_a_list_or_has_a_first_axis_in_each_part():
    env = toy("NestedBandit")
    policy, game = policy_of(make_stage(quick_agent("PPO"), env)), lab.make_env(env)
    seen = [game.reset(seed=seed)[0] for seed in range(3)]
    for batch in (seen, stack(seen)):
        np.testing.assert_allclose(policy.value(batch), [policy.value(each) for each in seen], atol=1e-5)
        assert policy.act(batch).tolist() == [policy.act(each) for each in seen]


def test_eval_plays_the_stochastic_policy_by_its_seed(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    spec = {"agent": quick_agent("PPO"), "env": chain(max_frame=4), "meta": {"seed": 0, "final_eval_episodes": 0}}
    result = lab.train(spec, data_dir=tmp_path, workers=1)
    first, again, other = (
        lab.evaluate(result, stochastic=True, trust=True, settings={"meta.seed": seed}).returns for seed in (0, 0, 1)
    )
    assert first == again != other and len(set(first)) > len(set(lab.evaluate(result, trust=True).returns)) == 1
    assert cli(f"eval@{result.folder}", "--stochastic", "--trust", "--json").json["returns"] == first


@pytest.mark.parametrize("name", ["ppo", "sac", "dqn_stacked", "iql"])
def test_a_released_run_answers_from_its_folder(name, tmp_path):
    folder = unpack(name, tmp_path)
    policy = lab.load_policy(folder, trust=True)
    policy.observation_space.seed(0)
    observation = policy.observation_space.sample()
    assert np.isfinite(policy.value(observation))
    alone = (folder / "model/run_t0_s0_best.safetensors").rename(tmp_path / "policy.safetensors")
    with pytest.raises(InputError, match="saved spec was not found"):
        lab.load_policy(alone, trust=True).value(observation)
