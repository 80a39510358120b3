"""What `check` finds by playing, and what a new run settles by its probe."""

import json
import logging
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import lab
from lab.env.checking.probe import play_apart
from lab.env.config import EnvConfig
from lab.experiment.modes import probing
from tests.env.cue_envs import Cue
from tests.experiment.support import cli, outcome, probe_in_process, skip_analysis, spec_file, tiny

HERE = "tests.experiment.modes.test_probing"
RESERVOIR = "docs.examples.reservoir:Reservoir"
KEYS = ("normalize_obs", "clip_obs", "reward_scale", "normalize_reward", "clip_reward")
ON, OFF = (True, 10, None, True, 10), (False, None, None, False, None)
SHARED = np.random.default_rng(0)


class Scaled(Cue):
    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, feature=1.0, reward=1.0):
        self.feature, self.reward = feature, reward

    def observe(self):
        return super().observe() * np.float32([1, self.feature])

    def pay(self, action):
        return super().pay(action) * self.reward


class Overshoots(Scaled):
    observation_space = Cue.observation_space


class OwnGenerator(Cue):
    """Every instance plays the same episodes, whatever their seeds."""

    def __init__(self):
        self.generator = np.random.default_rng(0)

    def pay(self, action):
        return self.generator.random()


class SharedGenerator(Cue):
    def pay(self, action):
        return SHARED.random()


class Codes(Cue):
    observation_space = spaces.Box(0, 255, (9, 9, 3), np.uint8)

    def observe(self):
        return np.full((9, 9, 3), 2 + self.cue, np.uint8)


class Bright(Codes):
    def observe(self):
        return super().observe() * 80


class Metres(Cue):
    observation_space = spaces.Box(0, 9000, (9, 9))

    def observe(self):
        return np.full((9, 9), 1000 + self.cue, np.float32)


class EndsOutside(Cue):
    def step(self, action):
        observation, reward, terminated, *rest = super().step(action)
        return observation + np.float32([0, terminated]), reward, terminated, *rest


class Tariff(Cue):
    def __init__(self, by_hour):
        self.by_hour = by_hour

    def pay(self, action):
        return super().pay(action) * self.by_hour[1]


class Endless(Cue):
    def step(self, action):
        return *super().step(action)[:2], False, False, {}


class FourValues(Cue):
    def step(self, action):
        return super().step(action)[:4]


class BareReset(Cue):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class NoSeed(Cue):
    def reset(self):
        return super().reset()


class Doubles(gym.RewardWrapper):
    def reward(self, reward):
        return reward * 2_000


@pytest.fixture(autouse=True)
def quickly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_analysis(monkeypatch)
    probe_in_process(monkeypatch)


@pytest.fixture
def apart(monkeypatch):
    monkeypatch.setattr(probing, "play_apart", play_apart)


def check(tmp_path, name, **kwargs):
    name = name if ":" in name or "-" in name else f"{HERE}:{name}"
    return cli(spec_file(tmp_path, {"env.name": name, "env.kwargs": kwargs}), "check")


def units(env):
    return tuple(dict(env)[key] for key in KEYS)


def saved_units(run):
    return units(json.loads((run.folder / "tiny_spec.json").read_text())["env"])


def test_check_ends_with_what_it_saw(tmp_path):
    ran = check(tmp_path, RESERVOIR)
    seen = ("observation/water", "0 to 2e+05", "Discrete(3)", "reward", "of length 48 to 48", "steps a second")
    assert (ran.status, [text for text in seen if text not in ran.err]) == (0, [])
    assert ran.err.endswith("nothing looks wrong.\n")
    assert units(ran.json["env"]) == ON and "env.normalize_obs is turned on" in ran.err


