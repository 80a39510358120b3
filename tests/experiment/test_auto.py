import json

import pytest
from gymnasium import spaces

import lab
from lab.spec.overrides import with_values
from tests.experiment.support import outcome, skip_analysis
from tests.toy_envs import Counter


def auto(env="CartPole-v1", values=None):
    spec = {
        "name": "tiny",
        "agent": {"algorithm": {"name": "auto"}},
        "env": {"name": env, "max_frame": 1200},
        "meta": {"seed": 0, "engine": "torch", "final_eval_episodes": 1},
    }
    return with_values(spec, values or {})


class Unbounded(Counter):
    action_space = spaces.Box(-float("inf"), float("inf"), (1,))


class NoChoice(Counter):
    action_space = spaces.Discrete(1)


class Camera(Counter):
    observation_space = spaces.Box(0, 255, (400, 600, 3), "uint8")

    def reset(self, **_):
        return self.observation_space.low, {}


@pytest.mark.parametrize(
    ("env", "algorithm", "net", "normalises"),
    [
        ("CartPole-v1", "DoubleDQN", "DuelingMLPNet", True),
        ("FrozenLake-v1", "DoubleDQN", "DuelingMLPNet", False),
        ("tests.toy_envs:MaskedBandit", "DoubleDQN", "DuelingMLPNet", True),
        ("tests.toy_envs:NestedBandit", "DoubleDQN", "DuelingConvNet", True),
        ("Pendulum-v1", "XQC", "MLPNet", True),
        ("tests.env.nested_envs:BoxesBandit", "XQC", "MLPNet", True),
        ("tests.toy_envs:MultiBinaryBandit", "PPO", "MLPNet", True),
        ("tests.env.nested_envs:MixedBandit", "PPO", "MLPNet", True),
        (f"{__name__}:Unbounded", "PPO", "MLPNet", True),
        (f"{__name__}:NoChoice", "PPO", "MLPNet", True),
    ],
)
def test_each_kind_of_space_has_a_recipe_that_builds_and_is_stated_in_full(env, algorithm, net, normalises, caplog):
    spec = lab.check(auto(env))
    assert (spec.agent.algorithm.name, spec.agent.net.type, spec.env.normalize_obs) == (algorithm, net, normalises)
    assert "no effect" not in caplog.text
    assert lab.load_spec(spec.to_dict()) == spec


def test_the_name_of_the_environment_has_no_say():
    by_class = auto("gymnasium.envs.classic_control:CartPoleEnv", {"env.max_t": 500})
    assert lab.load_spec(by_class).agent == lab.load_spec(auto()).agent


@pytest.mark.parametrize(("limit", "gamma", "steps"), [(1, 0, 1), (10, 0.9, 1), (200, 0.98, 1), (1000, 0.99, 3)])
def test_xqc_looks_no_further_ahead_than_an_episode_lasts(limit, gamma, steps):
    algorithm = lab.load_spec(auto("Pendulum-v1", {"env.max_t": limit})).agent.algorithm
    assert (algorithm.gamma, algorithm.num_step_returns) == (gamma, steps)


def test_many_environments_learn_as_much_from_a_frame():
    for count in (1, 7, 256):
        algorithm = lab.load_spec(auto(values={"env.num_envs": count})).agent.algorithm
        assert algorithm.training_frequency % count == 0
        assert algorithm.training_frequency / algorithm.training_iter == pytest.approx(4, rel=0.05)


def test_a_replay_of_large_pictures_stays_within_a_gigabyte():
    spec = lab.load_spec(auto(Camera, {"env.max_frame": 1e7}))
    assert 1000 < spec.agent.memory.max_size <= 2**30 // (400 * 600 * 3)


