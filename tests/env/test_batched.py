import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import lab
from lab.agent import Choice
from lab.agent.algorithms.dqn import DQN as BuiltInDQN
from lab.agent.algorithms.ppo import PPO as BuiltInPPO
from lab.env.actors import RandomActor
from lab.env.collector import BatchedCollector
from lab.env.config import EnvConfig
from lab.env.errors import EnvError
from lab.env.evaluation import run_episodes
from lab.util.errors import InputError
from tests.env.batched_envs import MODES, Counters, Mislabelled
from tests.experiment.support import DQN, PPO, cli, outcome, skip_analysis, spec_file, table, tiny

ENVS = "tests.env.batched_envs"
N = 3
CARTPOLES = {"env.name": "CartPole-v1", "env.vector": "native"}
CLIPPING = {"name": "gymnasium.wrappers.vector:ClipReward", "kwargs": {"max_reward": 0.5}}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.setattr("lab.experiment.modes.probing.is_stock_env", lambda _: True)  # a probe starts a process


def train(tmp_path, values, algorithm=PPO, **options):
    values = {"env.name": f"{ENVS}:SavedCounters", "env.num_envs": N} | values
    result = lab.train(tiny(values, algorithm), data_dir=tmp_path, workers=1, **options)
    assert not result.failed, result.failed[0].error
    return result


def true_steps(config, steps=40):
    """Each member's (observation, reward, next observation, terminated, truncated), and the episodes' rows."""
    found = [[] for _ in range(config.num_envs)]
    with BatchedCollector(config, 0) as collector:
        taken = [collector.step(np.zeros(config.num_envs)) for _ in range(steps)]
        for step in taken:  # read afterwards, when a buffer would have been written again
            fields = step.observation, step.reward, step.next_observation, step.terminated, step.truncated
            for member, rows in enumerate(found):
                if step.idle is None or not step.idle[member]:
                    rows.append([field[member].tolist() for field in fields])
        assert collector.frames == sum(map(len, found))
        return found, collector.take_episodes()


def counted(member, count, length=None):
    natural = member + 2
    length = min(length or natural, natural)
    return [
        [[member, t], t + 1, [member, t + 1], t + 1 == natural and member % 2 == 0, t + 1 == length and cut]
        for t in np.arange(count) % length
        for cut in [member % 2 == 1 or length < natural]
    ]


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_gives_the_true_steps_and_episodes(mode):
    found, episodes = true_steps(EnvConfig(name=Counters, num_envs=N, kwargs={"mode": mode}, info_metrics=["time"]))
    assert all(rows == counted(member, len(rows)) and len(rows) >= 26 for member, rows in enumerate(found))
    summaries = {(row["copy"], row["length"], row["total_reward"], row["terminated"], row["time"]) for row in episodes}
    assert summaries == {(0, 2, 3, True, 2), (1, 3, 6, False, 3), (2, 4, 10, True, 4)}


@pytest.mark.parametrize("mode", MODES)
def test_a_time_limit_resets_single_members(mode):
    config = EnvConfig(name=Counters, num_envs=5, max_t=3, kwargs={"mode": mode, "honours_mask": True})
    assert all(rows == counted(member, len(rows), 3) for member, rows in enumerate(true_steps(config)[0]))


class Nested(gym.Env):
    observation_space = spaces.Dict(time=spaces.Discrete(9), action_mask=spaces.MultiBinary(2))
    action_space = spaces.Discrete(2)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.time += 1
        seen = {"time": self.time, "action_mask": np.eye(2, dtype=np.int8)[self.time % 2]}
        return seen, 1, self.time == self.length, False, {"is_success": self.time == 3}


@pytest.mark.parametrize("mode", MODES)
def test_gymnasiums_own_vector_class_with_nested_observations(mode):
    def make(num_envs):
        return gym.vector.SyncVectorEnv([lambda: Nested(3), lambda: Nested(5)], copy=False, autoreset_mode=mode)

    with BatchedCollector(EnvConfig(name=make, vector="native", num_envs=2), 0) as collector:
        for step in [collector.step([0, 0]) for _ in range(20)]:
            live = slice(None) if step.idle is None else ~step.idle
            before, after = step.observation["time"][live], step.next_observation["time"][live]
            assert (after == before + 1).all()
            assert (step.mask[live].argmax(1) == before % 2).all()
            assert (step.next_mask[live].argmax(1) == after % 2).all()
        assert {(row["length"], row["is_success"]) for row in collector.take_episodes()} == {(3, 1), (5, 0)}