@pytest.mark.parametrize(
    ("name", "kwargs", "words"),
    [
        ("Overshoots", {"feature": 1.5}, ["observation[1] runs from 0 to 1.5, outside its space", "widen"]),
        ("tests.env.cue_envs:Months", {}, ["value 12", "`start`"]),
        ("EndsOutside", {}, ["observation[1] runs from 0 to ", "outside its space"]),
        ("Scaled", {"feature": 1e-8}, ["observation[1] runs from 0 to 1e-08", "cannot cure"]),
        ("OwnGenerator", {}, ["ignores its seed", "self.np_random"]),
        ("Scaled", {"feature": 0}, ["observation[1] was constant", "leave it out"]),
        ("Codes", {}, ["small codes (2 to 3)", "true upper bound"]),
        ("Endless", {}, ["no episode ended in 5,000 steps", "env.max_t"]),
    ],
)
def test_check_names_the_part_and_the_cure(tmp_path, name, kwargs, words):
    ran = check(tmp_path, name, **kwargs)
    assert (ran.status, [word for word in words if word not in ran.err]) == (0, [])
    assert ran.err.endswith("1 finding to look into.\n")


def test_a_bad_scale_is_a_finding_where_the_spec_forbids_the_cure(caplog):
    off = {"env.normalize_obs": False, "env.normalize_reward": False}
    assert units(lab.check(tiny({"env.name": RESERVOIR} | off)).env) == OFF
    assert "observation/water runs from 0 to 2e+05, a scale too far from 1" in caplog.text
    assert "set env.normalize_reward to true" in caplog.text


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (
            {"env.name": f"{HERE}:Metres", "agent.net": {"type": "ConvNet", "conv_hid_layers": [[2, 3, 1, 0, 1]]}},
            "cannot cure",
        ),
        ({"env.kwargs.reward": 1e-8, "env.normalize_reward": True}, "too small to normalise: set env.reward_scale"),
        ({"env.kwargs.reward": 1e4, "agent.algorithm": {"name": "C51", "v_max": 1e5}}, "v_min and v_max now bound"),
        (
            {"eval_env": {"name": f"{HERE}:OwnGenerator"}, "env.name": "tests.env.cue_envs:Cue"},
            "in eval_env, reset ignores",
        ),
    ],
)
def test_check_sees_what_the_rest_of_the_spec_makes_of_the_environment(caplog, values, words):
    lab.check(tiny({"env.name": f"{HERE}:Scaled"} | values))
    assert words in caplog.text


def test_an_eval_env_that_fails_in_play_is_found_before_training(tmp_path, caplog):
    values = {"env.name": f"{HERE}:Scaled", "eval_env.kwargs.reward": None}
    probing.probed(lab.load_spec(tiny(values)))
    assert "eval_env could not be played" in caplog.text
    ran = cli(spec_file(tmp_path, values), "check")
    assert ran.status == 2 and "eval_env cannot be played" in ran.err


def test_the_probe_gets_the_arguments_that_sessions_get(apart):
    spec = lab.load_spec(tiny({"env.name": f"{HERE}:Tariff", "env.kwargs": {"by_hour": {1: 1e4}}}))
    assert probing.probed(spec).env.normalize_reward


def test_a_probe_that_had_no_time_for_an_episode_says_so(monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(probing, "TRAIN_SECONDS", -1)
    probing.probed(lab.load_spec(tiny({"env.name": f"{HERE}:Scaled"})))
    assert "there was time to see only 1 rewards" in caplog.text


@pytest.mark.parametrize("name", ["FourValues", "BareReset", "NoSeed"])
def test_check_refuses_the_old_api(tmp_path, name):
    ran = check(tmp_path, name)
    assert ran.status == 2 and "old Gym API" in ran.err


@pytest.mark.parametrize(("name", "cause"), [("Raises", "toy_envs.py"), ("NanReward", "reward"), ("Exits", "3")])
def test_check_refuses_what_fails_in_play(apart, tmp_path, name, cause):
    ran = check(tmp_path, f"tests.toy_envs:{name}")
    assert ran.status == 2 and cause in ran.err.partition("cannot be played")[2]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"env.kwargs": {"feature": 10, "reward": 10}}, OFF),
        ({"env.kwargs": {"feature": 1e4}}, (*ON[:2], *OFF[2:])),
        ({"env.kwargs": {"feature": 1e-3}}, (*ON[:2], *OFF[2:])),
        ({"env.kwargs": {"reward": 1e4}}, (*OFF[:2], *ON[2:])),
        ({"env.kwargs": {"reward": 1e-6}}, (False, None, 1e6, True, 10)),
        ({"env.kwargs": {"reward": 1e4}, "env.reward_scale": 1e-4}, (False, None, 1e-4, False, None)),
        ({"env.kwargs": {"reward": 1e4}, "search": {"env.reward_scale__choice": [1, 0.1]}}, OFF),
        ({"env.name": f"{HERE}:Bright"}, OFF),
        ({"env.name": "CliffWalking-v1"}, OFF),  # whose rewards would count as large
        ({"env.name": "CartPole-v1", "env.wrappers": [f"{HERE}:Doubles"]}, (*OFF[:2], *ON[2:])),
    ],
)
def test_only_what_is_unset_and_far_from_1_is_normalised(values, expected):
    assert units(lab.check(tiny({"env.name": f"{HERE}:Scaled"} | values)).env) == expected


