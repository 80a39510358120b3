"""RL Zoo's tasks without velocities, such as `CartPoleNoVel-v1`: an agent must remember to tell how things move."""

import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec

_VELOCITIES = {
    "CartPole-v1": [1, 3],
    "Pendulum-v1": [2],
    "MountainCar-v0": [1],
    "MountainCarContinuous-v0": [1],
    "LunarLander-v3": [2, 3, 5],
    "LunarLanderContinuous-v3": [2, 3, 5],
}


class ZeroFeatures(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    def __init__(self, env: gym.Env, indices: list[int]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, indices=indices)
        super().__init__(env)
        self._kept = np.ones(env.observation_space.shape or (), env.observation_space.dtype)
        self._kept[indices] = 0

    def observation(self, observation: Any) -> Any:
        return observation * self._kept


def _without(env_id: str, indices: list[int]) -> EnvSpec:
    wrapper = WrapperSpec(ZeroFeatures.__name__, f"{__name__}:{ZeroFeatures.__name__}", {"indices": indices})
    return dataclasses.replace(gym.spec(env_id), id=env_id.replace("-v", "NoVel-v"), additional_wrappers=(wrapper,))


# Kept out of Gymnasium's registry, where the Zoo puts its own.
SPECS = {spec.id: spec for spec in map(_without, _VELOCITIES, _VELOCITIES.values())}
