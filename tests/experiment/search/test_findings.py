"""What a real search leaves for its reader: the table, the page, and the trial that `eval` takes."""

import csv
import json

import pytest

import lab
from tests.analysis.folders import words
from tests.experiment.search.support import PAY, only, paying, search_record
from tests.experiment.support import cli, skip_analysis


def rows(folder):
    with only(folder, "*_experiment_df.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_minimised_objective_is_honoured_everywhere(tmp_path):
    block = {f"{PAY}__grid_search": [9, "nan", 3, 5], "env.kwargs.other__grid_search": [[8, "a,b"]]}
    values = {"meta.search_objective": {"metric": "cost", "direction": "minimize"}, "env.info_metrics": ["cost"]}
    result = lab.search(paying(block, values | {"meta.max_session": 3}), data_dir=tmp_path, workers=1)
    folder = result.folder
    assert (result.best["trial"], result.best["score"]) == (2, 1)
    assert [(row[PAY], row["score"], row["status"]) for row in rows(folder)] == [
        ("3", "1.0", "done"),
        ("5", "3.0", "done"),
        ("9", "7.0", "done"),
        ("nan", "", "failed"),
    ]
    assert json.loads(rows(folder)[0]["env.kwargs.other"]) == [8, "a,b"]
    page = words(folder / "report.html")
    for expected in ("lower is better", "2 done 1 1 to 1", "0 done 7 7 to 7 0%", '[8, "a,b"]', "trial 1 (session"):
        assert expected in page

    still_going = search_record(folder) | {"best": None}
    only(folder, "info/*_search.json").write_text(json.dumps(still_going))
    assert cli(f"eval@{folder}", "--episodes", 1, "--trust", "--json").json["mean"] == 3


def test_a_search_in_which_every_trial_fails_says_so(tmp_path):
    spec = tmp_path / "spec.json"
    spec.write_text(json.dumps(paying({f"{PAY}__choice": ["nan"]}, {"meta.max_trial": 2})))
    ran = cli(spec, "search", "--workers", 1, "--json", "--data-dir", tmp_path)
    assert (ran.status, ran.json["best"]) == (1, None)
    folder = only(tmp_path, "paying_*")
    assert [row["status"] for row in rows(folder)] == ["failed", "failed"]
    assert "no trial has a score" in words(folder / "report.html")
    assert not (folder / "best_spec.json").exists()


def test_a_search_whose_metric_is_never_reported_says_so(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    spec = tmp_path / "spec.json"
    spec.write_text(json.dumps(paying({f"{PAY}__grid_search": [1, 2]}, {"meta.search_objective.metric": "is_success"})))
    ran = cli(spec, "search", "--workers", 1, "--data-dir", tmp_path)
    assert "warning: no session gave a value of is_success" in ran.err
    assert "Best: trial 0, though no trial has a score" in ran.out


def test_the_progress_of_a_grid_counts_the_trials_yet_to_be_proposed(tmp_path, monkeypatch):
    def stop_in_trial_2(row):
        if row["trial"] == 2:
            raise KeyboardInterrupt

    skip_analysis(monkeypatch)
    spec = paying({f"{PAY}__grid_search": list(range(20))})
    with pytest.raises(KeyboardInterrupt):
        lab.search(spec, data_dir=tmp_path, workers=1, callbacks=[stop_in_trial_2])
    assert lab.listing(data_dir=tmp_path)[0]["progress"] == 2 / 20
