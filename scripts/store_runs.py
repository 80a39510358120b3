"""Write tiny runs as a release leaves them, with that release's own answers about them, for tests/test_stored_runs.py.

    cd ELSEWHERE && PYTHONPATH=RELEASE python CHECKOUT/scripts/store_runs.py CHECKOUT/tests/stored/runs_vN [RUN...]

RUN.zip is a run's folder without its graphs and logs, and RUN.json the answers. Those already there are left alone.
"""

import argparse
import csv
import json
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir, nullcontext, suppress
from pathlib import Path
from typing import Any
from unittest.mock import DEFAULT, patch

import numpy as np

import lab

LOTTERY = "tests.stored.worlds:Lottery"
FRAMES, STEPS = 76, 6  # in the middle of a rollout and of an episode
FURTHER = {"env.max_frame": 140}
CLOCKS = ("fps", "wall_t")
ANALYSES = ("analyse_session", "analyse_trial", "analyse_experiment")
REMADE = ("graph", "log", "report.html", "*_metrics*", "*_data_dict.json", "*_resume_previous.safetensors", ".*")

Values = dict[str, Any]


def run(algorithm: str, settings: Values, env: Values, values: Values) -> Values:
    """Return the `--set` values that make up a spec. Smooth networks keep a difference in the last bits small."""
    return {
        "agent.algorithm": {"name": algorithm, **settings},
        "agent.net.hid_layers_activation": "Tanh",
        "agent.net.optim_spec.lr": 0.02,
        **({} if "agent.net.type" in values else {"agent.net.hid_layers": [4]}),
        "env": {"name": LOTTERY, "kwargs": env, "max_frame": FRAMES},
        "meta": {"seed": 0, "engine": "torch", "log_frequency": 20, "final_eval_episodes": 1},
        **values,
    }


def replaying(algorithm: str, env: Values, values: Values) -> Values:
    settings = {"training_start_step": 20, "training_frequency": 6, "training_iter": 2}
    memory = {"agent.memory.max_size": 400, "agent.memory.batch_size": 16}
    return run(algorithm, settings, env, memory | values)


def offline(algorithm: str, data: str, values: Values) -> Values:
    dataset = {"dataset": {"path": f"datasets/{data}", "max_step": STEPS}, "meta.log_frequency": 2}
    return run(algorithm, {}, BOX if data != "choice" else {}, dataset | {"agent.memory.batch_size": 16} | values)


def world_model() -> Values:
    return {
        "agent": {
            "algorithm": {"name": "WorldModel"},
            "rollouts": {"episodes": 4},
            "vision": {"latent_size": 2, "channels": [2], "steps": 6, "batch_size": 4, "lr": 0.02},
            "memory": {"hidden_size": 3, "mixtures": 2, "seq_len": 4, "steps": 6, "batch_size": 4, "lr": 0.02},
            "controller": {"population": 4, "episodes": 2},
        },
        "env": {"name": LOTTERY, "kwargs": {"sees": "picture", "does": "box"}, "max_frame": 72},
        "meta": {"seed": 0, "log_frequency": 20, "final_eval_episodes": 1},
    }


BOX = {"does": "box"}
PPO = {"time_horizon": 16, "minibatch_size": 8, "training_epoch": 2}
A2C = {"training_frequency": 8}
SCALED = {"env.num_envs": 2, "env.normalize_obs": True, "env.normalize_reward": True}
WRAPPED = {"agent.memory.max_size": 48}
CONV = {"agent.net.type": "ConvNet", "agent.net.conv_hid_layers": [[2, 4, 4, 0, 1]], "agent.net.fc_hid_layers": [4]}
WINDOW = {"agent.net.type": "RecurrentNet", "agent.net.fc_hid_layers": [3], "agent.net.rnn_hidden_size": 3}
SIL = {"agent.memory.max_size": 400, "agent.memory.batch_size": 16}
FUSED = {"meta.engine": "fused", "env.name": "CartPole-v1"}

RUNS = {
    "random": run("Random", {}, {}, {}),
    "reinforce": run("Reinforce", {}, {"does": "switches"}, {}),
    "sarsa": run("SARSA", A2C, {"masked": True}, {"env.name": "tests.stored.worlds:SavingLottery"}),
    "a2c": run("A2C", A2C, {"does": "choices"}, {"agent.net.shared": True, "meta.rigorous_eval": 1}),
    "ppo": run("PPO", PPO | {"normalize_v_targets": True, "normalize_advantages": "percentile"}, BOX, SCALED),
    "ppo_recurrent": run("PPO", PPO, BOX, WINDOW),
    "ppo_nested": run("PPO", PPO, {"sees": "nested"}, CONV),
    "ppo_fused": run("PPO", PPO, {}, FUSED),
    "sil": run("SIL", A2C, {}, SIL),
    "ppo_sil": run("PPOSIL", PPO, BOX, SIL),
    "vanilla_dqn": replaying("VanillaDQN", {"masked": True}, {"agent.net.optim_spec.name": "Lookahead"}),
    "dqn_pictures": replaying("DQN", {"sees": "picture"}, CONV | WRAPPED | {"env.frame_op_len": 2}),
    "dqn_stacked": replaying(
        "DQN", {}, WRAPPED | SCALED | {"env.frame_op_len": 4, "agent.algorithm.num_step_returns": 3}
    ),
    "double_dqn_prioritised": replaying(
        "DoubleDQN", {}, WRAPPED | {"agent.memory.name": "PrioritizedReplay", "agent.net.update_frequency": 30}
    ),
    "dqn_fused": replaying("DQN", {}, FUSED),
    "sac": replaying("SAC", BOX, {}),
    "sac_nested": replaying("SAC", {"sees": "nested"}, CONV | {"env.max_frame": 40}),
    "crossq": replaying("CrossQ", BOX, {"agent.critic_net.hid_layers": [4]}),
    "td3_recurrent": replaying("TD3", BOX, WINDOW),
    "ddpg": replaying("DDPG", BOX | {"sees": "tuple"}, {}),
    "bc": offline("BC", "choice", {}),
    "cql": offline("CQL", "box", {}),
    "iql": offline("IQL", "box", {"env.normalize_reward": True}),
    "td3_bc": offline("TD3BC", "box.hdf5", {"env": None}),
    "hogwild": run("A2C", A2C, {}, {"env.name": "CartPole-v1", "meta.distributed": "shared", "meta.max_session": 2}),
}
# Each world model is interrupted in a stage, at a position.
STOPS = {"rollouts": 2, "vision": 3, "latents": 1, "memory": 3, "train": 40}
RUNS |= {f"world_model_in_{stage}": world_model() for stage in STOPS}
RUNS["world_model_in_train"]["agent.controller.whiten"] = False  # eigenvectors' signs may differ between CPUs


