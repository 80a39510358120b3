"""What every offline algorithm must do, in each action space that it accepts; and how a dataset is read for it."""

import functools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces

from lab.agent.algorithms import OFFLINE_NAMES, algorithm_class
from lab.agent.algorithms.iql import expectile_loss
from lab.agent.config import AgentConfig
from lab.agent.datasets.config import DatasetConfig
from lab.agent.policy.trained import Policy
from lab.agent.training.online import OnlineStage
from lab.env.config import EnvConfig
from lab.experience import Dataset, Episode
from lab.runtime.checkpoint import write_state
from lab.runtime.stage import StageContext
from lab.util.errors import InputError
from tests.agent.helpers import assert_export_matches, comparable, make_stage, quick_agent, score, through_disk, toy
from tests.agent.offline_helpers import offline_stage, play, saved, small_agent

pytestmark = pytest.mark.xdist_group("offline")

BANDITS = {
    spaces.Discrete: "DiscreteBandit",
    spaces.Box: "BoxBandit",
    spaces.MultiDiscrete: "MultiDiscreteBandit",
    spaces.MultiBinary: "MultiBinaryBandit",
}
PAIRS = [
    (name, BANDITS[space])
    for name in OFFLINE_NAMES
    for space in algorithm_class(name).action_spaces
    if space in BANDITS
]
GAMES = {spaces.Discrete: {"name": "CartPole-v1", "max_t": 12}, spaces.Box: {"name": "Pendulum-v1", "max_t": 12}}


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    """The path of a dataset: a bandit's, by its name, or random play in the game of a kind of action space."""

    @functools.cache
    def record(what, expert_share=0.0):
        episodes = play(GAMES[what], 10) if what in GAMES else play(toy(what), 100, expert_share)
        return saved(episodes, tmp_path_factory.mktemp("data"))

    return record


@pytest.fixture(scope="module")
def solver(recording):
    """Cloning is shown an expert. The others get random play, so they must do better than their data."""

    @functools.cache
    def solve(name, bandit):
        path = recording(bandit, 1.0 if name == "BehaviourCloning" else 0.0)
        return offline_stage(small_agent(name), path, steps=300)

    return solve


def counting(length, first=0, final=True, ending=(False, True), shape=(1,), dtype=np.float32):
    """An episode whose observations count up from `first`, and whose rewards are their observations'."""
    count = np.arange(first, first + length + final)
    observations = (count.reshape(-1, *[1] * len(shape)) * np.ones(shape)).astype(dtype)
    return Episode(observations, np.arange(length) % 2, count[:length].astype(float), *ending)


def everything(stage):
    replay = stage.algorithm.replay
    return replay.read(replay.steps)


@pytest.mark.parametrize(("name", "bandit"), PAIRS)
def test_learns_the_known_answer_with_no_environment(solver, name, bandit):
    assert score(solver(name, bandit), toy(bandit)) > 0.9


@pytest.mark.parametrize(("name", "bandit"), PAIRS)
def test_matches_its_export_on_raw_observations(solver, name, bandit, tmp_path):
    observations = list(np.random.default_rng(0).uniform(-1, 2, (20, 2)).astype(np.float32))
    assert_export_matches(Policy.from_state(solver(name, bandit).policy_state()), observations, tmp_path)


@pytest.mark.parametrize(
    ("name", "space"), [(name, space) for name in OFFLINE_NAMES for space in GAMES if (name, BANDITS[space]) in PAIRS]
)
def test_resumes_bit_for_bit_from_a_checkpoint_without_the_data(recording, name, space, tmp_path):
    start = functools.partial(offline_stage, small_agent(name), recording(space), validation_split=0.2)
    straight, state, resumed = start(steps=20), start(steps=7).state_dict(), start()
    assert "replay" not in state["algorithm"]
    resumed.load_state_dict(through_disk(state, tmp_path))
    resumed.advance(20, math.inf)
    np.testing.assert_equal(comparable(resumed.state_dict()), comparable(straight.state_dict()))
    assert resumed.metrics() == straight.metrics()
    assert straight.metrics()["opt_step"] == 20
    assert not start(steps=20, seed=1).algorithm.optimiser.weights.equal(straight.algorithm.optimiser.weights)


@pytest.mark.parametrize("alias", ["BC", "behaviorcloning", "TD3+BC"])
def test_other_spellings_are_understood(alias):
    assert AgentConfig.model_validate({"algorithm": {"name": alias}}).algorithm.name in OFFLINE_NAMES


