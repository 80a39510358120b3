"""A quick draw of specs. `python scripts/draw_specs.py --seed N --count 1` cuts one that fails down to its cause."""

import pytest

from lab.agent.algorithms import NAMES, OFFLINE_NAMES
from tests.drawn_specs import check, draw_spec
from tests.experiment.support import skip_analysis

EXPORTED = (4, 7, 14)  # only a few, as that takes most of the time


@pytest.mark.parametrize("seed", range(len(NAMES + OFFLINE_NAMES)))
def test_a_drawn_spec_resolves_to_itself_extends_exactly_and_exports_as_it_acts(seed, tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    check(draw_spec(seed), tmp_path, export=seed in EXPORTED)
