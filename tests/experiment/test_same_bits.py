"""Same seed, same bits: whatever the evaluation, the checkpoints and the interruptions."""

import itertools
import signal
from pathlib import Path

import numpy as np
import pytest

import lab
from lab.agent.memory.priorities import Priorities
from lab.experiment.experiment import new_experiment
from lab.experiment.request import Request
from lab.experiment.scheduler import Scheduler
from lab.runtime.options import Options
from tests.experiment.support import DQN, PPO, SAC, outcome, policy_bytes, skip_analysis, table, tiny


@pytest.fixture
def train(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    return lambda spec=None, **options: lab.train(spec, **{"data_dir": tmp_path, "workers": 1} | options)


def interrupt_at(frame):
    return lambda row: signal.raise_signal(signal.SIGINT) if row["frame"] == frame else None


def test_seeds_fix_everything_and_differ_between_sessions(train):
    spec = tiny({"meta.max_session": 2}, DQN)
    first, again, other = (train(spec, settings={"meta.seed": seed}) for seed in (0, 0, 1))
    assert outcome(first.folder, "t0_s1") == outcome(again.folder, "t0_s1")
    runs = [(result.folder, unit) for result in (first, other) for unit in ("t0_s0", "t0_s1")]
    assert len({policy_bytes(folder, unit=unit) for folder, unit in runs}) == 4


def test_each_saved_spec_runs_again_with_the_seed_that_was_drawn(train):
    folder = train(tiny({"meta.max_session": 2, "meta.seed": None})).folder
    for name in ("tiny", "tiny_t0"):
        assert outcome(train(folder / f"{name}_spec.json").folder, "t0_s1") == outcome(folder, "t0_s1")
    alone = train(folder / "tiny_t0_s1_spec.json")
    assert len(alone.sessions) == 1
    assert outcome(alone.folder) == outcome(folder, "t0_s1")


@pytest.mark.parametrize("env", ["CartPole-v1", "tests.experiment.envs:GlobalNoise"])
def test_evaluation_checkpoints_and_callbacks_leave_training_alone(train, env):
    plain = train(tiny({"env.name": env})).folder
    busy = {"env.name": env, "meta.rigorous_eval": 2, "meta.eval_frequency": 70, "meta.checkpoint_seconds": 0.01}
    folder = train(tiny(busy), callbacks=[lambda row: np.random.rand() > 1]).folder  # noqa: NPY002
    assert (policy_bytes(folder), table(folder)) == (policy_bytes(plain), table(plain))
    assert [row["frame"] for row in table(folder, "session_df_eval")] == ["70", "140", "210", "280", "300"]


def test_the_best_policy_has_the_highest_periodic_evaluation(train):
    result = train(tiny({"meta.rigorous_eval": 2, "meta.eval_frequency": 70}))
    rows = table(result.folder, "session_df_eval")
    score, frame = max((float(row["total_reward"]), int(row["frame"])) for row in rows)
    assert result.sessions[0].best_score == score
    assert policy_bytes(result.folder, "best") == policy_bytes(train(tiny({"env.max_frame": frame})).folder)


@pytest.mark.parametrize(
    ("algorithm", "values"),
    [
        (PPO, {"env.num_envs": 2, "env.normalize_obs": True, "meta.rigorous_eval": 1, "meta.eval_frequency": 100}),
        (PPO, {"env.name": "tests.experiment.envs:GlobalNoise", "env.kwargs.limit": 1}),
        (DQN, {}),
        (SAC, {"env.name": "Pendulum-v1", "env.max_t": 30}),
    ],
    ids=["PPO", "global generators", "DQN", "SAC"],
)
def test_an_extended_run_equals_one_that_went_straight(train, algorithm, values):
    spec = tiny(values, algorithm)
    half = train(spec, settings=["env.max_frame=130"])
    extended = train(spec, resume=half, settings=["env.max_frame=300"])
    assert extended.folder == half.folder
    assert outcome(extended.folder) == outcome(train(spec).folder)
    assert extended.sessions[0].exact_resume


def stop_and_resume(train, spec, frame):
    with pytest.raises(KeyboardInterrupt):
        train(spec, callbacks=[interrupt_at(frame)])
    return train(spec, resume="latest").folder


@pytest.mark.parametrize(
    ("algorithm", "values", "column", "expected"),
    [
        (DQN, {}, "explore_var", 0.55),
        (PPO, {"agent.algorithm.clip_eps_spec": DQN["explore_var_spec"]}, "clip_eps", 0.55),
        (PPO, {"agent.net.lr_scheduler_spec": {"name": "LinearToZero", "frame": 1000}}, "lr", 0.0005),
    ],
)
def test_schedules_go_on_from_where_they_stood(train, algorithm, values, column, expected):
    spec = tiny(values | {"env.max_frame": 600, "agent.net.optim_spec.lr": 0.001}, algorithm)
    folder = stop_and_resume(train, spec, 450)
    assert [float(row[column]) for row in table(folder) if row["frame"] == "500"] == [pytest.approx(expected)]
    assert outcome(folder) == outcome(train(spec).folder)


def test_the_power_of_importance_weights_goes_on_from_where_it_stood(train, monkeypatch):
    powers, weights = [], Priorities.weights
    monkeypatch.setattr(Priorities, "weights", lambda *given: powers.append(given[-1]) or weights(*given))
    memory = {"name": "PrioritizedReplay", "beta_spec": DQN["explore_var_spec"]}
    spec = tiny({"agent.memory": memory, "agent.algorithm.training_frequency": 50, "env.max_frame": 500}, DQN)
    stop_and_resume(train, spec, 450)
    assert powers[-2:] == pytest.approx([0.595, 0.55])


class Killed(BaseException):
    """Passes every handler, as kill -9 does."""


def test_a_kill_before_any_one_file_appears_changes_nothing(train, tmp_path, monkeypatch):
    spec = tiny({"env.max_frame": 120, "meta.rigorous_eval": 1, "meta.eval_frequency": 50})
    expected = outcome(train(spec).folder)
    replace = Path.replace
    for fatal in itertools.count(3):  # until its spec is written, there is no run
        data_dir, renames = tmp_path / str(fatal), itertools.count(1)

        def rename(path, target, fatal=fatal, renames=renames):
            if next(renames) >= fatal:
                raise Killed
            return replace(path, target)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(Path, "replace", rename)
                train(spec, data_dir=data_dir)
            break
        except Killed:
            assert outcome(train(resume="latest", data_dir=data_dir).folder) == expected, fatal
    assert fatal > 15


def test_a_paused_session_goes_on_bit_for_bit_and_remembers_its_pauses(train, tmp_path):
    spec, options = lab.load_spec(tiny()), Options(tmp_path, workers=1)
    with new_experiment(spec, "train", Request(), options) as experiment, Scheduler([experiment], 1) as scheduler:
        (plan,) = scheduler.plan_trial(experiment.spec, 0)
        results = []
        for pause_at in (70, 210, None, 70):
            scheduler.submit(plan, pause_at)
            results += scheduler.results()
    assert [(each.status, each.frames) for each in results] == [("paused", 70), ("paused", 210), *[("done", 300)] * 2]
    assert results[-1].pauses["70"] == results[0].pauses["70"]
    assert outcome(experiment.prepath.folder) == outcome(train(spec).folder)


def test_an_environment_that_cannot_be_restored_is_reported_for_good(train):
    spec = tiny({"env.name": "tests.toy_envs:Unrepeatable", "env.max_frame": 52})
    assert train(spec).sessions[0].exact_resume
    for budget in (59, 100):
        assert not train(spec, resume="latest", settings={"env.max_frame": budget}).sessions[0].exact_resume


def test_a_resumed_recording_neither_repeats_nor_skips_an_episode(train):
    folder = stop_and_resume(train, tiny({"record": {}}), 150)
    recorded = [episode for episode in lab.experience.load(folder / "episodes") if episode.terminated]
    assert [len(episode.rewards) for episode in recorded] == [int(row["length"]) for row in table(folder, "episodes")]
