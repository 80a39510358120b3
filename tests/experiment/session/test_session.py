"""The runner, on stages whose every number is known."""

import signal

import numpy as np
import pytest

import lab
from lab.runtime.checkpoint import read_state
from lab.runtime.stage import Stage
from tests.experiment.support import outcome, skip_analysis, table, tiny


class Scripted(Stage):
    """Each step is an episode that pays `rewards[step]`, and the policy is the step count."""

    def __init__(self, rewards, name="train", unit="frames", poison_at=None):
        self.rewards, self.name, self.unit, self.poison_at = rewards, name, unit, poison_at
        self.budget, self.steps, self.taken, self.closed = len(rewards), 0, 0, False

    @property
    def position(self):
        return self.steps

    def advance(self, until, deadline):
        self.steps += 1

    def metrics(self):
        return {"opt_step": self.steps} | ({"late": 1.5} if self.steps > 50 else {})

    def take_episodes(self):
        first, self.taken = self.taken, self.steps
        return [{"frame": step + 1, "total_reward": self.rewards[step]} for step in range(first, self.steps)]

    def policy_state(self):
        return {"weight": np.array([np.nan if self.steps == self.poison_at else self.steps], np.float32)}

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = self.taken = state["steps"]

    def close(self):
        self.closed = True


@pytest.fixture
def run(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)

    def train(make_stages, values=None, **options):
        monkeypatch.setattr("lab.experiment.session.stages._build", lambda spec, context: make_stages())
        spec = tiny({"meta.final_eval_episodes": 0, "meta.log_frequency": 20} | (values or {}))
        return lab.train(spec, data_dir=tmp_path, workers=1, **options)

    return train


def saved_at(folder, checkpoint):
    return read_state(folder / f"model/tiny_t0_s0_{checkpoint}.safetensors")["weight"].item()


def test_rows_hold_the_mean_return_since_the_last_and_its_moving_average(run):
    rows = table(run(lambda: [Scripted([1.0] * 20 + [3.0] * 20 + [8.0] * 15)]).folder)
    assert [(row["frame"], row["epi"], row["total_reward"], row["total_reward_ma"]) for row in rows] == [
        ("20", "20", "1.0", "1.0"),
        ("40", "40", "3.0", "2.0"),
        ("55", "55", "8.0", "4.0"),
    ]
    assert [row["late"] for row in rows] == ["", "", "1.5"]


def test_without_periodic_evaluation_the_eval_table_is_the_train_table(run):
    folder = run(lambda: [Scripted([1.0] * 45)]).folder
    assert table(folder, "session_df_eval") == table(folder)


@pytest.mark.parametrize(
    ("rewards", "best_at", "score"),
    [
        ([0.0] * 20 + [5.0] * 20 + [1.0] * 25, 40, 5.0),
        ([1.0] * 60 + [9.0] * 5, 65, 3.0),
        ([1.0] * 65, 65, 1.0),
        ([9.0] * 10 + [0.0] * 10 + [5.0] * 45, 65, 5.0),
    ],
    ids=["a peak", "the final policy competes", "a tie goes to the later", "a lucky start does not count"],
)
def test_the_best_policy_has_the_highest_mean_of_20_episodes(run, rewards, best_at, score):
    result = run(lambda: [Scripted(rewards)])
    assert (saved_at(result.folder, "best"), saved_at(result.folder, "latest")) == (best_at, 65)
    assert result.sessions[0].best_score == score


def test_with_fewer_than_20_episodes_the_final_policy_is_the_best_and_has_a_score(run):
    result = run(lambda: [Scripted([9.0] * 5 + [0.0] * 10)])
    assert (saved_at(result.folder, "best"), result.sessions[0].best_score) == (15, 3.0)


def test_stages_run_in_turn_with_a_table_each_and_resume_in_any(run):
    def stages():
        return [Scripted([1.0] * 3, "vision", "steps"), Scripted([2.0] * 50)]

    straight = run(stages).folder
    assert [row["frame"] for row in table(straight, "session_df_vision")] == ["1", "2", "3"]
    assert [row["frame"] for row in table(straight)] == ["20", "40", "50"]
    for moment in (("vision", 2), ("vision", 3), ("train", 20)):

        def interrupt(row, moment=moment):
            if (row["stage"], row["frame"]) == moment:
                signal.raise_signal(signal.SIGINT)

        with pytest.raises(KeyboardInterrupt) as stop:
            run(stages, callbacks=[interrupt])
        assert stop.value.result.sessions[0].status == "interrupted"
        folder = run(stages, resume=stop.value.result).folder
        assert outcome(folder) == outcome(straight)
        assert table(folder, "session_df_vision") == table(straight, "session_df_vision")


def test_a_policy_with_a_nan_never_replaces_a_good_one(run):
    stage = Scripted([1.0] * 60, poison_at=30)
    result = run(lambda: [stage], {"meta.checkpoint_seconds": 1e-9})
    assert result.sessions[0].error.startswith("the policy has a NaN in weight")
    assert "at frame 30" in result.sessions[0].error
    assert saved_at(result.folder, "latest") == 29
    assert stage.closed


def test_every_callback_sees_each_row_and_one_may_end_the_session(run):
    seen = []
    result = run(lambda: [Scripted([1.0] * 100)], callbacks=[lambda row: row["frame"] == 40, seen.append])
    assert [(row["trial"], row["session"], row["frame"]) for row in seen] == [(0, 0, 20), (0, 0, 40)]
    assert (result.sessions[0].status, result.sessions[0].frames) == ("done", 40)


def test_a_callback_that_raises_fails_its_session(run):
    result = run(lambda: [Scripted([1.0] * 100)], callbacks=[lambda row: row["nonsense"]])
    assert result.sessions[0].error == "a callback raised KeyError: 'nonsense' (at frame 20)"


def test_each_stage_has_its_own_tensorboard_tags(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder = run(lambda: [Scripted([0.0] * 3, "vision"), Scripted([1.0] * 40)], {"meta.tensorboard": True}).folder
    events = EventAccumulator(str(folder / "log/tiny_t0_s0")).Reload()
    assert [event.step for event in events.Scalars("vision/opt_step")] == [1, 2, 3]
    assert [event.step for event in events.Scalars("train/opt_step")] == [20, 40]
