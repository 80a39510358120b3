import numpy as np
import pytest
import torch
import yaml

import lab
from lab.agent.nets.rmsprop_tf import RMSpropTFLike
from lab.agent.policy.trained import Policy
from lab.experiment.schema import Spec
from lab.spec.reading import read_spec, read_specs
from lab.spec.zoo.algorithms import ALGORITHMS
from lab.spec.zoo.hints import KEYS
from lab.util.dicts import flatten
from lab.util.errors import InputError
from tests.agent.helpers import assert_resumes_exactly, make_stage, quick_agent, trained
from tests.experiment.support import skip_analysis

ATARI = "stable_baselines3.common.atari_wrappers.AtariWrapper"
PENDULUM = {"name": "Pendulum-v1", "max_frame": 400}


@pytest.fixture
def upgraded(tmp_path):
    """The resolved spec's values by dotted path, for a file of one entry."""

    def upgrade(file, name="Pendulum-v1", key=None, settings=(), **entry):
        path = tmp_path / f"{file}.yml"
        path.write_text(yaml.dump({key or name: {"n_timesteps": 1000.0, "policy": "MlpPolicy"} | entry}))
        return flatten(lab.load_spec(path, name, settings=settings).to_dict())

    return upgrade


def assert_has(values, block, **expected):
    assert {key: values[f"{block}.{key}".replace("__", ".")] for key in expected} == expected


@pytest.mark.parametrize("file", ALGORITHMS)
def test_each_file_gives_a_spec_of_our_own_that_updates(file, tmp_path):
    on_policy = file.startswith(("ppo", "a2c"))
    entry = {"n_timesteps": 40, "policy_kwargs": "dict(net_arch=[8])"} | {
        "n_steps" if on_policy else "learning_starts": 8
    }
    path = tmp_path / f"{file}.yml"
    path.write_text(yaml.dump({"CartPole-v1" if "dqn" in file else "Pendulum-v1": entry}))
    saved = lab.load_spec(path).to_dict()
    assert Spec.model_validate(saved).to_dict() == saved
    assert trained(saved["agent"], saved["env"], 24).metrics()["opt_step"] > 0


def test_absent_keys_take_sb3s_defaults(upgraded):
    ppo, a2c, dqn, td3 = upgraded("ppo"), upgraded("a2c"), upgraded("dqn", "CartPole-v1"), upgraded("td3")
    assert_has(ppo, "agent.algorithm", time_horizon=2048, minibatch_size=64, joint_grad_norm=True)
    assert_has(ppo, "agent.net", log_std_init=0, rescale_actions=False, optim_spec__lr=3e-4, optim_spec__eps=1e-5)
    assert_has(ppo, "env", normalize_obs=False, normalize_reward=False, max_frame=1000)
    assert_has(a2c, "agent", algorithm__lam=1, algorithm__training_frequency=5, net__optim_spec__name="RMSprop")
    assert_has(dqn, "agent", net__update_frequency=10_000, memory__batch_size=32, net__hid_layers=[64, 64])
    assert_has(dqn, "agent.algorithm.explore_var_spec", start_val=1, end_val=0.05, end_step=100)
    assert_has(td3, "agent", net__hid_layers=[400, 300], algorithm__explore_var_spec__start_val=0)
    assert upgraded("qrdqn", "CartPole-v1", batch_size=100)["agent.net.optim_spec.eps"] == 1e-4
    assert_has(upgraded("crossq"), "agent", critic_net__hid_layers=[1024, 1024], net__batch_renorm=True)
    assert "agent.net.optim_spec.eps" not in upgraded("ppo", policy_kwargs="dict(optimizer_class=th.optim.AdamW)")


def test_rounds_count_vector_steps(upgraded):
    values = upgraded("sac", n_envs=3, train_freq=4, gradient_steps=-1)
    assert_has(values, "agent.algorithm", training_frequency=12, training_iter=12)
    values = upgraded("sac", train_freq=[1, "episode"], gradient_steps=-1)
    assert_has(values, "agent.algorithm", training_frequency=1, training_iter=1)


@pytest.mark.parametrize(
    ("interval", "n_envs", "rate"), [(1, 1, 1 - 0.5**4), (1, 3, 1 - 0.5**4), (2, 1, 0.75), (9, 1, 0.5)]
)
def test_a_soft_q_target_goes_as_far_between_rounds_as_sb3s(upgraded, interval, n_envs, rate):
    values = upgraded("dqn", "CartPole-v1", tau=0.5, target_update_interval=interval, n_envs=n_envs, train_freq=4)
    assert_has(values, "agent.net", polyak_coef=rate, update_frequency=interval)


