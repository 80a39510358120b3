import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import gymnasium as gym
import pytest

from lab.analysis import baseline
from lab.analysis.baseline import random_baseline
from lab.analysis.random_play import TIMEOUT, play_in_process
from lab.env.config import EnvConfig
from tests.toy_envs import Counter


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_measured_once_repeatably_and_again_if_the_cache_is_damaged(tmp_path, monkeypatch):
    plays = []
    monkeypatch.setattr(baseline, "play_in_process", lambda *args: plays.append(1) or play_in_process(*args))
    configs, before = [EnvConfig(name="CartPole-v1", num_envs=count) for count in (1, 2, 3)], random.getstate()
    with ThreadPoolExecutor(3) as pool:
        (mean,) = set(pool.map(random_baseline, configs))
    assert (len(plays), random.getstate()) == (1, before)
    assert 18 < mean < 27
    next(tmp_path.rglob("*.json")).write_text("{")
    assert random_baseline(configs[0]) == mean
    assert random_baseline(EnvConfig(name="CartPole-v1", max_t=5)) == 5


def test_a_run_that_repeats_actions_does_not_get_the_plain_baseline():
    plain, repeating = (EnvConfig(name="CartPole-v1", action_repeat=count) for count in (1, 4))
    assert random_baseline(plain) > random_baseline(repeating) == play_in_process(repeating, TIMEOUT)


def test_a_users_environment_is_measured_once_in_each_run_and_never_cached(tmp_path, monkeypatch):
    (tmp_path / "edited_env.py").write_text(
        "from pathlib import Path\nimport edited_rules\nfrom tests.toy_envs import Counter\n"
        "def make(): return Counter(edited_rules.LIMIT + int(Path(__file__).with_name('extra.txt').read_text()))\n"
    )
    (tmp_path / "edited_rules.py").write_text("LIMIT = 2")
    (tmp_path / "extra.txt").write_text("1")
    monkeypatch.syspath_prepend(tmp_path)
    config = EnvConfig(name="edited_env:make")
    assert random_baseline(config, tmp_path / "first") == 3
    (tmp_path / "edited_rules.py").write_text("LIMIT = 10")
    (tmp_path / "extra.txt").write_text("5")
    assert random_baseline(config, tmp_path / "first") == 3
    assert random_baseline(config, tmp_path / "second") == 15
    assert not list(tmp_path.rglob("*.json"))


def test_a_stock_class_under_a_users_id_is_not_cached(monkeypatch):
    for limit in (3, 5):
        spec = replace(gym.spec("CartPole-v1"), id="Short-v0", max_episode_steps=limit)
        monkeypatch.setitem(gym.registry, "Short-v0", spec)
        assert random_baseline(EnvConfig(name="Short-v0")) == limit


@pytest.mark.parametrize(("name", "cause"), [("Raises", "the simulator broke"), ("Exits", "exited with status 3")])
def test_a_broken_environment_is_only_a_warning(name, cause, caplog):
    assert random_baseline(EnvConfig(name=f"tests.toy_envs:{name}")) is None
    assert cause in caplog.text


def test_an_endless_environment_has_no_baseline():
    class Endless(Counter):
        pass

    assert random_baseline(EnvConfig(name=Endless, kwargs={"limit": None})) is None


def test_a_slow_environment_is_cut_short(monkeypatch):
    steps = []

    class Slow(Counter):
        def step(self, action):
            steps.append(action)
            return super().step(action)

    monkeypatch.setattr(baseline, "WALL_SECONDS", -1)
    assert random_baseline(EnvConfig(name=Slow, kwargs={"limit": 1})) == 1
    assert len(steps) == 1
