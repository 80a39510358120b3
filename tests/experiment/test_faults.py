"""Each fault gives a message that names its cause, and loses nothing that was saved."""

import errno
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import lab
from lab.runtime.checkpoint import read_state
from tests.experiment.support import ROOT, cli, contents, outcome, skip_analysis, spec_file, table, tiny

RESUME = "model/tiny_t0_s0_resume.safetensors"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.chdir(tmp_path)


def edit(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


@pytest.mark.parametrize(
    ("env", "cause"),
    [("NanReward", "reward"), ("NanObservation", "observation"), ("Raises", "the simulator broke"), ("Hangs", "hung")],
)
def test_a_failing_session_names_the_cause_and_the_frame_and_keeps_its_checkpoint(tmp_path, env, cause):
    values = {"env.name": f"tests.toy_envs:{env}", "env.step_timeout": 1, "meta.checkpoint_seconds": 1e-9}
    ran = cli(spec_file(tmp_path, values), "train", "--json")
    (session,) = ran.json["sessions"]
    assert (ran.status, session["status"]) == (1, "failed")
    assert cause in session["error"] and "frame 10" in session["error"] and session["error"].count("frame ") == 1
    assert session["error"] in ran.err and "Traceback" not in ran.err
    assert read_state(Path(ran.json["folder"], RESUME))["journal"]["episode_count"] == 1
    assert cause in Path(ran.json["folder"], "log/tiny_t0_s0.log").read_text()
    assert cli("eval", "--trust", "-s", "env.name=tests.toy_envs:Counter").status == 0


def test_an_environment_that_hangs_while_it_is_made_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("lab.env.making.LEAST_START_SECONDS", 0.2)
    ran = cli(spec_file(tmp_path, {"env.name": "tests.toy_envs:NeverStarts", "env.step_timeout": 0.1}), "train")
    assert ran.status == 2 and "its constructor hung: it gave no answer for 0.2 s" in ran.err


def test_a_last_minibatch_of_one_sample_trains():
    values = {"agent.algorithm.time_horizon": 65, "agent.algorithm.minibatch_size": 64}
    result = lab.train(tiny(values))
    assert not result.failed and table(result.folder)[-1]["opt_step"] != "0"
    assert all(weights.isfinite().all() for weights in lab.load_policy(result, "latest").network.parameters())


def test_a_search_goes_on_past_a_trial_that_meets_a_nan():
    values = {"env.name": "tests.toy_envs:NanReward", "search": {"env.kwargs.at__grid_search": [10, 9999]}}
    result = lab.search(tiny(values), workers=1)
    assert [session.status for session in result.sessions] == ["failed", "done"]
    assert result.best["params"] == {"env.kwargs.at": 9999}
    assert lab.evaluate(result, episodes=1, trust=True).sessions[0]["trial"] == 1


def test_ctrl_c_gets_out_of_a_hanging_environment(tmp_path, monkeypatch):
    monkeypatch.setattr("lab.runtime.signals.PATIENCE_SECONDS", 0.2)
    spec = tiny({"env.name": "tests.toy_envs:Hangs", "env.kwargs.at": 51})

    def hang(*_):
        signal.raise_signal(signal.SIGINT)
        signal.pause()

    monkeypatch.setattr("tests.toy_envs.Hangs.fail", hang)
    with pytest.raises(KeyboardInterrupt) as stop:
        lab.train(spec)
    assert stop.value.result.sessions[0].status == "interrupted"
    assert read_state(stop.value.result.folder / RESUME)["logged_at"] == 0


def no_space(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_disk_that_is_full_from_the_start_is_left_without_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", no_space)
    ran = cli(spec_file(tmp_path), "train")
    assert ran.status == 1 and "No space left on device" in ran.err
    assert not Path("data").exists()


def test_a_full_disk_is_named_when_a_video_cannot_be_written(monkeypatch):
    lab.train(tiny({"env.max_frame": 10}))
    monkeypatch.setattr(Path, "write_bytes", no_space)
    ran = cli("enjoy", "--out", "film.mp4")
    assert ran.status == 1 and "No space left on device" in ran.err and "film.mp4" in ran.err


def test_a_full_disk_fails_the_session_and_it_resumes_once_there_is_room(tmp_path, monkeypatch):
    expected = outcome(lab.train(tiny()).folder)
    with monkeypatch.context() as patch:
        result = lab.train(tiny(), callbacks=[lambda row: patch.setattr(os, "fsync", no_space)])
    assert "No space left on device" in result.failed[0].error
    assert outcome(lab.train(resume=result).folder) == expected


def test_a_damaged_checkpoint_gives_way_to_the_one_before(caplog):
    folder = lab.train(tiny({"env.max_frame": 200})).folder
    cut_off(folder / RESUME)
    lab.train(resume=folder, settings=["env.max_frame=300"])
    assert "falling back to the checkpoint before it" in caplog.text
    assert outcome(folder) == outcome(lab.train(tiny()).folder)


def cut_off(*paths):
    for path in paths:
        path.write_bytes(path.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("mode", "damaged"), [("train", "model"), ("search", "model"), ("search", "confirmation/model")]
)
def test_an_extension_with_no_whole_checkpoint_is_refused_and_changes_nothing(mode, damaged):
    search = {"search": {"agent.algorithm.gamma__grid_search": [0.9]}, "meta.search_confirmation.trials": 1}
    folder = getattr(lab, mode)(tiny({"env.max_frame": 10} | search), workers=1).folder
    cut_off(*folder.glob(f"{damaged}/*_resume*.safetensors"))
    before = contents(folder)
    ran = cli(f"{mode}@{folder}", "-s", "env.max_frame=400")
    assert ran.status == 1 and "no checkpoint is whole" in ran.err and "agent.warm_start" in ran.err
    assert contents(folder) == before


def test_a_session_left_with_only_its_policies_does_not_start_over():
    folder = lab.train(tiny()).folder
    for path in (*folder.glob("model/*_resume*"), folder / "info/tiny_t0_s0_result.json"):
        path.unlink()
    before = contents(folder / "model")
    (failed,) = lab.train(resume=folder).failed
    assert "its checkpoints are gone" in failed.error
    assert contents(folder / "model") == before


def test_a_finished_search_over_budgets_resumes_without_its_checkpoints():
    result = lab.search(tiny({"search": {"env.max_frame__grid_search": [10, 20]}}), workers=1)
    for path in result.folder.glob("model/*_resume*"):
        path.unlink()
    assert lab.search(resume=result, workers=1).best == result.best


def test_a_run_whose_checkpoints_were_deleted_is_not_extended():
    folder = lab.train(tiny()).folder
    for path in folder.glob("model/*_resume*"):
        path.unlink()
    before = contents(folder)
    ran = cli(f"train@{folder}", "-s", "env.max_frame=400")
    assert ran.status == 2 and "its checkpoints are gone" in ran.err
    assert contents(folder) == before
    assert cli(f"train@{folder}", "-s", "meta.max_session=2", "--workers", 1).status == 0


@pytest.mark.parametrize("file", ["model/tiny_t0_s0_best.safetensors", "info/tiny_t0_s0_result.json"])
def test_a_damaged_policy_or_result_is_mended_as_the_message_says(file):
    folder = lab.train(tiny()).folder
    before, result = outcome(folder), folder / "info/tiny_t0_s0_result.json"
    cut_off(folder / file)
    ran = cli("eval")
    assert ran.status == 1 and "delete" in ran.err and str(result) in ran.err
    result.unlink()
    assert cli("train@latest").status == 0
    assert outcome(folder) == before


@pytest.mark.parametrize(
    ("key", "value"), [("settings", None), ("versions", []), ("code", "x"), ("auto", [1]), ("started", "yesterday")]
)
def test_an_edited_provenance_is_named(key, value):
    folder, other = (lab.train(tiny({"env.max_frame": 10})).folder for _ in range(2))
    edit(folder / "tiny_spec.json", lambda spec: spec["provenance"].update({key: value}))
    before = contents(folder)
    for mode in ("train", "fork"):
        ran = cli(f"{mode}@{folder}")
        assert ran.status == 1 and f"tiny_spec.json: provenance.{key} cannot be {value!r}" in ran.err
    assert contents(folder) == before
    listed = cli("list", "--json")
    assert other.name in listed.out and "tiny_spec.json is damaged" in listed.err


class Marker:
    def __reduce__(self):
        return Path.touch, (Path("marker"),)


def test_a_pickle_in_place_of_a_model_is_refused_unopened():
    folder = lab.train(tiny({"env.max_frame": 10})).folder
    for path in (folder / "model").iterdir():
        path.write_bytes(pickle.dumps(Marker()))
    for words in ([f"eval@{folder}"], [f"train@{folder}", "-s", "env.max_frame=20"]):
        ran = cli(*words)
        assert ran.status == 1 and "is not a checkpoint of this lab" in ran.err
    assert not Path("marker").exists()


@pytest.mark.parametrize("file", ["tiny_spec.json", "info/tiny_t0_s0_result.json"])
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_a_newer_format_is_refused(file, mode):
    folder = lab.train(tiny({"env.max_frame": 10})).folder
    edit(folder / file, lambda data: data.get("provenance", data).update(format=99))
    ran = cli(f"{mode}@{folder}")
    assert ran.status == 2 and "has format 99" in ran.err


def test_a_data_folder_that_cannot_be_written_is_bad_input(tmp_path):
    (tmp_path / "taken").touch()
    ran = cli(spec_file(tmp_path), "train", "--data-dir", tmp_path / "taken" / "data")
    assert ran.status == 2 and "cannot make a folder" in ran.err


@pytest.mark.skipif(os.getuid() == 0 and not shutil.which("setpriv"), reason="root writes anywhere")
def test_a_read_only_run_evaluates_but_does_not_resume():
    folder = lab.train(tiny({"env.max_frame": 10})).folder
    for path in (*folder.rglob("*"), folder):
        path.chmod(0o555)

    def run(mode):
        bound_by_permissions = ["setpriv", "--bounding-set=-dac_override"] if os.getuid() == 0 else []
        command = [*bound_by_permissions, sys.executable, ROOT / "run_lab.py", f"{mode}@{folder}", "--workers", "1"]
        return subprocess.run(command, capture_output=True, text=True)

    assert run("eval").returncode == 0
    refused = run("train")
    assert refused.returncode == 2 and "copy it to somewhere writable" in refused.stderr


def test_a_live_folder_is_refused_to_a_second_run():
    attempts = []
    lab.train(tiny({"env.max_frame": 50}), callbacks=[lambda row: attempts.append(cli("train@latest"))])
    assert attempts[0].status == 2 and "is in use" in attempts[0].err


@pytest.mark.parametrize(
    ("block", "change", "modes"),
    [
        ("env", {"name": "stranger:Env"}, ["train", "eval", "enjoy", "record"]),
        ("env", {"name": "stranger:/Env-v0"}, ["train", "eval"]),
        ("env", {"wrappers": ["stranger:Wrapper"]}, ["train", "eval"]),
        ("agent", {"algorithm": {"name": "stranger:Algorithm"}}, ["train"]),
        ("provenance", {"settings": {"agent.net.type": "stranger:Net"}}, ["train"]),
    ],
)
def test_code_that_only_a_saved_spec_names_is_not_imported(tmp_path, block, change, modes):
    (tmp_path / "stranger.py").write_text("open('marker', 'w').close()")
    spec = spec_file(tmp_path, {"env.max_frame": 10})
    folder = lab.train(spec).folder
    for path in folder.glob("*_spec.json"):
        edit(path, lambda data: data[block].update(change))
    for mode in modes:
        ran = cli(spec, f"{mode}@{folder}")
        assert ran.status == 2 and "stranger:" in ran.err and "--trust" in ran.err
    assert "stranger" not in sys.modules and not Path("marker").exists()


def test_code_that_only_the_record_of_a_search_names_is_not_imported(tmp_path):
    (tmp_path / "stranger.py").write_text("open('marker', 'w').close()")
    folder = lab.search(tiny({"env.max_frame": 10, "search": {"agent.algorithm.gamma__grid_search": [0.9]}})).folder
    stranger = {"agent.algorithm.name": "stranger:Algorithm"}
    edit(folder / "info/tiny_search.json", lambda data: data["trials"][0]["params"].update(stranger))
    ran = cli(f"search@{folder}")
    assert ran.status == 2 and "stranger:Algorithm" in ran.err and "--trust" in ran.err
    assert not Path("marker").exists()


def test_naming_the_code_or_trusting_it_opens_the_run(tmp_path):
    spec = spec_file(tmp_path, {"env.name": "tests.toy_envs:Counter", "env.max_frame": 10})
    assert "--trust" in cli(spec, "train").out
    assert [cli(*words).status for words in (["eval"], ["eval", "--trust"], [spec, "eval"])] == [2, 0, 0]
    assert lab.load_policy().act([0.0]) in (0, 1)