def test_schedules_span_the_budget_that_is_set(upgraded, tmp_path):
    settings = ["env.max_frame=5e2", "agent.algorithm.gamma=0.5"]
    values = upgraded("ppo", learning_rate="lin_1e-3", clip_range="lin_0.3", gamma=0.9, settings=settings)
    assert_has(values, "agent.net", optim_spec__lr=1e-3, lr_scheduler_spec__frame=500)
    assert_has(values, "agent.algorithm", gamma=0.5, clip_eps_spec__start_val=0.3, clip_eps_spec__end_step=500)
    longer = lab.load_spec({"extends": f"{tmp_path}/ppo.yml:Pendulum-v1", "env": {"max_frame": 7000}})
    assert longer.agent.net.lr_scheduler_spec.frame == 7000
    (tmp_path / "short.yaml").write_text("extends: ppo.yml:Pendulum-v1\nenv: {max_frame: '${frames}'}")
    variants = {"a": {"frames": 30}, "b": {"frames": 30, "env.max_frame": 70}}
    specs = read_specs({"extends": f"{tmp_path}/short.yaml", "variants": variants})
    assert [raw.data["agent"]["net"]["lr_scheduler_spec"]["frame"] for raw in specs] == [30, 70]


def test_each_combination_extends_its_own_entry(tmp_path):
    envs = ["CartPole-v1", "ALE/Pong-v5"]
    for file, gammas in {"ppo": [0.1, 0.2], "a2c": [0.3, 0.4]}.items():
        entries = {env: {"n_timesteps": 10, "gamma": gamma} for env, gamma in zip(envs, gammas, strict=True)}
        (tmp_path / f"{file}.yml").write_text(yaml.dump(entries | {"default": {"n_timesteps": 10}}))
    spec = {"extends": "${algo}.yml:${env}", "variants": {"PPO": {"algo": "ppo"}, "A2C": {"algo": "a2c"}}}
    (path := tmp_path / "both.yaml").write_text(yaml.dump(spec | {"spec_params": {"env": envs}}, sort_keys=False))
    found = [(raw.data["env"]["name"], raw.data["agent"]["algorithm"]["gamma"]) for raw in read_specs(path)]
    assert found == list(zip(envs * 2, [0.1, 0.2, 0.3, 0.4], strict=True))
    assert read_spec(path, settings=["variant=A2C", "env=CartPole-v1"]).data["agent"]["algorithm"]["gamma"] == 0.3
    with pytest.raises(InputError, match=r"no value for \$\{env\}"):
        read_specs({"extends": f"{tmp_path}/ppo.yml:${{env}}"})


