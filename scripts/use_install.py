"""Use each part of the lab once, in a temporary folder, to see that it works with the packages that are installed.

python scripts/use_install.py                  # every check; it needs all the extras, and onnxruntime
python scripts/use_install.py resuming atari   # only these
"""

import json
import os
import platform
import sys
import tempfile
import traceback
from collections.abc import Callable
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path

import numpy as np

import lab
from lab.experiment.modes.training import Result

PPO = {"algorithm": {"name": "PPO", "time_horizon": 32}, "net": {"hid_layers": [16]}}
SAC = {"algorithm": {"name": "SAC", "training_start_step": 100}, "net": {"hid_layers": [16]}}
CARTPOLE = {"name": "CartPole-v1", "max_frame": 256, "num_envs": 2}
OBSERVATIONS = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def spec(agent: dict, env: dict, meta: dict | None = None, **blocks: dict) -> dict:
    return {"agent": agent, "env": env, "meta": {"seed": 0, "final_eval_episodes": 1, **(meta or {})}, **blocks}


def done(result: Result) -> Result:
    assert all(session.status == "done" for session in result.sessions), [each.error for each in result.sessions]
    assert (result.folder / "report.html").is_file() and any(result.folder.glob("graph/*.png"))
    return result


def train(*parts: dict, **blocks: dict) -> Result:
    return done(lab.train(spec(*parts, **blocks), workers=1))


def resuming() -> None:
    for agent, name in ((PPO, "CartPole-v1"), (SAC, "Pendulum-v1")):
        whole, part = (train(agent, {"name": name, "max_frame": frames}) for frames in (300, 150))
        (extended,) = done(lab.train(resume=part, settings={"env.max_frame": 300}, workers=1)).sessions
        assert (extended.engine, extended.exact_resume) == ("fused", True), extended
        assert extended.eval_returns == whole.sessions[0].eval_returns


def search() -> None:
    space = {"agent.net.optim_spec.lr__loguniform": [1e-4, 1e-2]}
    first = lab.search(spec(PPO, CARTPOLE, {"max_trial": 2}, search=space), workers=1)
    longer = done(lab.search(resume=first, settings={"meta.max_trial": 3}, workers=1))
    assert {session.trial for session in longer.sessions} == {0, 1, 2}


def export() -> None:
    import onnxruntime

    result = train(PPO, CARTPOLE | {"normalize_obs": True})
    (actions,) = onnxruntime.InferenceSession(lab.export(result)).run(["action"], {"observation": OBSERVATIONS})
    assert actions.tolist() == list(map(lab.load_policy(result).act, OBSERVATIONS))


def recording() -> None:
    result = train(PPO, CARTPOLE, record={"folder": "episodes"})
    assert sum(map(len, lab.experience.load(result.folder / "episodes"))) == CARTPOLE["max_frame"]
    recorded = lab.record(result, episodes=3, out="played")
    for to in ("minari", "tfagents", "tfrecord", "d4rl", "runs", "hdf5"):
        lab.experience.save(lab.experience.load("played"), f"memory://{to}", to)
        assert [episode.total_reward for episode in lab.experience.load(f"memory://{to}")] == recorded.returns
    train({"algorithm": {"name": "CQL"}}, {"name": "CartPole-v1"}, dataset={"path": "played", "max_step": 10})


def atari() -> None:
    agent = {"algorithm": {"name": "PPO", "time_horizon": 16, "training_epoch": 1}, "net": {"type": "ConvNet"}}
    result = train(agent, {"name": "ALE/Pong-v5", "max_frame": 32}, {"final_eval_episodes": 0})
    lab.record("random", spec=spec(agent, {"name": "ALE/Breakout-v5", "max_frame": 1}), episodes=1, out="game")
    assert lab.experience.load("game")[0].terminated
    assert lab.evaluate(result, episodes=1).mean <= -15  # an untrained player loses, to 21


def simulators() -> None:
    for name in ("Hopper-v5", "LunarLander-v3"):
        train(PPO, {"name": name, "max_frame": 64})


def world_model() -> None:
    agent = {
        "algorithm": {"name": "WorldModel"},
        "rollouts": {"episodes": 2},
        "vision": {"channels": [], "hid_layers": [8], "latent_size": 2, "steps": 2},
        "memory": {"hidden_size": 4, "seq_len": 4, "steps": 2},
        "controller": {"population": 4, "episodes": 1, "max_t": 5},
    }
    train(agent, {"name": "CartPole-v1", "max_frame": 40, "from_pixels": True, "image_downsize": [8, 8]})


def tensorboard() -> None:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (events,) = train(PPO, CARTPOLE, {"tensorboard": True}).folder.rglob("*.tfevents.*")
    assert EventAccumulator(str(events)).Reload().Tags()["scalars"]


def trackers() -> None:
    chosen = [{"wandb": {"mode": "offline"}}, {"mlflow": {"tracking_uri": "sqlite:///mlflow.db"}}]
    records = list(train(PPO, CARTPOLE, {"trackers": chosen}).folder.glob("info/*_tracker_*.json"))
    assert [json.loads(path.read_text())["ending"] for path in records] == [["done", 256]] * 2


def arrow() -> None:
    from gymnasium.spaces import Discrete
    from pyarrow import feather, parquet, table

    from lab.experience.spaces import space_to_json

    flags, space = [True, False], json.dumps(space_to_json(Discrete(3)))
    steps = {
        "observations": [1, 2],
        "actions": [1, 0],
        "rewards": [5.0, 0],
        "terminations": flags,
        "truncations": flags,
    }
    for suffix, write in {"arrow": feather.write_feather, "parquet": parquet.write_table}.items():
        Path(suffix, "0").mkdir(parents=True)
        Path(suffix, "metadata.json").write_text(json.dumps({"observation_space": space, "action_space": space}))
        write(table(steps), f"{suffix}/0/part-0.{suffix}")
        assert [episode.total_reward for episode in lab.experience.load(suffix)] == [5]


def ray() -> None:
    train(PPO, CARTPOLE, {"executor": "ray", "engine": "torch"})


CHECKS = {
    check.__name__: check
    for check in (
        resuming,
        search,
        export,
        recording,
        atari,
        simulators,
        world_model,
        tensorboard,
        trackers,
        arrow,
        ray,
    )
}


def passes(check: Callable[[], None]) -> bool:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        try:
            check()
        except Exception:
            traceback.print_exc()
            print(f"{check.__name__}: FAILED", flush=True)
            return False
    print(f"{check.__name__}: passed", flush=True)
    return True


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    print(f"Python {platform.python_version()}, torch {version('torch')}, the lab in {Path(lab.__file__).parent}")
    chosen = [CHECKS[name] for name in sys.argv[1:] or CHECKS]
    sys.exit(sum(not passes(check) for check in chosen))