@pytest.mark.parametrize("wrappers", [[], ["gymnasium.wrappers.vector:RecordEpisodeStatistics"]])
def test_the_vector_cartpole_gives_the_steps_of_a_plain_one(wrappers):
    config = EnvConfig(name="CartPole-v1", vector="native", num_envs=N, wrappers=wrappers)
    found, episodes = true_steps(config)
    plain = gym.make("CartPole-v1").unwrapped
    for before, reward, after, terminated, _ in (row for rows in found for row in rows):
        plain.state, plain.steps_beyond_terminated = np.array(before), None
        expected = plain.step(0)
        assert np.allclose(after, expected[0], atol=1e-5) and (reward, terminated) == expected[1:3]
    assert len(episodes) >= 3 * N and all(row["total_reward"] == row["length"] >= 8 for row in episodes)


class Watching:
    kept_info = ("time",)

    def observe(self, transition):
        Watching.seen.append(transition)
        Watching.algorithm = self
        return super().observe(transition)


class WatchedDQN(Watching, BuiltInDQN):
    pass


class WatchedPPO(Watching, BuiltInPPO):
    pass


@pytest.mark.parametrize("mode", MODES)
def test_replay_normalisers_and_recordings_hold_true_steps_only(tmp_path, mode):
    Watching.seen = []
    values = {"env.kwargs": {"mode": mode, "masked": True}, "env.normalize_obs": True, "record": {}}
    result = train(
        tmp_path,
        values | {"env.frame_op": "concat", "env.frame_op_len": 2},
        DQN | {"name": WatchedDQN, "num_step_returns": 2},
    )
    replay = Watching.algorithm.replay
    indices = np.arange(len(replay) - N)
    member, time = indices % N, indices // N % (indices % N + 2)
    stacks = np.stack([member, np.maximum(time - 1, 0), member, time], axis=1)
    assert np.array_equal(replay.raw_features(indices, after=False)["vector"], stacks)
    batch = replay.read(indices)
    assert np.allclose(batch.reward, time + 1 + 0.99 * (time + 2) * (time <= member))
    assert np.array_equal(batch.extras["time"], time + 1)
    assert np.array_equal(batch.mask.argmin(1), time % 3)

    frames = result.sessions[0].frames
    assert 0 <= Watching.algorithm.setup.observations.normaliser.state_dict()["count"] - frames <= N
    (folder,) = result.folder.glob("episodes/*")
    episodes = list(lab.experience.load(folder))
    assert sum(map(len, episodes)) == frames
    assert all(
        each.rewards.tolist() == each.observations[1:, 1].tolist() == [*range(1, len(each) + 1)] for each in episodes
    )


def test_each_rollout_is_consecutive_true_steps_of_the_present_policy(tmp_path):
    class Stamping(WatchedPPO):
        def act(self, observation, mask):
            return Choice(*super().act(observation, mask)).with_extras(policy=np.full(N, self.opt_step))

    Watching.seen = []
    train(tmp_path, {"env.normalize_reward": True}, PPO | {"name": Stamping, "time_horizon": 16})
    assert len(Watching.seen) >= 64
    for start in range(0, 64, 16):
        rollout = Watching.seen[start : start + 16]
        time = np.array([step.raw_observation["vector"][:, 1] for step in rollout])
        assert np.array_equal(time[1:], (time[:-1] + 1) % (np.arange(N) + 2))
        assert np.array_equal([step.starts for step in rollout], time == 0)
        assert len(np.unique([step.extras["policy"] for step in rollout])) == 1