def test_a_larger_budget_extends_a_run_with_its_schedules_as_saved(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    (path := tmp_path / "dqn.yml").write_text("CartPole-v1: {n_timesteps: 33, exploration_fraction: 0.3}")
    for frames in (33, 50, 64):
        settings = {"env.max_frame": frames, "meta.engine": "torch", "meta.final_eval_episodes": 0}
        result = lab.train(path, settings=settings, data_dir=tmp_path, run_id="one", workers=1)
        assert result.sessions[0].frames == frames
    assert lab.load_spec(result.folder / "dqn_CartPole-v1_spec.json").agent.algorithm.explore_var_spec.end_step == 10


@pytest.mark.parametrize(
    "form", ["dict(norm_obs=True, norm_reward=False)", "{'norm_reward': False}", {"norm_reward": False}]
)
def test_normalize_in_each_form(upgraded, form):
    assert_has(upgraded("ppo", normalize=form), "env", normalize_obs=True, clip_obs=10, clip_reward=None)


def test_networks_noise_and_hindsight(upgraded):
    text = "dict(\n activation_fn=nn.GELU, net_arch=dict(pi=[3], qf=[5, 7]),\n log_std_init=-2.5, )"
    values = upgraded("tqc", policy_kwargs=text, use_sde=True, sde_sample_freq=4, ent_coef="auto_0.1")
    assert_has(values, "agent", net__hid_layers=[3], critic_net__hid_layers=[5, 7], net__log_std_init=-2.5)
    assert_has(values, "agent", critic_net__hid_layers_activation="GELU", algorithm__gsde__sample_freq=4)
    assert_has(values, "agent", algorithm__initial_alpha=0.1, net__clip_outputs=2, critic_net__clip_outputs=None)
    assert upgraded("sac", policy_kwargs=text)["agent.net.log_std_init"] is None
    values = upgraded("ddpg", noise_type="ornstein-uhlenbeck", noise_std=0.5)
    assert_has(values, "agent.algorithm", action_noise__dt=0.01, explore_var_spec__start_val=0.5, twin_critics=False)
    values = upgraded("sac", replay_buffer_class="HerReplayBuffer", replay_buffer_kwargs="dict(n_sampled_goal=2)")
    assert_has(values, "agent.memory.her", strategy="future", goals=2)


def test_a_game_takes_the_atari_entry_and_others_the_default(upgraded, caplog):
    entry = {"policy": "CnnPolicy", "frame_stack": 4, "env_wrapper": [{ATARI: {"terminal_on_life_loss": False}}]}
    for game in ("PongNoFrameskip-v4", "ALE/Pong-v5"):
        values = upgraded("ppo", game, "atari", **entry)
        assert_has(values, "env", name=game, reward_scale="sign", terminal_on_life_loss=False, frame_op_len=4)
        assert_has(values, "agent.net", type="ConvNet", shared=True, fc_hid_layers=[512], hid_layers_activation="ReLU")
    assert upgraded("ppo", "Acrobot-v1", "default")["env.name"] == "Acrobot-v1"
    assert "no entry for Acrobot-v1" in caplog.text
    with pytest.raises(InputError, match="no entry for Acrobot-v1, and none named `default`"):
        upgraded("ppo", "Acrobot-v1", "atari")
    with pytest.raises(InputError, match="name an environment"):
        upgraded("ppo", "atari")


def test_an_id_with_no_version_takes_its_own_entry(tmp_path):
    (path := tmp_path / "ppo.yml").write_text("default: {n_timesteps: 10}\nCartPole-v1: {n_timesteps: 20}")
    env = lab.load_spec(path, "CartPole").env
    assert (env.name, env.max_frame) == ("CartPole-v1", 20)


def test_retired_ids_are_mapped(upgraded, caplog):
    assert upgraded("ppo_lstm", "LunarLanderNoVel-v2")["env.name"] == "LunarLanderNoVel-v3"
    assert "LunarLanderNoVel-v2 is retired" in caplog.text


@pytest.mark.parametrize(("file", "recurrent"), [("my-PPO (2)", False), ("ppo_lstm_v2", True), ("ppo-lstm", True)])
def test_the_algorithm_is_in_the_files_name(upgraded, file, recurrent):
    assert ("agent.net.recurrent.size" in upgraded(file)) == recurrent


@pytest.mark.parametrize(
    ("file", "entry", "message"),
    [
        ("trpo", {}, "name has that of one algorithm"),
        ("ppo_vs_sac", {}, "name has that of one algorithm"),
        ("ppo", {"callback": ["a.B"], "n_epoch": 3}, r"nothing for callback, n_epoch \(did you mean n_epochs"),
        ("ppo", {"tau": 0.1}, "PPO has nothing for tau"),
        ("ppo", {"policy_kwargs": "dict(features_extractor_class=Mine)"}, "policy_kwargs.features_extractor_class"),
        ("ppo", {"policy_kwargs": "dict(net_arch=[8, dict(pi=[4])])"}, "net_arch: should be a list of widths"),
        ("ppo", {"policy_kwargs": "dict(net_arch="}, "policy_kwargs: only literals"),
        ("ppo", {"policy": "mine.Policy"}, "policy: the lab has only"),
        ("recurrent_ppo", {"policy": "MlpLstmPolicy"}, "policy: an LSTM needs RecurrentPPO"),
        ("qr-dqn", {"ent_coef": 1}, "QRDQN has nothing for"),
        ("ppo", {"clip_range_vf": 0.2}, "clip_range_vf"),
        ("ppo", {"learning_rate": "cos_1"}, "learning_rate: should be a number, or lin_"),
        ("ppo", {"n_timesteps": None}, "n_timesteps: is required"),
        ("ppo", {"n_envs": "many"}, "n_envs: should be a number"),
        ("ppo", {"normalize": "dict(epsilon=1)"}, "normalize.epsilon"),
        ("ppo", {"env_wrapper": ["mine.Wrapper", "rl_zoo3.wrappers.FrameSkip"]}, "FrameSkip comes too late"),
        ("ppo", {"env_wrapper": [{ATARI: {"lives": 1}}]}, "env_wrapper.AtariWrapper.lives"),
        ("ppo_lstm", {"policy_kwargs": "dict(n_lstm_layers=2)"}, "n_lstm_layers: the lab has only 1"),
        ("sac", {"train_freq": [1, "episode"], "gradient_steps": 5}, "train_freq"),
        ("sac", {"noise_type": "normal", "noise_std": 1}, "nothing for noise_std, noise_type"),
        ("td3", {"noise_type": "normal"}, "noise_std: is required"),
    ],
)
def test_what_the_lab_lacks_is_refused_by_name(upgraded, file, entry, message):
    with pytest.raises(InputError, match=message):
        upgraded(file, **entry)


@pytest.mark.parametrize("key", ["policy_kwargs", "normalize", "monitor_kwargs"])
def test_python_text_is_never_run(upgraded, tmp_path, key):
    with pytest.raises(InputError, match=f"{key}: only literals.*open"):
        upgraded("ppo", **{key: f"dict(net_arch=open({str(tmp_path / 'made')!r}, 'w'))"})
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("algorithm", "typed", "ours"),
    [
        ("PPO", "agent.algorithm.learning_rate", "agent.net.optim_spec.lr"),
        ("PPO", "agent.net.optim_spec.learning_rate", "agent.net.optim_spec.lr"),
        ("PPO", "agent.algorithm.n_steps", "agent.algorithm.time_horizon"),
        ("A2C", "agent.algorithm.n_steps", "agent.algorithm.training_frequency"),
        ("DQN", "agent.algorithm.n_steps", "agent.algorithm.num_step_returns"),
        ("PPO", "agent.algorithm.batch_size", "agent.algorithm.minibatch_size"),
        ("DQN", "agent.algorithm.batch_size", "agent.memory.batch_size"),
        ("SAC", "agent.algorithm.ent_coef", "agent.algorithm.fixed_alpha"),
        ("SAC", "agent.algorithm.tau", "agent.net.polyak_coef"),
        ("DQN", "agent.memory.buffer_size", "agent.memory.max_size"),
        ("DQN", "n_timesteps", "env.max_frame"),
    ],
)
def test_sb3s_names_get_our_key_as_their_hint(algorithm, typed, ours):
    with pytest.raises(InputError, match=f"Stable-Baselines3's name for {ours}$"):
        lab.load_spec({"agent": {"algorithm": {"name": algorithm}}, "env": PENDULUM}, settings={typed: 1})


