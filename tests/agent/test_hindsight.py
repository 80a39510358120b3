import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import lab
from lab.agent import DQN, Replay
from lab.agent.algorithms import NAMES, algorithm_class
from lab.agent.algorithms.off_policy import OffPolicy
from lab.env.spaces.goals import judge_goals
from lab.util.errors import InputError
from tests.agent.helpers import assert_resumes_exactly, make_stage, quick_agent, score, trained
from tests.experiment.support import tiny

GAMMA = 0.5
BITS = {"name": "BitFlipping-v0", "kwargs": {"bits": 4}, "num_envs": 3}


class Stamps(gym.Env):
    """What a step achieves is (episode, time), so a goal tells where it was taken from. The real goal has time -1.

    An episode's number says how it goes: it takes 1 to 7 steps, and an even one ends in a crash.
    """

    pair = spaces.Box(-1, 1e6, (2,))
    observation_space = spaces.Dict(observation=pair, achieved_goal=pair, desired_goal=pair)

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.time = int(self.np_random.integers(1e6)), 0
        return self.seen(), {}

    def step(self, action):
        self.time += 1
        ended, crashes = self.time == length(self.episode), self.episode % 2 == 0
        return self.seen(), -self.time - 1.0, ended and crashes, ended and not crashes, {}

    def seen(self):
        now = np.float32([self.episode, self.time])
        return {"observation": now, "achieved_goal": now, "desired_goal": np.float32([self.episode, -1])}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum()  # one pair at a time


class EndingStamps(Stamps):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1)


def length(episode):
    return episode % 7 + 1


def agent(name="DQN", her=None, memory=None, **algorithm):
    return quick_agent(name, algorithm=algorithm, memory={"her": her or {}} | (memory or {}))


def samples(env, her=None, memory=None, n_step=1):
    """Batches drawn after each step, while a ring of 10 steps for each environment wraps several times."""
    memory = {"max_size": 30, "batch_size": 64} | (memory or {})
    settings = agent(her=her, memory=memory, gamma=GAMMA, num_step_returns=n_step, training_start_step=1000)
    stage, rng = make_stage(settings, {"num_envs": 3} | env), np.random.default_rng(0)
    replay = stage.algorithm.replay
    while stage.position < 150:
        stage.advance(stage.position + 1, math.inf)
        held = replay.raw_features(np.arange(len(replay)), after=True)["vector"][:, -2:]
        yield replay.sample(rng, 0)[0], set(map(tuple, held.tolist()))


def parts(features, history=1):
    """The achieved goals, desired goals and observations, each (B, history, 2)."""
    return np.moveaxis(features["vector"].reshape(-1, history, 3, 2), 2, 0)


@pytest.mark.parametrize("strategy", ["future", "final", "episode"])
def test_a_goal_comes_from_its_own_episode_while_the_ring_wraps(strategy):
    offsets, relabelled = set(), []
    for batch, held in samples({"name": Stamps}, {"strategy": strategy, "goals": 3}):
        _, goals, nows = parts(batch.observation)[:, :, 0]
        relabelled += list(goals[:, 1] >= 0)
        assert np.array_equal(goals[:, 0], nows[:, 0])
        for (episode, time), (_, goal) in zip(nows.tolist(), goals.tolist(), strict=True):
            if goal >= 0:
                offsets.add(goal - time - 1)
                assert (episode, goal) in held
                assert strategy != "final" or (episode, goal + 1) not in held
    assert offsets == set(range(-6 if strategy == "episode" else 0, 7))
    assert np.mean(relabelled) == pytest.approx(0.75, abs=0.03)


