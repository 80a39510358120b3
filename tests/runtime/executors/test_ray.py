import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest

import lab
from lab.runtime.executors import base, open_executor, ray_driver
from lab.runtime.executors.base import Task
from lab.util.errors import InputError, LabError
from lab.util.files import write
from tests.experiment.support import outcome as bits
from tests.experiment.support import skip_analysis, tiny
from tests.ray_cluster import ROOT, loopback_cluster
from tests.runtime.executors import tasks

pytestmark = pytest.mark.xdist_group("ray")


@pytest.fixture(scope="module")
def cluster():
    with loopback_cluster() as started:
        yield started


@pytest.fixture
def executor(cluster):
    with open_executor("ray", 1, cluster.address) as opened:
        yield opened


def test_tasks_run_talk_and_fail_alone(executor, monkeypatch):
    assert tasks.run_all(executor, tasks.square, [{"x": x} for x in range(4)]) == [0, 1, 4, 9]
    assert tasks.run_all(executor, tasks.niceness, [{}]) == [tasks.niceness({}, None)]
    assert tasks.run_all(executor, tasks.nested, [{}]) == [[4, 9]]
    assert len(set(tasks.run_all(executor, tasks.process_id, [{}] * 12))) <= 6  # reused, though Ray may rotate a few
    with pytest.raises(LabError, match="ValueError: no such thing"):
        tasks.run_all(executor, tasks.fail, [{}])
    monkeypatch.setattr(ray_driver, "MAX_ATTEMPTS", 2)
    with pytest.raises(LabError, match=r"worker process died \(attempt 2 of 2\)"):
        tasks.run_all(executor, tasks.die, [{"signal": signal.SIGKILL}])

    heard = []
    executor.submit(Task(tasks.converse, {}, cpus=64, gpus=0.125))  # more than any node has
    [outcome] = executor.run(lambda task, message: heard.append(message) or 40)
    assert (heard, outcome.result) == (["hello", 20], 41)


def test_files_go_out_and_changes_come_back(executor, tmp_path):
    for name in ("info/a_t1_count.txt", "a_t1_old.txt", "a_t1_spec.txt", "a_t2_spec.txt"):
        write(tmp_path / name, "1")
    untouched = (tmp_path / "a_t1_spec.txt").stat().st_ino
    executor.submit(Task(tasks.edit_files, {}, tmp_path, "a_t1"))
    [(_, (scratch, found), _)] = executor.run()
    assert scratch != str(tmp_path)
    assert found == ["a_t1_old.txt", "a_t1_spec.txt", "info/a_t1_count.txt"]
    assert {path.name: path.read_text() for path in tmp_path.rglob("*.*")} == {
        "a_t1_count.txt": "2",
        "a_t1.log": "new",
        "a_t1_spec.txt": "1",
        "a_t2_spec.txt": "1",
    }
    assert (tmp_path / "a_t1_spec.txt").stat().st_ino == untouched


def test_a_lost_nodes_task_goes_on_from_what_reached_the_driver(cluster, executor, tmp_path):
    asked = []

    def on_message(task, number):
        asked.append(number)
        if asked == [1, 2]:
            cluster.replace_node()

    executor.submit(Task(tasks.count_to_three, {}, tmp_path, "count"))
    [outcome] = executor.run(on_message)
    assert (asked, outcome.result, (tmp_path / "count.txt").read_text()) == ([1, 2, 2, 3], [2, 3], "3")


def test_an_interruption_stops_tasks_kills_the_stubborn_and_drops_the_rest(executor, monkeypatch):
    monkeypatch.setattr(base, "GRACE_SECONDS", 600)
    running = []

    def on_message(task, message):
        running.append(task)
        if len(running) == 1:
            executor.submit(Task(tasks.wait_for_stop, {}))
        else:
            executor.submit(Task(tasks.square, {"x": 1}))
            executor.interrupt()

    executor.submit(Task(tasks.hang, {}))
    outcomes = executor.run(on_message)
    assert next(outcomes).result == "stopped"
    monkeypatch.setattr(executor, "_grace_is_over", lambda: True)
    assert [outcome.error for outcome in outcomes] == [base.KILLED]