def test_keys_about_collecting_are_refused():
    with pytest.raises(ValueError, match="training_start_step"):
        AgentConfig.model_validate({"algorithm": {"name": "CQL", "training_start_step": 5}})


def test_the_expectile_loss_weighs_the_two_sides():
    assert expectile_loss(torch.tensor([2.0, -1.0]), 0.7).item() == pytest.approx((0.7 * 4 + 0.3 * 1) / 2)


@pytest.mark.parametrize("bandit", ["DiscreteBandit", "BoxBandit"])
def test_cql_keeps_to_the_data_where_unseen_actions_look_better(recording, bandit):
    """Every recorded reward is far below a fresh network's values, and only the expert's actions are recorded."""

    def learnt(weight):
        agent = small_agent("CQL", algorithm={"conservative_weight": weight})
        return score(offline_stage(agent, recording(bandit, 1.0), steps=250, reward_shift=-5), toy(bandit))

    assert learnt(5.0) > 0.9 > 0.6 > learnt(0.0)


@pytest.mark.parametrize("name", ["CQL", "IQL", "TD3BC"])
def test_values_are_bootstrapped_through_a_time_limit(name, tmp_path):
    """Reward 1 for ever at gamma 0.8 is worth 5; stopping at the limit of 5 would give 2.8."""
    path = saved(play(toy("ConstantReward", kwargs={"continuous": name == "TD3BC"}), 10), tmp_path)
    stage = offline_stage(small_agent(name, algorithm={"gamma": 0.8}, net={"polyak_coef": 0.3}), path, steps=250)
    assert stage.metrics()["q_value"] == pytest.approx(5, abs=0.3)


def test_a_step_whose_next_observation_is_unknown_is_never_bootstrapped_from(tmp_path):
    episodes = [counting(3, 0, final=False), counting(2, 10, final=False, ending=(True, False))]
    path = saved(episodes, tmp_path, "d4rl")
    batch = everything(offline_stage(small_agent("IQL", algorithm={"gamma": 0.5}), path, normalize_obs=False))
    assert batch.observation["vector"][:, 0].tolist() == [0, 1, 10, 11]
    assert batch.discount.tolist() == [0.5, 0.5, 0.5, 0]
    assert batch.next_observation["vector"][:3, 0].tolist() == [1, 2, 11]
    cloned = everything(offline_stage(small_agent("BC"), path, normalize_obs=False, validation_split=0))
    assert cloned.observation["vector"][:, 0].tolist() == [0, 1, 2, 10, 11]


def test_subsampled_steps_keep_their_own_rewards_and_next_observations(tmp_path):
    path = saved([counting(6)], tmp_path)
    batch = everything(offline_stage(small_agent("CQL"), path, normalize_obs=False, subsample=3, reward_shift=-0.5))
    assert batch.reward.tolist() == [-0.5, 2.5, 4.5]
    assert batch.next_observation["vector"][:, 0].tolist() == [1, 4, 6]