def actions(folder: Path, env: Values, checkpoint: str) -> list[Any]:
    """Return what a run's policy does in three episodes."""
    policy, taken = lab.load_policy(folder, checkpoint, trust=True), []
    with lab.make_env(env) as world:
        for seed in range(3):
            policy.reset()
            (observation, info), ends = world.reset(seed=seed), [False]
            while not any(ends):
                action = policy.act(observation, info.get("action_mask"))
                taken.append(np.asarray(action).tolist())
                if action not in world.action_space:  # learnt without bounds. A lottery shows the same for any other
                    action = world.action_space.sample()
                observation, _, *ends, info = world.step(action)
    return taken


def tables(folder: Path) -> dict[str, dict[str, list[float | None]]]:
    """Return the columns of each of a session's tables, less the clocks."""
    found = {}
    for path in sorted(folder.glob("info/*_t0_s0_*.csv")):
        rows = list(csv.DictReader(path.read_text().splitlines()))
        columns = [key for key in (rows[0] if rows else ()) if key not in CLOCKS]
        found[path.stem.partition("_s0_")[2]] = {key: [_number(row[key]) for row in rows] for key in columns}
    return found


def _number(cell: str) -> float | None:
    return None if cell in ("", "nan") else float(f"{float({'True': 1, 'False': 0}.get(cell, cell)):.7g}")


def store(name: str, out: Path) -> None:
    stage = name.partition("world_model_in_")[2]
    spec = lab.load_spec({"name": "run"}, settings=RUNS[name])
    # Rollouts are encoded a file at a time, so only with several files can that stage be stopped halfway.
    small_files = patch("lab.world_model.stages.rollouts.FILE_BYTES", 2500) if stage == "latents" else nullcontext()
    with small_files, suppress(KeyboardInterrupt):
        lab.train(spec, data_dir=name, workers=1, callbacks=[_interrupt_in(stage)] if stage else [])
    (written,) = Path(name).iterdir()
    folder = Path(shutil.copytree(written, f"{name}_kept", ignore=shutil.ignore_patterns(*REMADE)))
    for path in folder.glob("*_spec.json"):
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))

    answers: Values = {"env": RUNS[name]["env"] or {"name": LOTTERY, "kwargs": BOX}, "further": {}}
    if spec.env and not stage:
        answers["env"] = spec.to_dict()["env"]
        answers["returns"] = lab.evaluate(folder, episodes=2, trust=True).returns
    if list(folder.glob("model/*_best.safetensors")):
        answers["actions"] = {each: actions(folder, answers["env"], each) for each in ("best", "latest")}
    if not stage:
        answers["further"] = ({"dataset.max_step": 2 * STEPS} if spec.dataset else FURTHER) | {"meta.engine": "torch"}
    (session,) = lab.train(resume=written, settings=answers["further"], workers=1, trust=True).sessions
    assert session.status == "done", session
    answers["tables"] = tables(written)
    shutil.make_archive(str(out / name), "zip", folder)
    (out / f"{name}.json").write_text(json.dumps(answers, separators=(",", ":")) + "\n")


def _interrupt_in(stage: str) -> Callable[[Values], None]:
    def callback(row: Values) -> None:
        if row["stage"] == stage and row["frame"] >= STOPS[stage]:
            signal.raise_signal(signal.SIGINT)

    return callback


def store_datasets(folder: Path) -> None:
    for does in ("choice", "box"):
        spec = lab.load_spec({"name": "run"}, settings=run("Random", {}, {"does": does}, {}))
        lab.record("random", spec=spec, episodes=6, out=folder / does)
    lab.experience.save(lab.experience.load(folder / "box"), folder / "box.hdf5", "d4rl")  # it has no bounds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*", default=RUNS, metavar="RUN")
    arguments = parser.parse_args()
    out = arguments.out.resolve()
    sys.path.append(str(Path(__file__).parents[1]))  # last, so that `lab` stays the release's
    if not (out / "datasets").exists():
        store_datasets(out / "datasets")
    no_graphs = patch.multiple("lab.analysis.outputs", **dict.fromkeys(ANALYSES, DEFAULT))
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), no_graphs:
        shutil.copytree(out / "datasets", "datasets")
        for name in arguments.names:
            if not (out / f"{name}.json").exists():
                print(name, flush=True)
                store(name, out)


if __name__ == "__main__":
    main()
