import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.errors import EnvError
from lab.env.vector.placement import useful_workers
from lab.util.errors import InputError


def in_subprocess(name, workers=1, **settings):
    return Collector(EnvConfig(name=f"tests.toy_envs:{name}", vector="subprocess", **settings), 0, workers=workers)


def assert_same_run(here, there, steps):
    with here, there:
        actions = np.random.default_rng(0).integers(2, size=(steps, here.num_envs))
        np.testing.assert_equal([there.step(row) for row in actions], [here.step(row) for row in actions])
        np.testing.assert_equal(there.state_dict(), here.state_dict())


def test_a_users_class_gives_the_same_steps_and_state_in_subprocesses():
    here = Collector(EnvConfig(name="tests.toy_envs:NestedBandit", num_envs=5), 0)
    assert_same_run(here, in_subprocess("NestedBandit", workers=2, num_envs=5), steps=6)


def test_atari_is_shared_with_a_spare_core():
    config = EnvConfig(name="PongNoFrameskip-v4", num_envs=2, max_t=20)
    assert_same_run(Collector(config, 0), Collector(config, 0, workers=2), steps=30)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"name": "CartPole-v1"}, 1),
        ({"name": "ALE/Pong-v5"}, 8),
        ({"name": "ALE/Pong-v5", "vector": "in_process"}, 1),
        ({"name": "Hopper-v5"}, 2),
        ({"name": "not_imported:Env"}, 1),
        ({"name": "CartPole-v1", "vector": "subprocess"}, 8),
    ],
)
def test_only_slow_environments_ask_for_workers(settings, expected):
    assert useful_workers(EnvConfig(num_envs=8, **settings)) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Raises", "raised RuntimeError: the simulator broke"),
        ("Exits", "exited with status 3"),
        ("Killed", "killed by SIGKILL.*memory"),
        ("Hangs", "hung.*step_timeout"),
    ],
)
def test_a_fault_in_a_subprocess_names_its_cause(name, message):
    with in_subprocess(name, kwargs={"at": 2}, step_timeout=1.5 if name == "Hangs" else None) as collector:
        collector.step([0])
        with pytest.raises(EnvError, match=f"frame 2.*{message}"):
            collector.step([0])


def test_a_subprocess_that_never_answers_at_the_start_is_killed(monkeypatch):
    monkeypatch.setattr("lab.env.making.LEAST_START_SECONDS", 0.2)  # here only, so the worker cannot break out itself
    with pytest.raises(EnvError, match=r"hung.*0\.2 s"):
        in_subprocess("NeverStarts", step_timeout=0.1)


def test_bad_arguments_are_bad_input_in_a_subprocess_too():
    with pytest.raises(InputError, match="colour"):
        in_subprocess("Counter", kwargs={"colour": 1})


def test_closing_closes_every_environment_and_ends_the_worker(tmp_path):
    marker = tmp_path / "closed"
    in_subprocess("MarksClose", num_envs=2, kwargs={"marker": str(marker)}).close()
    first, second = map(int, marker.read_text().split())
    assert first == second != os.getpid()
    assert not psutil.pid_exists(first)


SCRIPT = """
from lab.env.collector import Collector
from lab.env.config import EnvConfig
collector = Collector(EnvConfig(name="tests.toy_envs:Hangs", vector="subprocess", kwargs={"at": 1}), 0)
print("ready", flush=True)
collector.step([0])
"""


def test_workers_die_with_a_killed_parent():
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, cwd=Path(__file__).parents[3]
    ) as parent:
        try:
            assert parent.stdout.readline() == b"ready\n"
            assert psutil.Process(parent.pid).children()
        finally:
            parent.kill()
        # The workers inherit standard output, so it ends only when they all have.
        assert parent.communicate(timeout=30)[0] == b""


def test_a_worker_outlasts_sigterm_but_not_a_parent_that_forgot_it():
    script = SCRIPT.replace('"at": 1', '"at": None') + (
        "import multiprocessing\nmultiprocessing.active_children()[0].terminate()\ncollector.state_dict()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[3], check=True, timeout=60)
