"""`lab.run`: job files and `spec_params` from Python."""

import json
from pathlib import Path

import pytest

import lab
from tests.experiment.support import cli, outcome, skip_analysis, tiny

TWO_BUDGETS = tiny({"env.max_frame": "${frames}", "spec_params": {"frames": [10, 20]}})


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.chdir(tmp_path)


def job_file(**modes):
    Path("specs.json").write_text(json.dumps({name: tiny({"name": name, "env.max_frame": 10}) for name in modes}))
    Path("job.json").write_text(json.dumps({"specs.json": modes}))
    return "job.json"


def test_spec_params_give_a_result_each_where_train_takes_the_first():
    short, long = lab.run(TWO_BUDGETS, "train", data_dir="both")
    assert [result.sessions[0].frames for result in (short, long)] == [10, 20]
    assert outcome(lab.train(TWO_BUDGETS).folder) == outcome(short.folder)
    evaluations = lab.run(TWO_BUDGETS, "eval", data_dir="both", episodes=1)
    assert evaluations == [lab.evaluate(result, episodes=1) for result in (short, long)]


def test_a_name_chooses_a_spec_and_a_saved_run_needs_none():
    job_file(a="train", b="train")
    (result,) = lab.run("specs.json", "train", name="b")
    (extended,) = lab.run(mode=f"train@{result.folder}", settings={"env.max_frame": 20})
    assert (result.folder.name[:2], extended.folder, extended.sessions[0].frames) == ("b_", result.folder, 20)


def test_the_error_of_one_job_among_several_is_logged_and_takes_its_place(caplog):
    error, spec = lab.run(job_file(a="eval", b="check"))
    assert isinstance(error, lab.InputError) and "no run of 'a'" in caplog.text
    assert spec.name == "b"
    with pytest.raises(lab.InputError, match="no run of 'a'"):
        lab.run(job_file(a="eval"))


def test_a_job_file_with_no_job_is_refused():
    with pytest.raises(lab.InputError, match="lists no job"):
        lab.run(job_file())


def test_an_interruption_stops_the_later_jobs_and_keeps_the_earlier_results(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("lab.experiment.scheduler.Scheduler.submit", interrupt)
    with pytest.raises(KeyboardInterrupt) as stopped:
        lab.run(job_file(a="check", b="train", c="check"))
    spec, interruption, never_begun = stopped.value.results
    assert (spec.name, interruption.result.folder.name[:2], never_begun) == ("a", "b_", None)
    ran = cli("job.json", "--json")
    assert (ran.status, ["folder" in run for run in ran.json["runs"]]) == (130, [False, True])


@pytest.mark.parametrize(
    ("spec", "mode", "options", "message"),
    [
        (tiny(), None, {}, "needs a mode"),
        (None, None, {}, "give a spec and a mode, or a job file"),
        (None, "train", {}, "train needs a spec"),
        (3, "train", {}, "a spec is a path"),
        (tiny(), "trian", {}, "did you mean 'train'"),
        (tiny(), "train", {"episodes": 3}, "means nothing to train"),
        (TWO_BUDGETS, "export", {"out": "a.onnx"}, "stands for 2 runs"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(tmp_path, spec, mode, options, message):
    with pytest.raises(lab.InputError, match=message):
        lab.run(spec, mode, **options)
    assert not list(tmp_path.iterdir())
