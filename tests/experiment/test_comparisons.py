"""`variants` and `spec_params` as one comparison, and `--run-id`."""

import itertools
import json
import shutil
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

import lab
from lab.experiment import experiment, scheduler
from lab.results.finding import find_run
from lab.util.formatting import format_number
from tests.experiment.support import cli, contents, finished, outcome, skip_analysis, spec_file, tiny

SHORT = {"env.max_frame": 40, "meta.final_eval_episodes": 1}
COMPARED = SHORT | {
    "env.max_t": "${limit}",
    "spec_params": {"limit": [9, 12]},
    "variants": {"plain": {}, "<short/sighted>": {"agent.algorithm.gamma": 0.5}},
}
NAMES = ["tiny_plain_9", "tiny_plain_12", "tiny_short_sighted_9", "tiny_short_sighted_12"]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.setattr("lab.analysis.report.write_report", lambda folders, out: out)
    monkeypatch.chdir(tmp_path)


def saved(folder):
    return json.loads(next(Path(folder).glob("*_t0_spec.json")).read_text())


def folders(ran):
    assert ran.status == 0, ran.err
    return [Path(run["folder"]) for run in ran.json["runs"]]


def test_a_comparison_has_one_pool_one_seed_and_a_folder_for_each_combination(tmp_path, monkeypatch):
    pools, opened = [], scheduler.open_executor
    monkeypatch.setattr(
        scheduler, "open_executor", lambda *given, apart: pools.append(given) or opened("local", 1, apart=False)
    )
    rows, spec = [], tiny(COMPARED | {"meta.seed": None, "meta.max_session": 2})
    whole = lab.train(spec, workers=3, callbacks=[rows.append])
    assert pools == [("local", 3, None)]
    assert [(row["session"], row["run"]) for row in rows] == [(number, name) for number in (0, 1) for name in NAMES]
    assert len({tuple(session.seed for session in run.sessions) for run in whole.runs}) == 1
    specs = [saved(run.folder) for run in whole.runs]
    assert [each["provenance"]["variant"] for each in specs] == ["plain"] * 2 + ["<short/sighted>"] * 2
    assert specs[0]["provenance"]["variant_keys"] == ["agent.algorithm.gamma"]
    assert outcome(lab.train(specs[3], workers=1).folder) == outcome(whole.runs[3].folder)
    longer = lab.train(resume=whole, settings={"env.max_frame": 50}, workers=1)
    assert [run.folder for run in longer.runs] == [run.folder for run in whole.runs]
    assert {session.frames for session in longer.sessions} == {50}


@pytest.mark.parametrize("placed", [[], ["--run-id=study"]])
def test_resuming_starts_the_combinations_that_a_kill_came_before(tmp_path, placed):
    file = spec_file(tmp_path, COMPARED | {"meta.seed": None})
    older = folders(cli(file, "train", "--workers=1", "--json"))
    untouched = contents(older[3])
    first = folders(cli(file, "train", "--workers=1", "--json", "--set=env.max_frame=70", *placed))
    expected = [outcome(folder) for folder in first]
    shutil.rmtree(first[2])
    shutil.rmtree(first[3])
    (first[3] / "info").mkdir(parents=True)
    again = folders(cli(file, "train" if placed else "train@latest", "--workers=1", "--json", *placed))
    assert again[:2] == first[:2] and [outcome(folder) for folder in again] == expected
    assert contents(older[3]) == untouched
    if placed:
        assert again == [tmp_path / "data/study" / name for name in NAMES]
        assert folders(cli(file, "train@latest", "--workers=1", "--json")) == again
        assert sorted(folders(cli("train@study", "--workers=1", "--json"))) == sorted(again)
        assert len(cli("eval@data/study", "--episodes=1", "--json").json["runs"]) == 4


class Killed(BaseException):
    pass