def test_a_spec_s_own_keys_win():
    own = {
        "agent.algorithm.gamma": 0.9,
        "agent.algorithm.explore_var_spec.end_val": 0.2,
        "agent.net.type": "torch.nn:Identity",
        "agent.net.optim_spec.name": "SGD",
        "agent.net.lr_scheduler_spec": None,
        "env.normalize_reward": False,
    }
    spec, plain = lab.load_spec(auto(values=own)), lab.load_spec(auto())
    algorithm, net = spec.agent.algorithm, spec.agent.net
    assert (algorithm.gamma, algorithm.explore_var_spec.end_val, net.lr_scheduler_spec) == (0.9, 0.2, None)
    assert (net.optim_spec.name, spec.env.normalize_reward, spec.env.clip_reward) == ("SGD", False, None)
    assert algorithm.explore_var_spec.end_step == plain.agent.algorithm.explore_var_spec.end_step
    assert (net.optim_spec.lr, spec.agent.memory) == (plain.agent.net.optim_spec.lr, plain.agent.memory)


def test_a_loaded_spec_follows_a_change_of_environment_or_budget():
    changes = {"env.name": "Pendulum-v1", "env.max_frame": 5000}
    expected, loaded = lab.load_spec(auto(values=changes)), lab.load_spec(auto())
    assert loaded.with_values(changes) == expected
    assert lab.check(loaded, settings=changes) == expected.resolved()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"agent.algorithm.time_horizon": 8}, "time_horizon: Auto is DoubleDQN for this environment"),
        ({"agent.algorithm.name": "Atuo"}, "did you mean 'Auto'"),
        ({"agent.algorithm.gamma": 2}, "agent.algorithm.gamma: should be less"),
        ({"env.max_frame": None}, "max_frame, the number of frames to train for, is required"),
        ({"env.num_env": 2}, "env.num_env: unknown key"),
        ({"env": None}, "env: should be a mapping"),
        ({"search.env.max_frame__grid_search": [10, 20]}, "chosen once for a whole search"),
        ({"agent.algorithm.name": "PPO", "search.agent.algorithm.name__choice": ["PPO", "Auto"]}, "as `variants`"),
    ],
)
def test_what_cannot_work_is_refused(values, message):
    with pytest.raises(lab.InputError, match=message):
        lab.check(auto(values=values))


def test_an_extended_run_keeps_the_recipe_that_it_began_with(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    options = {"data_dir": tmp_path, "workers": 1}
    spec = auto(values={"env.max_frame": 1100, "agent.net.hid_layers": [8]})
    first = lab.train(spec, **options)
    saved = json.loads((first.folder / "tiny_spec.json").read_text())
    assert saved["agent"]["algorithm"]["name"] == "DoubleDQN"
    with pytest.raises(lab.InputError, match="gamma cannot change"):
        lab.train(spec, resume=first, settings={"agent.algorithm.gamma": 0.5}, **options)
    longer = {"env.max_frame": 1210}
    lab.train(spec, resume=first, settings=longer, **options)
    assert json.loads((first.folder / "tiny_spec.json").read_text())["provenance"]["auto"] == ["agent.net.hid_layers"]
    assert outcome(first.folder)["latest"] == outcome(lab.train(saved, settings=longer, **options).folder)["latest"]


def test_its_runs_on_different_environments_are_one_method_unless_keys_are_set_over_it(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    short = {"env.max_frame": 40, "env.max_t": 10}
    for spec in (
        auto("CartPole-v1", short),
        lab.load_spec(auto("Pendulum-v1", short | {"agent.net.gpu": False})),
        auto("Acrobot-v1", short | {"agent.algorithm.gamma": 0.9, "env.normalize_obs": False}),
        auto("MountainCar-v0", short | {"agent.algorithm.name": "DoubleDQN"}),
    ):
        lab.train(spec, data_dir=tmp_path, workers=1)
    table = lab.compare(tmp_path).table().query("env != 'all'")
    assert dict(zip(table.env, table.method, strict=True)) == {
        "CartPole-v1": "Auto",
        "Pendulum-v1": "Auto",
        "Acrobot-v1": "Auto (agent.algorithm.gamma=0.9, env.normalize_obs=false)",
        "MountainCar-v0": "DoubleDQN",
    }
