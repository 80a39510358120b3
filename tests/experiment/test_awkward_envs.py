"""Environments that raise, hold a device or never end."""

import fcntl
import signal
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lab
from lab.agent.algorithms.ppo import PPO
from tests.experiment.support import DQN, cli, outcome, skip_analysis, spec_file, table, tiny
from tests.toy_envs import Counter

HERE = "tests.experiment.test_awkward_envs"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.chdir(tmp_path)


class Raises(Counter):
    def step(self, action):
        return [1, 2][self.t + 5]


class Asserts(Counter):
    def __init__(self):
        raise AssertionError


class Unbuildable(PPO):
    def __init__(self, setup):
        {}["gain"]


def shows_only(text, line):
    """The user's frame, and none of the lab's."""
    return f'File "{__file__}", line' in text and line in text and text.count('File "') == 1


def test_a_failed_session_shows_the_users_frames_and_logs_them_all(tmp_path):
    ran = cli(spec_file(tmp_path, {"env.name": f"{HERE}:Raises"}), "train", "--json")
    assert ran.status == 1 and shows_only(ran.err, "[1, 2][self.t + 5]")
    log = Path(ran.json["folder"], "log/tiny_t0_s0.log").read_text()
    assert "Traceback" in log and "runner.py" in log and "[1, 2][self.t + 5]" in log
    assert shows_only(cli("eval", "--trust").err, "[1, 2][self.t + 5]")


@pytest.mark.parametrize(
    ("mode", "values", "line"),
    [
        ("check", {"env.name": f"{HERE}:Asserts"}, "raise AssertionError"),
        ("train", {"env.name": f"{HERE}:Asserts"}, "raise AssertionError"),
        ("check", {"agent.algorithm.name": f"{HERE}:Unbuildable"}, '{}["gain"]'),
    ],
)
def test_a_constructor_that_fails_is_shown_by_file_and_line(tmp_path, mode, values, line):
    ran = cli(spec_file(tmp_path, values), mode)
    assert ran.status == 2 and shows_only(ran.err, line) and "Traceback" not in ran.err


class Shareable(Counter):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.np_random.random() + action, *rest


class OneRig(Shareable):
    def __init__(self):
        super().__init__()
        self.device = Path("rig.lock").open("w")  # noqa: SIM115
        try:
            fcntl.flock(self.device, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.close()
            raise

    def close(self):
        self.device.close()


class ConnectsOnReset(Shareable):
    rig = None

    def reset(self, **options):
        self.rig = self.rig or OneRig()
        return super().reset(**options)

    def close(self):
        if self.rig:
            self.rig.close()


@pytest.mark.parametrize(("kind", "periodic"), [(OneRig, 0), (OneRig, 2), (ConnectsOnReset, 2)])
def test_an_environment_that_cannot_be_open_twice_gives_the_same_run(kind, periodic):
    values = {"meta.rigorous_eval": periodic, "meta.eval_frequency": 67, "env.max_frame": 150}
    shareable, rig = (lab.train(tiny(values | {"env.name": env}, DQN), workers=1) for env in (Shareable, kind))
    assert outcome(rig.folder) == outcome(shareable.folder)
    assert lab.evaluate(rig, trust=True).returns == lab.evaluate(shareable, trust=True).returns
    assert len(lab.record(rig, trust=True, episodes=2).returns) == 2


def test_such_an_environment_can_be_interrupted_in_an_evaluation_and_paused_by_a_search():
    values = {"env.name": OneRig, "meta.rigorous_eval": 1, "meta.eval_frequency": 50, "env.max_frame": 120}
    with pytest.raises(KeyboardInterrupt) as stop:
        lab.train(
            tiny(values), workers=1, callbacks=[lambda row: row["frame"] == 100 and signal.raise_signal(signal.SIGINT)]
        )
    resumed = lab.train(resume=stop.value.result, workers=1, trust=True)
    assert outcome(resumed.folder) == outcome(lab.train(tiny(values), workers=1).folder)
    search = {"search": {"agent.algorithm.gamma__grid_search": [0.8, 0.9]}, "meta.search_scheduler.grace_period": 60}
    assert {each.status for each in lab.search(tiny(values | search), workers=1).sessions} == {"done", "pruned"}


def test_an_endless_environment_is_remarked_on_in_training_and_its_evaluation_shows_progress(caplog, monkeypatch):
    monkeypatch.setattr("lab.env.evaluation.episodes.PROGRESS_SECONDS", 0)
    monkeypatch.setattr("lab.experiment.session.evaluating.LONG_EPISODE", 100)
    monkeypatch.setattr("lab.experiment.modes.playback.LINE_SECONDS", 0)
    seen, env = [], {"name": Counter, "kwargs": {"limit": None}, "eval_max_t": 5, "max_frame": 200}
    lab.train(tiny({"env": env}), workers=1, progress=seen.append)
    assert caplog.text.count("no episode has ended in") == 1 and "in 100 frames" in caplog.text
    assert {(each.position, each.budget) for each in seen if each.stage == "evaluation"} == {(0, 2), (1, 2), (2, 2)}
    assert "1/2 episodes in" in cli("eval", "--trust", "--episodes", 2).err


def test_tensorboard_has_the_evaluations_and_no_stale_step_after_a_resume():
    values = {"meta.tensorboard": True, "meta.rigorous_eval": 1, "meta.eval_frequency": 100, "env.max_frame": 130}
    first = lab.train(tiny(values), workers=1)
    lab.train(
        resume=first, settings=["env.max_frame=300"], workers=1, callbacks=[lambda row: 1 / (row["frame"] - 250) > 1]
    )
    assert not lab.train(resume=first, workers=1).failed
    events = EventAccumulator(str(first.folder / "log/tiny_t0_s0")).Reload()
    assert [event.step for event in events.Scalars("train/opt_step")] == [50, 100, 150, 200, 250, 300]
    scores = [(int(row["frame"]), float(row["total_reward"])) for row in table(first.folder, "session_df_eval")]
    assert [(event.step, event.value) for event in events.Scalars("eval/total_reward")] == scores and len(scores) == 3
