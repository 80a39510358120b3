"""When the fused engine runs, and what it says when it does not."""

import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

from lab.agent.algorithms import algorithm_class, ppo
from lab.agent.algorithms.dqn import DoubleDQN
from lab.agent.algorithms.sac import SoftActorCritic
from lab.agent.fused import choose_engine, coverage, rehearsal
from lab.runtime.stage import StageContext
from lab.util.errors import InputError
from lab.util.paths import Prepath
from tests.agent.fused.building import BOX, build

AUTO, FUSED = (StageContext(0, engine, prepath=Prepath(Path("unused"), "run")) for engine in ("auto", "fused"))
CHOICES = spaces.Discrete(3)


class MyPPO(ppo.PPO):
    pass


def agent(name, net=None, **settings):
    return {"algorithm": {"name": name, **settings}, "net": net or {}}


def arc(*layers):
    layers = [{"LazyLinear": {"out_features": 8}}, *layers]
    return {"type": "TorchArcNet", "arc": {"modules": {"body": {"Sequential": layers}}}}


def assert_falls_back(algorithm, reason, caplog):
    with caplog.at_level(logging.INFO, "lab.agent.fused"):
        assert choose_engine(algorithm, AUTO) is algorithm
    assert reason in caplog.text
    with pytest.raises(InputError, match=r"meta\.engine is fused") as refusal:
        choose_engine(algorithm, FUSED)
    assert reason in str(refusal.value)


@pytest.mark.parametrize("name", [kind.__name__ for kind in coverage.FAMILIES])
def test_defaults_are_covered(name):
    algorithm = build(agent(name), BOX if algorithm_class(name).squashed else CHOICES)
    assert choose_engine(algorithm, FUSED) is not algorithm


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        (agent(MyPPO), "the algorithm MyPPO"),
        (agent("CrossQ"), "the algorithm CrossQ"),
        (agent("SAC", spectral_norm=True), "algorithm.spectral_norm = True"),
        (agent("PPO", {"type": "RecurrentNet"}), "net.type = RecurrentNet"),
        (agent("PPO", {"batch_norm": True}), "net.batch_norm = True"),
        (agent("PPO", {"hid_layers_activation": "GELU"}), "the layer GELU"),
        (agent("PPO", {"out_layer_activation": "Softplus"}), "the layer Softplus"),
        (agent("PPO", arc({"Dropout": {"p": 0.1}})), "the layer Dropout"),
        (agent("PPO", arc({"LeakyReLU": {"negative_slope": 0.2}})), "negative_slope=0.2"),
        (agent("PPO", arc({"LayerNorm": {"normalized_shape": 8, "bias": False}})), "the layer LayerNorm"),
        (agent("PPO", {"optim_spec": {"name": "SGD"}}), "net.optim_spec.name = SGD"),
        (agent("TD3", {"critic_optim_spec": {"amsgrad": True}}), "net.optim_spec.amsgrad = True"),
        (agent("PPO", {"optim_spec": {"name": "RMSprop", "momentum": 0.9}}), "net.optim_spec.momentum = 0.9"),
        (agent("TD3", {"loss_spec": {"name": "L1Loss"}}), "net.loss_spec.name = L1Loss"),
        (agent("TD3", {"loss_spec": {"name": "SmoothL1Loss", "beta": 0}}), "net.loss_spec.beta = 0"),
    ],
)
def test_what_is_not_covered_falls_back_with_its_reason(spec, reason, caplog):
    assert_falls_back(build(spec), reason, caplog)


def test_uncovered_spaces_fall_back(caplog):
    assert_falls_back(build(agent("SAC"), CHOICES), "SoftActorCritic with discrete actions", caplog)
    pictures = spaces.Box(0, 255, (12, 12, 3), np.uint8)
    assert_falls_back(build(agent("PPO"), observations=pictures), "image observations", caplog)


def test_a_new_option_falls_back_even_at_its_default(monkeypatch, caplog):
    class Extended(ppo.PPOConfig):
        target_kl: float | None = None

    monkeypatch.setattr(ppo.PPO, "Config", Extended)
    assert_falls_back(build(agent("PPO")), "algorithm.target_kl", caplog)


@pytest.mark.parametrize("context", [StageContext(seed=0, engine="torch"), StageContext(seed=0, debug=True)])
def test_torch_runs_when_asked_for_and_in_dev_mode(context):
    algorithm = build(agent("PPO"))
    assert choose_engine(algorithm, context) is algorithm


@pytest.mark.parametrize(
    ("name", "actions", "owner", "attribute", "edit"),
    [
        ("PPO", BOX, ppo, "clipped_objective", lambda ratio, advantage, clip: (ratio * advantage).mean()),
        ("DoubleDQN", CHOICES, DoubleDQN, "next_value", DoubleDQN.__base__.next_value),
        ("SAC", BOX, SoftActorCritic, "soft_value", lambda self, values, proposal: values.amin(0)[:, 0]),
    ],
)
def test_an_edited_algorithm_is_noticed(name, actions, owner, attribute, edit, monkeypatch, caplog):
    choose_engine(build(agent(name), actions), FUSED)  # agreement before the edit must not be trusted after it
    monkeypatch.setattr(owner, attribute, edit)
    assert_falls_back(build(agent(name), actions), "PyTorch code as it now stands", caplog)


def test_a_rehearsal_happens_once_and_leaves_the_run_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(rehearsal, "cache_for", lambda name: tmp_path / name)
    algorithm = build(agent("SAC"))

    def state():
        weights = algorithm.optimiser.weights.tolist()
        return algorithm.rng.bit_generator.state, torch.get_rng_state().tolist(), weights, len(algorithm.replay)

    before = state()
    choose_engine(algorithm, FUSED)
    assert state() == before
    assert len(list(tmp_path.glob("*/*"))) == 1

    monkeypatch.setattr(rehearsal, "differences", lambda *_: pytest.fail("rehearsed again"))
    choose_engine(build(agent("SAC", gamma=0.9)), FUSED)


def test_checking_a_spec_compiles_nothing(monkeypatch):
    monkeypatch.setattr(rehearsal, "disagreement", lambda *_: pytest.fail("compiled"))
    algorithm = build(agent("PPO"))
    assert choose_engine(algorithm, StageContext(seed=0)) is not algorithm
