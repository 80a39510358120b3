"""`import`, on models that Stable-Baselines3 itself saves."""

import base64
import io
import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

import lab
from lab.agent.sb3.normaliser import VecNormalize as SavedNormaliser
from lab.agent.sb3.pickles import describe
from lab.runtime.checkpoint import read_state
from lab.util.errors import InputError
from tests.experiment.support import cli, finished, skip_analysis, tiny

SMALL = {"buffer_size": 300}
SPACES = {
    "box": spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5])),
    "grid": spaces.Box(-1, 1, (2, 3)),
    "choices": spaces.MultiDiscrete([2, 3]),
    "switches": spaces.MultiBinary(8),
    "parts": spaces.Dict(z=spaces.Box(0, 9, (2,)), a=spaces.Box(-1, 1, (1,))),
    "picture": spaces.Box(0, 255, (36, 40, 3), np.uint8),
    "floats": spaces.Box(0, 255, (1, 36, 36)),
    "board": spaces.Box(0, 2, (3, 3, 2), np.uint8),
    "steady": spaces.Box(100, 100.001, (2,), np.float64),
    "offset": spaces.Discrete(3, start=-1),
}


class Toy(gym.Env):
    def __init__(self, sees="grid", does="box"):
        self.observation_space, self.action_space = SPACES[sees], SPACES[does]

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    skip_analysis(monkeypatch)
    monkeypatch.setattr("lab.experiment.modes.importing.analyse", lambda _: None)
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path))


def saved(algorithm, env, policy="MlpPolicy", **arguments):
    """Save a model whose every weight, its biases too, bears on its actions."""
    small = SMALL if algorithm in ("DQN", "SAC", "TD3", "DDPG") else {}
    model = getattr(sb3, algorithm)(policy, env, seed=0, device="cpu", **small | arguments)
    with torch.no_grad():
        for weights in model.policy.parameters():
            weights.normal_(0, 1.3 * weights[0].numel() ** -0.5 if weights.ndim > 1 else 0.05)
    model.save("model.zip")
    return model


def samples(space, count=40):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def assert_acts_alike(policy, model, observations, seen=lambda observation: observation):
    theirs = np.array([model.predict(seen(each), deterministic=True)[0] for each in observations])
    assert len(np.unique(theirs, axis=0)) > 1
    np.testing.assert_allclose([policy.act(each) for each in observations], theirs, rtol=0, atol=1e-5)


def assert_values_alike(policy, model, observation):
    with torch.no_grad():
        given = model.policy.obs_to_tensor(observation)[0]
        if isinstance(model, sb3.DQN):
            theirs = model.q_net(given).max()
        elif hasattr(model, "critic"):
            theirs = min(model.critic(given, model.policy._predict(given, deterministic=True)))
        else:
            theirs = model.policy.predict_values(given)
    assert policy.value(observation) == pytest.approx(theirs.item(), abs=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "env", "arguments"),
    [
        ("PPO", "CartPole-v1", {}),
        ("PPO", "Pendulum-v1", {"net_arch": {"pi": [8], "vf": [5, 6]}, "activation_fn": nn.GELU}),
        ("PPO", "Pendulum-v1", {"use_sde": True, "full_std": False}),
        ("PPO", "Pendulum-v1", {"use_sde": True, "squash_output": True}),
        ("A2C", "Acrobot-v1", {"net_arch": []}),
        ("A2C", "FrozenLake-v1", {}),
        ("DQN", "FrozenLake-v1", {}),
        ("SAC", "Pendulum-v1", {}),
        ("SAC", "Pendulum-v1", {"use_sde": True, "clip_mean": 0.5, "net_arch": [16]}),
        ("TD3", "Pendulum-v1", {"net_arch": {"pi": [8], "qf": [16, 4]}}),
        ("DDPG", "Pendulum-v1", {}),
        ("PPO", ("grid", "box"), {}),
        ("SAC", ("grid", "box"), {}),
        ("PPO", ("board", "box"), {}),
        ("PPO", ("choices", "choices"), {}),
        ("A2C", ("switches", "switches"), {}),
        ("TD3", ("parts", "box"), {}),
        ("PPO", ("picture", "box"), {}),
        ("PPO", ("picture", "box"), {"net_arch": [8], "share_features_extractor": False}),
        ("SAC", ("picture", "box"), {"net_arch": [8], "features_extractor_kwargs": {"features_dim": 32}}),
    ],
)
def test_an_imported_policy_acts_and_values_as_the_model(algorithm, env, arguments):
    kwargs = {} if isinstance(env, str) else dict(zip(("sees", "does"), env, strict=True))
    made = Toy(**kwargs) if kwargs else gym.make(env)
    kind = {"parts": "MultiInputPolicy", "picture": "CnnPolicy"}.get(kwargs.get("sees"), "MlpPolicy")
    sde = {"use_sde": True} if "use_sde" in arguments else {}
    model = saved(algorithm, made, kind, policy_kwargs={k: v for k, v in arguments.items() if k not in sde}, **sde)
    policy = lab.load_policy(lab.import_model("model", Toy if kwargs else env, settings={"env.kwargs": kwargs}))
    observations = samples(made.observation_space)
    assert_acts_alike(policy, model, observations)
    assert_values_alike(policy, model, observations[0])


