"""How logged actions, rewards, text and pictures reach an offline learner."""

import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import lab
from lab.agent.policy.trained import Policy
from lab.env.config import EnvConfig
from lab.env.normalisers import RewardTransform
from lab.env.wrappers.preprocessing import preprocess
from lab.experience import Dataset, Episode, RecordEpisodes, load
from lab.runtime.checkpoint import read_state, write_state
from lab.util.errors import InputError
from tests.agent.offline_helpers import offline_stage, saved, small_agent

PENDULUM = {"name": "Pendulum-v1"}


def logged(actions, rewards=None, features=3):
    actions = np.asarray(actions)
    observations = np.random.default_rng(0).normal(size=(len(actions) + 1, features)).astype(np.float32)
    return Episode(observations, actions, np.ones(len(actions)) if rewards is None else rewards, False, True)


def ramp(low, high, steps=16):
    return np.linspace(low, high, steps, dtype=np.float32)[:, None]


def rewards_of(stage):
    return stage.algorithm.replay.steps.reward


def of_version_1(stage):
    return {key: value for key, value in stage.state_dict().items() if key != "version"}


@pytest.mark.parametrize("to", ["d4rl", "minari"])
def test_a_policy_acts_within_the_logged_actions(to, tmp_path):
    stage = offline_stage(small_agent("TD3BC"), saved([logged(ramp(100, 250))], tmp_path, to), steps=5)
    policy = Policy.from_state(stage.policy_state())
    assert policy.action_space == spaces.Box(100, 250, (1,))
    assert all(100 <= policy.act(far) <= 250 for far in 100 * np.random.default_rng(0).normal(size=(20, 3)))


def test_inferred_bounds_are_stated_and_follow_action_clipping(tmp_path, caplog):
    offline_stage(small_agent("TD3BC"), saved([logged(ramp(100, 9999))], tmp_path, "d4rl"), action_clipping=(0, 250))
    assert "take it to be Box(100.0, 250.0, (1,), float32)" in caplog.text


def test_converted_actions_fit_a_wider_environment_but_rescaled_ones_do_not(tmp_path):
    stage = offline_stage(small_agent("TD3BC"), saved([logged(ramp(-0.5, 1.5))], tmp_path / "a"), PENDULUM)
    assert stage.algorithm.replay.steps.action[[0, -1], 0].tolist() == [-0.25, 0.75]
    for name, actions in {"rescaled": ramp(-1, 1), "wider": ramp(0, 3)}.items():
        with pytest.raises(InputError, match="does not fit"):
            offline_stage(small_agent("TD3BC"), saved([logged(actions)], tmp_path / name), PENDULUM)


@pytest.mark.parametrize("name", ["CQL", "IQL"])
def test_choices_in_a_column_are_learnt_from(name, tmp_path):
    stage = offline_stage(small_agent(name), saved([logged([[0], [2], [1]])], tmp_path, "d4rl"), steps=2)
    assert stage.algorithm.setup.actions.space == spaces.Discrete(3)


@pytest.mark.parametrize("options", [{}, {"reward_scale": "sign"}, {"reward_scale": 3, "clip_reward": 0.2}])
@pytest.mark.parametrize("subsample", [1, 5])
def test_rewards_are_normalised_as_they_would_be_online_after_the_same_steps(options, subsample, tmp_path):
    rewards = np.random.default_rng(0).normal(1, size=(3, 16))
    env = PENDULUM | {"normalize_reward": True} | options
    path = saved([logged(ramp(-2, 2), each) for each in rewards], tmp_path)
    stage = offline_stage(small_agent("TD3BC", algorithm={"gamma": 0.9}), path, env, subsample=subsample)
    transform, never = RewardTransform(EnvConfig.model_validate(env), 0.9, 1), np.array([False])
    online = [transform.apply(each, never, np.array([n % 16 == 15])) for n, each in enumerate(rewards.reshape(-1, 1))]
    assert rewards_of(stage)[-1] == pytest.approx(online[-1][0], rel=1e-5)


def test_a_session_of_version_1_keeps_its_rewards_through_every_resume(tmp_path):
    rewards = np.tile([1.0, 2.0], 8)
    arguments = (
        small_agent("TD3BC"),
        saved([logged(ramp(-2, 2), rewards)], tmp_path),
        PENDULUM | {"normalize_reward": True},
    )
    first, second, third, new = (offline_stage(*arguments) for _ in range(4))
    new.load_state_dict(first.state_dict())
    np.testing.assert_array_equal(rewards_of(new), rewards_of(first))
    second.load_state_dict(of_version_1(first))
    second.advance(2, math.inf)
    third.load_state_dict(second.state_dict())
    assert rewards_of(third) == pytest.approx(rewards / 0.5)


@pytest.mark.parametrize(
    ("actions", "space"), [(ramp(100, 250), spaces.Box(-250, 250, (1,))), ([[0], [2]], spaces.MultiDiscrete([3]))]
)
def test_a_session_of_version_1_keeps_its_action_space(actions, space, tmp_path):
    stage = offline_stage(small_agent("BC"), saved([logged(actions)], tmp_path, "d4rl"))
    stage.load_state_dict(of_version_1(stage))
    assert Policy.from_state(stage.policy_state()).action_space == space


