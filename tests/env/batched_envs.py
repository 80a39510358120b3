"""A batched environment whose true steps are known, in each of Gymnasium's autoreset modes."""

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

MODES = ["NextStep", "SameStep", "Disabled"]
POISON = 77.0  # paid on a reset row


class Counters(VectorEnv):
    """Member i sees (i, t) and is paid t + 1, for i + 2 steps; even ones terminate. Every array is reused."""

    def __init__(self, num_envs, mode="NextStep", masked=False, honours_mask=None, noise=0.0, render_mode=None):
        self.num_envs, self.mode, self.masked, self.noise = num_envs, mode, masked, noise
        self.honours_mask = mode == "Disabled" if honours_mask is None else honours_mask
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.single_observation_space, self.single_action_space = spaces.Box(0, 99, (2,)), spaces.Discrete(3)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.members = np.arange(num_envs)
        self.seen = np.stack([self.members, 0 * self.members], axis=1).astype(np.float32)
        self.reward, self.ended = np.zeros(num_envs), np.zeros(num_envs, bool)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        chosen = options["reset_mask"] if options and self.honours_mask else slice(None)
        self.seen[chosen, 1], self.ended[chosen] = 0, False
        return self.seen, self.info()

    def step(self, actions):
        time, resetting = self.seen[:, 1], self.ended.copy()
        assert self.mode == "NextStep" or not resetting.any()
        assert not self.masked or (actions != time % 3)[~resetting].all()
        time[:] = np.where(resetting, 0, time + 1)
        self.reward[:] = np.where(resetting, POISON, time + self.noise * actions * self.np_random.random())
        self.ended[:] = time == self.members + 2
        flags = self.ended & (self.members % 2 == 0), self.ended & (self.members % 2 == 1)
        info = self.info() | {"time": time.copy(), "_time": ~resetting}
        if self.mode == "SameStep" and self.ended.any():
            last = {"final_obs": self.seen.copy(), "final_info": info, "_final_info": self.ended.copy()}
            time[self.ended], self.ended[:] = 0, False
            info = self.info() | {"time": time} | last
        return self.seen, self.reward, *flags, info

    def info(self):
        return {"action_mask": np.arange(3) != self.seen[:, 1:] % 3} if self.masked else {}

    def render(self):
        return [np.full((16, 16, 3), 40 * time, np.uint8) for time in self.seen[:, 1].astype(int)]


class SavedCounters(Counters):
    def state_dict(self):
        return {"seen": self.seen, "reward": self.reward, "ended": self.ended}

    def load_state_dict(self, state):
        vars(self).update(state)


class HalfSavedCounters(SavedCounters):
    def state_dict(self):
        return {"seen": self.seen, "ended": self.ended}


class Mislabelled(Counters):
    def __init__(self, num_envs, mode, stated):
        super().__init__(num_envs, mode)
        self.metadata = {"autoreset_mode": stated}
