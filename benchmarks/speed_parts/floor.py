"""The least time a workload could take: its environment's steps, plus its matrix products at this machine's rate."""

import math
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed_parts.ours import run_lab
from benchmarks.speed_parts.peers import make_env
from benchmarks.speed_parts.workloads import Spec, is_batched, length, one_round, sees_images, with_length, with_meta
from lab.engine import Engine

ATARI_SKIP = 4
LEAST_FRAMES_COUNTED = 12  # whole periods of an actor that steps after every 2, 3 or 4 critic steps
# Wide layers use this operator on AMD's processors, and the counter does not know it.
ONE_DNN = {torch.ops.mkldnn._linear_pointwise: lambda inputs, weight, *_, **__: 2 * inputs[0] * math.prod(weight)}


def measure_floor(spec: Spec) -> dict[str, float]:
    cores, flops, rate = spec["meta"].get("threads", 1), count_flops(spec), max(map(_flops_per_second, (256, 512)))
    stepping = 0.0 if "dataset" in spec else length(spec) * _seconds_per_frame(spec) / cores
    seconds = stepping + flops / rate / cores
    return {"seconds": seconds, "environment": stepping, "gflop": flops / 1e9, "gflop_per_second": rate / 1e9}


def count_flops(spec: Spec) -> float:
    """Count PyTorch's products up to the second round of learning, and take each later round to cost what that did."""
    period = math.ceil(LEAST_FRAMES_COUNTED / one_round(spec)) * one_round(spec)
    frames = (spec["agent"]["algorithm"].get("training_start_step", 0) // period + 2) * period
    short = with_meta(with_length(spec, frames), engine="torch", log_frequency=period, final_eval_episodes=0)
    counts = {}
    with FlopCounterMode(display=False, custom_mapping=ONE_DNN) as counter:
        run_lab(short, callbacks=[lambda row: counts.update({row["frame"]: counter.get_total_flops()})], workers=1)
    return counts[frames] + (counts[frames] - counts[frames - period]) * (length(spec) - frames) / period


def _seconds_per_frame(spec: Spec, steps: int = 1000) -> float:
    prefix, skip = ("ale_py:", ATARI_SKIP) if sees_images(spec) else ("", 1)
    if is_batched(spec):
        envs = gym.make_vec(spec["env"]["name"], spec["env"]["num_envs"], "vector_entry_point")
        envs.reset(seed=0)
        batches = [envs.action_space.sample() for _ in range(steps)]
        return _best_time(lambda: [envs.step(each) for each in batches], tries=3) / steps / envs.num_envs
    with make_env(prefix + spec["env"]["name"]) as env:
        env.reset(seed=0)
        env.action_space.seed(0)
        actions = [env.action_space.sample() for _ in range(steps)]

        def play() -> None:
            for action in actions:
                if any(env.step(action)[2:4]):
                    env.reset()

        return skip * _best_time(play, tries=3) / steps


def _flops_per_second(size: int) -> float:
    """The better of NumPy's BLAS and the fused engine's own product, each on one thread."""
    torch.set_num_threads(1)
    left, right, out = np.random.default_rng(0).random((3, size, size), np.float32)
    engine, tensors = Engine("fused"), [torch.tensor(each) for each in (left, right, out)]

    def multiply() -> None:  # a replay would copy arguments in and results out
        tensors[2].copy_(torch.mm(tensors[0], tensors[1]))

    ours = engine.capture(multiply)
    engine.start("the floor")
    return 2 * size**3 / min(_best_time(lambda: np.matmul(left, right, out=out)), _best_time(ours))


def _best_time(work: Callable[[], Any], tries: int = 30) -> float:
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
