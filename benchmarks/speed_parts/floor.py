"""The least time a workload could take: its environment's steps, plus its matrix products at this machine's rate."""

import functools
import itertools
import math
import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.speed_parts.workloads import Spec

ATARI_STACK = (4, 84)  # frames, and pixels a side
ATARI_SKIP = 4


def measure_floor(spec: Spec) -> dict[str, float]:
    cores, frames = spec["meta"].get("threads", 1), spec["env"]["max_frame"]
    is_atari = spec["agent"]["net"]["type"] == "ConvNet"
    with gym.make(f"ale_py:{spec['env']['name']}" if is_atari else spec["env"]["name"]) as env:
        stepping = frames * (ATARI_SKIP if is_atari else 1) * _seconds_per_step(env) / cores
        flops = 2 * multiply_adds(spec, env.observation_space, env.action_space)
    rate = _flops_per_second()
    return {"seconds": stepping + flops / rate / cores, "environment": stepping, "gflop_per_second": rate / 1e9}


def multiply_adds(spec: Spec, observation_space: Any, action_space: Any) -> float:
    """Count the multiply-adds in all of a run's forward and backward passes."""
    algorithm, net, frames = spec["agent"]["algorithm"], spec["agent"]["net"], spec["env"]["max_frame"]
    features = math.prod(observation_space.shape)
    actions = int(action_space.n) if isinstance(action_space, gym.spaces.Discrete) else action_space.shape[0]

    def dense(inputs: int, outputs: int) -> list[int]:
        return [a * b for a, b in itertools.pairwise([inputs, *net["hid_layers"], outputs])]

    if algorithm["name"] == "PPO":
        nets = [_conv(net, actions + 1)] if net["type"] == "ConvNet" else [dense(features, actions), dense(features, 1)]
        return frames * sum(sum(layers) + algorithm["training_epoch"] * _learning(layers) for layers in nets)
    training = frames - algorithm["training_start_step"]
    samples = training / algorithm["training_frequency"] * algorithm["training_iter"]
    samples *= spec["agent"]["memory"]["batch_size"]
    if algorithm["name"] == "DQN":
        q = dense(features, actions)
        return training * sum(q) + samples * (sum(q) + _learning(q))
    actor, critic = dense(features, 2 * actions), dense(features + actions, 1)
    # Each of SAC's two critics gives a target, learns, and carries the actor's loss forward and back.
    return training * sum(actor) + samples * (sum(actor) + _learning(actor) + 2 * (3 * sum(critic) + _learning(critic)))


def _learning(layers: list[int]) -> int:
    """Forward, weight gradients, and input gradients for all but the first layer."""
    return 3 * sum(layers) - layers[0]


def _conv(net: dict[str, Any], outputs: int) -> list[int]:
    (channels, side), layers = ATARI_STACK, []
    for filters, kernel, stride, padding, _ in net["conv_hid_layers"]:
        side = (side + 2 * padding - kernel) // stride + 1
        layers.append(side * side * filters * channels * kernel * kernel)
        channels = filters
    return layers + [a * b for a, b in itertools.pairwise([side * side * channels, *net["fc_hid_layers"], outputs])]


def _seconds_per_step(env: gym.Env, steps: int = 1000) -> float:
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]

    def play() -> None:
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    return _best_time(play, tries=3) / steps


def _flops_per_second(size: int = 512) -> float:
    """The better of NumPy's BLAS and the fused engine's own product, each on one thread."""
    from lab.agent.fused.core.compiling import compiled
    from lab.agent.fused.core.network import BLOCK
    from lab.agent.fused.core.products import multiply

    left, right, out = np.random.default_rng(0).random((3, size, size), np.float32)
    block, product = right[:BLOCK].reshape(size, BLOCK), out[:BLOCK].reshape(size, BLOCK)
    blas = _best_time(functools.partial(np.matmul, left, right, out=out))
    ours = _best_time(functools.partial(compiled(multiply.py_func), product, left, block, left[0], False, BLOCK))
    return 2 * size * size * max(size / blas, BLOCK / ours)


def _best_time(work: Callable[[], Any], tries: int = 30) -> float:
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
