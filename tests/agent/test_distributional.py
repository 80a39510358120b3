"""C51, QRDQN and Rainbow, against known answers."""

import math
import re

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import lab
from lab.agent.nets.noisy import NoisyLinear
from lab.agent.policy.trained import Policy
from lab.runtime.checkpoint import write_state
from tests.agent.helpers import make_stage, quick_agent, toy, trained
from tests.agent.test_engines import CALM, Noise, assert_engines_agree, weights
from tests.toy_envs import Bandit, vector


class Gamble(Bandit):
    """Action 0 pays -2 one time in four, and else 6. Action 1 pays 3."""

    action_space = spaces.Discrete(2)

    def observe(self):
        return vector(1, 0)

    def pay(self, action):
        return 3.0 if action else -2.0 if self.np_random.random() < 0.25 else 6.0


GAMBLE = {"name": f"{__name__}:Gamble", "num_envs": 8}
NOISE = {"name": Noise, "num_envs": 2, "kwargs": {"actions": "choice", "masked": True}}
SEEN = {"vector": vector([1, 0])}
SUPPORT = {"num_atoms": 5, "v_min": -2, "v_max": 6}
PROBABILITIES = [[0.25, 0, 0, 0, 0.75], [0, 0, 0.5, 0.5, 0]]  # 3 lies halfway between two atoms


def switches(*on):
    return {switch: switch in on for switch in ("double", "dueling", "categorical", "noisy")}


@pytest.mark.parametrize(
    ("name", "settings", "expected", "tolerance"),
    [
        ("C51", SUPPORT, PROBABILITIES, 0.04),
        # The rare outcome has the higher priority, which the importance weights must undo.
        ("Rainbow", SUPPORT, PROBABILITIES, 0.04),
        ("QRDQN", {"num_quantiles": 4, "kappa": 0.05}, [[-2, 6, 6, 6], [3, 3, 3, 3]], 0.15),
    ],
)
def test_the_distribution_of_a_gamble_is_learnt(name, settings, expected, tolerance):
    net = {"optim_spec": {"lr": 0.02}, "lr_scheduler_spec": {"name": "LinearToZero", "frame": 4000}}
    memory = {"batch_size": 128, "max_size": 4000} | ({"beta_spec": 1} if name == "Rainbow" else {})
    agent = quick_agent(name, algorithm=settings | {"action_policy": "random"}, net=net, memory=memory)
    policy = Policy.from_state(trained(agent, GAMBLE, 4000, engine="fused").policy_state())
    outputs = torch.from_numpy(policy.network.predict(SEEN)[0])
    np.testing.assert_allclose(outputs if name == "QRDQN" else outputs.softmax(1), expected, atol=tolerance)
    np.testing.assert_allclose(policy.q_values([1, 0]), [4, 3], atol=0.3)
    assert policy.act([1, 0]) == 0


@pytest.mark.parametrize(("name", "settings"), [("QRDQN", {}), ("Rainbow", SUPPORT)])
def test_a_distribution_is_bootstrapped_through_a_time_limit(name, settings):
    """Reward 1 for ever at gamma 0.5 is worth 2; stopping at the limit of 2 would give 1.2."""
    agent = quick_agent(name, algorithm=settings | {"gamma": 0.5}, net={"update_frequency": 40})
    stage = trained(agent, toy("ConstantReward", num_envs=4, kwargs={"limit": 2}), 1200, engine="fused")
    np.testing.assert_allclose(Policy.from_state(stage.policy_state()).q_values([1]), [2, 2], atol=0.1)


@pytest.mark.parametrize(
    ("on", "name", "net"),
    [
        ((), "DQN", {}),
        (("double",), "DoubleDQN", {}),
        (("double", "dueling"), "DoubleDQN", {"type": "DuelingMLPNet"}),
        (("categorical",), "C51", {}),
        (("categorical", "dueling"), "C51", {"type": "DuelingMLPNet"}),
    ],
)
def test_rainbow_with_parts_switched_off_is_the_simpler_algorithm(on, name, net):
    common = {"num_step_returns": 2, "explore_var_spec": 0.5}
    blocks = {"memory": {"name": "Replay"}, "net": CALM | {"hid_layers": [32]}}
    rainbow = quick_agent("Rainbow", algorithm=common | switches(*on), **blocks)
    simpler = quick_agent(name, algorithm=common, **blocks | {"net": blocks["net"] | net})
    np.testing.assert_allclose(*(weights(trained(agent, NOISE, 100)) for agent in (rainbow, simpler)), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "settings", "blocks"),
    [
        ("C51", SUPPORT, {}),
        ("QRDQN", {"num_step_returns": 3}, {"memory": {"name": "PrioritizedReplay"}}),
        ("Rainbow", SUPPORT, {}),
        ("Rainbow", switches("noisy", "dueling"), {"memory": {"name": "Replay"}}),
    ],
)
def test_the_step_is_replayed_by_kernels_alone(name, settings, blocks):
    assert_engines_agree(quick_agent(name, algorithm=settings | {"training_iter": 2}, net=CALM, **blocks), NOISE)


