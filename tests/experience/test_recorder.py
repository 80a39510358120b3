import signal
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces

from lab.experience import RecordEpisodes, Recorder, load
from lab.experience.recording import stores
from lab.experience.recording.recorder import RecordConfig
from lab.experience.saving import recording_to
from lab.runtime.checkpoint import read_state, write_state
from lab.util.errors import InputError
from lab.util.paths import Prepath
from tests.experience.helpers import FIXTURES
from tests.experience.recording import SPACES, drive, record_with_checkpoints


def test_episodes_are_cut_in_the_order_that_they_end(tmp_path):
    with Recorder(tmp_path, *SPACES, 3, infos=["cost"]) as recorder:
        drive(recorder, 0, 2)
        recorder.flush()
        drive(recorder, 2, 7)
    episodes = list(load(tmp_path))
    assert [len(episode) for episode in episodes] == [1, 1, 1, 1, 4, 1, 1, 1, 7, 3]
    assert episodes[4].observations["clock"].tolist() == [[1, 0], [1, 1], [1, 2], [1, 3], [1, 4.5]]
    assert (episodes[4].outcome, episodes[4].infos["cost"].tolist()) == ("success", [0, 1, 2, 3])
    assert (episodes[8].terminated, episodes[8].truncated, episodes[9].unfinished) == (False, True, True)
    assert episodes[9].observations["clock"][:, 1].tolist() == [4, 5, 6, 7]


@pytest.mark.parametrize("limit", [3, 1])
@pytest.mark.parametrize("on_disk", [False, True])
def test_the_wrapper_keeps_the_final_observation(limit, on_disk, tmp_path):
    env = RecordEpisodes(gym.make("CartPole-v1", max_episode_steps=limit), tmp_path if on_disk else None)
    seen = [env.reset(seed=0)[0], *(env.step(1)[0] for _ in range(limit))]
    env.close()
    (episode,) = env.recorder.dataset()
    np.testing.assert_array_equal(episode.observations, seen)
    assert episode.terminations.tolist() == [False] * limit
    assert episode.truncations.tolist() == [False] * (limit - 1) + [True]


def test_a_reset_in_mid_episode_leaves_an_unfinished_one():
    env = RecordEpisodes(gym.make("Pendulum-v1"))
    action = np.zeros(1, np.float32)
    for steps in (2, 3):
        env.reset(seed=0)
        for _ in range(steps):
            action += 0.25  # one array, reused
            env.step(action)
    env.close()
    found = [(episode.actions[:, 0].tolist(), episode.unfinished) for episode in env.recorder.dataset()]
    assert found == [([0.25, 0.5], True), ([0.75, 1, 1.25], True)]


def test_max_size_counts_earlier_recordings_and_spares_other_files(tmp_path):
    (tmp_path / "notes.npz").write_text("mine")
    for start in (0, 28):
        with Recorder(tmp_path, *SPACES, 3, max_size=100) as recorder:
            drive(recorder, start, start + 28)
    kept = list(load(tmp_path))
    assert [len(episode) for episode in kept[:6]] == [1, 1, 1, 1, 4, 7]
    assert (sum(map(len, kept)), kept[0].actions[0], kept[-1].actions[-1]) == (99, 24, 55)
    assert (tmp_path / "notes.npz").read_text() == "mine"
    with pytest.raises(InputError, match="action is int64"):
        Recorder(tmp_path, SPACES[0], spaces.Box(0, 1))


def test_episodes_that_end_together_are_spread_over_chunks_that_load(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "MAX_CHUNK_BYTES", 500)
    recorders = [Recorder(folder, *SPACES, 3, max_size=200) for folder in (None, tmp_path)]
    for recorder in recorders:
        with recorder:
            drive(recorder, 0, 100)
    assert load(tmp_path, max_episode_bytes=3000).fingerprint == recorders[0].dataset().fingerprint


def test_max_size_never_drops_the_open_episode():
    with Recorder(None, *SPACES, 3, max_size=2) as recorder:
        drive(recorder, 0, 6)
    assert [len(episode) for episode in recorder.dataset()] == [2, 6]


