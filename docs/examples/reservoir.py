"""A pumped-storage plant that trades electricity for two days, in the units of its control room."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

IDLE, PUMP, GENERATE = range(3)
CAPACITY, FLOW = 200_000, 50_000  # cubic metres, and cubic metres an hour
MWH_TO_PUMP, MWH_GENERATED = 0.00090, 0.00075  # for a cubic metre


def hourly_prices(year):
    """Stands in for a file of one year's prices, in euros a MWh: cheap nights, dear evenings, and weather."""
    rng = np.random.default_rng(year)
    usual = np.interp(np.arange(24), [0, 3, 8, 13, 19, 23], [60, 45, 100, 65, 125, 70])
    weather = np.interp(np.arange(365 * 24), np.arange(0, 365 * 24, 6), rng.normal(0, 25, 365 * 4))
    return np.tile(usual, 365) + weather


class Reservoir(gym.Env):
    observation_space = spaces.Dict(
        price=spaces.Box(-200, 1000, (1,)),
        water=spaces.Box(0, CAPACITY, (1,)),
        hour=spaces.Discrete(24),
    )
    action_space = spaces.Discrete(3)

    def __init__(self, year=2023):
        self.prices = hourly_prices(year)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start = self.now = 24 * int(self.np_random.integers(363))
        self.water = self.pumped = 0
        return self.observe(), {}

    def step(self, action):
        up = min(FLOW, CAPACITY - self.water) if action == PUMP else 0
        down = min(FLOW, self.water) if action == GENERATE else 0
        euros = self.prices[self.now] * (down * MWH_GENERATED - up * MWH_TO_PUMP)
        self.now, self.water, self.pumped = self.now + 1, self.water + up - down, self.pumped + up
        return self.observe(), euros, False, self.now - self.start == 48, {"pumped": self.pumped}

    def observe(self):
        price, water = np.float32([self.prices[self.now]]), np.float32([self.water])
        return {"price": price, "water": water, "hour": self.now % 24}


def timetable(observation):
    """The operators' rule: fill up in the small hours, and sell in the evening."""
    if observation["hour"] in range(1, 5):
        return PUMP
    return GENERATE if observation["hour"] in range(18, 22) else IDLE
