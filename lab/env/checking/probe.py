"""Playing an environment briefly at random, to see what it gives."""

import logging
import os
import time
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from lab.env.actors import RandomActor
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.making import LEAST_START_SECONDS
from lab.env.spaces import Batched, batch_leaves
from lab.env.tasks.registry import find_spec
from lab.experience.episode import Step
from lab.util.mode import lab_mode
from lab.util.seeding import derive_seed, preserved_global_random, seed_everything
from lab.util.workers import Parent, Worker, close_workers

SEED = 0  # not the run's, so that every run of a spec comes to the same settings
STEPS = 500
MOST_STEPS = 5_000  # while waiting for the first episode to end
REPLAYED_STEPS = 30
CLOSE_SECONDS = 2.0


class Range:
    """The least, the greatest and the typical size of each number in an array."""

    def __init__(self, first: np.ndarray) -> None:
        self.low, self.high = first.astype(np.float64), first.astype(np.float64)
        self._squares, self._count = np.square(self.low), 1

    def add(self, values: np.ndarray) -> None:
        self.low, self.high = np.minimum(self.low, values), np.maximum(self.high, values)
        self._squares += np.square(values, dtype=np.float64)
        self._count += 1

    @property
    def size(self) -> np.ndarray:
        """The root mean square."""
        return np.sqrt(self._squares / self._count)


@dataclass
class Probe:
    """What random play showed."""

    observation_space: gym.Space
    action_space: gym.Space
    parts: dict[str, Range]  # of the observation, by path
    misfits: dict[str, str]  # what the audit found, by field
    ends: dict[str, Range] = field(default_factory=dict)  # the same of episodes' final observations
    rewards: list[float] = field(default_factory=list)
    episodes: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0.0  # spent in steps
    follows_seed: bool | None = None  # None if there was no time to find out


def play(config: EnvConfig, seconds: float) -> Probe:
    """Play for `STEPS`, or about `seconds` if that is less. Only one environment is open at a time."""
    with lab_mode("check"), preserved_global_random():
        seed_everything(SEED)
        find_spec(config.name)  # importing it is no part of its time
        deadline = time.monotonic() + seconds
        probe, openings = _explore(config, seconds)
        # A later episode, if there is one: on a new instance it also shows up a generator that `__init__` made.
        episode = len(openings) - 1
        if time.monotonic() < deadline + seconds:  # not so where it is slow to start
            probe.follows_seed = _repeats(config, episode, openings[episode], deadline + seconds)
    return probe


def play_apart(config: EnvConfig, seconds: float, quiet: bool) -> Probe:
    """Play in a new process, where a user's code can crash, hang, print and change its globals to no effect."""
    alone = config.model_copy(update={"vector": config.vector.replace("subprocess", "in_process")})
    worker = Worker(_serve, alone, seconds, quiet, name="its process")
    try:
        return worker.receive(config.step_timeout and LEAST_START_SECONDS + 2 * config.step_timeout).fn
    finally:
        close_workers([worker], CLOSE_SECONDS)


def _serve(parent: Parent, config: EnvConfig, seconds: float, quiet: bool) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY) if quiet else 2, 1)
    logging.disable(logging.WARNING)  # the sessions will say the same
    probe: Any = play(config, seconds)
    parent.send(CloudpickleWrapper(probe))  # a space may hold a lambda, as MiniGrid's missions do


def _open(config: EnvConfig, first_episode: int, misfits: dict[str, str]) -> Collector:
    def episode_seed(_: int, turn: int) -> int:
        return derive_seed(SEED, "probe", first_episode + turn)

    return Collector(config, SEED, num_envs=1, episode_seed=episode_seed, misfits=misfits)


def _explore(config: EnvConfig, seconds: float) -> tuple[Probe, dict[int, list[Step]]]:
    """Also return the opening steps of the first two episodes."""
    misfits: dict[str, str] = {}
    openings: dict[int, list[Step]] = {}
    with _open(config, 0, misfits) as collector:
        space, actor = collector.observation_space, RandomActor(collector.action_space, SEED)
        parts = {path: Range(first[0]) for path, first in batch_leaves(space, collector.observation).items()}
        probe = Probe(space, collector.action_space, parts, misfits)
        deadline = time.monotonic() + seconds
        while collector.frames < (STEPS if probe.episodes else MOST_STEPS):
            action = actor.act_batch(collector.observation, collector.mask, np.zeros(1, bool))
            started = time.monotonic()
            step = collector.step(action)
            probe.seconds += time.monotonic() - started
            probe.rewards.append(step.reward.item())
            for path, values in batch_leaves(space, step.observation).items():
                parts[path].add(values[0])
            if step.ended:
                for path, values in batch_leaves(space, step.next_observation).items():
                    probe.ends.setdefault(path, Range(values[0])).add(values[0])
            if len(probe.episodes) < 2 and len(kept := openings.setdefault(len(probe.episodes), [])) < REPLAYED_STEPS:
                kept.append(step)
            probe.episodes += collector.take_episodes()
            if time.monotonic() > deadline:
                break
    return probe, openings


def _repeats(config: EnvConfig, episode: int, steps: list[Step], deadline: float) -> bool | None:
    """Tell whether the episode's seed and actions lead to the same steps again."""
    with _open(config, episode, {}) as collector:
        space = collector.observation_space
        for step in steps:
            # First, since another episode may refuse these actions.
            if not _alike(space, collector.observation, step.observation):
                return False
            again = collector.step(step.action)
            if again.ended != step.ended or not np.allclose(again.reward, step.reward, atol=0):
                return False
            if time.monotonic() > deadline:
                return None
    return True


def _alike(space: gym.Space, one: Batched, other: Batched) -> bool:
    return all(map(np.allclose, batch_leaves(space, one).values(), batch_leaves(space, other).values()))
