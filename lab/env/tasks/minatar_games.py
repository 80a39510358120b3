"""MinAtar's ids (Young and Tian, 2019), which its package leaves unregistered. Version 1 drops idle actions."""

from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from lab.util.imports import import_object, require_extra

_GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")


class ForgetLastAction(gym.Wrapper):
    """A sticky action would outlive its episode, which its seed and its own actions could then not repeat."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)


def make(**settings: Any) -> gym.Env:
    require_extra("minatar", "minatar")
    return ForgetLastAction(import_object("minatar.gym:BaseEnv")(**settings))


SPECS = {
    (name := f"MinAtar/{game.title().replace('_', '')}-v{version}"): EnvSpec(
        name, entry_point=f"{__name__}:make", kwargs={"game": game, "use_minimal_action_set": version == 1}
    )
    for game in _GAMES
    for version in (0, 1)
}