@pytest.mark.parametrize("max_size", [None, 50])
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_resumed_recording_equals_an_undisturbed_one(max_size, on_disk, tmp_path):
    def make(name):
        return Recorder(tmp_path / name if on_disk else None, *SPACES, 3, max_size=max_size, infos=["cost"])

    with make("whole") as whole:
        drive(whole, 0, 61)
    with make("resumed") as first:
        drive(first, 0, 30)
        write_state(tmp_path / "state", first.state_dict())
        drive(first, 30, 45)
    with make("resumed") as second:
        second.load_state_dict(read_state(tmp_path / "state"))
        drive(second, 30, 61)
    assert second.dataset().fingerprint == whole.dataset().fingerprint


def test_a_session_that_starts_again_replaces_its_recording(tmp_path):
    for steps in (40, 8, 0):  # the last stands for a session that is only opened
        with Recorder.for_session(RecordConfig(), Prepath(tmp_path, "run", 0, 0), *SPACES, 3) as recorder:
            drive(recorder, 0, steps)
    assert sum(map(len, load(tmp_path / "episodes" / "run_t0_s0"))) == 24


def test_experiments_that_share_a_folder_keep_each_other_s_recordings(tmp_path):
    config = RecordConfig(folder=str(tmp_path / "shared"))
    for experiment in ("run_1", "run_2"):
        prepath = Prepath(tmp_path / experiment / "confirmation", "run", 5, 0)
        with Recorder.for_session(config, prepath, *SPACES, 3) as recorder:
            drive(recorder, 0, 8)
    assert sum(map(len, load(tmp_path / "shared"))) == 48


def test_runs_of_one_name_begun_in_one_second_keep_each_other_s_recordings(tmp_path):
    config, name = RecordConfig(folder=str(tmp_path / "shared")), "run_2026_01_31_120000"

    def recorder(data_dir):
        return Recorder.for_session(config, Prepath(tmp_path / data_dir / name, "run", 0, 0), *SPACES, 3)

    with recorder("one") as one, recorder("two") as two:
        drive(one, 0, 8)
        drive(two, 0, 20)
    assert sum(map(len, load(tmp_path / "shared"))) == 3 * (8 + 20)
    (tmp_path / "one").rename(tmp_path / "moved")
    with recorder("moved") as again:  # from nothing, so it replaces its own
        drive(again, 0, 4)
    assert sum(map(len, load(tmp_path / "shared"))) == 3 * (4 + 20)


def test_killed_recordings_load_and_resume(tmp_path):
    code = "import pathlib, sys, tests.experience.recording as run\n"
    code += "run.record_with_checkpoints(pathlib.Path(sys.argv[1]), 10**9)"
    for lines in (2, 6):
        command = [sys.executable, "-c", code, tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as child:
            reported = [int(child.stdout.readline()) for _ in range(lines)]
            child.send_signal(signal.SIGKILL)
        assert len(list(load(tmp_path / "episodes"))) >= reported[-1]
    stop = read_state(tmp_path / "state")["time"] + 30
    record_with_checkpoints(tmp_path, stop)
    with Recorder(None, *SPACES, 3) as whole:
        drive(whole, 0, stop)
    assert load(tmp_path / "episodes").fingerprint == whole.dataset().fingerprint


def test_recording_to_writes_ended_episodes_for_minari(tmp_path):
    with recording_to(tmp_path / "out", *SPACES, 3) as recorder:
        drive(recorder, 0, 5)
    assert minari.MinariDataset(tmp_path / "out" / "data").total_steps == 9
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    with pytest.raises(InputError, match="--force"), recording_to(tmp_path / "out", *SPACES, 3):
        pytest.fail("nothing should be recorded for a destination that is taken")


def test_a_recording_in_the_first_format_still_loads():
    with Recorder(None, *SPACES, 3) as recorder:
        drive(recorder, 0, 9)
    assert load(FIXTURES / "recording_v1").fingerprint == recorder.dataset().fingerprint
