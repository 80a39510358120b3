"""Atari's standard frame skip and game start (Mnih et al. 2015; Machado et al. 2018), straight on the emulator."""

import json
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py import Action, ALEState

from lab.env.config import AtariConfig
from lab.runtime.state import State
from lab.util.errors import InputError


class AtariGame(gym.Wrapper):
    """One episode is one whole game, with its raw score. `info["lives"]` lets the learner see lost lives.

    Skipped frames go to the emulator directly: the environment's own `step` would fetch a colour screen for each.
    """

    def __init__(self, env: gym.Env, config: AtariConfig, grey: bool) -> None:
        super().__init__(env)
        game: Any = env.unwrapped
        if game.continuous or game.sound_obs:
            raise InputError("env.kwargs: Atari's `continuous` and `sound_obs` are not supported")
        self._config = config
        self._ale = ale = game.ale
        self._actions = ale.getLegalActionSet() if config.full_action_space else ale.getMinimalActionSet()
        shape = game.observation_space.shape
        if len(shape) == 1:
            self._grab = ale.getRAM
        elif grey or len(shape) == 2:
            self._grab, shape = ale.getScreenGrayscale, shape[:2]
        else:
            self._grab = ale.getScreenRGB
        self._fire = [Action.FIRE] * config.frameskip * (Action.FIRE in ale.getMinimalActionSet())
        self._pools = config.frameskip > 1 and len(shape) > 1
        self._earlier = np.zeros(shape, np.uint8)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.env.reset(seed=seed, options=options)
        presses = [Action.NOOP] * int(
            self.np_random.integers(self._config.noop_max) + 1 if self._config.noop_max else 0
        )
        if self._config.fire_on_reset:
            presses += self._fire
        for press in presses:
            self._ale.act(press)
            if self._ale.game_over():
                self.env.reset()
        return self._screen(), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        ale, press = self._ale, self._actions[action]
        reward, lives = 0, ale.lives()
        for _ in range(self._config.frameskip - 1):  # once the game is over, these do nothing and pay nothing
            reward += ale.act(press)
        if self._pools:
            self._grab(self._earlier)
        reward += ale.act(press)
        screen = self._screen()
        if self._pools:  # many games draw a sprite only on every other frame
            np.maximum(screen, self._earlier, out=screen)
        if self._config.fire_on_life_loss and 0 < ale.lives() < lives:
            reward += sum(map(ale.act, self._fire))
        return screen, float(reward), ale.game_over(with_truncation=False), ale.game_truncated(), self._info()

    def emulator_state(self) -> State:
        """Return what decides the next game. Exact only between games: a clone lacks the action that sticks."""
        emulator = self._ale.cloneState(include_rng=True).serialize()
        return {
            "emulator": np.frombuffer(emulator, np.uint8),
            "generator": json.dumps(self.np_random.bit_generator.state),
        }

    def load_emulator_state(self, snapshot: State) -> None:
        self._ale.restoreState(ALEState(snapshot["emulator"].tobytes()))
        self.np_random.bit_generator.state = json.loads(snapshot["generator"])

    def _screen(self) -> np.ndarray:
        screen = np.empty_like(self._earlier)
        self._grab(screen)
        return screen

    def _info(self) -> dict[str, Any]:
        return {"lives": self._ale.lives(), "episode_frame_number": self._ale.getEpisodeFrameNumber()}
