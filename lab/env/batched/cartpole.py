"""Gymnasium's vector CartPole, which of itself can neither reset only some sub-environments nor be saved."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from lab.runtime.state import State


class CartPoles(VectorEnv):
    def __init__(self, poles: Any, mode: AutoresetMode) -> None:
        self._poles, self.num_envs, self.render_mode = poles, poles.num_envs, poles.render_mode
        self.metadata = poles.metadata | {"autoreset_mode": mode}
        self.single_observation_space, self.observation_space = poles.single_observation_space, poles.observation_space
        self.single_action_space, self.action_space = poles.single_action_space, poles.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        poles, mask = self._poles, (options or {}).get("reset_mask")
        if mask is None:
            result = poles.reset(seed=seed, options=options)
            self.np_random = poles.np_random
            return result
        poles.state[:, mask] = poles.np_random.uniform(poles.low, poles.high, (4, np.count_nonzero(mask)))
        poles.steps[mask], poles.prev_done[mask] = 0, False
        return poles.state.T.astype(np.float32), {}

    def step(self, actions: np.ndarray) -> Any:
        return self._poles.step(actions)

    def render(self) -> Any:
        return self._poles.render()

    def close_extras(self, **_: Any) -> None:
        self._poles.close()

    def state_dict(self) -> State:
        return {name: getattr(self._poles, name) for name in ("state", "steps", "prev_done")}

    def load_state_dict(self, state: State) -> None:
        vars(self._poles).update(state)