def test_a_noisy_layer_adds_the_product_of_its_inputs_and_outputs_noise():
    plain = nn.Linear(4, 2)
    nn.init.ones_(plain.weight), nn.init.zeros_(plain.bias)
    layer = NoisyLinear(plain, sigma=0.5, noise=torch.tensor([1.0, -1, 2, 0, 2, -4]))
    # The deviations start at 0.5 / √4, and the inputs' noise weighs these inputs to 5.
    assert layer(torch.tensor([1.0, 2, 3, 4])).tolist() == [10 + 0.25 * 2 * (5 + 1), 10 - 0.25 * 4 * (5 + 1)]


@pytest.mark.parametrize("engine", ["torch", "fused"])
@pytest.mark.parametrize("noisy", [True, False])
def test_noise_explores_without_epsilon_and_is_no_part_of_the_policy(noisy, engine):
    idle = {"noisy": noisy, "explore_var_spec": 0, "training_start_step": 1000}
    agent = quick_agent("Rainbow", algorithm=switches() | idle)
    stage = make_stage(agent, GAMBLE | {"num_envs": 1}, engine=engine)
    nn.init.zeros_(stage.algorithm.actor.head.weight), nn.init.zeros_(stage.algorithm.actor.head.bias)
    stage.advance(60, math.inf)
    batch, _ = stage.algorithm.replay.sample(np.random.default_rng(0), 60)
    assert set(batch.action.ravel()) == ({0, 1} if noisy else {0})
    assert Policy.from_state(stage.policy_state()).q_values([1, 0]).tolist() == [0, 0]


@pytest.mark.parametrize(("v_max", "warnings"), [(6, 0), (2, 1)])
def test_returns_beyond_the_support_are_reported_once(v_max, warnings, caplog):
    trained(quick_agent("C51", algorithm=SUPPORT | {"v_max": v_max}), GAMBLE, 80)
    assert caplog.text.count("lie beyond agent.algorithm.v_min and v_max") == warnings


@pytest.mark.parametrize(
    ("settings", "message"), [({"num_atoms": 1}, "at least 2"), ({"v_min": 5, "v_max": 5}, "must be below v_max")]
)
def test_a_support_needs_two_different_ends(settings, message):
    with pytest.raises(lab.InputError, match=message):
        lab.load_spec({"agent": quick_agent("Rainbow", algorithm=settings), "env": GAMBLE | {"max_frame": 8}})


@pytest.mark.parametrize(
    ("source", "name", "settings", "named"),
    [
        ("C51", "C51", {}, []),
        ("C51", "C51", {"v_min": 0, "v_max": 10}, ["v_min is -100.0", "v_max is 100.0"]),
        ("C51", "QRDQN", {"num_quantiles": 51}, ["v_min is -100.0", "v_max is 100.0"]),
        ("QRDQN", "C51", {"num_atoms": 32}, ["v_min is absent", "v_max is absent"]),
        ("XQC", "XQC", {"v_max": 20}, ["v_max is 5.0"]),
        ("XQC", "XQC", {"v_max": 20, "num_atoms": 11}, []),  # its critics are left behind
    ],
)
def test_a_warm_start_from_another_support_is_pointed_out(source, name, settings, named, tmp_path, caplog):
    env = {"name": "Pendulum-v1"} if name == "XQC" else GAMBLE
    write_state(tmp_path / "policy", make_stage(quick_agent(source), env).policy_state())
    make_stage(quick_agent(name, algorithm=settings, warm_start=str(tmp_path / "policy")), env)
    assert re.findall(r"agent\.algorithm\.(\w+ is \S+) in", caplog.text) == named


def test_the_settings_of_a_part_that_is_off_are_named(caplog):
    agent = quick_agent("Rainbow", algorithm=switches() | {"v_max": 5, "noisy_sigma": 0.1})
    make_stage(agent, GAMBLE, dry_run=True)
    assert "v_max (categorical is false); agent.algorithm.noisy_sigma (noisy is false)" in caplog.text
