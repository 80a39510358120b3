import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import lab
from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.env.tasks.no_velocity import SPECS
from lab.env.tasks.registry import registered_only_here
from lab.experiment.modes.probing import probed
from lab.util.errors import InputError
from tests.env.marks import needs_box2d


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("CartPoleNoVel-v1", [1, 0, 1, 0]),
        ("PendulumNoVel-v1", [1, 1, 0]),
        ("MountainCarNoVel-v0", [1, 0]),
        ("MountainCarContinuousNoVel-v0", [1, 0]),
        pytest.param("LunarLanderNoVel-v3", [1, 1, 0, 0, 1, 0, 1, 1], marks=needs_box2d),
        pytest.param("LunarLanderContinuousNoVel-v3", [1, 1, 0, 0, 1, 0, 1, 1], marks=needs_box2d),
    ],
)
def test_a_task_without_velocities_differs_in_nothing_else(name, kept):
    env, whole = make_env(EnvConfig(name=name)), gym.make(name.replace("NoVel", ""))
    whole.action_space.seed(0)
    seen, expected = env.reset(seed=0), whole.reset(seed=0)
    while True:
        assert seen[0] in env.observation_space
        np.testing.assert_array_equal(seen[0], expected[0] * kept)
        assert seen[1:] == expected[1:]
        if any(seen[2:4]):
            break
        action = whole.action_space.sample()
        seen, expected = env.step(action), whole.step(action)


def test_such_an_id_is_matched_and_suggested_like_any_other():
    assert EnvConfig(name="cartpolenovel").name == "CartPoleNoVel-v1"
    with pytest.raises(InputError, match="Did you mean 'PendulumNoVel-v1'"):
        make_env(EnvConfig(name="PendulumNoVel-v0"))


def test_a_registered_id_of_the_same_name_wins(monkeypatch):
    assert make_env(EnvConfig(name="CartPoleNoVel-v1")).reset(seed=0)[0][1] == 0
    assert "CartPoleNoVel-v1" not in gym.registry
    monkeypatch.setitem(gym.registry, "CartPoleNoVel-v1", gym.spec("Acrobot-v1"))
    assert make_env(EnvConfig(name="CartPoleNoVel-v1")).observation_space.shape == (6,)


def test_a_plain_id_works_in_workers_and_their_subprocesses_and_needs_no_trust(tmp_path):
    spec = {
        "agent": {"algorithm": {"name": "Random"}},
        "env": {"name": "CartPoleNoVel-v1", "max_frame": 40, "vector": "subprocess"},
        "meta": {"seed": 0, "max_session": 2, "final_eval_episodes": 0},
    }
    result = lab.train(spec, data_dir=tmp_path, workers=2)
    assert [session.status for session in result.sessions] == ["done", "done"]
    assert len(lab.evaluate(result.folder, episodes=1).sessions) == 2


@pytest.mark.parametrize(
    ("name", "extra"),
    [("MiniGrid-MemoryS7-v0", "minigrid"), ("BabyAI-GoToObj-v0", "minigrid"), ("popgym-RepeatFirstEasy-v0", "popgym")],
)
class TestSuites:
    def test_an_id_needs_no_module_in_front(self, name, extra):
        config = EnvConfig(name=name.lower())
        assert config.name == name
        assert type(make_env(config).unwrapped).__module__.startswith(extra)
        assert not registered_only_here(name)

    def test_a_users_variant_stays_in_its_process(self, monkeypatch, name, extra):
        variant = EnvConfig(name=name).name.replace("-v0", "Mine-v0")
        monkeypatch.setitem(gym.registry, variant, gym.spec(name))
        assert registered_only_here(variant)

    def test_a_missing_one_gives_its_install_line(self, monkeypatch, name, extra):
        config = EnvConfig(name=name)
        monkeypatch.delitem(gym.registry, name)
        monkeypatch.setitem(sys.modules, extra, None)
        with pytest.raises(InputError, match=rf"pip install 'rl-spec-lab\[{extra}\]'"):
            make_env(config)


@pytest.mark.parametrize("name", ["CartPoleNoVel-v1", "PendulumNoVel-v1"])
@pytest.mark.parametrize("registered_by_the_zoo", [False, True])
def test_velocities_that_are_zero_by_design_draw_no_remark(name, registered_by_the_zoo, monkeypatch, caplog):
    def make(render_mode=None):
        return gym.make(SPECS[name])

    if registered_by_the_zoo:
        make.__module__ = "rl_zoo3.import_envs"
        monkeypatch.setitem(gym.registry, name, EnvSpec(name, make))
    probed(lab.load_spec({"agent": {"algorithm": {"name": "PPO"}}, "env": {"name": name, "max_frame": 100}}))
    assert caplog.text == ""