@pytest.mark.parametrize("mode", ["train", "fork@parent"])
def test_a_comparison_killed_before_a_file_appears_ends_with_the_undisturbed_table(tmp_path, monkeypatch, mode):
    """Each attempt gets one rename further than the last, so the kills fall all through the work."""
    file, replace = spec_file(tmp_path, COMPARED | {"spec_params.limit": [9]}), Path.replace
    changes = ("--set=env.max_frame=70", "--set=agent.algorithm.lam=0.5", "--workers=1", "--json")
    lab.train(file, run_id="parent", workers=1)
    expected = folders(cli(file, mode, "--run-id=calm", *changes))

    def rename(path, target):
        if next(renames) == kills:
            raise Killed
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", rename)
    for kills in itertools.count():  # noqa: B007
        renames = itertools.count()
        with suppress(Killed):
            found = folders(cli(file, mode, "--run-id=killed", *changes))
            break
    assert kills > 10 and list(map(outcome, found)) == list(map(outcome, expected))
    assert lab.compare(found).table().equals(lab.compare(expected).table())


def test_what_one_combination_refuses_happens_to_none(tmp_path):
    ran = cli(spec_file(tmp_path, COMPARED | {"variants.bad": {"agent.algorithm.gamma": 2}}), "train", "--run-id=x")
    assert (ran.status, "variant 'bad'" in ran.err, Path("data").exists()) == (2, True, False)
    lab.train(tiny(COMPARED), run_id="x", workers=1)
    before = contents("data")
    variants = {"new": {}, "plain": {}, "<short/sighted>": {"agent.algorithm.gamma": 0.6}}
    with pytest.raises(lab.InputError, match="gamma cannot change"):
        lab.train(tiny(COMPARED | {"variants": variants}), run_id="x", settings={"env.max_frame": 99}, workers=1)
    assert contents("data") == before


def test_an_interrupted_comparison_lists_every_combination(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("lab.experiment.scheduler.Scheduler.submit", interrupt)
    ran = cli(spec_file(tmp_path, COMPARED), "train", "--json", "--workers=1")
    assert (ran.status, len({run["folder"] for run in ran.json["runs"]})) == (130, 4)


def test_a_comparison_forks_as_a_whole_even_if_killed_half_way(tmp_path):
    file = spec_file(tmp_path, COMPARED)
    parents = folders(cli(file, "train", "--workers=1", "--json"))
    fork = (file, "fork@latest", "--run-id=on", "--workers=1", "--json", "--set=env.max_frame=70")
    forks = folders(cli(*fork, "--set=agent.algorithm.lam=0.5"))
    expected = [outcome(folder) for folder in forks]
    shutil.rmtree(forks[3])
    assert [outcome(folder) for folder in folders(cli(*fork))] == expected
    origins = [saved(folder)["provenance"] for folder in forks]
    assert [Path(each["parent"]) for each in origins] == parents and origins[3]["variant"] == "<short/sighted>"


@pytest.mark.parametrize("mode", ["train", "search"])
def test_a_run_id_starts_resumes_and_finds_itself_done(tmp_path, mode):
    searched = {"search": {"agent.algorithm.gamma__grid_search": [0.5, 0.9]}, "meta.seed": None}
    command = (spec_file(tmp_path, SHORT | searched), mode, "--run-id=my job", "--workers=1", "--json")
    folder = tmp_path / "data/my job"
    (folder / "info").mkdir(parents=True)  # as a kill leaves it before the spec is saved
    assert cli(*command).json["folder"] == str(folder)
    expected, trained = outcome(folder), {path: path.stat().st_mtime_ns for path in folder.glob("model/*")}
    assert cli(*command).status == 0
    assert {path: path.stat().st_mtime_ns for path in folder.glob("model/*")} == trained
    for path in (*trained, *folder.glob("info/*_s0_*")):
        path.unlink()
    if mode == "train":
        assert cli(*command).status == 0 and outcome(folder) == expected
    assert list(Path("data").iterdir()) == [Path("data/my job")]


def test_named_runs_are_found_like_any_other():
    Path("named").mkdir()  # which has nothing to do with it
    named = lab.train(tiny(SHORT), run_id="named", workers=1).folder
    assert find_run("latest", "data", "tiny").folder == find_run("named", "data").folder == named
    assert list(lab.load_results("data")["experiment"]) == ["named"]
    dated = lab.train(tiny(SHORT), workers=1).folder
    assert find_run("latest", "data").folder == dated


@pytest.mark.parametrize("spec", [SHORT, COMPARED])
def test_a_second_job_leaves_the_first_ones_folder_alone(tmp_path, spec):
    held = tmp_path / "data/job" / ("" if spec is SHORT else NAMES[0])
    with experiment.locked(held):
        ran = cli(spec_file(tmp_path, spec), "train", "--run-id=job")
        assert (ran.status, "is in use" in ran.err) == (2, True)
        assert list(contents("data")) == [held.relative_to(tmp_path) / "info/.lock"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["train", "--run-id=../up"], "cannot hold '/'"),
        (["train", "--run-id="], "needs more than dots"),
        (["train@latest", "--run-id=one"], "leave out @latest"),
        (["eval", "--run-id=one"], "--run-id is for train, search, fork"),
        (["dev", "--run-id=one"], "means nothing to dev"),
        (["search", "--run-id=one"], "was made by `train`"),
        (["fork", "--run-id=one"], "is not a fork"),
        (["train", "--run-id=one", "--set=meta.seed=5"], "meta.seed cannot change"),
    ],
)
def test_a_misused_run_id_is_refused(tmp_path, words, message):
    lab.train(file := spec_file(tmp_path, {"env.max_frame": 1, "meta.final_eval_episodes": 0}), run_id="one", workers=1)
    before = contents(tmp_path)
    ran = cli(file, *words)
    assert (ran.status, contents(tmp_path)) == (2, before) and message in ran.err


