import json
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.env.spaces import batch_leaves, space_leaves
from lab.experience.spaces import space_from_json, space_to_json
from lab.spec.validation import validate
from lab.util.errors import InputError
from tests import toy_envs as toys


def episode_length(env):
    env.reset(seed=0)
    return next(t for t in range(1, 1000) if any(env.step(env.action_space.sample())[2:4]))


@pytest.mark.parametrize("name", ["CartPole-v1", "cartpole-V1", " CARTPOLE "])
def test_ids_match_in_any_letter_case(name):
    config = EnvConfig(name=name)
    assert config.name == "CartPole-v1"
    assert type(make_env(config).env) is type(gym.make("CartPole-v1").unwrapped)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "CartPoel-v1"}, "Did you mean 'CartPole-v1'"),
        ({"name": "Pendulum-v7"}, "Did you mean 'Pendulum-v1'"),
        ({"name": "ALE/Pnog-v5"}, "Did you mean 'ALE/Pong-v5'"),
        ({"name": "no_such_module:Env"}, "no module 'no_such_module'"),
        ({"name": "tests.toy_envs:Nothing"}, "has no 'Nothing'"),
        ({"name": "fractions:Fraction"}, "must inherit from the gymnasium.Env"),
        ({"name": "gymnasium:Env"}, "should set `observation_space`"),
        ({"name": "CartPole-v1", "kwargs": {"gravty": 1}}, "unexpected keyword argument 'gravty'"),
        ({"name": "CartPole-v1", "wrappers": ["gymnasium.wrappers:TimeLimit"]}, "env.wrappers.*max_episode_steps"),
        ({"name": "CartPole-v1", "atari": {}}, "not an Atari game"),
        ({"name": "CartPole-v1", "clip_reward": [1, -1]}, "min below max"),
        ({"name": "CartPole-v1", "info_metrics": ["length"]}, "already a column"),
        ({"name": 3}, "Gymnasium id"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        make_env(validate(EnvConfig, settings, "spec"))


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("LunarLander-v3", "Box2D", "box2d"), ("Hopper-v5", "mujoco", "mujoco"), ("ALE/Pong-v5", "ale_py", "atari")],
)
def test_a_missing_extra_gives_its_install_line(monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install 'rl-spec-lab\[{extra}\]'"):
        make_env(EnvConfig(name=name))


def test_a_module_may_register_its_id(tmp_path, monkeypatch):
    (tmp_path / "registers_maze.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Maze-v0', 'tests.toy_envs:Counter', max_episode_steps=4, kwargs={'limit': None})\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    config = EnvConfig(name="registers_maze:maze-v0", wrappers=["gymnasium.wrappers:FlattenObservation"])
    assert config.import_paths() == ["registers_maze:maze-v0", "gymnasium.wrappers:FlattenObservation"]
    assert "registers_maze" not in sys.modules
    assert episode_length(make_env(config)) == 4


@pytest.mark.parametrize(("max_t", "length"), [(None, 200), (7, 7), (250, 250)])
def test_max_t_replaces_the_time_limit(max_t, length):
    assert episode_length(make_env(EnvConfig(name="Pendulum-v1", max_t=max_t))) == length


def test_classes_and_wrappers_with_arguments_survive_saving():
    config = EnvConfig(name=toys.Counter, wrappers=[{"name": gym.wrappers.ClipReward, "kwargs": {"max_reward": 0.25}}])
    saved = EnvConfig.model_validate(json.loads(config.model_dump_json()))
    assert saved.name == "tests.toy_envs:Counter"
    env = make_env(saved)
    env.reset()
    assert env.step(0)[1] == 0.25


@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({"image_downsize": [8, 12]}, (8, 12)),
        ({"image_downsize": [8, 12], "grayscale": False}, (8, 12, 3)),
        ({"grayscale": True}, (16, 16)),
    ],
)
def test_images_are_preprocessed_wherever_they_lie(settings, shape):
    env = make_env(EnvConfig(name=toys.NestedBandit, **settings))
    observation, _ = env.reset(seed=0)
    assert observation in env.observation_space
    assert observation["img"].shape == shape
    assert (observation["img"] == 50 + 150 * env.unwrapped.context).all()


def test_mujoco_leaves_no_log_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_env(EnvConfig(name="HalfCheetah-v5")).close()
    assert list(tmp_path.iterdir()) == []


NESTED = spaces.Dict(
    [
        ("z", spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 2]), spaces.MultiBinary(3)])),
        ("b", spaces.Box(np.float32([-np.inf, 0.1]), np.float32([np.inf, np.inf]))),
        ("a", spaces.Dict(img=spaces.Box(0, 255, (9, 9), np.uint8), m=spaces.MultiDiscrete([2, 11], start=[0, 25]))),
    ]
)


def test_spaces_survive_json():
    assert space_from_json(json.loads(json.dumps(space_to_json(NESTED)))) == NESTED


def test_leaves_are_sorted_by_path():
    paths = ["a/img", "a/m", "b", "z/0", "z/1", "z/2"]
    assert list(space_leaves(NESTED)) == list(batch_leaves(NESTED, NESTED.sample())) == paths
    assert list(space_leaves(spaces.Discrete(2))) == [""]