class Errand(gym.Env):
    """The right action is the cue. The text grows with each step."""

    observation_space = spaces.Dict(cue=spaces.Discrete(2), mission=spaces.Text(12, charset="goé "))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        self.cue = int(self.np_random.integers(2))
        return {"cue": self.cue, "mission": "é" + " go" * self.steps}

    def step(self, action):
        reward, self.steps = float(action == self.cue), self.steps + 1
        return self.observe(), reward, self.steps == 3, False, {}


@pytest.mark.parametrize("env", [None, {"name": Errand}])
def test_text_is_recorded_and_is_left_out_of_learning_with_a_notice(env, tmp_path, caplog):
    with RecordEpisodes(Errand(), tmp_path / "recording") as game:
        for seed in range(10):
            observation = game.reset(seed=seed)[0]
            for _ in range(3):
                observation = game.step(observation["cue"])[0]
    path = saved(load(tmp_path / "recording"), tmp_path)
    assert load(path)[0].observations["mission"].tolist() == ["é", "é go", "é go go", "é go go go"]
    policy = Policy.from_state(offline_stage(small_agent("BC"), path, env, steps=30).policy_state())
    assert "the data's observation/mission is left out" in caplog.text
    assert [policy.act({"cue": cue, "mission": "go"}) for cue in (0, 1)] == [0, 1]


def test_a_run_that_records_text_resumes_in_mid_episode(tmp_path):
    spec = {"agent": {"algorithm": {"name": "Random"}}, "env": {"name": Errand, "max_frame": 4}, "record": {}}
    spec["meta"] = {"seed": 0, "engine": "torch", "final_eval_episodes": 0}
    first = lab.train(spec, data_dir=tmp_path, workers=1)
    lab.train(resume=first, settings={"env.max_frame": 6}, workers=1, trust=True)
    missions = [episode.observations["mission"] for episode in load(first.folder / "episodes")]
    assert [each.tolist() for each in missions] == [["é", "é go", "é go go", "é go go go"]] * 2


def test_text_in_a_recording_in_memory_is_saved_and_loaded(tmp_path):
    first, second = RecordEpisodes(Errand()), RecordEpisodes(Errand())
    first.reset(seed=0)
    for _ in range(3):
        first.step(0)
    write_state(tmp_path / "state", first.recorder.state_dict())
    second.recorder.load_state_dict(read_state(tmp_path / "state"))
    assert second.recorder.dataset()[0].observations["mission"].tolist() == ["é", "é go", "é go go", "é go go go"]


@pytest.fixture(scope="module")
def pong():
    """Frames as Minari's collector gets them, straight from the registered game."""
    with RecordEpisodes(gym.make("ale_py:ALE/Pong-v5")) as game:
        game.reset(seed=0)
        for _ in range(4):
            game.step(2)
    return game.recorder.dataset()


@pytest.mark.parametrize("options", [{}, {"image_crop": [34, 16, 0, 0], "image_downsize": [42, 42]}])
def test_raw_atari_frames_are_preprocessed_as_the_environment_s_are(options, pong, tmp_path):
    env, net = {"name": "ALE/Pong-v5"} | options, {"type": "ConvNet", "conv_hid_layers": [[4, 8, 4, 0, 1]]}
    agent = {"algorithm": {"name": "BC"}, "net": net, "memory": {"batch_size": 2}}
    stage = offline_stage(agent, saved(pong, tmp_path), env, steps=1)
    with preprocess(gym.make("ale_py:ALE/Pong-v5"), EnvConfig.model_validate(env)) as game:
        seen = [game.reset(seed=0)[0]] + [game.step(2)[0] for _ in range(4)]
    np.testing.assert_array_equal(stage.algorithm.replay.recorded.features["image0"][:, 0], seen)


def test_a_policy_crops_a_raw_picture_as_its_environment_does(pong, tmp_path):
    env = {"name": "ALE/Pong-v5", "image_crop": [34, 16, 0, 0], "image_downsize": [42, 42]}
    agent = {"algorithm": {"name": "BC"}, "net": {"type": "ConvNet", "conv_hid_layers": [[4, 8, 4, 0, 1]]}}
    stage = offline_stage(agent, saved(pong, tmp_path), env)
    write_state(tmp_path / "policy", stage.policy_state())
    policy, seen = Policy.from_state(read_state(tmp_path / "policy")), []
    policy.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]["image0"].numpy().copy()))
    raw = pong[0].observations[-1]
    for picture in (stage.algorithm.replay.recorded.features["image0"][-1, 0], raw, raw[34:-16]):
        policy.reset()
        policy.act(picture)
    np.testing.assert_array_equal(seen[1:], [seen[0]] * 2)


def test_frames_of_a_third_size_are_refused(pong, tmp_path):
    halved = Episode(pong[0].observations[:, ::2], pong[0].actions, pong[0].rewards)
    path = saved(Dataset.from_episodes([halved], action_space=pong.action_space), tmp_path)
    with pytest.raises(InputError, match=r"uint8\[105, 160, 3\] in the data, but uint8\[84, 84\] in env"):
        offline_stage(small_agent("BC"), path, {"name": "ALE/Pong-v5"})