@pytest.mark.parametrize(
    ("env", "memory", "n_step"),
    [
        ({"name": Stamps}, {}, 1),
        ({"name": Stamps, "reward_scale": 2}, {"name": "PrioritizedReplay"}, 3),
        ({"name": EndingStamps}, {"use_cer": True}, 1),
        ({"name": EndingStamps, "frame_op": "concat", "frame_op_len": 2}, {}, 3),
        ({"name": EndingStamps, "frame_op": "stack", "frame_op_len": 3}, {}, 2),
    ],
)
def test_a_sample_is_what_its_steps_would_have_given_for_its_goal(env, memory, n_step):
    history, relabelled = env.get("frame_op_len", 1), 0
    for batch, held in samples(env, memory=memory, n_step=n_step):
        (_, goals, nows), (_, next_goals, afters) = parts(batch.observation, history), parts(batch[5], history)
        assert (goals == goals[:, :1]).all() and (goals == next_goals).all()
        for row, ((episode, time), (_, goal)) in enumerate(zip(nows[:, -1].tolist(), goals[:, 0], strict=True)):
            reward, discount, stop = 0.0, 1.0, time + n_step
            while discount and time < stop and (episode, time + 1) in held:
                time += 1
                reward -= discount * abs(time - goal) * env.get("reward_scale", 1)
                crashed = time == length(episode) and episode % 2 == 0
                discount *= 0 if crashed or (time == goal and env["name"] is EndingStamps) else GAMMA
            assert (batch.reward[row], batch.discount[row], *afters[row, -1]) == (reward, discount, episode, time)
            relabelled += goal >= 0
    assert relabelled > 2000


def test_reaching_the_real_goal_is_no_ending_for_another():
    stage = trained(agent(her={"strategy": "episode"}, gamma=GAMMA, training_start_step=1000), BITS, 300)
    replay, rng = stage.algorithm.replay, np.random.default_rng(0)
    reopened = 0
    for batch, indices in (replay.sample(rng, 0) for _ in range(50)):
        after = batch.next_observation["vector"]
        reached = (after[:, :4] == after[:, 4:8]).all(axis=1)
        assert np.array_equal(batch.reward, reached)
        assert np.array_equal(batch.discount, GAMMA * ~reached)
        reopened += np.sum(replay.ring.arrays["terminal"][indices] & ~reached)
    assert reopened


class Cells(gym.Env):
    cell = spaces.Discrete(5, start=10)
    observation_space = spaces.Dict(achieved_goal=cell, desired_goal=cell)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.at = 10
        return {"achieved_goal": 10, "desired_goal": 14}, {}

    def step(self, action):
        self.at += 1
        return {"achieved_goal": self.at, "desired_goal": 14}, 100 * self.at + 14, False, self.at == 13, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return 100 * achieved_goal + desired_goal


def test_discrete_goals_reach_the_environment_as_its_own_values_and_are_normalised_afterwards():
    stage = trained(agent(training_start_step=1000), {"name": Cells, "normalize_obs": True}, 60)
    batch, _ = stage.algorithm.replay.sample(np.random.default_rng(0), 0)
    normaliser = stage.algorithm.setup.observations.normaliser
    one_hot = np.round(batch.next_observation["vector"] / normaliser.inverse_std + normaliser.mean, 4)
    achieved, goal = 10 + one_hot[:, :5].argmax(1), 10 + one_hot[:, 5:].argmax(1)
    assert np.allclose(one_hot, one_hot.round(), atol=1e-3)  # none is clipped, though the real goal never varies
    assert set(goal) == {11, 12, 13, 14}
    assert np.array_equal(batch.reward, 100 * achieved + goal)


@pytest.mark.parametrize("name", [name for name in NAMES if issubclass(algorithm_class(name), OffPolicy)])
def test_every_replay_algorithm_learns_from_new_goals(name):
    class Watched(algorithm_class(name)):
        def learn(self, batch):
            times.extend(batch.observation["vector"][:, 3].tolist())
            return super().learn(batch)

    times, continuous = [], spaces.Box in Watched.action_spaces
    settings = agent(name)
    settings["algorithm"]["name"] = Watched
    trained(settings, {"name": Stamps, "kwargs": {"continuous": continuous}}, 44)
    assert 0.65 < np.mean(np.array(times) >= 0) < 0.95


@pytest.mark.parametrize(
    ("settings", "env", "engine"),
    [
        (agent(memory={"max_size": 60}), BITS, "fused"),
        (agent(memory={"name": "PrioritizedReplay"}, num_step_returns=3), BITS | {"normalize_reward": True}, "torch"),
        (agent("SAC", {"strategy": "episode"}, {"max_size": 60}), BITS | {"normalize_obs": True}, "torch"),
    ],
)
def test_resuming_is_exact(tmp_path, settings, env, engine):
    assert_resumes_exactly(settings, env, tmp_path, pause=100, end=180, engine=engine)