def test_one_run_and_several_never_share_a_run_id():
    lab.train(tiny(SHORT), run_id="one", workers=1)
    lab.train(tiny(COMPARED), run_id="several", workers=1)
    with pytest.raises(lab.InputError, match="holds a single run"):
        lab.train(tiny(COMPARED), run_id="one")
    with pytest.raises(lab.InputError, match="holds several runs"):
        lab.train(tiny(SHORT), run_id="several")


def test_a_run_id_never_costs_the_files_that_were_in_its_folder(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError("the disk is full")

    lab.train(tiny(SHORT), data_dir="data/array", run_id="seed0", workers=1)
    with pytest.raises(lab.InputError, match="holds several runs"):
        lab.train(tiny(SHORT), run_id="array")
    Path("data/job").mkdir()
    Path("data/job/slurm.out").write_text("mine")
    monkeypatch.setattr("lab.experiment.scheduler.Scheduler.submit", refuse)
    assert cli(spec_file(tmp_path, SHORT), "train", "--run-id=job", "--workers=1").status == 1
    assert [path.name for path in Path("data/job").glob("*.*")] == ["slurm.out"]


def test_combinations_that_were_trained_one_by_one_resume_together(tmp_path):
    file = spec_file(tmp_path, COMPARED | {"variants": None})
    alone = lab.train(file, settings={"limit": 12}, workers=1)
    begun, resumed = lab.run(file, "train@latest", workers=1)
    assert (resumed.folder, begun.sessions[0].status) == (alone.folder, "done")


def test_results_are_short_tables_of_text_in_a_notebook():
    whole = lab.train(tiny(COMPARED | {"spec_params.limit": [9]}), data_dir="<b>", workers=1)
    evaluation = lab.evaluate(whole.runs[0], episodes=3)
    pages = [each._repr_html_() for each in (whole, whole.runs[0], evaluation)]
    assert [page.count("<tr>") for page in pages] == [3, 2, 2] and not any("<b>" in page for page in pages)
    assert "<td>tiny_short_sighted_9</td><td>0</td><td>0</td><td>done</td><td>40</td>" in pages[0]
    assert f"<td>session 0</td><td>3</td><td>{format_number(evaluation.mean)}</td>" in pages[2]
    assert repr(whole) == f"Result(folder={whole.folder!r}, sessions=<2 done>)"
    with pytest.raises(lab.InputError, match="give one of its `runs`"):
        lab.evaluate(whole)


@pytest.mark.xdist_group("ray")
def test_a_comparison_on_ray_equals_one_in_this_process(tmp_path):
    if not find_spec("ray"):
        pytest.skip("needs Ray")
    file = spec_file(tmp_path, COMPARED | {"spec_params.limit": [9]})
    ran = finished(file, "train", "--set=meta.executor=ray", "--workers=1", "--json", cwd=tmp_path)
    assert list(map(outcome, folders(ran))) == [outcome(run.folder) for run in lab.train(file, workers=1).runs]
    assert "&lt;short/sighted&gt;" in Path(ran.json["report"]).read_text("utf-8")
