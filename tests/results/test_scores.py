"""One rule gives a session's score, for the report and for choosing a policy."""

import math

import pytest

import lab
from lab.results import layout
from lab.results.finding import best_first
from lab.results.folder import Experiment, Session
from lab.results.saved_spec import write_spec
from tests.analysis.folders import add_session, new_experiment

LOGGED = [10, 20, 30, 40]


@pytest.mark.parametrize(
    ("result", "score"),
    [
        ({"eval_mean": 1, "recent_return": 2, "best_score": 3}, 1),
        ({"eval_mean": None, "recent_return": 2, "best_score": 3}, 2),
        ({"eval_mean": math.nan, "recent_return": 2}, 2),
        ({"eval_mean": None, "best_score": 3}, 25),
        ({"eval_mean": 1, "recent_return": 2, "status": "running"}, 25),
        ({"eval_mean": 1, "recent_return": 2, "status": "failed"}, math.nan),
    ],
)
def test_a_score_is_the_final_evaluation_or_else_the_latest_returns(result, score, tmp_path):
    session = Session.read(add_session(new_experiment(tmp_path), 0, 0, LOGGED, **result))
    assert session.score == pytest.approx(score, nan_ok=True)


@pytest.mark.parametrize("status", ["done", "failed"])
def test_a_session_that_peaked_and_collapsed_is_not_the_best(status, tmp_path):
    experiment = new_experiment(tmp_path)
    write_spec(layout.spec(experiment), {}, {})
    layout.make_subfolders(experiment.folder)
    for number, (peak, end) in enumerate([(500, 9), (200, 180)]):
        result = {"status": status, "eval_mean": None, "best_score": peak, "recent_return": end}
        layout.policy(add_session(experiment, 0, number, LOGGED, **result), "best").touch()
    assert [session.result.session for session in best_first(experiment, "best")] == [1, 0]
    if status == "done":
        assert lab.load_results(tmp_path).score.tolist() == [9, 180]


@pytest.mark.parametrize("damage", ['{"sta', "[]", '{"format": 1, "trial": "first"}'])
def test_a_damaged_result_is_passed_over_in_analysis_and_refused_in_choosing_a_policy(damage, tmp_path, caplog):
    experiment = new_experiment(tmp_path)
    write_spec(layout.spec(experiment), {}, {})
    layout.result(add_session(experiment, 0, 0, LOGGED)).write_text(damage)
    assert Experiment.read(experiment.folder).trials[0].scores == [25]
    assert "demo_t0_s0_result.json is damaged" in caplog.text
    with pytest.raises(lab.LabError, match="is not a session's result"):
        best_first(experiment, "best")
