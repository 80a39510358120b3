"""Which frames an agent sees: rendered ones in place of the state, and only one in several."""

import os
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from lab.util.errors import InputError

_StepResult = tuple[Any, float, bool, bool, dict[str, Any]]


class RepeatAction(gym.Wrapper):
    """Takes each action `repeat` times, adds up the rewards, and shows only the last observation."""

    def __init__(self, env: gym.Env, repeat: int) -> None:
        super().__init__(env)
        self._repeat = repeat
        self._draws_late = _is_stock(env, "box2d.car_racing") and env.render_mode != "human"

    def step(self, action: Any) -> _StepResult:
        return self._step_car_racing(action) if self._draws_late else self._repeat_step(action)

    def _repeat_step(self, action: Any) -> _StepResult:
        total = 0.0
        for _ in range(self._repeat):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += np.asarray(reward, np.float64).item()
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info

    def _step_car_racing(self, action: Any) -> _StepResult:
        """Nearly all of CarRacing's time goes on drawing, so draw only the frame that is shown."""
        game: Any = self.env.unwrapped
        draw, scores = game._render, []
        game._render = lambda mode: scores.append(game.reward)
        try:
            transition = self._repeat_step(action)
        finally:
            del game._render
        # It draws its score before charging for the step.
        score, game.reward = game.reward, scores[-1]
        game.state, game.reward = draw("state_pixels"), score
        return game.state, *transition[1:]


class SeePixels(gym.ObservationWrapper):
    """Replaces the observation by what `render` draws: one RGB frame, with nothing of the state beside it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._is_cartpole = _is_stock(env, "classic_control.cartpole")
        env.reset(seed=0)
        picture = env.render()
        if not (isinstance(picture, np.ndarray) and picture.dtype == np.uint8):
            raise InputError(f"env.from_pixels: render() should give a uint8 picture, not {type(picture).__name__}")
        self.observation_space = gym.spaces.Box(0, 255, picture.shape, np.uint8)

    def observation(self, observation: Any) -> Any:
        return self._draw_cartpole() if self._is_cartpole else self.env.render()

    def _draw_cartpole(self) -> np.ndarray:
        """The same picture, without the strided copy that takes most of the time of CartPole's `render`."""
        import cv2

        game: Any = self.env.unwrapped
        game.render_mode = "screen"  # in a mode that it does not know, it draws and returns nothing
        try:
            game.render()
        finally:
            game.render_mode = "rgb_array"
        screen = game.screen
        pixels = np.frombuffer(screen.get_buffer(), np.uint8).reshape(screen.get_height(), screen.get_width(), -1)
        return cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGB if screen.get_shifts()[0] else cv2.COLOR_RGBA2RGB)


def has_display() -> bool:
    return sys.platform in ("darwin", "win32") or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def draw_off_screen() -> None:
    """Where there is no display, tell the renderers so."""
    if not has_display():
        os.environ.setdefault("MUJOCO_GL", "egl")  # MuJoCo's default needs a window, and this is its only switch
        for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # or pygame complains of each device that it lacks
            os.environ.setdefault(driver, "dummy")


def _is_stock(env: gym.Env, module: str) -> bool:
    return type(env.unwrapped).__module__ == f"gymnasium.envs.{module}"