def test_pictures_of_floats_are_not_divided():
    arguments = {"features_extractor_kwargs": {"normalized_image": True}}
    model = saved("PPO", Toy("floats"), "CnnPolicy", policy_kwargs=arguments, n_steps=64)
    policy = lab.load_policy(lab.import_model("model.zip", Toy, settings={"env.kwargs.sees": "floats"}))
    assert_acts_alike(policy, model, [each / 255 for each in samples(SPACES["floats"])])


def test_choices_that_do_not_start_at_0_are_refused():
    saved("PPO", Toy(does="offset"))
    with pytest.raises(InputError, match="counts choices from 0"):
        lab.import_model("model.zip", Toy, settings={"env.kwargs.does": "offset"})


@pytest.mark.parametrize("algorithm", ["PPO", "SAC"])
def test_sampled_actions_have_the_models_spread(algorithm):
    model, observation = saved(algorithm, "Pendulum-v1"), np.float32([0.1, 0.2, 0.3])
    policy = lab.load_policy(lab.import_model("model.zip", "Pendulum-v1"))
    policy.seed(0)
    theirs, ours = model.predict(np.tile(observation, (4000, 1)))[0], policy.act([observation] * 4000, stochastic=True)
    assert (ours.mean(), ours.std()) == pytest.approx((theirs.mean(), theirs.std()), abs=0.08)


