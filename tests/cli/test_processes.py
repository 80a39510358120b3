"""What only real processes show: workers, signals, and a clean standard output."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest

import lab
from tests.experiment import support
from tests.experiment.support import alive, finished, frames_saved, outcome, spec_file, started, tiny, wait_for


@pytest.fixture(autouse=True)
def _no_analysis_in_this_process(monkeypatch):
    support.skip_analysis(monkeypatch)


def test_workers_are_processes_with_one_thread_whose_prints_stay_out_of_the_json(tmp_path):
    (tmp_path / "mine.py").write_text("from tests.experiment.envs import Chatty\n")
    values = {"env.name": "mine:Chatty", "env.kwargs.notes": str(tmp_path), "meta.max_session": 2}
    ran = finished(spec_file(tmp_path, values), "train", "--workers", 2, "--json", cwd=tmp_path)
    assert [session["status"] for session in ran.json["sessions"]] == ["done", "done"], ran.err
    assert "hello from Python" in ran.err and "hello from below" in ran.err
    assert [set(json.loads(path.read_text())) for path in tmp_path.glob("*.threads")] == [{1}, {1}]


@pytest.mark.parametrize(
    ("number", "workers", "status"),
    [(signal.SIGINT, 2, 130), (signal.SIGTERM, 1, 130), (signal.SIGKILL, 2, -signal.SIGKILL)],
    ids=["Ctrl-C", "SIGTERM", "kill -9"],
)
def test_a_stopped_run_leaves_no_process_and_resumes_to_the_same_bits(tmp_path, number, workers, status):
    gate, marker, data_dir = tmp_path / "gate", tmp_path / "closed", tmp_path / "data"
    gate.touch()
    kwargs = {"gate": str(gate), "marker": str(marker), "limit": 5}
    values = {"env.name": "tests.experiment.envs:Gated", "env.kwargs": kwargs, "env.max_frame": 400}
    spec = spec_file(tmp_path, values | {"meta.max_session": workers, "meta.checkpoint_seconds": 0.3})
    with started(spec, "train", "--workers", workers, cwd=tmp_path) as process:
        wait_for(lambda: sum(frames > 0 for frames in frames_saved(data_dir)) == workers)
        descendants = psutil.Process(process.pid).children(recursive=True)
        marker.write_text("")
        (os.kill if number == signal.SIGKILL else os.killpg)(process.pid, number)
        out, err = process.communicate(timeout=60)
    assert process.returncode == status and "Traceback" not in err
    wait_for(lambda: not any(map(alive, descendants)), seconds=30)
    if status == 130:
        assert len(marker.read_text().split()) == workers
        assert "Resume:" in out and "train@data/tiny_" in out

    gate.unlink()
    resumed = lab.train(spec, resume="latest", data_dir=data_dir, workers=1)
    straight = lab.train(spec, data_dir=tmp_path / "straight", workers=1)
    for unit in (f"t0_s{session}" for session in range(workers)):
        assert outcome(resumed.folder, unit) == outcome(straight.folder, unit)


def test_in_a_script_with_no_guard_a_dying_session_fails_alone_and_callbacks_come_home(tmp_path):
    (tmp_path / "token").touch()
    values = {"env.name": "tests.experiment.envs:FirstDies", "env.kwargs.token": "token", "meta.max_session": 3}
    script = tmp_path / "script.py"
    script.write_text(
        "import json, lab\n"
        "rows = []\n"
        f"result = lab.train({tiny(values)!r}, workers=2, callbacks=[rows.append])\n"
        "print(json.dumps([len(rows), [session.error for session in result.sessions], str(result.folder)]))\n"
    )
    ran = finished(cwd=tmp_path, script=script)
    rows, errors, folder = ran.json
    (error,) = filter(None, errors)
    assert "exited with status 3" in error and "frame" in error and error in ran.err
    assert rows == 2 * 6

    survivor = f"t0_s{errors.index(None)}"
    alone = lab.train(tiny(values), workers=1, data_dir=tmp_path / "alone").folder
    assert outcome(tmp_path / folder, survivor) == outcome(alone, survivor)
    assert Path(tmp_path, folder, "report.html").exists()


def test_a_lone_session_that_dies_fails_without_the_command_and_can_be_evaluated_and_resumed(tmp_path):
    (tmp_path / "token").touch()
    values = {"env.name": "tests.experiment.envs:FirstDies", "env.kwargs.token": str(tmp_path / "token")}
    spec = spec_file(tmp_path, values | {"meta.checkpoint_seconds": 1e-9, "env.max_frame": 25})
    ran = finished(spec, "train", "--json", cwd=tmp_path)
    (session,) = ran.json["sessions"]
    assert (ran.status, session["status"]) == (1, "failed")
    assert "exited with status 3; last seen at frame 19" in session["error"], ran.err

    folder = ran.json["folder"]
    assert lab.evaluate(folder, trust=True).mean == 3
    assert outcome(lab.train(spec, resume=folder).folder) == outcome(lab.train(spec, data_dir=tmp_path).folder)


def test_a_users_class_is_found_by_search_workers_their_vector_workers_and_a_later_enjoy(tmp_path):
    (tmp_path / "mine.py").write_text("from tests.toy_envs import Counter\nclass Mine(Counter): pass\n")
    values = {"env.name": "mine:Mine", "env.vector": "subprocess", "env.num_envs": 2, "env.max_frame": 20}
    spec = spec_file(tmp_path, values | {"search": {"env.kwargs.limit__grid_search": [2, 4]}})
    ran = finished(spec, "search", "--workers", 2, "--json", cwd=tmp_path)
    assert [session["eval_mean"] for session in ran.json["sessions"]] == [2, 4], ran.err

    later = finished(spec, "enjoy", "--out", "video.mp4", "--json", cwd=tmp_path)
    assert later.json["returns"] == [4, 4, 4] and (tmp_path / "video.mp4").exists()


def test_a_new_process_sees_the_observation_statistics_of_training_and_never_moves_them(tmp_path):
    values = {"env.name": "tests.experiment.envs:OneThenThree", "env.normalize_obs": True, "env.max_frame": 1}
    result = lab.train(tiny(values), data_dir=tmp_path)
    script = tmp_path / "script.py"
    script.write_text(
        "import lab\n"
        f"policy, inputs = lab.load_policy({str(result.folder)!r}), []\n"
        "policy.network.register_forward_pre_hook(lambda _, given: inputs.extend(given[0].values()))\n"
        "for step in range(1001):\n"
        "    policy.act([5.0 + step % 1000])\n"
        "print([inputs[0].item(), inputs[-1].item()])\n"
    )
    assert finished(cwd=tmp_path, script=script).json == [3, 3]
