"""An environment as the layers that it is made of."""

from typing import Any

import gymnasium as gym


def layers_of(env: gym.Env | gym.vector.VectorEnv) -> list[Any]:
    """Return its wrappers from the outside in, and then the environment itself."""
    return [env, *layers_of(env.env)] if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper) else [env]