def test_slm_labs_specs_are_left_as_they_are():
    agent = {"name": "a", "algorithm": {"name": "PPO"}, "memory": {"name": "OnPolicyBatchReplay"}, "net": {}}
    assert units(lab.check(lab.load_spec({"agent": agent, "env": {"name": RESERVOIR, "max_frame": 9}})).env) == OFF


def test_rl_zoos_files_are_left_as_they_are(tmp_path):
    (tmp_path / "ppo.yml").write_text("default: {n_timesteps: 1000, policy: MultiInputPolicy}")
    assert units(lab.check(lab.load_spec("ppo.yml", settings={"env.name": RESERVOIR})).env) == OFF


def test_a_run_is_as_if_its_keys_had_been_set_and_they_outlast_it(caplog):
    spec = tiny({"env.name": RESERVOIR, "env.max_frame": 100})
    run = lab.train(lab.load_spec(spec), workers=1)
    assert saved_units(run) == ON and "env.normalize_reward is turned on" in caplog.text

    lab.train(spec, resume=run, settings={"env.max_frame": 200}, workers=1)
    stated = {"env.normalize_obs": True, "env.normalize_reward": True, "env.max_frame": 200}
    assert outcome(run.folder) == outcome(lab.train(spec, settings=stated, workers=1).folder)


@pytest.mark.parametrize("settings", [{}, {"env.normalize_obs": False, "env.reward_scale": 0.5}])
def test_a_warm_start_keeps_its_sources_units(settings):
    spec = tiny({"env.name": RESERVOIR, "env.max_frame": 50})
    source = lab.train(spec, settings=settings, workers=1)
    assert saved_units(lab.train(spec, settings={"agent.warm_start": str(source.folder)}, workers=1)) == saved_units(
        source
    )


def test_a_new_runs_probe_leaves_the_environments_globals_alone(apart, caplog):
    before = SHARED.bit_generator.state
    probing.probed(lab.load_spec(tiny({"env.name": f"{HERE}:SharedGenerator"})))
    assert SHARED.bit_generator.state == before and "ignores its seed" in caplog.text


def test_check_plays_a_space_that_pickle_refuses(apart, tmp_path):
    assert check(tmp_path, "tests.env.cue_envs:SpaceWithLambda").err.endswith("nothing looks wrong.\n")


def test_a_slow_start_does_not_cut_the_probe_short(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("lab.env.checking.probe.time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(Cue, "__init__", lambda _: clock.__setitem__(0, clock[0] + 60))
    assert len(probing.play(EnvConfig(name="tests.env.cue_envs:Cue"), seconds=2).rewards) == 500


def test_a_new_runs_probe_outlives_a_crash(apart, caplog):
    caplog.set_level(logging.INFO)
    assert units(probing.probed(lab.load_spec(tiny({"env.name": "tests.toy_envs:Killed"}))).env) == OFF
    assert "could not be probed" in caplog.text


def test_a_new_run_does_not_play_a_stock_task(monkeypatch):
    monkeypatch.setattr(probing, "_play_aside", lambda *_, **__: pytest.fail("it was played"))
    assert units(probing.probed(lab.load_spec(tiny({"env.name": "Acrobot-v1"}))).env) == OFF
