import numpy as np
import pytest

from lab.analysis.metrics import session_metrics, trial_metrics
from tests.analysis.folders import FRAMES, OPT_STEPS

A, B = [30, 60, 50, 100], [20, 40, 80, 70]


def measure(returns, frames=FRAMES, opt_steps=OPT_STEPS):
    return session_metrics(*np.array([returns, frames, opt_steps], dtype=float), baseline=20)


def test_worked_example():
    a, b = measure(A), measure(B)
    assert list(a.scalar.values()) == pytest.approx([60, 40, 80, 80, 0.00375, 0.046875, 0.875])
    assert list(b.scalar.values()) == pytest.approx([52.5, 32.5, 60, 50, 0.003269230769, 0.04807692308, 0.875])
    np.testing.assert_allclose(a.local["sample_efficiencies"], [0.01, 0.006, 0.005, 0.00375])
    np.testing.assert_allclose(a.local["training_efficiencies"], [np.nan, 0.08, 0.06875, 0.046875])
    np.testing.assert_allclose(a.local["stabilities"], [1, 0.75, 1])
    trial = trial_metrics([a, b])
    expected = [400, 56.25, 36.25, 70, 65, 0.003509615385, 0.04747596154, 0.875, 0.1222122716]
    assert list(trial.scalar.values()) == pytest.approx(expected)
    np.testing.assert_allclose(trial.local["consistencies"], [-1.828427, 0.057191, 0.057191, 0.347286], atol=1e-6)


def test_a_leading_blank_row_changes_nothing():
    assert measure([np.nan, *A], [0, *FRAMES], [0, *OPT_STEPS]).scalar == pytest.approx(measure(A).scalar)


def test_consistency_at_its_edges():
    assert trial_metrics([measure(A)]).scalar["consistency"] == 1
    negated = [measure(40 - np.array(returns)) for returns in (A, B)]
    assert trial_metrics(negated).scalar["consistency"] == pytest.approx(1.877787728)