def test_every_hint_names_a_real_key(upgraded):
    specs = [upgraded(file, use_sde=True) for file in ("ppo_lstm", "a2c", "tqc")]
    specs += [upgraded("td3"), upgraded("dqn", policy="CnnPolicy")]
    real = {path.rsplit(".", depth)[0] for spec in specs for path in spec for depth in range(4)}
    assert {path for paths in KEYS.values() for path in paths} <= real


def test_a_spec_of_our_own_is_never_taken_for_the_zoos():
    spec = {"agent": {"algorithm": {"name": "PPO"}, "policy": "MlpPolicy"}, "env": PENDULUM}
    assert read_spec(spec).data["agent"] == spec["agent"]


def test_unscaled_outputs_are_the_environments_actions():
    for rescale, expected in ((True, [1.5, 2]), (False, [0.75, 2])):
        stage = make_stage(quick_agent("PPO", net={"rescale_actions": rescale, "actor_init_std": 0}), PENDULUM)
        for output, action in zip((0.75, 3), expected, strict=True):
            stage.algorithm.actor.head.bias.data.fill_(output)
            assert Policy.from_state(stage.policy_state()).act(np.zeros(3, np.float32)) == [action]
    with pytest.raises(InputError, match="rescale_actions must be true"):
        make_stage(quick_agent("SAC", net={"rescale_actions": False}), PENDULUM)


def test_one_norm_is_clipped_over_both_networks():
    agent = quick_agent("PPO", algorithm={"joint_grad_norm": True}, net={"clip_grad_val": 0.5})
    ppo = make_stage(agent, PENDULUM).algorithm
    ppo.descend(3 * ppo.actor.head.bias.sum() + 4 * ppo.critic.head.bias.sum())
    assert [ppo.actor.head.bias.grad.item(), ppo.critic.head.bias.grad.item()] == pytest.approx([0.3, 0.4])


def test_tensorflows_rmsprop(tmp_path):
    weight = torch.zeros(1)
    weight.grad = torch.tensor([3.0])
    RMSpropTFLike([weight], lr=0.1, alpha=0.5, eps=4).step()
    assert weight.item() == pytest.approx(-0.1 * 3 / (0.5 + 4.5 + 4) ** 0.5)
    assert_resumes_exactly(
        quick_agent("A2C", net={"optim_spec": {"name": "RMSpropTFLike"}}), PENDULUM, tmp_path, 20, 40
    )


def test_expln_slows_a_deviation_beyond_one():
    for start, std in ((-1.0, np.exp(-1)), (2.0, 1 + np.log(3))):
        agent = quick_agent("PPO", algorithm={"gsde": {"expln": True}}, net={"log_std_init": start})
        noise = make_stage(agent, PENDULUM).algorithm.distribution
        assert noise.std(torch.eye(32)[:1]).item() == pytest.approx(std, rel=1e-4)