@pytest.mark.parametrize(
    ("values", "algorithm"),
    [
        ({"env.kwargs": {"noise": 1}, "env.normalize_reward": True, "env.normalize_obs": True}, PPO),
        ({"env.kwargs": {"noise": 1, "masked": True}}, DQN),
        ({"env.kwargs": {"noise": 1}, "agent.net.recurrent": {"size": 4}}, PPO),
        ({"env.kwargs": {"noise": 1}}, {"name": "SIL"}),
        ({"env.kwargs": {"noise": 1, "mode": "SameStep"}}, {"name": "Reinforce"}),
        (CARTPOLES, PPO),
        (CARTPOLES | {"env.wrappers": [CLIPPING]}, DQN),
    ],
)
def test_resuming_is_exact(tmp_path, values, algorithm):
    whole = train(tmp_path / "whole", values, algorithm)
    train(tmp_path / "parts", values | {"env.max_frame": 170}, algorithm)
    parts = train(tmp_path / "parts", values, algorithm, resume="latest")
    assert parts.sessions[0].exact_resume
    assert outcome(parts.folder) == outcome(whole.folder)


@pytest.mark.parametrize("name", ["Counters", "HalfSavedCounters"])
def test_a_resume_that_is_not_exact_is_reported(tmp_path, name):
    values = {"env.name": f"{ENVS}:{name}"}
    train(tmp_path, values | {"env.max_frame": 170}, DQN)
    result = train(tmp_path, values, DQN, resume="latest")
    assert not result.sessions[0].exact_resume
    assert {float(row["total_reward"]) for row in table(result.folder, "episodes")} == {3, 6, 10}


@pytest.mark.parametrize("mode", MODES)
def test_evaluation_gives_each_member_its_share_and_cuts_off_long_episodes(mode):
    config = EnvConfig(name=Counters, num_envs=4, eval_max_t=4, kwargs={"mode": mode, "masked": True})
    rows = run_episodes(config, RandomActor(spaces.Discrete(3), 0), 10, seed=0)
    assert [row["total_reward"] for row in rows] == [3, 6, 10, 10, 3, 6, 10, 10, 3, 6]


def test_evaluation_follows_its_seed_and_an_ids_time_limit():
    def lengths(seed):
        config = EnvConfig(name="CartPole-v1", vector="native", num_envs=8, max_t=20)
        return [row["length"] for row in run_episodes(config, RandomActor(spaces.Discrete(2), 0), 16, seed)]

    assert lengths(0) == lengths(0) != lengths(1)
    assert max(lengths(0)) == 20


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"env.action_repeat": 2}, "env.action_repeat"),
        ({"env.vector": "subprocess"}, "env.vector: subprocess"),
        ({"env.name": lambda num_envs: Counters(num_envs)}, "env.vector: native"),
        ({"env.max_t": 3}, "env.max_t"),
        ({"env.wrappers": ["gymnasium.wrappers:FlattenObservation"]}, "env.wrappers"),
        ({"env.name": "Acrobot-v1", "env.vector": "native"}, "no vector form"),
        ({"env.name": f"{ENVS}:Mislabelled", "env.kwargs": {"mode": "SameStep", "stated": "same"}}, "autoreset_mode"),
    ],
)
def test_what_cannot_apply_is_refused_by_name(tmp_path, values, named):
    with pytest.raises(InputError, match=named):
        train(tmp_path, values)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("mode", "stated", "named"),
    [
        ("SameStep", "NextStep", "final_obs"),
        ("NextStep", "SameStep", "final_obs"),
        ("NextStep", "Disabled", "reset_mask"),
    ],
)
def test_a_wrongly_stated_mode_is_an_error(mode, stated, named):
    with pytest.raises(EnvError, match=named):
        true_steps(EnvConfig(name=Mislabelled, num_envs=N, kwargs={"mode": mode, "stated": stated}))


def test_a_saved_run_is_evaluated_recorded_and_filmed(tmp_path, monkeypatch):
    monkeypatch.setattr("lab.env.evaluation.watching.has_display", lambda: False)
    spec = spec_file(tmp_path, {"env.name": f"{ENVS}:Counters", "env.num_envs": N, "env.kwargs": {"masked": True}})
    options = "--data-dir", tmp_path, "--json"
    assert cli(spec, "train", "--workers", 1, *options).status == 0
    assert cli(spec, "eval", "--episodes", 3, *options).json["returns"] == [3, 6, 10]
    assert cli(spec, "record", "--episodes", 2, "--out", tmp_path / "out", *options).status == 0
    assert [each.rewards.tolist() for each in lab.experience.load(tmp_path / "out")] == [[1, 2], [1, 2]]
    assert cli(spec, "enjoy", "--episodes", 1, *options).status == 0
    assert list(tmp_path.glob("*/video/*.mp4"))
