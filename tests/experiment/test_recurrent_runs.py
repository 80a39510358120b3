"""Recurrence through whole runs, beside the other features."""

from pathlib import Path

import pytest

import lab
from tests.experiment.support import ROOT, outcome, skip_analysis, tiny

RECURRENT = {"agent.net.recurrent": {"size": 4}, "agent.algorithm.sequence_length": 8, "env.num_envs": 2}


@pytest.fixture(autouse=True)
def _no_graphs(monkeypatch):
    skip_analysis(monkeypatch)


def train(values, **options):
    result = lab.train(tiny(RECURRENT | values), workers=1, **options)
    assert [session.error for session in result.sessions] == [None]
    return result


def test_a_recurrent_run_extends_exactly_and_serves_every_mode(tmp_path):
    values = {"meta.rigorous_eval": 3, "meta.eval_frequency": 100, "meta.engine": "fused"}
    whole = train(values, data_dir=tmp_path / "whole").folder
    part = train(values | {"env.max_frame": 200}, data_dir=tmp_path / "part").folder
    lab.train(resume=part, settings={"env.max_frame": 300}, workers=1)
    assert outcome(part)["latest"] == outcome(whole)["latest"]

    lab.record(whole, episodes=3, out=tmp_path / "episodes")
    policy = lab.load_policy(whole)
    for episode in lab.experience.load(tmp_path / "episodes"):
        policy.reset()
        assert [policy.act(each) for each in episode.observations[:-1]] == episode.actions.tolist()

    frozen = {"agent.warm_start": str(whole), "agent.net.optim_spec.lr": 0, "meta.seed": 1}
    warm = train(frozen, data_dir=tmp_path / "warm").folder
    seen = episode.observations[0]
    assert lab.load_policy(warm).value(seen) == lab.load_policy(whole).value(seen)


def test_a_subclass_with_recurrent_networks_of_its_own_gets_their_states_too(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs/examples")
    assert train({"agent.algorithm.name": "rnd:RND"}).sessions[0].frames == 300


def test_hogwild_trains_a_recurrent_policy():
    result = lab.train(tiny(RECURRENT | {"meta.distributed": "shared", "meta.max_session": 2}))
    assert result.sessions[0].status == "done"
    assert lab.load_policy(Path(result.folder)).act([0, 0, 0, 0]) in (0, 1)
