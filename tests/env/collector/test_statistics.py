"""What a checkpoint holds of a long episode."""

import numpy as np

from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.runtime.checkpoint import Checkpoints
from lab.util.paths import Prepath
from tests import toy_envs as toys
from tests.env.collector.test_resume import play


def test_earlier_actions_are_written_once_and_all_come_back(tmp_path, monkeypatch):
    monkeypatch.setattr("lab.env.collector.statistics.SEGMENT_BYTES", 10 * 2 * 4)  # ten steps of two environments
    config, prepath = EnvConfig(name="Pendulum-v1", num_envs=2, max_t=45), Prepath(tmp_path, "long", 0, 0)
    checkpoints, files = Checkpoints(prepath), []
    with Collector(config, 0) as first, Collector(config, 0) as second:
        for steps in (63, 20):
            play(first, steps, seed=steps)
            checkpoints.save(state := first.state_dict())
            assert len(state["ledger"]["actions"]) == 3
            files.append({path.stem: path.stat().st_ino for path in tmp_path.rglob("actions-*")})
        assert sorted(files[1]) == ["actions-45-50", "actions-50-60", "actions-60-70", "actions-70-80"]
        assert len(files[0].items() & files[1].items()) == 2
        second.load_state_dict(Checkpoints(prepath).load())
        assert second.exact_resume
        np.testing.assert_equal(play(second, 20, seed=2), play(first, 20, seed=2))


def test_no_actions_are_kept_where_the_environment_saves_itself():
    with Collector(EnvConfig(name=toys.Wearing, kwargs={"limit": None}), 0) as collector:
        play(collector, 20, seed=0)
        state = collector.state_dict()
        state["ledger"]["actions"] = np.zeros((20, 1), np.int64)  # as version 0.1.0 saved it
        collector.load_state_dict(state)
        play(collector, 30, seed=0)
        ledger = collector.state_dict()["ledger"]
    assert (ledger["ticks"], ledger["segments"], len(ledger["actions"])) == (50, [], 0)
