"""Algorithms built from a spec and spaces, with no environment."""

from gymnasium import Space, spaces

from lab.agent.algorithms.base import Algorithm
from lab.agent.assembly import assemble
from lab.agent.config import AgentConfig
from lab.env.config import EnvConfig
from lab.runtime.stage import StageContext

BOX = spaces.Box(-1, 1, (2,))
VECTOR = spaces.Box(-9, 9, (3,))


def build(
    agent: dict, actions: Space = BOX, observations: Space = VECTOR, env: dict | None = None, **setup
) -> Algorithm:
    env_config = EnvConfig.model_validate({"name": "CartPole-v1"} | (env or {}))
    config = AgentConfig.model_validate(agent | {"net": {"gpu": False} | agent.get("net", {})})
    return assemble(config, env_config, observations, actions, StageContext(seed=0), **setup)
