import numpy as np
import pytest

from lab.env.actors import RandomActor
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.spaces import batch_leaves
from lab.runtime.checkpoint import read_state, write_state
from tests import toy_envs as toys
from tests.env.marks import needs_box2d


def play(collector, steps, seed):
    """Return all that a learner would see."""
    actor, starts = RandomActor(collector.action_space, seed), np.zeros(collector.num_envs, bool)
    seen = []
    for _ in range(steps):
        step = collector.step(actor.act_batch(collector.observation, collector.mask, starts))
        leaves = [
            batch_leaves(collector.observation_space, batch) for batch in (step.observation, step.next_observation)
        ]
        seen.append([*leaves, *step[1:3], *step[4:9]])
    return seen


def assert_resumes(tmp_path, config, before, after, resumed_config=None, workers=1):
    with Collector(config, 3) as first:
        play(first, before, seed=1)
        write_state(tmp_path / "state", first.state_dict())
        expected = play(first, after, seed=2)
    with Collector(resumed_config or config, 3, workers=workers) as second:
        second.load_state_dict(read_state(tmp_path / "state"))
        np.testing.assert_equal(play(second, after, seed=2), expected)
    assert second.exact_resume
    assert not second.restarted.any()
    assert second.frames == first.frames
    episodes = first.take_episodes()
    assert second.take_episodes() == episodes
    assert episodes


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("CartPole-v1", 0, 60),
        ("CartPole-v1", 133, 60),
        ("Pendulum-v1", 250, 200),
        pytest.param("LunarLander-v3", 270, 150, marks=needs_box2d),
        ("Hopper-v5", 110, 80),
        ("Taxi", 210, 30),
        ("tests.toy_envs:NestedBandit", 3, 3),
        ("tests.toy_envs:ThreeLives", 9, 9),
    ],
)
def test_redoing_the_episode_is_exact(tmp_path, name, before, after):
    assert_resumes(tmp_path, EnvConfig(name=name, num_envs=2), before, after)


@pytest.mark.parametrize("name", ["ALE/Pong-v5", "ALE/Breakout-v5"])
def test_atari_with_sticky_actions_is_exact(tmp_path, name):
    assert_resumes(tmp_path, EnvConfig(name=name, max_t=70), before=190, after=100)


@pytest.mark.parametrize("before", [1, 8])
@pytest.mark.parametrize("wrappers", [[], ["gymnasium.wrappers:ClipReward"]])
def test_an_environment_with_its_own_state_is_exact(tmp_path, before, wrappers):
    wrappers = [{"name": name, "kwargs": {"max_reward": 0.5}} for name in wrappers]
    config = EnvConfig(name=toys.Wearing, kwargs={"limit": None}, max_t=5, wrappers=wrappers)
    assert_resumes(tmp_path, config, before, after=12)


@pytest.mark.parametrize("name", ["CartPole-v1", "tests.toy_envs:Wearing"])
def test_a_state_continues_in_subprocesses(tmp_path, name):
    config = EnvConfig(name=name, num_envs=3)
    assert_resumes(tmp_path, config, 50, 50, config.model_copy(update={"vector": "subprocess"}), workers=2)


@needs_box2d
def test_a_first_episode_is_exact_though_resets_leave_their_mark(tmp_path):
    assert_resumes(tmp_path, EnvConfig(name="BipedalWalker-v3", max_t=100), before=50, after=400)


def test_a_mismatch_is_reported_and_remembered(caplog):
    config = EnvConfig(name=toys.Unrepeatable, num_envs=2)
    with Collector(config, 0) as first, Collector(config, 0) as second:
        play(first, 10, seed=0)
        second.load_state_dict(first.state_dict())
        assert second.restarted.all()
        assert second.episode_steps.tolist() == [0, 0]
        assert "not exact" in caplog.text
        assert second.state_dict()["exact_resume"] is False
        play(second, 7, seed=0)
    assert [(row["frame"], row["total_reward"]) for row in second.take_episodes()] == [(14, 7)] * 2 + [(34, 7)] * 2


def test_the_state_holds_only_running_episodes():
    with Collector(EnvConfig(name=toys.Counter), 0) as collector:
        play(collector, 302, seed=0)
        assert len(collector.state_dict()["ledger"]["actions"]) == 2
