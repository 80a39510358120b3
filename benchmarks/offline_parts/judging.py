"""Scoring and timing, done the same way for either library. It needs only NumPy and Gymnasium."""

import time
from collections.abc import Callable

import gymnasium
import numpy as np

EPISODES = 50
FIRST_SEED = 1_000_000
TIMED_STEPS = 100

Act = Callable[[np.ndarray], np.ndarray]  # from a batch of observations to a batch of actions


def mean_return(env_name: str, act: Act) -> float:
    """Play the same EPISODES starts whatever the policy, side by side."""
    envs = [gymnasium.make(env_name) for _ in range(EPISODES)]
    playing = {env: env.reset(seed=FIRST_SEED + number)[0] for number, env in enumerate(envs)}
    total = 0.0
    while playing:
        for env, action in zip(list(playing), act(np.array(list(playing.values()), np.float32)), strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del playing[env]
                env.close()
    return total / EPISODES


def step_times(take_steps: Callable[[int], None]) -> dict[str, float]:
    """Return the seconds that a gradient step takes, batch and all: the median of three rounds, after warming up."""
    take_steps(TIMED_STEPS // 5)
    rounds = []
    for _ in range(3):
        started = np.array([time.perf_counter(), time.process_time()])
        take_steps(TIMED_STEPS)
        rounds.append(np.array([time.perf_counter(), time.process_time()]) - started)
    wall, cpu = np.median(rounds, axis=0) / TIMED_STEPS
    return {"wall": float(wall), "cpu": float(cpu)}
