import json
import logging
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
import pytest
import threadpoolctl
import torch

import lab
from lab.experiment.modes.checking import with_possible_workers
from lab.runtime.options import Options
from lab.runtime.signals import handling
from lab.util.machine import preserved_threads
from tests.experiment.support import contents, finished, outcome, skip_analysis, spec_file, tiny
from tests.toy_envs import Counter


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.chdir(tmp_path)


def test_a_two_line_spec_is_whole_and_its_resolved_form_loads_to_the_same():
    short = {"agent": {"algorithm": {"name": "PPO"}}, "env": {"name": "CartPole-v1", "max_frame": 1e5}}
    spec = lab.check(short, settings=["meta.engine=torch"])
    assert (spec.meta.max_session, spec.meta.log_frequency, spec.meta.final_eval_episodes) == (1, 1000, 10)
    assert lab.load_spec(json.loads(json.dumps(spec.to_dict()))).to_dict() == spec.to_dict()


def test_all_faults_of_a_spec_come_at_once():
    with pytest.raises(lab.InputError) as refusal:
        lab.load_spec(tiny({"env.max_frame": None, "meta.max_sesion": 2, "agent.algorithm.gamma": 2}))
    for part in ("env.max_frame", "did you mean 'max_session'", "agent.algorithm.gamma"):
        assert part in str(refusal.value)