def test_dqn_learns_the_known_answer_with_hindsight_and_not_without():
    def success(her):
        settings = agent(gamma=0.7, training_frequency=8, explore_var_spec=0.2, memory={"max_size": 10_000})
        settings["memory"]["her"], settings["net"]["update_frequency"] = her, 128
        settings["net"]["hid_layers"] = [64]
        env = BITS | {"kwargs": {"bits": 8}, "num_envs": 8}
        return score(trained(settings, env, 8000, engine="fused"), env, episodes=40)

    assert success({}) >= 0.8 and success(None) <= 0.3


class BatchedStamps(gym.vector.SyncVectorEnv):
    def __init__(self, num_envs):
        super().__init__([Stamps] * num_envs)

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal).sum(axis=-1)


def test_a_batched_environments_reset_rows_are_no_goals(caplog):
    stage = trained(
        agent(memory={"max_size": 30}, training_start_step=1000), {"name": BatchedStamps, "num_envs": 3}, 99
    )
    for _ in range(10):
        batch, _ = stage.algorithm.replay.sample(stage.algorithm.rng, 0)
        _, goals, afters = parts(batch.next_observation)[:, :, 0]
        assert np.array_equal(goals[:, 0], afters[:, 0]) and goals[:, 1].all()
        assert np.array_equal(batch.reward, -np.abs(afters - goals)[:, 1])
    assert not caplog.text


class OnePairAtATime:
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.hypot(achieved_goal[0] - desired_goal[0], achieved_goal[1] - desired_goal[1])


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_rule_for_one_pair_is_not_mistaken_for_one_that_takes_a_batch_as_long_as_a_goal(count):
    achieved = np.array([[3.0, 4.0], [5.0, 12.0], [0.0, 1.0]])[:count]
    assert judge_goals([OnePairAtATime()], achieved, 0 * achieved)[0].tolist() == [-5, -13, -1][:count]


class Unjudged(Stamps):
    def compute_reward(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


class NeedsInfo(Stamps):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -info["effort"]


@pytest.mark.parametrize(
    ("algorithm", "env", "named"),
    [
        ("DQN", "CartPole-v1", "her needs a goal environment"),
        ("DQN", Unjudged, "her needs the environment's compute_reward"),
        ("DQN", NeedsInfo, r"her: .*empty info.*effort"),
        ("PPO", "CartPole-v1", "agent.memory.her"),
        ("SIL", "CartPole-v1", "agent.memory.her"),
    ],
)
def test_what_cannot_be_relabelled_is_refused_by_name(algorithm, env, named):
    with pytest.raises(InputError, match=named):
        spec = lab.load_spec(tiny({"env.name": env, "agent.memory.her": {}}, {"name": algorithm}))
        make_stage(spec.agent, spec.env)


class Newest(Replay):
    def sample(self, rng, frame):
        indices = np.full(self.config.batch_size, (self.ring.added - 1) % self.capacity)
        return self.read(indices), indices


class Delegating(Replay):
    def sample(self, rng, frame):
        return super().sample(rng, frame)


class Reading(DQN):
    def draw_round(self):
        indices = self.replay.choose(self.rng.random(8))
        yield self.tensors(self.replay.read(indices)), indices


@pytest.mark.parametrize(
    ("name", "replay", "warnings"), [("DQN", Newest, 1), (Reading, "Replay", 1), ("DQN", Delegating, 0)]
)
def test_batches_that_pass_hindsight_by_are_pointed_out_once(name, replay, warnings, caplog):
    stage = make_stage(agent(name, memory={"name": replay}), {"name": Stamps})
    for frames in (10, 40, 50):
        stage.advance(frames, math.inf)
    assert caplog.text.count("agent.memory.her has no effect") == warnings


def test_rewards_that_compute_reward_does_not_give_are_pointed_out(caplog):
    trained(agent(), {"name": Stamps}, 5)
    assert not caplog.text
    trained(agent(), {"name": Stamps, "wrappers": [{"name": gym.wrappers.ClipReward, "kwargs": {"min_reward": -1}}]}, 5)
    assert caplog.text.count("a step paid -1, but compute_reward gives -2") == 1
