"""Whole commands on real files, in this process."""

import csv
import json
import logging
import shlex
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import onnxruntime
import pytest

import lab
from lab.cli.summaries import _of_policies
from tests.analysis.folders import new_trial
from tests.experiment.support import cli, finished, skip_analysis, spec_file, table, tiny


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.chdir(tmp_path)
    for variable in ("DISPLAY", "WAYLAND_DISPLAY", "RENDER", "LOG_LEVEL", "CUDA_OFFSET"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run of two sessions, in a folder whose name a shell would trip over."""
    root = tmp_path_factory.mktemp("trained")
    spec, data_dir = spec_file(root, {"meta.max_session": 2}), root / "it's $my data"
    ran = cli(spec, "train", "--workers", 1, "--data-dir", data_dir, "--profile")
    assert ran.status == 0, ran.err
    return spec, next(data_dir.iterdir()), ran


def test_a_run_leaves_its_files(trained):
    folder = trained[1]
    names = ["tiny_spec.json", "tiny_t0_spec.json", "tiny_t0_s1_spec.json", "tiny_t0_trial_metrics_scalar.json"]
    names += [f"info/tiny_t0_s1_{kind}.csv" for kind in ("session_df_train", "session_df_eval", "episodes")]
    names += [f"model/tiny_t0_s1_{kind}.safetensors" for kind in ("best", "latest", "resume")]
    assert [name for name in (*names, "report.html", "log/tiny_t0_s1.log") if not (folder / name).is_file()] == []
    assert list(folder.glob("graph/tiny_t0_s1_*.png")) and list(folder.glob("graph/tiny_t0_trial*.png"))
    header = "total_reward,total_reward_ma,loss,fps,frame,wall_t,t,epi,opt_step,lr"
    assert (folder / "info/tiny_t0_s0_session_df_train.csv").read_text().startswith(header)


def test_the_summary_has_the_profile_and_commands_that_work(trained):
    _, folder, ran = trained
    lines = dict(line.split(None, 1) for line in ran.out.splitlines() if line)
    assert lines["Folder:"] == str(folder)
    assert all(activity in lines for activity in ("environment", "acting", "updating", "logging", "saving"))
    assert cli(shlex.split(lines["Evaluate:"])[-1]).status == 0
    assert "300/300 frames" in ran.err


def test_train_as_json(tmp_path):
    ran = cli("--json", spec_file(tmp_path), "-s", "env.max_frame=1e2", "TRAIN")
    (session,) = ran.json["sessions"]
    assert Path(ran.json["folder"]).parent == tmp_path / "data"
    assert {"trial": 0, "session": 0, "status": "done", "frames": 100, "engine": "torch"}.items() <= session.items()
    assert session["eval_mean"] == np.mean(session["eval_returns"])


def test_search_as_json(tmp_path):
    spec = spec_file(tmp_path, {"search": {"agent.algorithm.gamma__grid_search": [0.5, 0.9]}})
    ran = cli(spec, "search", "--json", "--workers", 1)
    assert [(session["trial"], session["status"]) for session in ran.json["sessions"]] == [(0, "done"), (1, "done")]
    assert ran.json["best"]["params"] == {"agent.algorithm.gamma": [0.5, 0.9][ran.json["best"]["trial"]]}
    assert f"Best: trial {ran.json['best']['trial']}" in cli("search@latest").out


def test_check_prints_a_spec_that_checks_to_the_same_and_writes_nothing(tmp_path):
    spec = spec_file(tmp_path)
    ran = cli(spec, "check")
    assert list(tmp_path.iterdir()) == [spec]
    spec.write_text(ran.out)
    assert cli(spec, "check", "--json").json == ran.json


def test_dev_runs_one_session_with_debug_logging_and_gradient_checks(tmp_path):
    ran = cli(spec_file(tmp_path, {"meta.max_session": 4, "meta.engine": "auto"}), "dev", "--json")
    assert [session["engine"] for session in ran.json["sessions"]] == ["torch"]
    assert "starting with seed" in ran.err
    assert float(table(ran.json["folder"])[-1]["grad_norm"]) > 0


def test_every_form_of_run(trained):
    spec, folder, _ = trained

    def sessions(*words):
        ran = cli(*words, "--json", "--episodes", 1, "--data-dir", folder.parent)
        assert ran.status == 0, ran.err
        return [session["session"] for session in ran.json["sessions"]]

    for run in ("", "@latest", f"@{folder}", f"@{folder}/", f"@{folder.name}", f"@{folder}/tiny_t0_spec.json"):
        assert sessions(spec, f"eval{run}") == sessions(f"eval{run}") == [0, 1]
    for run in ("tiny_t0_s1", "tiny_t0_s1_spec.json", "model/tiny_t0_s1", "model/tiny_t0_s1_latest.safetensors"):
        assert sessions(f"eval@{folder / run}") == [1]
    assert sessions(folder / "tiny_spec.json", "tiny", "eval@tiny_t0_s1_ckpt-best") == [1]
    assert sessions("_", "_", f"eval@{folder}/tiny_t0_s1_spec.json") == [1]


def test_eval_as_json(trained):
    ran = cli(f"eval@{trained[1]}", "--json", "--episodes", 3, "--checkpoint", "latest").json
    assert len(ran["returns"]) == 6 and ran["returns"] == ran["lengths"]
    assert (ran["mean"], ran["checkpoint"]) == (pytest.approx(np.mean(ran["returns"])), "latest")


@pytest.mark.parametrize("mode", ["eval", "enjoy", "record"])
def test_a_policy_is_not_played_in_an_environment_that_it_does_not_fit(trained, mode):
    ran = cli(f"{mode}@{trained[1]}", "-s", "env.name=Acrobot-v1")
    assert ran.status == 2 and "Acrobot-v1 has the observation space" in ran.err


def test_eval_draws_a_seed_if_it_is_unset(trained):
    def returns():
        return cli(f"eval@{trained[1]}", "-s", "meta.seed=null", "--episodes", 20, "--json").json["returns"]

    assert returns() != returns()


def test_enjoy_writes_a_video_where_there_is_no_display(trained, monkeypatch):
    monkeypatch.setattr("lab.env.evaluation.watching.has_display", lambda: False)
    words = (f"enjoy@{trained[1]}", "--json", "--episodes", 1, "-s", "env.max_t=4")
    ran = cli(*words).json
    assert Path(ran["video"]).parent == trained[1] / "video"
    assert cv2.VideoCapture(ran["video"]).get(cv2.CAP_PROP_FRAME_COUNT) == 5
    monkeypatch.setenv("RENDER", "false")
    assert cli(*words).json == ran | {"video": None}


def test_record_writes_a_saved_or_a_random_policys_episodes(trained):
    spec, folder, _ = trained
    for out, words in (("saved", [f"record@{folder}"]), ("random", [spec, "record@random"])):
        ran = cli(*words, "--out", out, "--episodes", 3, "--json")
        assert [episode.rewards.sum() for episode in lab.experience.load(out)] == ran.json["returns"]
        assert len(ran.json["returns"]) == 3
    assert [cli(*words, "--out", out, *force).status for force in ([], ["--force"])] == [2, 0]


def test_export_refuses_the_name_of_another_format(trained, tmp_path):
    with pytest.raises(lab.InputError, match=r"as ONNX, not as \.pt; name it .*policy\.onnx"):
        lab.export(trained[1], out=tmp_path / "policy.pt")
    assert not (tmp_path / "policy.pt").exists()


def test_export_writes_the_policy_as_onnx(trained):
    assert cli(f"export@{trained[1]}", "--out", "new/policy.onnx").status == 0
    model, policy = onnxruntime.InferenceSession("new/policy.onnx"), lab.load_policy(trained[1])
    observations = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    actions = model.run(None, {model.get_inputs()[0].name: observations})[0]
    assert actions.tolist() == [policy.act(observation) for observation in observations]


def test_report_is_rebuilt(trained):
    assert cli("report", trained[1], "--out", "page.html").status == 0
    assert "tiny" in Path("page.html").read_text()


def test_report_writes_each_out_by_its_labels_and_reference():
    for rate, score in ((1, 150), (2, 250)):
        new_trial(Path("runs"), [score], name=f"r{rate}", lr=rate, gamma=rate / 4)
    Path("scale.json").write_text('{"CartPole-v1": [50, 450]}')
    options = ("--by", "agent.algorithm.lr", "--reference", "scale.json", "--json")
    assert cli("report", "runs", "--out", "a.md", "--out", "a.csv", *options).json["reports"] == ["a.md", "a.csv"]
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert {row["method"]: float(row["score"]) for row in rows if row["env"] == "all"} == {"lr=1": 0.25, "lr=2": 0.5}


@pytest.mark.parametrize("mistake", ["--out a.docx", "--out a.csv --by nothing", "--out a.csv --reference absent.json"])
def test_a_refused_report_writes_none_of_its_files(mistake):
    new_trial(Path("runs"), [100])
    assert cli("report", "runs", "--out", "a.html", *mistake.split()).status == 2
    assert not list(Path().glob("a.*"))


@pytest.mark.parametrize("words", ["eval@~nobody_here", "report ~nobody_here", "import ~nobody_here --env CartPole-v1"])
def test_a_tilde_that_names_no_user_is_part_of_the_name(words):
    ran = cli(*words.split())
    assert ran.status == 2 and "~nobody_here" in ran.err


def test_the_package_runs_as_a_module(tmp_path):
    ran = finished("lab", "list", "--json", script="-m", cwd=tmp_path)
    assert (ran.status, ran.json) == (0, {"rows": []})


def test_a_job_file_runs_its_entries_in_turn():
    Path("two.json").write_text(json.dumps({name: tiny({"name": name, "env.max_frame": 10}) for name in "ab"}))
    Path("job.json").write_text(json.dumps({"two.json": {"b": "train", "a": "dev"}}))
    ran = cli("job.json", "--json")
    assert [Path(run["folder"]).name[:2] for run in ran.json["runs"]] == ["b_", "a_"]


def test_a_bad_last_job_stops_the_first_from_starting():
    Path("two.json").write_text(json.dumps({"a": tiny(), "b": tiny({"env.name": "Nope-v0"})}))
    Path("job.json").write_text(json.dumps({"two.json": {"a": "train", "b": "train"}}))
    assert cli("job.json").status == 2 and not Path("data").exists()


def test_spec_params_give_a_run_each(tmp_path):
    spec = spec_file(tmp_path, {"env.max_frame": "${frames}", "spec_params": {"frames": [10, 20]}})
    whole = cli(spec, "train", "--json").json
    runs = whole["runs"]
    assert (Path(whole["folder"]), [each["frames"] for each in whole["sessions"]]) == (tmp_path / "data", [10, 20])
    assert [(Path(run["folder"]).name[:7], run["sessions"][0]["frames"]) for run in runs] == [
        ("tiny_10", 10),
        ("tiny_20", 20),
    ]
    assert cli(spec, f"train@{runs[1]['folder']}", "--json").json == runs[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "there is no command"),
        ("tiny.json", "needs a mode"),
        ("train", "train needs a spec"),
        ("tiny.json trian", "did you mean 'train'"),
        ("evl@latest", "did you mean 'eval'"),
        ("tiny.json test", "did you mean 'eval'"),
        ("tiny.json resume", "did you mean 'train@latest'"),
        ("train tiny.json", "the mode comes last: tiny.json train"),
        ("eval latest", "by @: eval@latest"),
        ("eval .", "by @: eval@."),
        (". eval", "as in eval@."),
        ("eval@model.zip", "import MODEL.zip"),
        ("CartPole-v1 train", "list specs --where env=CartPole-v1"),
        ("tiny.json train -s meta.seed=1 env.max_frame=9", "its own -s: -s env.max_frame=9"),
        ("tiny.json train --seed 1", "-s meta.seed=1"),
        ("tiny.json train -s lr=0.1", "such as agent.net.optim_spec.lr"),
        ("tiny.json train -s agent.algorithm=PPO", "such as {name: PPO}"),
        ("tiny.json a b train", "4 words"),
        ("tiny.json other train", "no spec named 'other'"),
        ("tinny.json train", "no such file"),
        ("tiny.json check@latest", "takes no @RUN"),
        ("tiny.json train --workers 0", "at least 1"),
        ("tiny.json train --episodes 3", "--episodes is for eval"),
        ("tiny.json train --wokers 3", "--wokers"),
        ("tiny.json train -s env.max_frame", "KEY=VALUE"),
        ("tiny.json train -s env.max_frame=1.5", "env.max_frame"),
        ("tiny.json train -s env.name=Nope-v0", "Nope-v0"),
        ("tiny.json train -s env.kwargs.nope=1", "nope"),
        ("tiny.json train -s name=../out", "part of file names"),
        ("tiny.json train -s 'agent.algorithm={name: DQN}' -s env.name=Pendulum-v1", "DQN"),
        ("tiny.json search", "search"),
        ("tiny.json check -s search.agent.algorithm.gama__choice=[0.5]", "gama"),
        ("tiny.json eval", "no run of 'tiny'"),
        ("train@nowhere/at/all", "no run at"),
        ("eval@.", "not an experiment's folder"),
        ("record@random", "needs a spec"),
        ("report", "needs the folder"),
        ("list -s status=done", "--set means nothing to list"),
        ("import model.zip --env CartPole-v1 --out here", "--out means nothing to import"),
        ("tiny.json train --ray-address nonsense", "should be HOST:PORT"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(tmp_path, command, message):
    spec = spec_file(tmp_path)
    ran = cli(*shlex.split(command), "--json")
    assert ran.status == 2
    assert message in ran.err and message in ran.json["error"]
    assert list(tmp_path.iterdir()) == [spec]


@pytest.mark.parametrize(
    ("command", "name"), [("export@", "a.onnx"), ("enjoy@", "a.mp4"), ("report", "a.html"), ("report", "b/a.csv")]
)
def test_an_out_below_a_file_is_bad_input(trained, command, name):
    Path("notes").write_text("kept")
    words = [f"{command}{trained[1]}"] if "@" in command else [command, trained[1]]
    ran = cli(*words, "--out", f"notes/{name}")
    assert ran.status == 2 and "notes is a file, not a folder" in ran.err
    assert Path("notes").read_text() == "kept"


def test_a_folder_is_no_place_for_a_video(trained):
    Path("a.mp4").mkdir()
    ran = cli(f"enjoy@{trained[1]}", "--out", "a.mp4")
    assert ran.status == 2 and "a.mp4 is a folder" in ran.err


def test_help_is_also_a_word():
    ran = cli("help")
    assert ran.status == 0 and "modes:" in ran.out


def test_a_file_without_its_extension_is_named_beside_the_shipped_ones():
    Path("cartpole.yaml").touch()
    assert "did you mean cartpole.yaml?" in cli("cartpole", "train").err


def test_training_says_what_auto_chose():
    Path("mine.yaml").write_text("agent: {algorithm: {name: Auto}}\nenv: {name: CartPole-v1, max_frame: 20}")
    ran = cli("mine.yaml", "train", "--workers", 1, "-s", "meta.engine=torch")
    assert ran.status == 0 and ran.err.count("Auto chose DoubleDQN") == 1


@pytest.mark.parametrize(("best", "count"), [(9.0, 1), (5.0, 0), (1.0, 2)])
def test_the_best_policy_is_mentioned_only_if_it_scored_otherwise(best, count):
    lines = _of_policies([SimpleNamespace(eval_mean=5.0, best_eval_mean=best)])
    assert len(lines) == count and any("the final one can score higher" in line for line in lines) == (best < 5)


def test_slm_labs_environment_variables(tmp_path, monkeypatch):
    slots = []
    monkeypatch.setattr("lab.experiment.scheduler.device_slot", lambda *numbers: slots.append(numbers) or 0)
    monkeypatch.setenv("CUDA_OFFSET", "3")
    monkeypatch.setenv("LOG_LEVEL", "warning")
    spec = spec_file(tmp_path, {"env.max_frame": 10})
    assert cli(spec, "train").err == ""
    cli(spec, "train", "--cuda-offset", 1)
    assert slots == [(0, 0, 1, 3), (0, 0, 1, 1)]
    monkeypatch.setenv("CUDA_OFFSET", "first")
    assert "CUDA_OFFSET" in cli(spec, "train").err
    assert not logging.getLogger("lab").handlers


def test_a_job_that_goes_wrong_does_not_lose_the_others():
    Path("two.json").write_text(json.dumps({name: tiny({"name": name, "env.max_frame": 10}) for name in "ab"}))
    Path("job.json").write_text(json.dumps({"two.json": {"a": "eval", "b": "train"}}))
    ran = cli("job.json", "--json")
    assert ran.status == 2 and "no run of 'a'" in ran.json["runs"][0]["error"]
    assert ran.json["runs"][1]["sessions"][0]["status"] == "done"


def test_each_job_that_goes_wrong_says_so_at_any_log_level():
    Path("two.json").write_text(json.dumps({name: tiny({"name": name}) for name in "ab"}))
    Path("job.json").write_text(json.dumps({"two.json": {"a": "eval@nowhere", "b": "eval@nowhere"}}))
    assert cli("job.json", "--log-level", "critical").err.count("error: there is no run at nowhere") == 2
