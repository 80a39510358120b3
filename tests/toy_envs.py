"""Small environments whose right answers are known. Name one in a spec as `tests.toy_envs:Class`."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def vector(*values):
    return np.array(values, np.float32)


class Counter(gym.Env):
    """Observes its step count and pays 1 a step. After `limit` steps it truncates, or terminates if `terminate`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space = spaces.Box(0, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, limit=3, terminate=False, render_mode=None):
        self.limit, self.terminate, self.render_mode = limit, terminate, render_mode
        self.t = 0

    def observe(self):
        return vector(self.t)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        over = self.limit is not None and self.t >= self.limit
        return self.observe(), 1.0, over and self.terminate, over and not self.terminate, {}

    def render(self):
        return np.full((32, 48, 3), 40 + 40 * (self.t % 5), np.uint8)


class ConstantReward(Counter):
    """One state, reward 1, truncated after 5 steps: its value is 1 / (1 - gamma), so 10 at gamma 0.9."""

    def __init__(self, limit=5, continuous=False, **kwargs):
        super().__init__(limit, **kwargs)
        if continuous:
            self.action_space = spaces.Box(-1, 1, (1,), np.float32)

    def observe(self):
        return vector(1)


class Bandit(gym.Env):
    """One step: sees one of two contexts, one-hot, and is paid for `answers[context]`. The best return is 1.

    An action outside the space raises.
    """

    observation_space = spaces.Box(0, 1, (2,), np.float32)
    best_return = 1.0

    def observe(self):
        return vector(self.context == 0, self.context == 1)

    def info(self):
        return {}

    def pay(self, action):
        return float(np.mean(action == np.array(self.answers[self.context])))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.context = int(self.np_random.integers(2))
        return self.observe(), self.info()

    def step(self, action):
        if not self.action_space.contains(action):
            raise ValueError(f"{action!r} is not in {self.action_space}")
        reward = self.pay(action)
        return self.observe(), reward, True, False, {**self.info(), "is_success": reward > 0.9}


class DiscreteBandit(Bandit):
    """A random policy scores 1/3."""

    action_space = spaces.Discrete(3, start=-1)
    answers = (-1, 1)


class MultiDiscreteBandit(Bandit):
    """Each right slot pays half; a random policy scores 5/12."""

    action_space = spaces.MultiDiscrete([2, 3], start=[0, 25])
    answers = ([0, 27], [1, 25])


class MultiBinaryBandit(Bandit):
    """Each right switch pays a third; a random policy scores 1/2."""

    action_space = spaces.MultiBinary(3)
    answers = ([1, 0, 1], [0, 1, 1])


class BoxBandit(Bandit):
    """Pays 1 less the squared miss, in half-ranges and summed. A random policy scores -1/6, the centre 1/2."""

    action_space = spaces.Box(vector(0, -2), vector(10, 2))
    answers = ([2.5, 1.0], [7.5, -1.0])

    def pay(self, action):
        return float(1 - np.sum(((action - self.answers[self.context]) / [5, 2]) ** 2))


class MaskedBandit(Bandit):
    """Each context allows two of four actions, and a forbidden one raises. A random policy scores 1/2."""

    action_space = spaces.Discrete(4)
    answers = (2, 1)
    masks = ([1, 0, 1, 0], [0, 1, 0, 1])

    def info(self):
        return {"action_mask": np.array(self.masks[self.context], np.int8)}

    def pay(self, action):
        if not self.masks[self.context][action]:
            raise ValueError(f"action {action} is masked")
        return super().pay(action)


class NestedBandit(Bandit):
    """The context shows in the image's brightness and in `mode`; `state` makes 7 features."""

    action_space = spaces.Discrete(2)
    answers = (0, 1)

    def __init__(self, size=16):
        state = spaces.Dict([("pos", spaces.Box(-1, 1, (3,), np.float32)), ("mode", spaces.Discrete(4, start=1))])
        self.observation_space = spaces.Dict([("state", state), ("img", spaces.Box(0, 255, (size, size, 3), np.uint8))])

    def observe(self):
        return {
            "state": {"pos": self.np_random.uniform(-1, 1, 3).astype(np.float32), "mode": 1 + 3 * self.context},
            "img": np.full(self.observation_space["img"].shape, 50 + 150 * self.context, np.uint8),
        }


class Recall(Bandit):
    """Shows the context once and pays for it `delay` steps later: 1 with a history of `delay + 1`, else 1/2."""

    action_space = spaces.Discrete(2)
    answers = (0, 1)

    def __init__(self, delay=2):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.t += 1
        over = self.t > self.delay
        return vector(0, 0), self.pay(action) if over else 0.0, over, False, {}


class ThreeLives(Counter):
    """A game of three two-step lives, which pay 4, 7 and 1 as they end."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"lives": 3}

    def step(self, action):
        self.t += 1
        return self.observe(), {2: 4.0, 4: 7.0, 6: 1.0}.get(self.t, 0.0), self.t == 6, False, {"lives": 3 - self.t // 2}


class Faulty(Counter):
    """Goes wrong on this environment's step number `at`, counted over all its episodes; never if that is None."""

    def __init__(self, at=10, limit=7, **kwargs):
        super().__init__(limit, **kwargs)
        self.at, self.steps = at, 0

    def step(self, action):
        self.steps += 1
        result = super().step(action)
        return self.fail(*result) if self.steps == self.at else result


class Raises(Faulty):
    def fail(self, *result):
        raise RuntimeError("the simulator broke")


class NanReward(Faulty):
    def fail(self, observation, reward, *rest):
        return observation, float("nan"), *rest


class NanObservation(Faulty):
    def fail(self, observation, *rest):
        return vector(np.nan), *rest


class Exits(Faulty):
    """Ends its process with status 3, without raising."""

    def fail(self, *result):
        os._exit(3)


class Killed(Faulty):
    """Dies as a process does when memory runs out."""

    def fail(self, *result):
        os.kill(os.getpid(), signal.SIGKILL)


class Hangs(Faulty):
    def fail(self, *result):
        time.sleep(3600)


class NeverStarts(Counter):
    def __init__(self):
        time.sleep(3600)


class Unrepeatable(Counter):
    """Observes noise that no seed governs, so that it cannot be restored."""

    def __init__(self, limit=7, **kwargs):
        super().__init__(limit, **kwargs)

    def observe(self):
        return vector(np.random.default_rng().random())


class Wearing(Counter):
    """Observes its steps over all episodes, so that only its own `state_dict` can restore it."""

    wear = 0

    def observe(self):
        return vector(self.wear + self.np_random.random())

    def step(self, action):
        self.wear += 1
        return super().step(action)

    def state_dict(self):
        return {"wear": self.wear, "t": self.t}

    def load_state_dict(self, state):
        self.wear, self.t = state["wear"], state["t"]


class MarksClose(Counter):
    """Appends a line with its process id to the file `marker` when closed. A step takes `delay` seconds."""

    def __init__(self, marker, delay=0.0, **kwargs):
        super().__init__(**kwargs)
        self.marker, self.delay = Path(marker), delay

    def step(self, action):
        time.sleep(self.delay)
        return super().step(action)

    def close(self):
        with self.marker.open("a") as file:
            file.write(f"{os.getpid()}\n")