@pytest.mark.parametrize("algorithm", ["A2C", "DQN"])
def test_an_atari_model_sees_the_last_frames(algorithm):
    import ale_py  # noqa: F401

    model = saved(algorithm, VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4"), 4), "CnnPolicy")
    result = lab.import_model("model.zip", "BreakoutNoFrameskip-v4")
    policy, frames = lab.load_policy(result), samples(spaces.Box(0, 255, (84, 84), np.uint8), 7)
    for index, frame in enumerate(frames):
        stack = np.stack([frames[index - age] * (age <= index) for age in (3, 2, 1, 0)])
        with torch.no_grad():
            given = torch.tensor(stack[None])
            theirs = (
                model.q_net(given) if algorithm == "DQN" else model.policy.get_distribution(given).distribution.probs
            )
        ours = policy.q_values(frame) if algorithm == "DQN" else policy.probabilities(frame)
        np.testing.assert_allclose(ours, theirs[0], atol=1e-5)
        assert policy.act(frame) == model.predict(stack, deterministic=True)[0]
    env = lab.make_env(lab.load_spec(next(result.folder.glob("*_t0_s0_spec.json"))))
    env.reset(seed=0)
    assert any(env.step(0)[2] for _ in range(400))  # it ends only if each ball is served


def normalised(env, **arguments):
    env = VecNormalize(make_vec_env(env, 2, seed=0), **arguments)
    model = saved("PPO", env, "MultiInputPolicy" if env.norm_obs_keys else "MlpPolicy", n_steps=32, n_epochs=1)
    model.learn(64).save("model.zip")
    env.save("statistics.pkl")
    return model, env


def test_the_command_makes_a_run_that_every_mode_takes(monkeypatch, caplog):
    model, env = normalised("Pendulum-v1", clip_obs=2.0, epsilon=0.01)
    assert "give --normaliser" in cli("import", "model.zip", "--env", "Pendulum-v1").err
    words = ("import", "model.zip", "--env", "Pendulum-v1", "--normaliser", "statistics.pkl", "--json")
    script = "import sys; sys.modules['stable_baselines3'] = None; from lab.cli.main import main; sys.exit(main())"
    Path("without.py").write_text(script)
    ran = finished(*words, cwd=Path.cwd(), script="without.py")
    assert (ran.status, ran.err) == (0, "")
    folder, observations = ran.json["folder"], samples(env.observation_space)
    policy = lab.load_policy(folder)
    assert_acts_alike(policy, model, observations, env.normalize_obs)
    value = model.policy.predict_values(torch.tensor(env.normalize_obs(observations[0])[None])).item()
    assert policy.value(observations[0]) == pytest.approx(env.unnormalize_reward(value), rel=1e-4)

    short = ("--episodes", 1, "-s", "env.max_t=5")
    assert cli(f"eval@{folder}", *short, "--json").json["lengths"] == [5]
    assert "Saved evaluations" in Path(folder, "report.html").read_text()
    assert cli(f"enjoy@{folder}", *short, "--out", "video.mp4").status == 0
    assert cli(f"record@{folder}", *short).status == 0
    assert [row["status"] for row in cli("list", "--json").json["rows"]] == ["done", "done"]
    (exported,) = onnxruntime.InferenceSession(lab.export(folder)).run(None, {"observation": np.array(observations)})
    np.testing.assert_allclose(exported, policy.act(observations), atol=1e-5)
    for mode in ("train", "fork"):
        assert "agent.warm_start" in cli(f"{mode}@{folder}").err


@pytest.mark.parametrize("own_spec", [False, True])
def test_a_warm_start_acts_as_the_model_in_either_units(own_spec):
    model = saved("PPO", Toy(), n_steps=64)
    folder = lab.import_model("model.zip", Toy).folder
    values = {"env.name": Toy, "agent.net.hid_layers": [64, 64]}
    spec = next(folder.glob("*_t0_spec.json")) if own_spec else tiny(values)
    settings = {"agent.warm_start": str(folder), "env.max_frame": 2, "meta.final_eval_episodes": 0}
    warm = lab.train(spec, settings=settings | {"agent.net.optim_spec.lr": 0}, workers=1)
    assert_acts_alike(lab.load_policy(warm), model, samples(SPACES["grid"]))
    (log_std,) = read_state(next(warm.folder.glob("model/*latest*")))["weights"]["distribution"].values()
    np.testing.assert_allclose(np.exp(log_std) * (1 if own_spec else [2, 0.25]), model.policy.log_std.exp().data, 1e-5)


def test_a_feature_that_hardly_varies_is_standardised_in_float64():
    model, env = normalised(lambda: Toy("steady"))
    env.obs_rms.mean[:], env.obs_rms.var[:] = 100.0005, 1e-7
    env.save("statistics.pkl")
    result = lab.import_model("model.zip", Toy, normaliser="statistics.pkl", settings={"env.kwargs.sees": "steady"})
    assert_acts_alike(lab.load_policy(result), model, samples(SPACES["steady"]), env.normalize_obs)


def test_a_dicts_parts_have_statistics_of_their_own():
    model, env = normalised(lambda: Toy("parts"))
    result = lab.import_model("model.zip", Toy, normaliser="statistics.pkl", settings={"env.kwargs.sees": "parts"})
    assert_acts_alike(lab.load_policy(result), model, samples(SPACES["parts"]), env.normalize_obs)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_a_normaliser_is_read_in_any_protocol(protocol):
    _, env = normalised("CartPole-v1")
    Path("again.pkl").write_bytes(pickle.dumps(env, protocol))
    np.testing.assert_array_equal(SavedNormaliser.read(Path("again.pkl")).observations[""].mean, env.obs_rms.mean)


def test_a_damaged_pickle_cannot_ask_for_memory():
    with pytest.raises(ValueError, match="out of range"):
        describe(pickle.NONE + pickle.LONG_BINPUT + (2**20).to_bytes(4, "little") + pickle.STOP)


def test_a_retired_id_stands_for_its_successor():
    model = saved("PPO", "LunarLander-v3")
    policy = lab.load_policy(lab.import_model("model.zip", "LunarLander-v2"))
    assert_acts_alike(policy, model, samples(model.observation_space))


def test_stacked_vectors_are_the_models_from_each_episodes_first_step():
    _, inner = normalised("Pendulum-v1")
    inner.training, env = False, VecFrameStack(inner, 3)
    model = saved("PPO", env)
    policy = lab.load_policy(lab.import_model("model.zip", "Pendulum-v1", normaliser="statistics.pkl"))
    stack = env.reset()
    for _ in range(203):
        action = model.predict(stack, deterministic=True)[0]
        np.testing.assert_allclose(policy.act(inner.get_original_obs()), action, atol=1e-5)
        stack, _, done, _ = env.step(action)
        policy.reset(done)


def test_the_spec_has_the_models_hyperparameters(caplog):
    def agent():
        folder = lab.import_model("model.zip", "Pendulum-v1").folder
        return lab.load_spec(next(folder.glob("*_t0_spec.json"))).agent

    noise = OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.3))
    saved("DDPG", "Pendulum-v1", learning_rate=LinearSchedule(0.02, 0, 1), train_freq=7, gamma=0.9, action_noise=noise)
    algorithm, net = (ddpg := agent()).algorithm, ddpg.net
    assert (algorithm.name, algorithm.gamma, algorithm.training_frequency) == ("DDPG", 0.9, 7)
    assert (algorithm.action_noise.name, algorithm.explore_var_spec.at(0)) == ("ornstein_uhlenbeck", 0.3)
    assert (net.optim_spec.lr, net.lr_scheduler_spec.name, ddpg.memory.max_size) == (0.02, "LinearToZero", 300)
    saved("A2C", "Pendulum-v1", rms_prop_eps=0.125)
    assert agent().net.optim_spec.arguments["eps"] == 0.125 and not caplog.text
    saved("PPO", "Pendulum-v1", learning_rate=lambda left: left**2, clip_range=0.3, clip_range_vf=1.0)
    assert agent().algorithm.clip_eps_spec.at(0) == 0.3
    assert "defaults for learning_rate, clip_range_vf," in caplog.text


