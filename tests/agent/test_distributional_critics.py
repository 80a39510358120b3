"""TQC and XQC, beyond what every algorithm must do."""

import numpy as np
import pytest
import torch

from lab.agent import Batch
from lab.agent.config import AgentConfig
from lab.agent.policy.trained import Policy
from lab.util.errors import InputError
from tests.agent.helpers import make_stage, quick_agent, toy, trained

CONSTANT = toy("ConstantReward", kwargs={"continuous": True})
NO_BONUS = {"fixed_alpha": 1e-9}


def fix_outputs(critics, outputs):
    for critic, own in zip(critics, outputs, strict=True):
        critic.head.weight.data.zero_()
        critic.head.bias.data.copy_(torch.as_tensor(own))


def critic_step(algorithm, reward, discount):
    seen = {"vector": torch.zeros(2, *algorithm.setup.observations.shapes["vector"])}
    action, reward, discount = torch.zeros(2, 1), torch.full((2,), reward), torch.full((2,), discount)
    return algorithm.critic_step(Batch(seen, None, action, reward, discount, seen, None, None), action)


def test_tqc_drops_the_highest_of_the_pooled_quantiles():
    settings = {"num_quantiles": 3, "dropped_quantiles": 1, **NO_BONUS}
    algorithm = make_stage(quick_agent("TQC", algorithm=settings), CONSTANT).algorithm
    fix_outputs(algorithm.critics, np.zeros((2, 3)))
    fix_outputs(algorithm.target.network, [[2, 4, 6], [90, 8, 70]])  # the second critic loses two, and the first none
    diagnostics, errors = critic_step(algorithm, reward=1.0, discount=0.5)
    assert errors.tolist() == pytest.approx([3.5, 3.5])  # the targets are 2, 3, 4 and 5
    assert diagnostics["loss"].item() == pytest.approx(0.5 * (3.5 - 0.5))  # the mean fraction, times the Huber loss


def test_xqc_bootstraps_from_the_critic_with_the_lower_mean():
    algorithm = make_stage(quick_agent("XQC", algorithm={"num_atoms": 3, "v_max": 2, **NO_BONUS}), CONSTANT).algorithm
    learnt = np.log([0.2, 0.3, 0.5])
    fix_outputs(algorithm.critics, [learnt, learnt])
    fix_outputs(algorithm.target.network, np.log([[0.1, 0.1, 0.8], [0.4, 0.4, 0.2]]))
    algorithm.critics.scale.fill_(4)
    diagnostics, _ = critic_step(algorithm, reward=2.0, discount=0.5)  # the atoms move to -0.5, 0.5 and 1.5
    target = [0.4 * 0.25, 0.4 * 0.75 + 0.4 * 0.75 + 0.2 * 0.25, 0.4 * 0.25 + 0.2 * 0.75]
    assert diagnostics["loss"].item() == pytest.approx(-learnt @ target)
    assert diagnostics["q_value"].item() == pytest.approx(4 * 0.6)


def test_xqc_keeps_each_units_weights_at_a_norm_of_one():
    algorithm = trained(quick_agent("XQC"), {"name": "Pendulum-v1"}, 56, engine="fused").algorithm
    assert algorithm.optimiser.steps and algorithm.batch_step.is_replayed and not algorithm.setup.engine.seconds
    for network in (algorithm.actor, *algorithm.critics):
        for layer in (network.body[1], network.head):
            np.testing.assert_allclose(layer.weight.detach().norm(dim=1), 1, atol=1e-5)


@pytest.mark.parametrize(("v_max", "scale"), [(50, np.std([1, 1.5, 1.75, 1.875, 1.9375])), (2, 1.9375 / 2)])
def test_xqcs_unit_is_the_returns_deviation_unless_one_would_leave_the_range(v_max, scale):
    agent = quick_agent("XQC", algorithm={"gamma": 0.5, "v_max": v_max})
    algorithm = trained(agent, CONSTANT | {"num_envs": 2}, 20).algorithm  # two episodes in each
    assert algorithm.return_scale.measure() == pytest.approx(scale)


@pytest.mark.parametrize(("gamma", "warnings"), [(0.5, 0), (0.99, 1)])
def test_xqc_reports_once_that_values_lie_beyond_its_atoms(gamma, warnings, caplog):
    """Episodes of 5 steps show returns up to 5, but the value is 100 at gamma 0.99. At 0.5 it is just at the end."""
    agent = quick_agent("XQC", algorithm={"gamma": gamma, "training_frequency": 1}, net={"polyak_coef": 0.5})
    trained(agent | {"memory": {"batch_size": 8}}, CONSTANT, 200, engine="fused")
    assert caplog.text.count("lie at ±agent.algorithm.v_max (5)") == warnings


def test_xqcs_saved_weights_do_not_undo_a_wider_range():
    narrow, wide = (make_stage(quick_agent("XQC", algorithm={"v_max": each}), CONSTANT).algorithm for each in (5, 20))
    wide.critics.load_state_dict(narrow.critics.state_dict())
    assert wide.critics.atoms[-1] == 20


@pytest.mark.parametrize("name", ["TQC", "XQC"])
def test_a_saved_policys_values_are_in_the_environments_units(name):
    """Reward 1 for ever at gamma 0.5 is worth 2."""
    agent = quick_agent(name, algorithm={"gamma": 0.5, "training_frequency": 1, **NO_BONUS}, net={"polyak_coef": 0.2})
    stage = trained(agent, CONSTANT, 700, engine="fused")
    policy = Policy.from_state(stage.policy_state())
    assert policy.q_values(stage.collector.observation[0]) == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("name", ["TQC", "XQC"])
def test_a_value_loss_is_said_to_have_no_effect(name, caplog):
    make_stage(quick_agent(name), CONSTANT, dry_run=True)
    assert "no effect" not in caplog.text
    make_stage(quick_agent(name, critic_net={"loss_spec": {"name": "L1Loss"}}), CONSTANT, dry_run=True)
    assert "no effect here: agent.net.loss_spec" in caplog.text


def test_what_cannot_apply_is_refused():
    for block, message in (
        ({"name": "TQC", "dropped_quantiles": 25}, "must be below num_quantiles"),
        ({"name": "TQC", "symlog": True}, "symlog"),
        ({"name": "XQC", "spectral_norm": True}, "spectral_norm"),
        ({"name": "XQC", "num_atoms": 1}, "num_atoms"),
    ):
        with pytest.raises(ValueError, match=message):
            AgentConfig.model_validate({"algorithm": block})
    with pytest.raises(InputError, match="TQC needs Box actions"):
        make_stage(quick_agent("TQC"), {"name": "CartPole-v1"})
