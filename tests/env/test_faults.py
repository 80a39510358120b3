"""Environments that bend Gymnasium's API or fail: what is forgiven, and what the failure says."""

import fcntl
import os
import traceback
from multiprocessing.connection import Connection

import gymnasium as gym
import pytest

from lab.env.actors import RandomActor
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.errors import EnvError
from lab.env.evaluation import run_episodes
from lab.env.making import make_env
from lab.env.rendering.display import open_camera
from lab.env.spaces import Layout
from lab.env.vector import subprocesses as workers
from lab.util.errors import InputError, LabError
from tests import toy_envs as toys


class NoOptions(toys.Counter):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class HandsOn(NoOptions):
    def reset(self, **kwargs):
        return super().reset(**kwargs)


class NoOptionsWrapper(gym.Wrapper):
    def reset(self, seed=None):
        return self.env.reset(seed=seed)


@pytest.mark.parametrize(
    "settings",
    [
        {"name": NoOptions},
        {"name": HandsOn, "max_t": 9},
        {"name": toys.Counter, "wrappers": [NoOptionsWrapper, "gymnasium.wrappers:FlattenObservation"]},
    ],
)
def test_a_reset_need_not_take_options(settings):
    rows = run_episodes(EnvConfig(**settings), RandomActor(toys.Counter.action_space, 0), 2, 0)
    assert [row["total_reward"] for row in rows] == [3, 3]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("phys3d/Walker-v1", "module:phys3d/Walker-v1"),
        ("FetchReach-v4", "module:FetchReach-v4"),
        ("tests.toy_envs:FetchReach-v4", "Importing 'tests.toy_envs' does not register it"),
    ],
)
def test_an_unknown_id_is_told_how_to_name_its_module(name, advice):
    with pytest.raises(InputError, match=advice):
        make_env(EnvConfig(name=name))


class Asserts(toys.Counter):
    def __init__(self):
        assert self.action_space is None


class CannotDraw(toys.Counter):
    def render(self):
        raise OSError("no screen")


@pytest.mark.parametrize("vector", ["in_process", "subprocess"])
@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("tests.toy_envs:Raises", 'raise RuntimeError("the simulator broke")'),
        (f"{__name__}:Asserts", "assert self.action_space is None"),
    ],
)
def test_a_failure_keeps_the_users_own_frames(name, line, vector):
    with pytest.raises(LabError) as caught, Collector(EnvConfig(name=name, vector=vector), 0) as collector:
        for _ in range(10):
            collector.step([0])
    assert f"\n    {line}\n" in "".join(traceback.format_exception(caught.value))


def test_a_failure_to_draw_keeps_the_users_own_frames():
    with pytest.raises(InputError) as caught:
        open_camera(EnvConfig(name=CannotDraw))
    assert 'raise OSError("no screen")' in caught.value.__notes__[0]


def test_a_pipe_that_raises_when_polled_is_a_death(monkeypatch):
    """As Windows's do, once the other end is gone."""
    poll = Connection.poll

    def poll_then_raise(connection, timeout):
        poll(connection, timeout)
        raise BrokenPipeError

    with Collector(EnvConfig(name="tests.toy_envs:Exits", kwargs={"at": 1}, vector="subprocess"), 0) as collector:
        monkeypatch.setattr(Connection, "poll", poll_then_raise)
        with pytest.raises(EnvError, match=r"died.*status 3"):
            collector.step([0])


def test_the_shared_file_is_reopened_as_temporary_where_there_is_such_a_flag(tmp_path, monkeypatch):
    (tmp_path / "shared").write_bytes(bytes(64))
    monkeypatch.setattr(os, "O_TEMPORARY", os.O_APPEND, raising=False)  # Windows's, in a flag that can be read back
    monkeypatch.setattr(workers, "_map_arrays", lambda file, _: fcntl.fcntl(file, fcntl.F_GETFL))
    assert workers._map_by_name(str(tmp_path / "shared"), Layout(gym.spaces.Discrete(2), 1)) & os.O_APPEND
