"""Options of algorithms, memories and networks, alone and combined."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

from lab.agent.nets.config import LossConfig
from lab.agent.nets.losses import ValueLoss
from lab.agent.nets.names import OPTIMISERS
from lab.agent.nets.normalisation import BatchRenorm
from lab.agent.policy.trained import Policy
from lab.util.errors import InputError, NotFiniteError
from tests.agent.helpers import (
    assert_export_matches,
    assert_resumes_exactly,
    make_stage,
    quick_agent,
    score,
    toy,
    trained,
)

CARTPOLE = {"name": "CartPole-v1", "num_envs": 2, "max_t": 13}
PENDULUM = {"name": "Pendulum-v1", "num_envs": 2, "max_t": 13}
NESTED = toy("NestedBandit", num_envs=2, kwargs={"size": 8})
PER = {"name": "PrioritizedReplay", "use_cer": True, "beta_spec": {"start_val": 0.4, "end_val": 1, "end_step": 400}}
RECURRENT = {"type": "RecurrentNet", "seq_len": 3, "fc_hid_layers": [16], "rnn_hidden_size": 16}
CONV = {"type": "ConvNet", "conv_hid_layers": [[4, 3, 2, 0, 1], [4, 2, 1, 0, 1]], "fc_hid_layers": [16]}


def arc(*layers):
    return {"type": "TorchArcNet", "arc": {"modules": {"body": {"Sequential": list(layers)}}}}


class Wide(torch.nn.Sequential):
    def __init__(self, input_shape, width):
        super().__init__(torch.nn.Linear(*input_shape, width), torch.nn.Dropout(0.0), torch.nn.ELU())


OWN = {"type": f"{__name__}:Wide", "kwargs": {"width": 8}}
LINEAR = {"LazyLinear": {"out_features": 16}}
COMBINATIONS = {
    "per cer n-step dueling": (
        "DoubleDQN",
        {"memory": PER, "algorithm": {"num_step_returns": 3}, "net": {"type": "DuelingMLPNet"}},
        CARTPOLE,
    ),
    "boltzmann": ("VanillaDQN", {"algorithm": {"action_policy": "boltzmann", "training_batch_iter": 2}}, CARTPOLE),
    "sac per n-step": (
        "SAC",
        {"memory": PER, "algorithm": {"num_step_returns": 2, "symlog": True, "spectral_norm": True}},
        PENDULUM,
    ),
    "sac free std": (
        "SAC",
        {"algorithm": {"fixed_alpha": 0.2}, "net": {"log_std_init": -1, "update_type": "replace"}},
        PENDULUM,
    ),
    "ppo everything": (
        "PPO",
        {
            "algorithm": {"clip_vloss": True, "normalize_v_targets": True, "normalize_advantages": "percentile"},
            "net": {
                "shared": True,
                "log_std_init": None,
                "layer_norm": True,
                "lr_scheduler_spec": {"name": "LinearToZero", "frame": 500},
            },
        },
        PENDULUM,
    ),
    "ppo episodic": ("PPO", {"memory": {"name": "OnPolicyReplay"}, "net": {"batch_norm": True}}, CARTPOLE),
    "monte carlo": ("A2C", {"algorithm": {"lam": None}, "memory": {"name": "OnPolicyReplay"}}, CARTPOLE),
    "n-step": ("A2C", {"algorithm": {"num_step_returns": 5}}, CARTPOLE),
    "cross entropy": ("Reinforce", {"memory": {"name": "OnPolicyCrossEntropy", "cross_entropy": 0.5}}, CARTPOLE),
    "lookahead": ("A2C", {"net": {"optim_spec": {"name": "Lookahead", "k": 3}}}, CARTPOLE),
    "lstm": ("DQN", {"net": RECURRENT | {"cell_type": "LSTM", "bidirectional": True}}, CARTPOLE),
    "gru critic": ("TD3", {"net": RECURRENT}, PENDULUM),
    "arc": (
        "CrossQ",
        {"net": arc(LINEAR, "ReLU"), "critic_net": arc(LINEAR, {"LazyBatchRenorm1d": {"warmup_steps": 9}})},
        PENDULUM,
    ),
    "own module": ("SAC", {"net": OWN}, PENDULUM),
    "stacked images": (
        "DQN",
        {"net": CONV | {"batch_norm": True, "img_pad": 2}, "memory": PER},
        NESTED | {"frame_op": "stack"},
    ),
    "grey images": ("PPOSIL", {"net": CONV | {"shared": True, "img_pad": 1}}, NESTED | {"grayscale": True}),
    "recurrent images": ("SAC", {"net": RECURRENT}, NESTED),
    "discrete observations": ("PPO", {}, {"name": "Blackjack-v1"}),
}


@pytest.mark.parametrize(("name", "blocks", "env"), COMBINATIONS.values(), ids=COMBINATIONS)
def test_trains_and_resumes_exactly(name, blocks, env, tmp_path):
    stage = assert_resumes_exactly(quick_agent(name, **blocks), env, tmp_path, pause=102, end=200)
    assert stage.algorithm.opt_step and math.isfinite(stage.metrics()["loss"])


@pytest.mark.parametrize(
    "case", ["lstm", "gru critic", "own module", "stacked images", "discrete observations", "per cer n-step dueling"]
)
def test_every_kind_of_network_exports(case, tmp_path):
    name, blocks, env = COMBINATIONS[case]
    policy = Policy.from_state(trained(quick_agent(name, **blocks), env, 60).policy_state(), trust=True)
    policy.observation_space.seed(0)
    assert_export_matches(policy, [policy.observation_space.sample() for _ in range(20)], tmp_path)


def test_an_export_honours_masks(tmp_path):
    policy = Policy.from_state(make_stage(quick_agent("PPO"), toy("MaskedBandit")).policy_state())
    assert_export_matches(policy, [np.ones(2, np.float32)] * 4, tmp_path, masks=np.eye(4, dtype=np.int8))


@pytest.mark.parametrize("name", sorted(OPTIMISERS))
def test_any_optimiser_resumes_exactly(name, tmp_path):
    agent = quick_agent("A2C", net={"optim_spec": {"name": name.lower()}})
    stage = assert_resumes_exactly(agent, CARTPOLE, tmp_path, pause=30, end=60)
    assert not stage.algorithm.optimiser.weights.equal(make_stage(agent, CARTPOLE).algorithm.optimiser.weights)


@pytest.mark.parametrize(("net", "env"), [(RECURRENT, {}), ({}, {"frame_op": "concat", "frame_op_len": 3})])
def test_a_history_recalls_what_one_observation_cannot(net, env):
    env = toy("Recall", num_envs=8, **env)
    assert score(trained(quick_agent("PPO", net=net), env, 3000), env) == 1


def test_nested_observations_keep_their_images_and_ignore_key_order():
    stage = trained(quick_agent("DQN"), NESTED, 400)
    assert stage.algorithm.setup.observations.shapes == {"image0": (3, 8, 8), "vector": (7,)}
    assert stage.algorithm.replay.sample(np.random.default_rng(0), 0)[0].observation["image0"].dtype == np.uint8
    assert score(stage, NESTED) == 1
    seen = {"img": np.full((8, 8, 3), 200, np.uint8), "state": {"mode": 4, "pos": [0, 0, 0]}}
    assert Policy.from_state(stage.policy_state()).act(seen) == 1


def test_a_policy_takes_pictures_as_the_environment_draws_them():
    stage = trained(quick_agent("DQN"), toy("NestedBandit", num_envs=2, image_downsize=[8, 8]), 400)
    policy = Policy.from_state(stage.policy_state())
    assert policy.observation_space["img"] == spaces.Box(0, 255, (8, 8), np.uint8)
    assert policy.act({"img": np.full((16, 16, 3), 200, np.uint8), "state": {"mode": 4, "pos": [0, 0, 0]}}) == 1
    with pytest.raises(InputError, match=r"shape \(2,\)"):
        policy.act({"img": np.zeros((8, 8), np.uint8), "state": {"mode": 4, "pos": [0, 0]}})


def test_a_saved_own_module_is_imported_only_if_trusted():
    with pytest.raises(InputError, match="--trust"):
        Policy.from_state(make_stage(quick_agent("PPO", net=OWN), CARTPOLE).policy_state())


@pytest.mark.parametrize("net", [{}, {"batch_norm": True}])
def test_a_last_minibatch_of_one_keeps_the_weights_finite(net):
    agent = quick_agent("PPO", algorithm={"time_horizon": 65, "minibatch_size": 64}, net=net)
    algorithm = trained(agent, {"name": "CartPole-v1"}, 65).algorithm
    assert algorithm.opt_step == 6 and algorithm.optimiser.weights.isfinite().all()


def test_divergence_names_the_frame():
    agent = quick_agent("DQN", net={"optim_spec": {"name": "SGD", "lr": 1e30}, "clip_grad_val": None})
    with pytest.raises(NotFiniteError, match=r"NaN or infinite at frame \d+"):
        trained(agent, CARTPOLE, 200)


@pytest.mark.parametrize(
    ("name", "net", "message"),
    [
        ("PPO", CONV, "convolutions need images"),
        ("PPO", {"type": "DuelingMLPNet"}, "a value for each discrete action"),
        ("DQN", arc({"Linear": {"in_features": 9, "out_features": 4}}), "does not fit"),
        ("DQN", {"loss_spec": {"name": "CrossEntropyLoss"}}, "not a loss for values"),
        ("DQN", {"loss_spec": {"name": "BCELoss"}}, "cannot compare"),
        ("DQN", arc({"Dropout": {"p": 2}}), "does not fit"),
        ("DQN", {"optim_spec": {"capturable": True}}, "refuses these settings"),
    ],
)
def test_a_network_that_cannot_work_is_refused(name, net, message):
    with pytest.raises(InputError, match=message):
        make_stage(quick_agent(name, net=net), CARTPOLE)


@pytest.mark.parametrize(
    ("name", "blocks", "idle"),
    [
        ("DQN", {"net": {"shared": True}}, "agent.net.shared"),
        ("DQN", {"net": {"polyak_coef": 0.1}}, "agent.net.polyak_coef"),
        ("DQN", {"memory": {"alpha": 0.7}}, "agent.memory.alpha"),
        ("PPO", {"net": {"img_pad": 2}}, "agent.net.img_pad"),
        ("PPO", {"net": {"shared": True}, "critic_net": {"hid_layers": [8]}}, "agent.critic_net"),
        ("A2C", {"algorithm": {"lam": 0.9, "num_step_returns": 5}}, "agent.algorithm.num_step_returns"),
    ],
)
def test_a_setting_without_effect_is_remarked_on(name, blocks, idle, caplog):
    make_stage(quick_agent(name), CARTPOLE, dry_run=True)
    assert "no effect" not in caplog.text
    make_stage(quick_agent(name, **blocks), CARTPOLE, dry_run=True)
    assert f"no effect here: {idle} (" in caplog.text


@pytest.mark.parametrize(("net", "env"), [(CONV, NESTED), (RECURRENT, PENDULUM)])
def test_crossq_renormalises_its_critics_of_any_kind(net, env):
    algorithm = trained(quick_agent("CrossQ", net=net), env, 40).algorithm
    layers = [layer for layer in algorithm.critics.modules() if isinstance(layer, BatchRenorm)]
    assert layers and all(layer.batches > 0 for layer in layers)


def test_n_step_returns_hold_within_whole_episodes():
    """Three steps with a reward of 1, then a time limit; every value is 10."""
    settings = {"num_step_returns": 2, "gamma": 0.5, "training_frequency": 9}
    agent = quick_agent("A2C", algorithm=settings, memory={"name": "OnPolicyReplay"})
    algorithm = trained(agent, toy("Counter"), 3).algorithm
    samples = algorithm.estimate(algorithm.rollout.take(), 1.0, lambda seen: np.full(len(seen["vector"]), 10.0))
    assert samples.target.tolist() == [4, 6, 6]


def test_symlog_pulls_a_value_of_exactly_zero_towards_its_target():
    value = torch.zeros(1, requires_grad=True)
    ValueLoss(LossConfig(name="MSELoss"), symlog=True)(value, torch.tensor([math.e - 1])).backward()
    assert value.grad.item() == pytest.approx(-2)