def repacked(change, prefix=""):
    with zipfile.ZipFile("model.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile("other.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (members | change(members)).items():
            archive.writestr(prefix + name, content)
    return "other.zip"


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_nothing_in_the_files_is_run():
    def trapped_data(members):
        data = json.loads(members["data"])
        for value in data.values():
            if isinstance(value, dict) and ":serialized:" in value:
                value[":serialized:"] = base64.b64encode(pickle.dumps(Trap())).decode()
        return {"data": json.dumps(data)}

    model, weights = saved("SAC", "Pendulum-v1"), io.BytesIO()
    result = lab.import_model(repacked(trapped_data), "Pendulum-v1")
    assert_acts_alike(lab.load_policy(result), model, samples(model.observation_space))
    torch.save({"weight": Trap()}, weights)
    for name in ("policy.pth", "pytorch_variables.pth"):
        with pytest.raises(InputError, match=f"{name} is damaged, or holds more than tensors"):
            lab.import_model(repacked(lambda _, name=name: {name: weights.getvalue()}), "Pendulum-v1")
    Path("trap.pkl").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match=r"is not what `VecNormalize\.save` writes"):
        lab.import_model("model.zip", "Pendulum-v1", normaliser="trap.pkl")
    _, env = normalised("Pendulum-v1")
    env.extra = Trap()
    env.save("trap.pkl")
    lab.import_model("model.zip", "Pendulum-v1", normaliser="trap.pkl")
    assert not Path("sprung").exists()


def test_a_model_may_have_been_unpacked_or_packed_again():
    model = saved("DQN", "FrozenLake-v1")
    shutil.unpack_archive("model.zip", "unpacked")
    for path in ("unpacked", repacked(lambda _: {"__MACOSX/._data": b"notes"}, "model/")):
        assert_acts_alike(
            lab.load_policy(lab.import_model(path, "FrozenLake-v1")), model, samples(model.observation_space)
        )


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


@pytest.mark.parametrize(
    ("arguments", "words", "message"),
    [
        ({}, "model.zip", "--env ID"),
        ({}, "absent.zip --env Pendulum-v1", "absent.zip: it cannot be read"),
        ({}, "statistics.pkl --env Pendulum-v1", "not a whole .zip"),
        ({}, "model.zip --env Pendulm-v1", "Pendulum-v1"),
        ({}, "model.zip --env CartPole-v1", "it acts in Box([-2.], [2.], (1,)), and the environment in Discrete(2)"),
        ({}, "model.zip --env MountainCarContinuous-v0", "it acts in"),
        ({}, "model.zip --env Pendulum-v1 -s env.frame_op=concat", "it observes Box("),
        ({}, "model.zip --env Pendulum-v1 -s env.normalize_obs=true", "give --normaliser"),
        ({}, "model.zip --env Pendulum-v1 --normaliser model.zip", "is not what"),
        ({}, "model.zip --env Pendulum-v1 --normaliser statistics.pkl", "statistics of 4 features"),
        ({"features_extractor_class": Doubling}, "model.zip --env Pendulum-v1", "test_importing.Doubling"),
        ({"activation_fn": lambda: nn.LeakyReLU(0.3)}, "model.zip --env Pendulum-v1", "activation_fn"),
    ],
)
def test_what_cannot_be_imported_is_refused_with_its_cause(arguments, words, message):
    VecNormalize(make_vec_env("CartPole-v1")).save("statistics.pkl")
    saved("PPO", "Pendulum-v1", policy_kwargs=arguments)
    ran = cli("import", *words.split())
    assert ran.status == 2 and message in ran.err and not list(Path().glob("data/*"))
