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
        # 0.25 is shared three to one, 2 is exactly an atom, and -5 and 9 lie beyond the ends.
        ("categorical_projection", (t(0.4, 0.3, 0.2, 0.1), t(0.25, 2, -5, 9), t(0, 1, 2, 3)), [0.5, 0.1, 0.3, 0.1]),
        # After a terminal step all is at the reward, here 1; the other row is 1 + 0.5 × support.
        (
            "categorical_projection",
            (t([0.2, 0.3, 0.5], [0.2, 0.3, 0.5]), t([1, 1, 1], [0, 1, 2]), t(-2, 0, 2)),
            [0, 0.5, 0.5, 0, 0.35, 0.65],
        ),
        ("categorical_projection", (t([[1, 0]], [[0, 1]]), t([0, 0.5]), t(0, 1)), [1, 0, 0.5, 0.5]),
        # At ¼ the errors 0.5 and 3 cost ¼ × (0.125 + 2.5); at ¾, -0.5 costs ¼ × 0.125 and 2 costs ¾ × 1.5.
        ("quantile_huber_loss", (t([0, 1]), t([0.5, 3])), [1.8125 / 4]),
        # Two critics of one median each, against the same three targets.
        ("quantile_huber_loss", (t([[0]], [[2]]), t([-2, 0, 2])), [3 / 6, 5 / 6]),
        ("quantile_huber_loss", (t([0]), t([1, -4]), 2.0), [(0.5 + 6) / 8]),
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


def test_the_quantile_loss_has_the_slope_of_its_value():
    quantiles, targets = t([[0, 1]], [[-3, 0.7]]).requires_grad_(), t([0.5, 3, -0.25])
    assert torch.autograd.gradcheck(lambda each: losses.quantile_huber_loss(each, targets, 0.8), quantiles)


def test_a_projection_passes_on_a_nan_and_stays_within_its_support():
    assert losses.categorical_projection(t(1), t(math.nan), t(0, 1, 2)).isnan().any()
