"""Small specs, and ways to run and compare them."""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from lab.cli.main import run
from lab.env.checking.probe import play
from lab.runtime.executors import open_executor
from lab.spec.overrides import with_values
from scripts.kill_and_resume import rows_without_clocks

ROOT = Path(__file__).parents[2]

PPO = {"name": "PPO", "time_horizon": 32, "minibatch_size": 32, "training_epoch": 2}
DQN = {
    "name": "DQN",
    "training_start_step": 50,
    "training_frequency": 16,
    "training_iter": 1,
    "explore_var_spec": {"name": "linear_decay", "start_val": 1.0, "end_val": 0.1, "start_step": 0, "end_step": 1000},
}
SAC = {"name": "SAC", "training_start_step": 50, "training_frequency": 25, "training_iter": 1}


def tiny(values=None, algorithm=PPO):
    """A spec that trains in a fraction of a second, with `values` at their dotted paths."""
    spec = {
        "name": "tiny",
        "agent": {"algorithm": algorithm, "net": {"hid_layers": [8]}},
        "env": {"name": "CartPole-v1", "max_frame": 300},
        "meta": {"seed": 0, "engine": "torch", "log_frequency": 50, "final_eval_episodes": 2},
    }
    return with_values(spec, values or {})


def spec_file(folder, values=None, algorithm=PPO):
    path = folder / "tiny.json"
    path.write_text(json.dumps(tiny(values, algorithm)))
    return path


def table(folder, kind="session_df_train", unit="t0_s0"):
    (path,) = Path(folder).glob(f"info/*_{unit}_{kind}.csv")
    return rows_without_clocks(path)


def policy_bytes(folder, checkpoint="latest", unit="t0_s0"):
    (path,) = Path(folder).glob(f"model/*_{unit}_{checkpoint}.safetensors")
    return path.read_bytes()


def outcome(folder, unit="t0_s0"):
    """All that must come out the same, bit for bit."""
    (result,) = Path(folder).glob(f"info/*_{unit}_result.json")
    result = json.loads(result.read_text())
    return {
        **{kind: table(folder, kind, unit) for kind in ("session_df_train", "session_df_eval", "episodes")},
        **{checkpoint: policy_bytes(folder, checkpoint, unit) for checkpoint in ("best", "latest")},
        **{key: result[key] for key in ("status", "frames", "eval_returns", "best_score")},
    }


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def cli(*words):
    """Run a command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stderr(err):
        status = run([str(word) for word in words], out)
    return Ran(status, out.getvalue(), err.getvalue())


@contextmanager
def started(*words, cwd, script=ROOT / "run_lab.py", **options):
    """Start a command in a process and a group of its own, as a shell would."""
    process = subprocess.Popen(
        [sys.executable, str(script), *map(str, words)],
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        start_new_session=True,
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def finished(*words, cwd, **options):
    with started(*words, cwd=cwd, **options) as process:
        out, err = process.communicate(timeout=300)
    return Ran(process.returncode, out, err)


def wait_for(condition, seconds=200):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def frames_saved(data_dir):
    """The frames of each session's last checkpoint."""
    return [json.loads(path.read_text())["frames"] for path in Path(data_dir).glob("*/info/*_result.json")]


def skip_analysis(monkeypatch):
    """Graphs and random baselines take most of a tiny run's time, and have tests of their own.

    Patches reach only this process, so a lone session is kept in it.
    """
    monkeypatch.setattr("lab.experiment.scheduler.open_executor", lambda *given, apart: open_executor(*given))
    for name in ("session.task.analyse", "modes.training.analyse", "analysing.analyse", "session.task.random_baseline"):
        monkeypatch.setattr(f"lab.experiment.{name}", lambda *_, **__: None)


def probe_in_process(monkeypatch):
    monkeypatch.setattr("lab.experiment.modes.probing.play_apart", lambda env, seconds, quiet: play(env, seconds))
