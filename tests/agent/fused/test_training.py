"""The fused engine within a stage, on real environments."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest

from lab.agent.config import AgentConfig
from lab.agent.nets.optimiser import Optimiser
from lab.agent.online import OnlineStage
from lab.env.config import EnvConfig
from lab.runtime.checkpoint import Checkpoints
from lab.runtime.stage import StageContext
from lab.util.errors import NotFiniteError
from lab.util.paths import Prepath

NET = {"hid_layers": [16, 16], "hid_layers_activation": "Tanh", "optim_spec": {"eps": 1e-4}, "gpu": False}
ROUNDS = {"training_start_step": 40, "training_frequency": 8, "training_iter": 1, "num_step_returns": 2}
PRIORITISED = {"name": "PrioritizedReplay", "batch_size": 16, "max_size": 100}
CASES = {
    "PPO": ("CartPole-v1", {"time_horizon": 16, "training_epoch": 2}, {}),
    "DoubleDQN": ("CartPole-v1", ROUNDS, PRIORITISED),
    "SAC": ("Pendulum-v1", ROUNDS, {"batch_size": 16, "max_size": 100}),
    "TD3": ("Pendulum-v1", ROUNDS, {"batch_size": 16, "max_size": 100}),
}
each_family = pytest.mark.parametrize("name", CASES)


def make_stage(name: str, engine: str) -> OnlineStage:
    env, settings, memory = copy.deepcopy(CASES[name])
    agent = AgentConfig.model_validate({"algorithm": {"name": name, **settings}, "net": NET, "memory": memory})
    config = EnvConfig.model_validate({"name": env, "num_envs": 2, "max_frame": 200, "normalize_obs": True})
    stage = OnlineStage(agent, config, StageContext(seed=1, engine=engine, prepath=Prepath(Path("unused"), "run")))
    assert stage.engine == engine
    return stage


def weights(stage: OnlineStage) -> np.ndarray:
    return np.concatenate([each.weights.numpy() for each in stage.algorithm.parts(Optimiser).values()])


@each_family
@pytest.mark.parametrize(("first", "second"), [("fused", "fused"), ("fused", "torch"), ("torch", "fused")])
def test_a_checkpoint_continues_on_either_engine(name, first, second, tmp_path):
    straight, resumed = make_stage(name, first), make_stage(name, second)
    straight.advance(110, math.inf)
    checkpoints, halfway = Checkpoints(Prepath(tmp_path, "run", 0, 0)), weights(straight)
    checkpoints.save(straight.state_dict())
    resumed.load_state_dict(checkpoints.load())
    for stage in (straight, resumed):
        stage.advance(200, math.inf)

    assert np.abs(weights(straight) - halfway).max() > 1e-3
    assert resumed.algorithm.opt_step == straight.algorithm.opt_step
    np.testing.assert_allclose(weights(resumed), weights(straight), rtol=0, atol=0 if first == second else 2e-5)


@each_family
def test_a_nan_weight_is_reported(name):
    stage = make_stage(name, "fused")
    stage.advance(100, math.inf)
    algorithm = stage.algorithm
    (getattr(algorithm, "critic_optimiser", None) or algorithm.optimiser).weights[0] = math.nan
    with pytest.raises(NotFiniteError, match="The loss is NaN"):
        stage.advance(200, math.inf)


@each_family
def test_denormals_survive_outside_the_engine(name):
    make_stage(name, "fused").advance(100, math.inf)
    assert (np.float32(1e-30) * np.float32(1e-10)).view(np.int32) != 0
