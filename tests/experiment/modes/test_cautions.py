import pytest

import lab
from lab.experiment.modes.cautions import cautions
from tests.experiment.support import DQN, skip_analysis, tiny

TO_ZERO = {"agent.net.lr_scheduler_spec": {"name": "LinearToZero", "frame": 300}}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (TO_ZERO, None),
        (TO_ZERO | {"env.max_frame": 301}, "learning rate to 0 at 300"),
        ({"agent.net.lr_scheduler_spec": {"name": "LinearToMin", "frame": 10, "min_factor": 0.1}}, None),
        ({"env.wrappers": ["gymnasium.wrappers:NormalizeObservation"]}, "use env.normalize_obs"),
        ({"env.wrappers": ["gymnasium:wrappers.NormalizeReward"]}, "use env.normalize_reward"),
        ({"env.wrappers": ["gymnasium.wrappers:FlattenObservation"]}, None),
        ({"dataset": {"path": "episodes", "reward_shift": 1}}, "the replay mixes them"),
    ],
)
def test_what_is_unlikely_to_be_meant_is_pointed_out(values, expected):
    found = list(cautions(lab.load_spec(tiny(values, DQN))))
    assert [expected in caution for caution in found] == ([True] if expected else [])


def test_the_critics_learning_rate_is_looked_at_too():
    spec = tiny({"agent.critic_net.lr_scheduler_spec": {"name": "LinearToZero", "frame": 10}})
    (caution,) = cautions(lab.load_spec(spec))
    assert "agent.critic_net.lr_scheduler_spec" in caution


@pytest.mark.parametrize(("budget", "count"), [(600, 0), (602, 1)])
def test_hogwilds_workers_each_follow_the_schedule(budget, count):
    spec = tiny(TO_ZERO | {"meta.distributed": "shared", "meta.max_session": 2, "env.max_frame": budget})
    assert len(list(cautions(lab.load_spec(spec)))) == count


def test_extending_a_run_past_the_end_of_its_learning_rate_gives_a_warning(tmp_path, monkeypatch, caplog):
    skip_analysis(monkeypatch)
    result = lab.train(tiny(TO_ZERO), data_dir=tmp_path)
    assert "nothing is learnt" not in caplog.text
    lab.train(resume=result, settings=["env.max_frame=400"])
    assert "nothing is learnt from there to 400" in caplog.text
