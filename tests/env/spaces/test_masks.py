"""Masks that are given by a method, or in the observation."""

import gymnasium as gym
import pytest

from lab.agent.policy.trained import Policy
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.making import make_env
from tests.agent.helpers import assert_export_matches, make_stage, quick_agent, score, through_disk, trained
from tests.env.collector.test_collector import collect
from tests.env.cue_envs import MaskByMethod

BY_METHOD = {"name": "tests.env.cue_envs:MaskByMethod", "num_envs": 2}
IN_OBSERVATION = {"name": "tests.env.cue_envs:MaskInObservation", "num_envs": 2}
FLATTENED = IN_OBSERVATION | {"wrappers": ["gymnasium.wrappers:FlattenObservation"]}


@pytest.mark.parametrize("env", [BY_METHOD, IN_OBSERVATION, BY_METHOD | {"max_t": 4}, FLATTENED])
def test_random_play_takes_only_legal_moves(env):
    _, steps = collect(steps=30, **env)
    assert {reward for step in steps for reward in step.reward} == {0, 1}


@pytest.mark.parametrize("env", [BY_METHOD, IN_OBSERVATION])
def test_training_and_evaluation_take_only_legal_moves(env):
    stage = trained(quick_agent("PPO"), env, 400)
    assert max(row["total_reward"] for row in stage.take_episodes()) <= 10
    assert score(stage, env, episodes=4) == 10


def test_a_policy_and_its_export_use_the_mask_in_the_observation(tmp_path):
    policy = Policy.from_state(make_stage(quick_agent("DQN"), IN_OBSERVATION).policy_state())
    masks = [[int(move == only) for move in range(4)] for only in range(4)]
    seen = [{"observation": [1, 0], "action_mask": mask} for mask in masks]
    assert [policy.act(observation) for observation in seen] == [0, 1, 2, 3]
    assert_export_matches(policy, seen, tmp_path, masks)


def test_a_policy_that_is_given_no_mask_says_so_once(caplog):
    policy = Policy.from_state(make_stage(quick_agent("DQN"), BY_METHOD).policy_state())
    with make_env(EnvConfig(**BY_METHOD)) as env:
        observation, info = env.reset(seed=0)
        assert info["action_mask"][policy.act(observation, env.action_masks())]
    assert "illegal" not in caplog.text
    policy.act(observation), policy.act(observation)
    assert caplog.text.count("illegal") == 1


class MasksByPlayer(gym.Wrapper):
    def action_masks(self, player):
        return [True, False]


class MasksInInfoToo(MaskByMethod):
    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"action_mask": [0, 0, 0, 1]}

    def action_masks(self):
        raise NotImplementedError


def test_a_method_is_left_alone_if_it_needs_arguments_or_info_has_the_mask():
    with Collector(EnvConfig(name="CartPole-v1", wrappers=[MasksByPlayer]), 0) as collector:
        assert collector.mask is None
    with Collector(EnvConfig(name=MasksInInfoToo), 0) as collector:
        assert collector.mask.tolist() == [[False, False, False, True]]


class FewerMoves(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = gym.spaces.Discrete(2)


def test_a_mask_for_other_actions_than_the_agents_is_not_used():
    with Collector(EnvConfig(name=MaskByMethod, wrappers=[FewerMoves]), 0) as collector:
        assert collector.mask is None


@pytest.mark.parametrize("name", ["DQN", "PPO"])
def test_a_run_that_began_without_masks_goes_on_without(name, tmp_path, monkeypatch, caplog):
    with monkeypatch.context() as patch:
        patch.setattr(MaskByMethod, "action_masks", None)
        state = through_disk(trained(quick_agent(name), BY_METHOD, 50).state_dict(), tmp_path)
        straight = trained(quick_agent(name), BY_METHOD, 100)
    resumed = make_stage(quick_agent(name), BY_METHOD)
    resumed.load_state_dict(state)
    resumed.advance(100, float("inf"))
    assert resumed.metrics() == straight.metrics()
    assert "began without" in caplog.text