def test_a_spec_may_come_in_any_of_its_forms(tmp_path):
    loaded = lab.load_spec("demo")
    assert lab.load_spec(loaded, settings={"env.max_frame": 7}).budget == 7
    file = spec_file(tmp_path)
    for spec in ("demo", loaded, {"extends": "demo"}, file, file.name, {"name": "CartPole-v1"}, "CartPole-v1"):
        assert lab.make_env(spec).unwrapped.spec.id == "CartPole-v1"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lab.train(tiny(), resume=True), "a run is a result, a path or"),
        (lambda: lab.load_policy(None), "a run is a result, a path or"),
        (lambda: lab.train(tiny(), progress=True), "progress should be a function"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(tmp_path, call, message):
    with pytest.raises(lab.InputError, match=message):
        call()
    assert not list(tmp_path.iterdir())


def test_a_loaded_policy_plays_as_it_was_evaluated():
    spec = tiny({"env.normalize_obs": True, "env.name": "tests.toy_envs:BoxBandit"})
    result = lab.train(spec)
    policy, env = lab.load_policy(result.folder, "latest"), lab.make_env(spec)
    returns = set()
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        returns.add(round(env.step(policy.act(observation))[1], 5))
    assert {round(each, 5) for each in result.sessions[0].eval_returns} <= returns
    assert len(returns) == 2


def test_evaluating_twice_gives_the_same_and_changes_no_training_file():
    result = lab.train(tiny({"meta.max_session": 2, "env.normalize_obs": True}), workers=1)
    before = contents(result.folder)
    first = lab.evaluate(result, episodes=3)
    assert first == lab.evaluate(result, episodes=3)
    assert [len(first.returns), len(first.sessions)] == [6, 2]
    assert first.mean == pytest.approx(np.mean(first.lengths))
    assert first.returns != lab.evaluate(result, episodes=3, settings={"meta.seed": 5}).returns
    assert before.items() <= contents(result.folder).items()


def test_a_folder_means_its_best_session(tmp_path):
    result = lab.train(tiny({"meta.max_session": 3, "env.name": "tests.toy_envs:BoxBandit"}), workers=1)
    best = max(result.sessions, key=lambda session: session.eval_mean).session
    file = shutil.copy(result.folder / f"model/tiny_t0_s{best}_best.safetensors", tmp_path / "alone.safetensors")
    observation = np.array([1, 0], np.float32)
    assert np.array_equal(lab.load_policy(result).act(observation), lab.load_policy(file).act(observation))


def test_a_class_stands_for_an_import_path_in_this_process():
    class Local(Counter):
        pass

    spec = tiny({"env.name": Local, "meta.max_session": 2, "env.max_frame": 30})
    result = lab.train(spec)
    assert [session.eval_mean for session in result.sessions] == [3, 3]
    assert lab.evaluate(result, trust=True).mean == 3
    with pytest.raises(lab.InputError, match="defined only in this process"):
        lab.train(spec, workers=2)


def workers_for(env):
    return with_possible_workers(lab.load_spec(tiny({"env.name": env})), Options()).workers


@pytest.mark.parametrize("entry_point", ["tests.toy_envs:Counter", "gymnasium.envs.classic_control:CartPoleEnv"])
def test_an_id_that_only_this_process_has_registered_keeps_the_sessions_here(monkeypatch, entry_point):
    monkeypatch.setitem(gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", entry_point))
    assert [workers_for(name) for name in ("Mine-v0", "CartPole-v1", "ALE/Pong-v5")] == [1, None, None]


def test_a_module_that_is_not_on_the_path_keeps_the_sessions_here(monkeypatch):
    monkeypatch.setitem(sys.modules, "made_here", types.ModuleType("made_here"))
    assert [workers_for(name) for name in ("made_here:Counter", "tests.toy_envs:Counter")] == [1, None]


def test_a_process_that_may_have_no_children_keeps_the_sessions_here(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert workers_for("CartPole-v1") == 1


def test_a_value_that_cannot_be_saved_is_refused_before_a_folder_is_made(tmp_path):
    with pytest.raises(lab.InputError, match="only plain values"):
        lab.train(tiny({"env.name": "tests.toy_envs:Counter", "env.kwargs.terminate": object()}))
    assert not list(tmp_path.iterdir())


def test_a_warm_start_is_pinned_to_a_file_and_survives_a_resume_from_the_start():
    first = lab.train(tiny())
    spec = tiny({"agent.warm_start": "latest", "meta.seed": 1, "env.max_frame": 10})  # too few frames for an update
    result = lab.train(spec, callbacks=[lambda row: 1 / 0])
    weights = lab.load_policy(first).network.head.weight
    shutil.rmtree(first.folder)
    assert result.failed and not lab.train(spec, resume=result).failed
    saved = json.loads((result.folder / "tiny_spec.json").read_text())
    assert saved["agent"]["warm_start"] == str(first.folder / "model/tiny_t0_s0_best.safetensors")
    assert torch.equal(lab.load_policy(result).network.head.weight, weights)


def test_a_distributed_trial_is_one_session_whose_spec_keeps_its_workers():
    result = lab.train(tiny({"meta.distributed": "shared", "meta.max_session": 2}))
    assert [(session.status, session.frames >= 300) for session in result.sessions] == [("done", True)]
    assert json.loads((result.folder / "tiny_t0_s0_spec.json").read_text())["meta"]["max_session"] == 2


def test_the_log_file_has_more_than_the_callers_own_logging_asked_for(caplog):
    folder = lab.train(tiny({"env.max_frame": 10})).folder
    assert "saved at 10" in (folder / "log/tiny_t0_s0.log").read_text()
    assert not caplog.records


def state_of_this_process():
    return {
        "random": [random.getstate(), torch.get_rng_state().tolist(), np.random.get_state()],  # noqa: NPY002
        "threads": [torch.get_num_threads(), cv2.getNumThreads(), threadpoolctl.threadpool_info()],
        "variables": dict(os.environ),
        "signals": {number: signal.getsignal(number) for number in signal.Signals},
        "logging": [(each.level, each.propagate, each.handlers[:]) for each in map(logging.getLogger, ("", "lab"))],
    }


def test_the_callers_process_is_left_as_it_was(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setenv("MKL_NUM_THREADS", "7")
    with handling([signal.SIGUSR2], signal.SIG_DFL):  # another test may have left an environment open
        monkeypatch.setattr("lab.env.watchdog._using_the_signal", set())
        before = state_of_this_process()
        lab.evaluate(lab.train(tiny({"meta.threads": torch.get_num_threads() + 1, "env.max_frame": 40})), episodes=1)
        np.testing.assert_equal(state_of_this_process(), before)


@pytest.mark.parametrize(("play", "out"), [(lab.evaluate, None), (lab.enjoy, "a.mp4"), (lab.record, "a.data")])
def test_a_saved_policy_plays_on_one_thread_and_the_caller_gets_its_own_back(play, out):
    result = lab.train(tiny({"env.name": "tests.experiment.envs:PaysThreads", "env.max_frame": 10}))
    with preserved_threads():
        torch.set_num_threads(3)
        played = play(result, episodes=1, trust=True, **({"out": out} if out else {}))
        assert played.returns == played.lengths
        assert torch.get_num_threads() == 3


@pytest.mark.parametrize("workers", [1, 2])
def test_training_works_from_another_thread(workers):
    with ThreadPoolExecutor() as threads:
        result = threads.submit(lab.train, tiny({"env.max_frame": 40}), workers=workers).result()
    assert [session.status for session in result.sessions] == ["done"]


def test_rendering_shows_training_and_does_not_change_it(monkeypatch):
    import pygame

    monkeypatch.setenv("DISPLAY", ":99")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    flips = []
    monkeypatch.setattr(pygame.display, "flip", lambda: flips.append(1))
    spec = tiny({"env.max_frame": 40})
    assert outcome(lab.train(spec, render=True).folder) == outcome(lab.train(spec).folder)
    assert 40 <= len(flips) < 80


def test_the_commit_and_the_uncommitted_changes_are_saved(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        return subprocess.run(["git", *identity, *words], check=True, capture_output=True, text=True).stdout.strip()

    (tmp_path / "mine.py").write_text("rate = 1\n")
    for words in (["init"], ["add", "mine.py"], ["commit", "-m", "First"]):
        git(*words)
    (tmp_path / "mine.py").write_text("rate = 2\n")
    result = lab.train(tiny({"env.max_frame": 10}))
    saved = json.loads((result.folder / "tiny_t0_s0_spec.json").read_text())["provenance"]
    assert (saved["git_commit"], saved["session_seed"]) == (git("rev-parse", "HEAD"), result.sessions[0].seed)
    assert saved["versions"]["numpy"] == np.__version__
    assert "+rate = 2" in (result.folder / "info/code.diff").read_text()


def test_rows_reach_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder = lab.train(tiny({"meta.tensorboard": True, "env.max_frame": 100})).folder
    (file,) = folder.rglob("*tfevents*")
    events = EventAccumulator(str(file)).Reload()
    tag = next(tag for tag in events.Tags()["scalars"] if tag.endswith("opt_step"))
    assert [event.step for event in events.Scalars(tag)] == [50, 100]


def test_importing_the_lab_its_datasets_and_its_help_needs_no_torch(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import contextlib, sys, lab\n"
        "from lab.cli.main import run\n"
        "lab.experience.load\n"
        "for words in (['--help'], ['dataset', '--help'], ['dataset', 'info', 'nothing']):\n"
        "    with contextlib.suppress(SystemExit):\n"
        "        run(words)\n"
        "sys.exit('torch' in sys.modules)\n"
    )
    ran = finished(cwd=tmp_path, script=script)
    assert ran.status == 0 and "train@RUN" in ran.out


def test_a_policy_file_on_its_own_may_be_named_from_home(tmp_path, monkeypatch):
    stored = min((Path(__file__).parents[1] / "stored/results_v1/model").glob("*_best.safetensors"))
    (tmp_path / "policy.safetensors").write_bytes(stored.read_bytes())
    monkeypatch.setenv("HOME", str(tmp_path))
    assert callable(lab.load_policy("~/policy.safetensors").act)


@pytest.mark.parametrize(("write", "name"), [(lab.export, "policy.onnx"), (lab.enjoy, "play.mp4")])
def test_an_output_may_be_named_from_home(write, name, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write(Path(__file__).parents[1] / "stored/results_v1", out=f"~/{name}")
    assert (tmp_path / name).stat().st_size
