"""Train the shipped world models, and score them against their baselines on fresh episodes.

    python benchmarks/world_model.py [cartpole] [car_racing] [--out DIR] [--seeds N ...] [--workers N]

A run that is already under DIR is resumed, or only scored if it is finished. A missed target gives exit status 1.
"""

import argparse
import itertools
import json
import sys
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

import lab  # noqa: E402
from lab.env.actors import RandomActor  # noqa: E402
from lab.env.evaluation import run_episodes  # noqa: E402
from lab.env.making import time_limit  # noqa: E402
from lab.runtime.checkpoint import read_state  # noqa: E402
from lab.util.machine import limit_threads  # noqa: E402

SPECS = ROOT / "specs" / "world_model"
FRESH_SEED = 20_180_327  # of the episodes that are scored, which no stage and no choice of settings has seen
TIMES_RANDOM = 4
HOUR = 3600
ROAD_OVERLAP = 0.8
CONSTANT_ACTIONS = list(itertools.product((-0.2, -0.05, -0.02, 0.0, 0.05), (0.01, 0.03, 0.1, 0.5), (0.0, 0.1)))


class ConstantActor:
    def __init__(self, action):
        self._action = np.array([action], np.float32)

    def act_batch(self, observation, mask, starts):
        return self._action


def trained(spec_file, data_dir, settings, workers):
    """Return the folder of the run in `data_dir`, starting or finishing it if need be."""
    earlier = sorted(data_dir.glob("*/*_t0_spec.json"))
    if earlier:
        result = lab.train(spec_file, resume=earlier[-1].parent, workers=workers)  # refused if the spec has changed
    else:
        result = lab.train(spec_file, settings=settings, data_dir=data_dir, workers=workers)
    if (outcome := session_result(result.folder))["status"] != "done":
        sys.exit(f"{result.folder} is {outcome['status']}: {outcome['error']}")
    return result.folder


def session_result(folder):
    return json.loads(next(folder.glob("info/*_s0_result.json")).read_text())


def saved_spec(folder):
    return lab.load_spec(next(folder.glob("*_s0_spec.json")))


def returns(env, actor, episodes, observers=()):
    return [row["total_reward"] for row in run_episodes(env, actor, episodes, FRESH_SEED, observers)]


def final_returns(folder, episodes, observers=()):
    return returns(saved_spec(folder).env, lab.load_policy(folder, "latest"), episodes, observers)


def random_returns(folder, episodes):
    return returns(saved_spec(folder).env, RandomActor(lab.load_policy(folder).action_space, FRESH_SEED), episodes)


def show(label, scores):
    print(f"  {label:<44}{fmean(scores):8.1f} ± {stdev(scores) / len(scores) ** 0.5:.1f}", flush=True)
    return fmean(scores)


def verdict(target, met):
    print(f"  {'met   ' if met else 'MISSED'}  {target}", flush=True)
    return met


def cartpole(options):
    """The controller without the memory has the same vision, seed and budget."""
    spec_file, episodes, met = SPECS / "cartpole_pixels.yaml", options.episodes or 30, []
    for seed in options.seeds or (0, 1, 2):
        place, settings = options.out / "cartpole" / f"seed_{seed}", {"meta.seed": seed}
        whole = trained(spec_file, place / "with_memory", settings, options.workers)
        settings |= {"agent.warm_start": str(whole), "agent.reuse": "vision", "agent.controller.use_memory": False}
        forgetful = trained(spec_file, place / "without_memory", settings, options.workers)
        print(f"CartPole from single frames, seed {seed}: mean and standard error of {episodes} episodes")
        random = show("random policy", random_returns(whole, episodes))
        without = show("controller without the memory", final_returns(forgetful, episodes))
        score = show("controller with the memory", final_returns(whole, episodes))
        met.append(
            verdict(f"{score / random:.1f} times random; at least {TIMES_RANDOM}", score >= TIMES_RANDOM * random)
        )
        met.append(verdict("more than without the memory", score > without))
    return all(met)


def car_racing(options):
    episodes, met = options.episodes or 10, []
    for seed in options.seeds or (0,):
        place = options.out / "car_racing" / f"seed_{seed}"
        folder = trained(SPECS / "car_racing.yaml", place, {"meta.seed": seed}, options.workers)
        print(f"CarRacing-v3, seed {seed}: mean and standard error of {episodes} whole episodes")
        steps = []
        random = show("random policy", random_returns(folder, episodes))
        action, scores = best_constant(saved_spec(folder).env, episodes)
        constant = show(f"best of {len(CONSTANT_ACTIONS)} constant actions, {action}", scores)
        score = show("controller", final_returns(folder, episodes, [steps.append]))
        overlap, blind = road_overlaps(folder, np.concatenate([step.observation for step in steps]))
        seconds = session_result(folder)["wall_t"]
        met += [
            verdict("more than the random policy and the best constant action", score > max(random, constant)),
            verdict(
                f"reconstructed road overlaps the real one by {overlap:.2f} (the mean frame's by {blind:.2f}); "
                f"at least {ROAD_OVERLAP}",
                overlap >= ROAD_OVERLAP,
            ),
            verdict(f"trained in {seconds / 60:.0f} minutes; at most 60", seconds <= HOUR),
        ]
        print(f"  pictures: {folder / 'report.html'}")
    return all(met)


def best_constant(env, episodes):
    """Choose on the very episodes that are scored, which favours this baseline."""
    blind = env.model_copy(update={"action_repeat": time_limit(env)})  # the same driving, with nothing drawn meanwhile
    scores = {action: returns(blind, ConstantActor(action), episodes) for action in CONSTANT_ACTIONS}
    return max(scores.items(), key=lambda item: fmean(item[1]))


def road_overlaps(folder, frames):
    """Return the intersection over union of the real road with the reconstructed one, and with the mean frame's."""
    from lab.agent.nets.network import load_weights
    from lab.world_model.vision import Vision

    vision = Vision(saved_spec(folder).agent.vision, frames.shape[1:]).requires_grad_(False)
    load_weights(vision, read_state(next(folder.glob("model/*_s0_vision.safetensors")))["vision"])
    real = vision.from_pixels(frames)

    def road(pictures):
        """The road is grey, the grass is green, and beyond the field it is black."""
        return ((pictures[:, 1] - pictures[:, 0]).abs() < 0.2) & (pictures[:, 0] > 0.2)

    guesses = vision.decode(vision.encode(real)[0]), vision.mean_frame[None]
    return [float((road(real) & road(guess)).sum() / (road(real) | road(guess)).sum()) for guess in guesses]


def main():
    parts = {"cartpole": cartpole, "car_racing": car_racing}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{' or '.join(parts)}; both by default")
    parser.add_argument("--out", type=Path, default=Path("data/world_model_benchmark"), help="where the runs are kept")
    parser.add_argument("--seeds", type=int, nargs="+", help="default: 0 1 2 for CartPole, 0 for CarRacing")
    parser.add_argument("--episodes", type=int, help="for each score; default: 30 for CartPole, 10 for CarRacing")
    parser.add_argument("--workers", type=int, help="default: every core; the scores do not depend on it")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(parts)}")
    if options.episodes is not None and options.episodes < 2:
        parser.error("--episodes must be at least 2")
    limit_threads(1)
    met = [parts[name](options) for name in options.parts or parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