def test_whole_episodes_are_held_out_of_both_training_and_standardising(tmp_path):
    stage = offline_stage(small_agent("BC"), saved([counting(4, 100 * n) for n in range(10)], tmp_path), steps=1)
    batch = everything(stage)
    assert sorted(np.bincount((batch.reward // 100).astype(int), minlength=10)) == [0, *[4] * 9]
    assert (batch.observation["vector"].mean(), batch.observation["vector"].std()) == pytest.approx((0, 1), abs=1e-5)


def test_the_validation_loss_shows_overfitting(recording):
    row = offline_stage(
        small_agent("BC", net={"hid_layers": [64, 64]}), recording(spaces.Discrete), steps=300
    ).metrics()
    assert row["loss"] < 0.5 < math.log(2) < row["val_loss"]


def test_images_are_held_once_as_bytes_and_stacked_within_episodes(tmp_path):
    path = saved([counting(2, first, shape=(8, 8), dtype=np.uint8) for first in (1, 11)], tmp_path)
    stage = offline_stage(small_agent("CQL"), path, steps=2, frame_op_len=3, img_pad=1)
    held, batch = stage.algorithm.replay.recorded.features["image0"], everything(stage)
    assert (held.dtype, held.shape, stage.algorithm.setup.net.img_pad) == (np.uint8, (6, 1, 8, 8), 1)
    assert batch.observation["image0"][:, :, 0, 0].tolist() == [[1, 1, 1], [1, 1, 2], [11, 11, 11], [11, 11, 12]]
    assert batch.next_observation["image0"][1, :, 0, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("env", [toy("NestedBandit"), toy("Recall", frame_op_len=3)])
def test_cloning_learns_from_images_and_from_history(env, tmp_path):
    stage = offline_stage(small_agent("BC"), saved(play(env, 20, expert_share=1), tmp_path), env, steps=60)
    assert score(stage, env) == 1


def test_actions_are_clipped_in_the_environments_units(recording):
    batch = everything(offline_stage(small_agent("IQL"), recording(spaces.Box), action_clipping=(-1, 0.5)))
    assert (batch.action.min(), batch.action.max()) == (-0.5, 0.25)


@pytest.mark.parametrize(
    ("change", "env", "message"),
    [
        ({}, {"name": "CartPole-v1"}, r"observation is float32\[1\] in the data, but float32\[4\] in env"),
        ({}, toy("ConstantReward", kwargs={"continuous": True}), r"the action is .* in the data, but Box"),
        ({"actions": np.array([0, 2])}, toy("Counter"), r"the action 2 at step 1|Discrete\(3\) in the data"),
        ({"rewards": np.array([0, np.nan])}, None, "episode 0 has a reward that is NaN or infinite, at step 1"),
        ({"observations": np.zeros((1, 1)), "actions": np.ones(1, int), "rewards": np.ones(1)}, None, "no step has"),
    ],
)
def test_data_that_cannot_be_learnt_from_is_refused(change, env, message, tmp_path):
    path = saved([replace(counting(2), **change)], tmp_path, "d4rl")
    with pytest.raises(InputError, match=message):
        offline_stage(small_agent("IQL"), path, env)


def test_discrete_observations_from_a_larger_space_are_refused(tmp_path):
    path = saved([counting(3, first=14, shape=(), dtype=np.int64)], tmp_path, "d4rl")
    with pytest.raises(InputError, match=r"observation 16(\.0)? at step 2, which is outside Discrete\(16\)"):
        offline_stage(small_agent("BC"), path, {"name": "FrozenLake-v1"})


def test_only_cloning_can_do_without_rewards(tmp_path):
    path = saved([replace(counting(2), rewards=None)], tmp_path, "runs")
    assert offline_stage(small_agent("BC"), path, steps=1).position == 1
    with pytest.raises(InputError, match="no rewards"):
        offline_stage(small_agent("CQL"), path)


def prefilled(agent, env, path):
    configs = AgentConfig.model_validate(agent), EnvConfig.model_validate(env)
    stage = OnlineStage(*configs, StageContext(seed=0, engine="torch"), dataset=DatasetConfig(path=path))
    stage.begin()
    return stage


@pytest.mark.parametrize("num_envs", [1, 2, 3, 20])
def test_a_replay_is_filled_with_every_step_and_sums_rewards_only_within_episodes(num_envs, tmp_path):
    episodes = [counting(5, 10), counting(3, 20, ending=(True, False))]
    path = saved(Dataset.from_episodes(episodes, action_space=spaces.Discrete(2)), tmp_path)
    agent = quick_agent("DQN", algorithm={"num_step_returns": 2, "gamma": 1})
    stage = prefilled(agent, toy("Counter", num_envs=num_envs, reward_scale=2), path)
    filled = len(stage.algorithm.replay)
    stage.advance(1, math.inf)
    batch = stage.algorithm.replay.read(np.arange(filled))
    before, after = (features["vector"][:, 0] for features in (batch.observation, batch.next_observation))
    assert set(before) == {10, 11, 12, 13, 14, 20, 21, 22}
    assert batch.reward.tolist() == [2 * np.arange(low, high).sum() for low, high in zip(before, after, strict=True)]
    assert batch.discount.tolist() == (after != 23).tolist()
    assert (after - before).max() == (2 if num_envs < 8 else 1)


@pytest.mark.parametrize("online", ["SAC", "TD3"])
@pytest.mark.parametrize("name", ["BehaviourCloning", "IQL"])
def test_an_online_run_starts_with_an_offline_policys_behaviour(solver, name, online, tmp_path):
    source = solver(name, "BoxBandit").policy_state()
    write_state(tmp_path / "policy", source)
    agent = quick_agent(online, warm_start=str(tmp_path / "policy"), algorithm={"training_start_step": 1000})
    stage = make_stage(agent, toy("BoxBandit", normalize_obs=True))
    for context in np.eye(2, dtype=np.float32):
        actions = [Policy.from_state(state).act(context) for state in (source, stage.policy_state())]
        np.testing.assert_allclose(*actions, atol=1e-5)
    stage.advance(200, math.inf)
    assert np.mean([row["total_reward"] for row in stage.take_episodes()]) > 0.7  # random play scores -1/6
