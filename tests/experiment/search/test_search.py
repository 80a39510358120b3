import json
import statistics

import pytest
from optuna.trial import TrialState

import lab
from lab.experiment.search.objective import Objective
from lab.util.errors import InputError
from tests.experiment.search.support import PAY, Pays, column, only, paying, search_record, stored_study
from tests.experiment.support import cli, skip_analysis, spec_file

NO_RERUNS = {"meta.search_confirmation.trials": 0}
PRUNING = {"meta.search_scheduler": {"grace_period": 4, "reduction_factor": 3}}


@pytest.fixture
def search(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    return lambda spec=None, **options: lab.search(spec, data_dir=tmp_path, workers=1, trust=True, **options)


def seeds(folder):
    return [json.loads(path.read_text())["seed"] for path in folder.glob("info/*_result.json")]


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*_latest.safetensors")}


def test_every_kind_stays_in_its_range_and_reaches_the_trial(search):
    kinds = {
        "choice": [[1, 2], {"a": 1}, True, 1, None],
        "uniform": [2, 3],
        "loguniform": [1e-6, 1e-2],
        "randint": [1, 3],
        "qrandint": [10, 35, 10],
        "normal": [5, 0.1],
    }
    block = {"env": {"kwargs": {"other": {f"{kind}__{kind}": arguments for kind, arguments in kinds.items()}}}}
    result = search(paying(block, {"meta.max_trial": 30, "meta.search_sampler": "random", **NO_RERUNS}))
    drawn = {kind: [each[f"env.kwargs.other.{kind}"] for each in column(result.folder, "params")] for kind in kinds}
    assert set(map(repr, drawn["choice"])) == set(map(repr, kinds["choice"]))
    assert (set(drawn["randint"]), set(drawn["qrandint"])) == ({1, 2}, {10, 20, 30})
    assert all(2 <= value < 3 for value in drawn["uniform"])
    assert 1e-6 <= min(drawn["loguniform"]) < statistics.median(drawn["loguniform"]) < 1e-3
    assert statistics.fmean(drawn["normal"]) == pytest.approx(5, abs=0.06)
    assert statistics.stdev(drawn["normal"]) == pytest.approx(0.1, abs=0.04)
    saved = json.loads((result.folder / "paying_t7_spec.json").read_text())
    assert saved["env"]["kwargs"]["other"] == {kind: values[7] for kind, values in drawn.items()}


def test_tpe_closes_in_on_the_optimum_and_optuna_opens_the_study(search):
    objective = {"meta.search_objective": {"metric": "cost", "direction": "minimize"}, "env.info_metrics": ["cost"]}
    result = search(paying({f"{PAY}__uniform": [-10, 10]}, {"meta.max_trial": 40, **objective, **NO_RERUNS}))
    costs = column(result.folder, "score")
    assert statistics.median(costs[-12:]) < 2.5  # at random it would be 5
    study = stored_study(result.folder)
    assert [trial.value for trial in study.trials] == costs
    assert (study.best_trial.number, study.best_params) == (result.best["trial"], result.best["params"])
    assert result.best["score"] == min(costs) == pytest.approx(abs(result.best["params"][PAY] - 2))


class LuckyOnce(Pays):
    """With `other="A"`, pays 100 in a trial's first session and nothing in the rest."""

    session = None

    def __init__(self, other):
        super().__init__(60)
        self.is_a = other == "A"

    def step(self, action):
        self.pay = (100 if self.session == 0 else 0) if self.is_a else 60
        return super().step(action)


def test_a_lucky_seed_does_not_win_and_the_winner_is_scored_on_unused_seeds(search, monkeypatch):
    values = {"env.kwargs.other": "A", "meta.max_session": 4}
    spec = paying({"env.kwargs.other__grid_search": ["A", "B"]}, values | {"meta.search_confirmation.trials": 1})
    spec["env"]["name"] = LuckyOnce
    result = search(spec, progress=lambda progress: monkeypatch.setattr(LuckyOnce, "session", progress.session))
    assert [session.eval_mean for session in result.sessions] == [100, 0, 0, 0, 60, 60, 60, 60]
    assert result.best == {"trial": 1, "params": {"env.kwargs.other": "B"}, "score": 60, "confirmed_score": 60}
    assert len({*seeds(result.folder), *seeds(result.folder / "confirmation")}) == 12


@pytest.mark.parametrize(("aggregate", "score"), [("iqm", 4.5), ("mean", 16), ("median", 4.5), ("min", 1)])
def test_aggregates(aggregate, score):
    spec = lab.load_spec(paying({}, {"meta.search_objective.aggregate": aggregate}))
    assert Objective(spec).of_trial([1, 2, 3, 4, 5, 6, 7, 100]) == score


@pytest.mark.parametrize(
    "values", [{"meta.search_objective.metric": "Final_Strength"}, {"meta.final_eval_episodes": 0, **PRUNING}]
)
def test_other_objectives_find_the_best_too(search, values):
    assert search(paying({f"{PAY}__grid_search": [1, 3, 2]}, values)).best["score"] == 3


def test_reruns_decide_the_winner_whose_spec_trains(search, tmp_path):
    result = search(paying({f"{PAY}__uniform": [0, 0.1]}, {"meta.max_trial": 8, "env.kwargs.noise": 1}))
    scores, reruns = column(result.folder, "score"), search_record(result.folder)["confirmation"]
    assert [scores[rerun["trial"]] for rerun in reruns] == sorted(scores, reverse=True)[:3]
    assert [(rerun["rerun_as"], len(rerun["scores"])) for rerun in reruns] == [(8, 3), (9, 3), (10, 3)]
    best = max(reruns, key=lambda rerun: rerun["score"])
    assert (result.best["trial"], result.best["confirmed_score"]) == (best["trial"], best["score"])

    trained = lab.train(result.folder / "best_spec.json", settings={"env.kwargs.noise": 0}, data_dir=tmp_path)
    assert trained.sessions[0].eval_mean == result.best["params"][PAY]


def test_successive_halving_keeps_a_third_at_each_rung(search):
    result = search(paying({f"{PAY}__grid_search": [3, 8, 1, 9, 5, 7, 2, 6, 4]}, {"meta.max_session": 2, **PRUNING}))
    assert [session.frames for session in result.sessions[::2]] == [4, 12, 4, 36, 4, 12, 4, 4, 4]
    assert [session.status for session in result.sessions] == 6 * ["pruned"] + 2 * ["done"] + 10 * ["pruned"]
    assert not search_record(result.folder)["confirmation"]  # a grid is confirmed only on request
    study = stored_study(result.folder)
    assert (study.trials[1].state, study.trials[1].intermediate_values) == (TrialState.PRUNED, {4: 8, 12: 8})
    assert study.best_trial.number == result.best["trial"] == 3


@pytest.mark.parametrize("values", [{}, {"meta.search_scheduler.grace_period": 100}], ids=["plain", "pruned"])
def test_a_nan_fails_its_trial_and_the_search_goes_on(search, tmp_path, values):
    faulty = {"env.name": "tests.toy_envs:NanReward", "search": {"env.kwargs.at__grid_search": [10, None]}}
    path = spec_file(tmp_path, faulty | values | {"env.kwargs.at": None})
    ran = cli(path, "search", "--workers", 1, "--json", "--data-dir", tmp_path)
    assert (ran.status, ran.json["best"]["trial"]) == (1, 1)
    folder = only(tmp_path, "tiny_*")
    assert column(folder, "status") == ["failed", "done"]
    assert "reward" in column(folder, "error")[0] and "frame 10" in column(folder, "error")[0]
    assert [trial.state for trial in stored_study(folder).trials] == [TrialState.FAIL, TrialState.COMPLETE]
    assert (folder / "model/tiny_t0_s0_resume.safetensors").exists()


def test_a_combination_that_the_schema_refuses_fails_only_its_trial(search, tmp_path):
    block = {"agent.net.optim_spec.name__grid_search": ["RMSprop", "Adam"], "agent.net.optim_spec.alpha__choice": [0.9]}
    result = search(spec_file(tmp_path, {"search": block, **NO_RERUNS}))
    assert column(result.folder, "status") == ["done", "failed"]
    assert "alpha" in result.failed[0].error


def test_a_search_cannot_take_the_name_of_its_winners_file(search, tmp_path):
    with pytest.raises(InputError, match="cannot be named 'Best'"):
        search(paying({f"{PAY}__grid_search": [1]}, {"name": "Best"}))
    assert not list(tmp_path.iterdir())


def test_more_trials_extend_a_search_as_if_it_had_always_had_them(search):
    spec = paying({f"{PAY}__normal": [0, 1]}, {"meta.max_trial": 12, "env.kwargs.noise": 0.1})
    folder = search(spec).folder
    before = stamps(folder)
    assert search(resume=folder).best and stamps(folder) == before

    extended = search(resume=folder, settings={"meta.max_trial": 14})
    assert stamps(folder).items() > before.items()
    straight = search(spec, settings={"meta.max_trial": 14})
    assert [column(folder, key) for key in ("params", "score")] == [
        column(straight.folder, key) for key in ("params", "score")
    ]
    assert len(extended.sessions) == len(stored_study(folder).trials) == 14
    every_seed = [*seeds(folder), *seeds(folder / "confirmation")]
    assert len(set(every_seed)) == len(every_seed)
    for rerun in search_record(folder)["confirmation"]:  # each is a rerun of its own trial, whenever it was made
        assert rerun["score"] == pytest.approx(column(folder, "params")[rerun["trial"]][PAY], abs=0.2)


def test_a_larger_budget_and_more_sessions_extend_the_trials_that_were_not_pruned(search):
    folder = search(paying({f"{PAY}__grid_search": [1, 3, 2]}, PRUNING)).folder
    result = search(resume=folder, settings={"env.max_frame": 50, "meta.max_session": 2})
    assert [(each.trial, each.frames, each.status) for each in result.sessions] == [
        (0, 4, "pruned"),
        (1, 50, "done"),
        (1, 50, "done"),
        (2, 4, "pruned"),
    ]


def test_a_search_from_a_newer_version_is_refused_and_left_alone(search):
    folder = search(paying({f"{PAY}__grid_search": [1]})).folder
    path = only(folder, "info/*_search.json")
    path.write_text(newer := json.dumps(search_record(folder) | {"format": 2}))
    with pytest.raises(InputError, match="upgrade"):
        search(resume=folder)
    assert path.read_text() == newer
