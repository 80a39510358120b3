"""Run entries of RL Zoo's files in the lab and in the Zoo itself, and compare their scores and CPU times.

python benchmarks/zoo.py FOLDER             # FOLDER has ppo.yml and the others
python benchmarks/zoo.py FOLDER --report

Each run is added to --out as it ends, and is not repeated. docs/scores.md gives the method.
"""

import argparse
import contextlib
import io
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import lab  # noqa: E402
from lab.util.machine import limit_threads  # noqa: E402

SEEDS, EPISODES = 3, 100
# The algorithm, the environment, and on how many seeds SB3 runs.
ENTRIES = (
    ("a2c", "MountainCarContinuous-v0", 3),
    ("ppo", "CartPole-v1", 3),
    ("ppo", "Pendulum-v1", 3),
    ("a2c", "CartPole-v1", 3),
    ("dqn", "CartPole-v1", 3),
    ("qrdqn", "CartPole-v1", 3),
    ("ppo_lstm", "CartPoleNoVel-v1", 1),
    ("ddpg", "Pendulum-v1", 1),
    ("td3", "Pendulum-v1", 1),
    ("sac", "Pendulum-v1", 1),
    ("tqc", "Pendulum-v1", 1),
    ("crossq", "Pendulum-v1", 1),
)


def run_lab(file: Path, env: str, seed: int, folder: str) -> tuple[float, float]:
    """Return the final policy's mean return, and the CPU seconds until training ended."""
    settings = {"meta.seed": seed, "meta.final_eval_episodes": 0, "env.vector": "in_process"}
    times = [time.process_time()]
    spec = lab.load_spec(file, env, settings=settings)
    result = lab.train(spec, data_dir=folder, workers=1, callbacks=[lambda _: times.append(time.process_time())])
    return lab.evaluate(result, episodes=EPISODES, checkpoint="latest").mean, times[-1] - times[0]


def run_zoo(file: Path, env: str, seed: int, folder: str) -> tuple[float, float]:
    from rl_zoo3.exp_manager import ExperimentManager
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import sync_envs_normalization

    start = time.process_time()
    options = {"seed": seed, "eval_freq": -1, "verbose": 0, "device": "cpu", "config": str(file), "log_interval": -2}
    with contextlib.redirect_stdout(io.StringIO()):
        manager = ExperimentManager(argparse.Namespace(), file.stem, env, folder, **options)
        model, _ = manager.setup_experiment()
        manager.learn(model)
    seconds = time.process_time() - start
    manager.seed += 1000  # or the first episodes would be training's
    evaluation = manager.create_envs(20, eval_env=True, no_log=True)
    sync_envs_normalization(model.env, evaluation)
    return float(evaluate_policy(model, evaluation, EPISODES)[0]), seconds


CONTENDERS: dict[str, Callable[[Path, str, int, str], tuple[float, float]]] = {"lab": run_lab, "sb3": run_zoo}


def runs_of(out: Path, **wanted: object) -> list[dict]:
    runs = map(json.loads, out.read_text().splitlines()) if out.exists() else ()
    return [run for run in runs if wanted.items() <= run.items()]


def line(out: Path, algorithm: str, env: str) -> str:
    both = [runs_of(out, algorithm=algorithm, env=env, contender=name) for name in CONTENDERS]
    scores = [", ".join(f"{run['score']:.0f}" for run in runs) for runs in both]
    ours, theirs = (statistics.median([run["seconds"] for run in runs] or [float("nan")]) for runs in both)
    return f"| `{algorithm}.yml` | {env} | {' | '.join(scores)} | {theirs / ours:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=ROOT / "benchmarks/results/zoo.jsonl")
    parser.add_argument("--report", action="store_true", help="train nothing")
    options = parser.parse_args()
    limit_threads(1)
    print("| File | Entry | The lab's scores | SB3's | Times SB3's speed |\n|---|---|---|---|---|")
    for algorithm, env, their_seeds in ENTRIES:
        turns = [(name, seed) for seed in range(SEEDS) for name in CONTENDERS if name == "lab" or seed < their_seeds]
        for name, seed in turns:
            run = {"algorithm": algorithm, "env": env, "contender": name, "seed": seed}
            if not (options.report or runs_of(options.out, **run)):
                with tempfile.TemporaryDirectory() as scratch:
                    score, seconds = CONTENDERS[name](options.folder / f"{algorithm}.yml", env, seed, scratch)
                with options.out.open("a") as file:
                    print(json.dumps(run | {"score": round(score, 1), "seconds": round(seconds, 1)}), file=file)
        print(line(options.out, algorithm, env), flush=True)


if __name__ == "__main__":
    main()
