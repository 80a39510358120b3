"""Small datasets of the toy environments, and offline stages that learn from them."""

import math

import numpy as np
import pydash

from lab.agent.config import AgentConfig
from lab.agent.datasets.config import DatasetConfig
from lab.agent.training.offline import OfflineStage
from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.experience import Dataset, Episode, save
from lab.runtime.stage import StageContext
from lab.util.trees import stack


def play(env, count, expert_share=0.0, seed=0):
    """Return the episodes of a policy that is random, or that in a share of them knows a bandit's answers."""
    with make_env(EnvConfig.model_validate(env)) as game:
        game.action_space.seed(seed)
        episodes = [_episode(game, seed + number, number < expert_share * count) for number in range(count)]
        return Dataset.from_episodes(episodes, game.observation_space, game.action_space)


def _episode(game, seed, expert):
    observations, actions, rewards, ending = [game.reset(seed=seed)[0]], [], [], (False, False)
    while not any(ending):
        action = game.unwrapped.answers[game.unwrapped.context] if expert else game.action_space.sample()
        actions.append(np.array(action, game.action_space.dtype))
        observation, reward, *ending, _ = game.step(actions[-1][()])
        observations.append(observation)
        rewards.append(reward)
    return Episode(stack(observations), stack(actions), np.array(rewards), *map(bool, ending))


def saved(episodes, folder, to="minari", **options):
    save(episodes, folder / "episodes", to, **options)
    return str(folder / "episodes")


def small_agent(name, **blocks):
    net = {"hid_layers": [32], "optim_spec": {"lr": 1e-2}, "gpu": False}
    return pydash.merge({"algorithm": {"name": name}, "net": net, "memory": {"batch_size": 32}}, blocks)


def offline_stage(agent, path, env=None, steps=0, seed=0, engine="auto", **dataset):
    configs = AgentConfig.model_validate(agent), DatasetConfig(path=path, **dataset)
    stage = OfflineStage(*configs, env and EnvConfig.model_validate(env), StageContext(seed=seed, engine=engine))
    stage.begin()
    if steps:
        stage.advance(steps, math.inf)
    return stage
