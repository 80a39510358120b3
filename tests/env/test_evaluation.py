import itertools
import os
import random
import subprocess
import sys
from ctypes.util import find_library
from pathlib import Path

import cv2
import numpy as np
import pytest

from lab.env.actors import RandomActor
from lab.env.config import EnvConfig
from lab.env.evaluation import enjoy, run_episodes
from lab.util.errors import InputError
from tests import toy_envs as toys


def coin():
    return RandomActor(toys.Counter.action_space, 0)


def returns(config, episodes, seed=0):
    return [row["total_reward"] for row in run_episodes(config, coin(), episodes, seed)]


@pytest.fixture
def no_display(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL", "SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        monkeypatch.setenv(name, "")  # so that it is restored even if it was absent
        monkeypatch.delenv(name)


def test_short_episodes_are_not_favoured():
    limits = itertools.cycle([1, 10])
    config = EnvConfig(name=lambda: toys.Counter(next(limits)), num_envs=2)
    assert np.mean(returns(config, 4)) == 5.5


def test_results_depend_on_the_seed_and_not_on_the_number_of_environments():
    alone = returns(EnvConfig(name="CartPole-v1"), 7)
    assert len(set(alone)) > 3
    for num_envs in (3, 16):
        assert returns(EnvConfig(name="CartPole-v1", num_envs=num_envs), 7) == alone
    assert returns(EnvConfig(name="CartPole-v1"), 7, seed=1) != alone


class GlobalDice(toys.Counter):
    def step(self, action):
        return self.observe(), random.random(), True, False, {}


def test_global_generators_are_seeded_and_restored():
    before = random.getstate()
    first = returns(EnvConfig(name=GlobalDice), 3)
    assert random.getstate() == before
    random.random()
    assert returns(EnvConfig(name=GlobalDice), 3) == first


def test_an_endless_episode_is_cut_off(caplog):
    assert returns(EnvConfig(name=toys.Counter, kwargs={"limit": None}, eval_max_t=50), 2) == [50, 50]
    assert "no time limit" in caplog.text
    assert returns(EnvConfig(name=toys.Counter, kwargs={"limit": None}, eval_max_t=50, max_t=60), 1) == [60]


def test_the_cut_is_reported_with_repeated_actions_too(caplog):
    assert returns(EnvConfig(name=toys.Counter, kwargs={"limit": None}, eval_max_t=50, action_repeat=4), 1) == [50]
    assert "no time limit" in caplog.text


def test_observers_see_exactly_the_episodes_asked_for():
    steps = []
    run_episodes(EnvConfig(name=toys.Counter, num_envs=4), coin(), 2, 0, observers=[steps.append])
    assert [step.next_observation.item() for step in steps] == [1, 2, 3] * 2


def test_a_video_holds_every_state(tmp_path, no_display):
    rows, path = enjoy(EnvConfig(name=toys.Counter), coin(), 3, 0, tmp_path / "vidéo" / "run.mp4")
    reader = cv2.VideoCapture(str(path))
    shades = [reader.read()[1].mean() for _ in range(12)]
    assert not reader.read()[0]
    assert shades == pytest.approx([40, 80, 120, 160] * 3, abs=6)
    assert len(rows) == 3


def test_a_video_keeps_real_time_with_repeated_actions(tmp_path, no_display):
    _, path = enjoy(EnvConfig(name="CartPole-v1", max_t=8, action_repeat=8), coin(), 1, 0, tmp_path / "run.mp4")
    assert cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FPS) == pytest.approx(50 / 8, rel=0.01)


def test_an_environment_that_cannot_draw_says_so(tmp_path, no_display):
    with pytest.raises(InputError, match=r"cannot be drawn here.*render_mode"):
        enjoy(EnvConfig(name=toys.DiscreteBandit), coin(), 1, 0, tmp_path / "run.mp4")
    assert list(tmp_path.iterdir()) == []


def test_a_window_opens_where_there_is_a_display(tmp_path, monkeypatch):
    import pygame

    monkeypatch.setenv("DISPLAY", ":99")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    flips = []
    monkeypatch.setattr(pygame.display, "flip", lambda: flips.append(1))
    _, video = enjoy(EnvConfig(name="CartPole-v1", max_t=3), coin(), 1, 0, tmp_path / "run.mp4")
    assert video is None
    assert len(flips) >= 4


FILM_HOPPER = """
import gymnasium, sys
from lab.env.config import EnvConfig
from lab.env.evaluation import run_episodes
from lab.env.actors import RandomActor
config = EnvConfig(name="Hopper-v5", max_t=2, kwargs={"width": 64, "height": 64})
try:
    for _ in range(2):
        actor = RandomActor(gymnasium.spaces.Box(-1, 1, (3,)), 0)
        run_episodes(config, actor, 3, 0, on_frame=lambda picture, episode: print(episode, picture.std() > 5))
except ValueError as error:
    sys.exit(str(error))
"""


def film_hopper(folder, **variables):
    """In a process of its own, since MuJoCo chooses its backend once."""
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])} | variables
    return subprocess.run(
        [sys.executable, "-c", FILM_HOPPER], env=variables, cwd=folder, capture_output=True, text=True
    )


def test_mujoco_is_filmed_without_a_display(tmp_path, no_display):
    if not find_library("EGL"):
        pytest.skip("this machine has no EGL")
    result = film_hopper(tmp_path)
    assert result.stdout.splitlines() == [f"{episode} True" for episode in range(3) for _ in range(3)] * 2, (
        result.stderr
    )


def test_mujoco_without_a_backend_gives_a_plain_message(tmp_path, no_display):
    result = film_hopper(tmp_path, MUJOCO_GL="disable")
    assert "Hopper-v5 cannot be drawn here" in result.stderr
    assert "Traceback" not in result.stderr
