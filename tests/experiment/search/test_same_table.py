"""A seeded search comes out the same however it is run, and whatever happens to it."""

import json
import signal
from importlib.util import find_spec

import psutil
import pytest
from optuna.trial import TrialState

import lab
from tests.experiment.search.support import PAY, column, findings, learning, only, paying, stored_study
from tests.experiment.support import alive, started, wait_for

# One group, so that the reference is made once and only one Ray runs at a time.
pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = lab.search(learning(), data_dir=tmp_path_factory.mktemp("alone"), workers=1).folder
    assert set(column(folder, "status")) == {"done", "pruned"}
    return findings(folder)


def saved(tmp_path, spec):
    path = tmp_path / "spec.json"
    path.write_text(json.dumps(spec))
    return path


def test_with_two_workers_killed_on_the_way(tmp_path, reference):
    with started(saved(tmp_path, learning()), "search", "--workers", 2, cwd=tmp_path) as process:
        wait_for(lambda: list(tmp_path.glob("data/*/info/*_t6_s0_result.json")))
        workers = psutil.Process(process.pid).children()
        process.kill()
    wait_for(lambda: not any(map(alive, workers)), seconds=30)
    folder = only(tmp_path, "data/*")
    assert not (folder / "best_spec.json").exists()
    assert findings(lab.search(resume=folder, workers=2).folder) == reference


def test_on_a_private_ray_instance_which_stays_on_loopback(tmp_path, reference):
    if not find_spec("ray"):
        pytest.skip("needs Ray")
    spec = saved(tmp_path, learning({"meta.executor": "ray"}))
    with started(spec, "search", "--workers", 2, "--json", cwd=tmp_path, stderr=None) as process:
        wait_for(lambda: list(tmp_path.glob("data/*/info/*_result.json")))
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        members = {member.pid for member in family}
        sockets = [each for each in psutil.net_connections() if each.pid in members]
        out, _ = process.communicate(timeout=300)
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}
    assert findings(json.loads(out)["folder"]) == reference
    wait_for(lambda: not any(map(alive, family)), seconds=30)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["kill -9", "Ctrl-C"])
def test_a_search_stopped_in_its_third_trial_goes_on_from_there(tmp_path, number):
    gate = tmp_path / "gate"
    gate.touch()
    values = {"env.kwargs": {"gate": str(gate), "gated_pay": 3}, "meta.checkpoint_seconds": 0.1, "env.max_frame": 200}
    block = {f"{PAY}__grid_search": [1, 2, 3, 4, 5, 6], "env.kwargs.noise__uniform": [0, 0.1]}
    spec = saved(tmp_path, paying(block, values | {"meta.search_confirmation.trials": 0}))

    def frames_of_third():
        return [json.loads(path.read_text())["frames"] for path in tmp_path.glob("data/*/info/*_t2_s0_result.json")]

    with started(spec, "search", "--workers", 1, cwd=tmp_path) as process:
        wait_for(lambda: any(frames_of_third()))
        process.send_signal(number)
        process.communicate(timeout=60)
    assert process.returncode == (130 if number == signal.SIGINT else -number)
    folder = only(tmp_path, "data/*")
    proposed, reached = column(folder, "params"), frames_of_third()
    finished = {path: path.stat().st_mtime_ns for path in folder.glob("*/*_t[01]_s0_*")}

    gate.unlink()
    starts = {}
    result = lab.search(
        spec, resume=folder, workers=1, progress=lambda progress: starts.setdefault(progress.trial, progress.position)
    )
    assert [(session.trial, session.status) for session in result.sessions] == [(trial, "done") for trial in range(6)]
    assert finished and all(path.stat().st_mtime_ns == stamp for path, stamp in finished.items())
    assert starts[2] >= reached[0] > 0
    assert column(folder, "params")[:3] == proposed[:3]
    assert [trial.state for trial in stored_study(folder).trials] == 6 * [TrialState.COMPLETE]
