import gymnasium as gym
import numpy as np
import pytest

from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.env.normalisers import RewardTransform
from tests import toy_envs as toys


@pytest.mark.parametrize(("name", "stickiness"), [("ale/pong-v5", 0.25), ("PongNoFrameskip-v4", 0), ("Pong-v0", 0.25)])
def test_the_saved_spec_states_how_the_game_runs(name, stickiness):
    saved = EnvConfig(name=name).model_dump(mode="json")
    stated = {"repeat_action_probability": stickiness, "frameskip": 4, "full_action_space": False}
    assert saved["atari"].items() >= stated.items()
    config = EnvConfig.model_validate(saved)
    assert config.model_dump(mode="json") == saved
    assert config.history == 4

    env = make_env(config)
    ale = env.unwrapped.ale
    observation, _ = env.reset()
    start = ale.getEpisodeFrameNumber()
    for _ in range(100):
        env.step(0)
    assert ale.getEpisodeFrameNumber() - start == 400
    assert ale.getFloat("repeat_action_probability") == stickiness
    assert (observation.shape, observation.dtype, env.action_space.n) == ((84, 84), np.uint8, 6)


def test_constructor_arguments_move_to_where_they_take_effect():
    config = EnvConfig(name="ALE/Pong-v5", kwargs={"life_loss_info": False, "repeat_action_probability": 0, "mode": 1})
    assert config.kwargs == {"mode": 1}
    assert (config.terminal_on_life_loss, config.atari.repeat_action_probability) == (False, 0)


def test_frames_equal_those_of_gymnasiums_preprocessing():
    ours = make_env(EnvConfig(name="BreakoutNoFrameskip-v4", atari={"noop_max": 0, "fire_on_reset": False}))
    theirs = gym.wrappers.AtariPreprocessing(gym.make("BreakoutNoFrameskip-v4"), noop_max=0)
    np.testing.assert_array_equal(ours.reset(seed=1)[0], theirs.reset(seed=1)[0])
    for action in np.random.default_rng(0).integers(4, size=100):
        np.testing.assert_equal(ours.step(action)[:4], theirs.step(action)[:4])


def play_one_game(config, action):
    transform, learnt = RewardTransform(config, 0.99, 1), []
    with Collector(config, 0) as collector:
        while not (games := collector.take_episodes()):
            reward, terminal = transform(collector.step([action]))
            learnt.append((reward.item(), terminal.item()))
    return learnt, games


def test_the_learner_sees_lives_and_the_report_sees_the_game():
    learnt, games = play_one_game(EnvConfig(name=toys.ThreeLives, clip_reward=1, terminal_on_life_loss=True), 0)
    assert learnt == [(0, False), (1, True)] * 3
    assert [game["total_reward"] for game in games] == [12]


def test_a_real_game_is_one_episode_with_its_raw_score():
    learnt, (game,) = play_one_game(EnvConfig(name="ALE/SpaceInvaders-v5"), action=1)
    rewards, terminals = zip(*learnt, strict=True)
    assert (sum(terminals), max(rewards)) == (3, 1)
    assert game["total_reward"] >= 5 * sum(rewards)
