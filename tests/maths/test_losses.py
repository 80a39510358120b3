import math

import pytest
import torch

from lab.maths import losses

LN2, LN3 = math.log(2), math.log(3)


def t(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("td_target", (t(1, 2), t(0.9, 0), t(10, 10)), [10, 2]),
        ("double_q_value", (t([1, 2], [4, 3]), t([9, 5], [6, 8])), [5, 6]),
        ("soft_q_value", (t([[1, 5]], [[2, 3]]), t([-1, -2]), t(0.5)), [1.5, 4]),
        ("temperature_loss", (t(2), t(1), 4.0), [-6]),
        # The terms are 1.2, 0.5, -1.5 and -0.8: only a gain is clipped.
        ("clipped_objective", (t(1.5, 0.5, 1.5, 0.5), t(1, 1, -1, -1), 0.2), [-0.15]),
        # Towards a target of 0: the first counts as 2², where it was clipped, and the second as 5², unclipped.
        ("clipped_value_loss", (t(0, 5), t(3, 3), 1.0, torch.square), [7.25]),
        ("conservative_penalty", (t([0, LN3], [0, 0]), t(LN3, 0)), [math.log(8 / 3) / 2]),
        ("expectile_loss", (t(2, -1), 0.9), [1.85]),
        ("advantage_weighted_loss", (t(-1, -2), t(LN2, 50), 2.0, 10.0), [12]),
        ("td3_bc_loss", (t([1], [0]), t([0], [0]), t(6, -2), 3.0), [-1]),
        ("td3_bc_loss", (t([1], [0]), t([0], [0]), t(0, 0), 3.0), [0.5]),
        ("symlog", (t(-1, 0, 2),), [-LN2, 0, LN3]),
    ],
)
def test_literal_values(name, arguments, expected):
    assert getattr(losses, name)(*arguments).flatten().tolist() == pytest.approx(expected)


def test_ratio_diagnostics():
    found = losses.ratio_diagnostics(t(1, 2), t(0, LN2), 0.2)
    assert (found["approx_kl"].item(), found["clip_fraction"].item()) == pytest.approx(((1 - LN2) / 2, 0.5))


def test_self_imitation_trains_the_value_only_through_the_value_loss():
    advantage = t(3, 0).requires_grad_()
    policy, value = losses.self_imitation_losses(t(-2, -2), advantage)
    assert (policy.tolist(), value.tolist()) == ([6, 0], [4.5, 0])
    assert (policy.requires_grad, value.requires_grad) == (False, True)


def test_symlog_has_a_gradient_at_zero():
    zero = t(0).requires_grad_()
    assert torch.autograd.grad(losses.symlog(zero), zero)[0].item() == 1
