import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from lab.env.actors import RandomActor
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.errors import EnvError
from lab.env.spaces.masks import MaskReader
from lab.util.errors import InputError, NotFiniteError
from tests import toy_envs as toys


def collect(name, steps, seed=0, **settings):
    with Collector(EnvConfig(name=name, **settings), seed) as collector:
        actor, starts = RandomActor(collector.action_space, seed), np.zeros(collector.num_envs, bool)
        taken = [collector.step(actor.act_batch(collector.observation, collector.mask, starts)) for _ in range(steps)]
    return collector, taken


class Careless(toys.Counter):
    """All environments share one observation buffer and one info, and each scribbles on its action."""

    action_space = spaces.Box(1, 2, (2,), np.float32)
    buffer, info = np.zeros(1, np.float32), {}

    def reset(self, *, seed=None, options=None):
        self.t = self.buffer[0] = self.info["depth"] = 0
        return self.buffer, self.info

    def step(self, action):
        action[:] = -1
        self.t = self.buffer[0] = self.info["depth"] = self.t + 1
        return self.buffer, np.ones(1), False, self.t == 3, self.info


@pytest.mark.parametrize("name", [toys.Counter, Careless])
@pytest.mark.parametrize("num_envs", [1, 3])
def test_only_true_steps_are_yielded(name, num_envs):
    _, steps = collect(name, 9, num_envs=num_envs)
    for index in range(num_envs):
        pairs = [(step.observation[index, 0], step.next_observation[index, 0]) for step in steps]
        assert pairs == [(0, 1), (1, 2), (2, 3)] * 3
        assert [step.truncated[index] for step in steps] == [False, False, True] * 3
    assert [step.ended for step in steps] == [False, False, True] * 3
    assert not any(step.terminated.any() for step in steps)
    assert all((step.action >= 0).all() and step.reward.shape == (num_envs,) for step in steps)


def test_every_episode_logs_its_own_return_and_length():
    collector, _ = collect(toys.Counter, 10, num_envs=2, kwargs={"terminate": True})
    assert collector.take_episodes() == [
        {"frame": frame, "copy": index, "total_reward": 3.0, "length": 3, "terminated": True}
        for frame in (6, 12, 18)
        for index in (0, 1)
    ]
    assert collector.take_episodes() == []
    assert collector.frames == 20
    assert collector.episode_steps.tolist() == [1, 1]


def test_the_caller_may_reuse_its_action_array():
    actions = np.ones(1, np.int64)
    with Collector(EnvConfig(name=toys.Counter), 0) as collector:
        seen = []
        collector.observers.append(seen.append)
        collector.step(actions)
    actions[:] = 0
    assert [step.action.tolist() for step in seen] == [[1]]


def test_steps_equal_those_of_plain_gymnasium():
    config = EnvConfig(name="Pendulum-v1")
    with Collector(config, 0, episode_seed=lambda index, episode: 5) as collector, gym.make("Pendulum-v1") as env:
        env.reset(seed=5)
        for action in np.linspace(-2, 2, 200, dtype=np.float32).reshape(-1, 1, 1):
            step = collector.step(action)
            observation, reward, _, truncated, _ = env.step(action[0])
            assert (step.next_observation[0] == observation).all()
            assert (step.reward[0], step.truncated[0]) == (reward, truncated)
    assert truncated


def test_seeds_differ_between_environments_and_runs():
    def first(seed):
        return collect("CartPole-v1", 0, seed, num_envs=2)[0].observation

    assert (first(0) == first(0)).all()
    assert len({row.tobytes() for seed in (0, 1) for row in first(seed)}) == 4


def test_info_metrics(caplog):
    collector, _ = collect(Careless, 6, num_envs=2, info_metrics=["depth", "absent"])
    rows = collector.take_episodes()
    assert [row["depth"] for row in rows] == [3] * 4
    assert np.isnan([row["absent"] for row in rows]).all()
    assert caplog.text.count("'absent'") == 1
    rows = collect(toys.DiscreteBandit, 20)[0].take_episodes()
    assert [row["is_success"] for row in rows] == [row["total_reward"] for row in rows]


