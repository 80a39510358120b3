"""Environments that watch, or misuse, the process that they run in."""

import json
import os
import random
import time
from pathlib import Path

import numpy as np
import threadpoolctl

from lab.util.mode import current_mode
from tests.toy_envs import Counter, MarksClose


class GlobalNoise(Counter):
    """Pays noise from every global generator."""

    def step(self, action):
        import torch  # here, so that processes that use the other environments start quickly

        observation, _, *rest = super().step(action)
        return observation, random.random() + np.random.rand() + torch.rand(1).item(), *rest  # noqa: NPY002


class OneThenThree(Counter):
    """After one step its observations have mean 2 and variance 1."""

    def observe(self):
        return 2 * super().observe() + 1


class Chatty(Counter):
    """Prints, past Python's own stream too, and notes its process and its threads in the folder `notes`."""

    def __init__(self, notes, **kwargs):
        super().__init__(**kwargs)
        self.notes = Path(notes)

    def step(self, action):
        if self.t == 0:
            print("hello from Python")
            os.write(1, b"hello from below\n")
        note = self.notes / f"{os.getpid()}.threads"
        if current_mode() == "train" and not note.exists():
            import torch

            pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
            note.write_text(json.dumps([torch.get_num_threads(), *pools]))
        return super().step(action)


class PaysThreads(Counter):
    """Pays as much for a step as torch has threads."""

    def step(self, action):
        import torch

        observation, _, *rest = super().step(action)
        return observation, float(torch.get_num_threads()), *rest


class Gated(MarksClose):
    """Crawls for as long as the file `gate` exists, so that a test can catch it in mid-run."""

    def __init__(self, gate, **kwargs):
        super().__init__(**kwargs)
        self.gate = Path(gate)

    def step(self, action):
        if self.gate.exists():
            time.sleep(0.2)
        observation, _, *rest = super().step(action)
        return observation, self.np_random.random() + action, *rest


class FirstDies(Counter):
    """The first process to take 20 training steps in one environment ends without raising."""

    steps = 0

    def __init__(self, token, **kwargs):
        super().__init__(**kwargs)
        self.token = Path(token)

    def step(self, action):
        self.steps += 1
        if self.steps == 20 and current_mode() != "check":
            try:
                self.token.unlink()
            except FileNotFoundError:
                pass
            else:
                os._exit(3)
        return super().step(action)