def test_modules_in_the_current_folder_reach_the_nodes(cluster, tmp_path, monkeypatch):
    write(tmp_path / "my_module.py", "from my_parts.numbers import answer")
    write(tmp_path / "my_parts/numbers.py", "def answer(): return 42")
    monkeypatch.chdir(tmp_path)
    with open_executor("ray", 1, cluster.address) as executor:
        (tmp_path / "my_module.py").unlink()  # another machine would not see them either
        shutil.rmtree(tmp_path / "my_parts")
        assert tasks.run_all(executor, tasks.call_users_function, [{"path": "my_module:answer"}]) == [42]


def test_the_current_folder_is_not_on_the_workers_path(cluster, tmp_path, monkeypatch):
    write(tmp_path / "named.py", "def home(): return __file__")
    write(tmp_path / "unasked.py", "")
    monkeypatch.chdir(tmp_path)
    with open_executor("ray", 1, cluster.address) as executor:
        assert tasks.run_all(executor, tasks.call_users_function, [{"path": "named:home"}]) == [
            str(tmp_path / "named.py")
        ]
        assert tasks.run_all(executor, tasks.can_import, [{"name": "unasked"}]) == [False]


def test_a_wrong_address_is_refused_quickly(cluster):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Ray cluster answers"):
            open_executor("ray", 1, f"127.0.0.1:{silent.getsockname()[1]}")
    with pytest.raises(InputError, match="HOST:PORT"):
        open_executor("ray", 1, "6379")


def test_a_wrong_address_leaves_ray_unimported():
    script = """
import sys, pytest
from lab.util.errors import InputError
from lab.runtime.executors import open_executor
with pytest.raises(InputError, match="HOST:PORT"):
    open_executor("ray", 1, "nonsense")
print("ray" in sys.modules)
"""
    assert printed_by(script) == ["False"]


def test_one_process_goes_from_a_cluster_to_a_private_instance_and_back(cluster):
    """The cluster has no token, and the private instance has one."""
    script = f"""
from lab.runtime.executors import open_executor
from tests.runtime.executors import tasks
for address in ({cluster.address!r}, None, {cluster.address!r}):
    with open_executor("ray", 1, address) as executor:
        print(*tasks.run_all(executor, tasks.square, [dict(x=3)]))
"""
    assert printed_by(script) == ["9"] * 3


def test_the_address_rule_follows_the_variables_of_the_moment(cluster):
    script = """
import os, ray
from lab.runtime.executors.ray_cluster import reread_settings
for value in "10":
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = value
    reread_settings(ray)
    print(ray._private.ray_constants.ENABLE_RAY_CLUSTER)
"""
    assert printed_by(script) == ["True", "False"]


def printed_by(script):
    """In a process of its own, since what Ray has seen stays with it."""
    command = [sys.executable, "-c", script]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout.split()


def test_a_session_whose_node_is_lost_ends_with_the_same_bits(cluster, tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    spec, frames = tiny({"meta.checkpoint_seconds": 0.2, "env.max_frame": 200}), []

    def lose_the_node_once(row):
        frames.append(row["frame"])
        if frames == [50]:
            time.sleep(0.2)  # so that a checkpoint is due
        if frames == [50, 100]:
            cluster.replace_node()

    options = {"settings": {"meta.executor": "ray"}, "ray_address": cluster.address, "callbacks": [lose_the_node_once]}
    on_ray = lab.train(spec, data_dir=tmp_path / "ray", **options)
    assert (on_ray.sessions[0].error, frames) == (None, [50, 100, 100, 150, 200])
    assert bits(on_ray.folder) == bits(lab.train(spec, data_dir=tmp_path / "here", workers=1).folder)