@pytest.mark.parametrize(
    ("name", "mean"),
    [
        (toys.DiscreteBandit, 1 / 3),
        (toys.MultiDiscreteBandit, 5 / 12),
        (toys.MultiBinaryBandit, 1 / 2),
        (toys.BoxBandit, -1 / 6),
        (toys.MaskedBandit, 1 / 2),
    ],
)
def test_random_actions_fit_each_space(name, mean):
    _, steps = collect(name, 250, num_envs=4)
    assert np.mean([step.reward for step in steps]) == pytest.approx(mean, abs=0.07)


def test_nested_observations_keep_their_types():
    _, (step, *_) = collect(toys.NestedBandit, 3, num_envs=2)
    observation = step.observation
    assert (observation["img"].shape, observation["img"].dtype) == ((2, 16, 16, 3), np.uint8)
    assert observation["state"]["pos"].shape == (2, 3)
    assert (observation["state"]["mode"] == np.where(observation["img"][:, 0, 0, 0] == 50, 1, 4)).all()
    _, (step,) = collect("Blackjack-v1", 1, num_envs=2)
    assert [part.shape for part in step.observation] == [(2,)] * 3


def test_masks_belong_to_their_observations():
    _, steps = collect(toys.MaskedBandit, 8, num_envs=3)
    for step in steps:
        assert (step.mask[:, :2] == step.observation).all()
        assert (step.next_mask[:, :2] == step.next_observation).all()


class Cornered(toys.Counter):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": [1, 0]}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": [self.t < 2, 0]}


def test_an_empty_mask_raises_unless_the_episode_is_over():
    with pytest.raises(EnvError, match=r"frame 2.*action_mask that is empty"):
        collect(Cornered, 2)
    _, steps = collect(Cornered, 2, kwargs={"limit": 2})
    assert steps[1].next_mask.all()


def test_masks_of_several_slots():
    def read(space, mask):
        return MaskReader(space).read({"action_mask": mask}, final=False).astype(int).tolist()

    assert read(spaces.MultiDiscrete([2, 3]), (np.array([1, 0]), np.array([0, 1, 1]))) == [1, 0, 0, 1, 1]
    assert read(spaces.MultiBinary(3), np.array([0, 1, 2])) == [1, 0, 0, 1, 1, 1]
    with pytest.raises(ValueError, match="empty"):
        read(spaces.MultiDiscrete([2, 3]), [1, 1, 0, 0, 0])
    with pytest.raises(ValueError, match=r"2 entries.*5 choices"):
        read(spaces.MultiDiscrete([2, 3]), [1, 1])


@pytest.mark.parametrize(("name", "field"), [(toys.NanReward, "reward"), (toys.NanObservation, "observation")])
def test_nan_names_its_frame_and_field(name, field):
    with pytest.raises(NotFiniteError, match=f"{field} is NaN at frame 10 "):
        collect(name, 10)


def test_an_action_that_is_not_finite_never_reaches_the_environment():
    collector = Collector(EnvConfig(name=toys.BoxBandit, num_envs=2), 0)
    with collector, pytest.raises(NotFiniteError, match=r"action is infinite at frame 2 .*environment 1"):
        collector.step([[1, 1], [1, np.inf]])


class OldStep(toys.Counter):
    def step(self, action):
        return self.observe(), 1.0, False, {}


class OldReset(toys.Counter):
    def reset(self, **_):
        return self.observe()


class WrongShape(toys.Counter):
    observation_space = spaces.Box(0, 1, (3,))


class Wordy(toys.Counter):
    observation_space = spaces.Text(5)


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        (toys.Raises, EnvError, r"frame 10, Raises \(environment 0\) raised RuntimeError: the simulator broke"),
        (OldStep, EnvError, "does not fit .observation, reward, terminated, truncated, info"),
        (OldReset, EnvError, r"has \(observation, info\)"),
        (WrongShape, EnvError, r"shape \(1,\), but its space has the shape \(3,\)"),
        (Wordy, InputError, "Text.* is not supported"),
    ],
)
def test_faults_are_named(name, error, message):
    with pytest.raises(error, match=message):
        collect(name, 10)


def test_a_hang_in_this_process_is_broken():
    with pytest.raises(EnvError, match=r"frame 10.*hung.*step_timeout"):
        collect(toys.Hangs, 10, step_timeout=0.5)
