import math

import numpy as np
import pydash

from lab.agent.algorithms import algorithm_class
from lab.agent.config import AgentConfig
from lab.agent.policy.trained import Policy
from lab.agent.training.online import OnlineStage
from lab.env.config import EnvConfig
from lab.env.evaluation import run_episodes
from lab.runtime.checkpoint import Checkpoints
from lab.runtime.stage import StageContext
from lab.runtime.state import Segment
from lab.util.paths import Prepath

_QUICK = {
    "training_start_step": 32,
    "time_horizon": 16,
    "minibatch_size": 32,
    "training_epoch": 3,
    "training_iter": 1,
    "training_frequency": 4,
}


def toy(name, **settings):
    return {"name": f"tests.toy_envs:{name}", **settings}


def quick_agent(name, **blocks):
    """A small agent that updates early and often."""
    kind = algorithm_class(name)
    algorithm = {key: value for key, value in _QUICK.items() if key in kind.Config.model_fields}
    memory = {"batch_size": 32, "max_size": 300} if "batch_size" in kind.Memory.model_fields else {}
    net = {"optim_spec": {"lr": 5e-3}, "gpu": False}
    if "type" not in blocks.get("net", {}):
        net["hid_layers"] = [32]
    return pydash.merge({"algorithm": {"name": name, **algorithm}, "net": net, "memory": memory}, blocks)


def make_stage(agent, env, seed=0, engine="torch", **context):
    configs = AgentConfig.model_validate(agent), EnvConfig.model_validate(env)
    stage = OnlineStage(*configs, StageContext(seed=seed, engine=engine, **context))
    stage.begin()
    return stage


def trained(agent, env, frames, **options):
    stage = make_stage(agent, env, **options)
    stage.advance(frames, math.inf)
    return stage


def score(stage, env, episodes=20):
    policy = Policy.from_state(stage.policy_state(), trust=True)
    return np.mean([row["total_reward"] for row in run_episodes(EnvConfig.model_validate(env), policy, episodes, 1)])


def through_disk(state, folder):
    prepath = Prepath(folder, "test", 0, 0)
    Checkpoints(prepath).save(state)
    return Checkpoints(prepath).load()


def comparable(state):
    if isinstance(state, Segment):
        return state.name
    if isinstance(state, dict):
        return {key: comparable(value) for key, value in state.items()}
    return [comparable(value) for value in state] if isinstance(state, list) else state


def assert_resumes_exactly(agent, env, folder, pause=150, end=400, **options):
    straight = trained(agent, env, end, **options)
    state = through_disk(trained(agent, env, pause, **options).state_dict(), folder)
    resumed = make_stage(agent, env, **options)
    resumed.load_state_dict(state)
    resumed.advance(end, math.inf)
    np.testing.assert_equal(comparable(resumed.algorithm.state_dict()), comparable(straight.algorithm.state_dict()))
    np.testing.assert_equal(resumed.metrics(), straight.metrics())
    return straight


def assert_export_matches(policy, observations, folder, masks=None):
    """`observations` are those of one episode."""
    import onnxruntime
    from gymnasium.vector.utils import concatenate, create_empty_array

    from lab.agent.policy.export import export_onnx
    from lab.env.spaces import batch_leaves

    export_onnx(policy, folder / "policy.onnx")
    space, count, history = policy.observation_space, len(observations), policy.observations.history
    leaves = batch_leaves(space, concatenate(space, observations, create_empty_array(space, count)))
    windows = (np.arange(count)[:, None] + np.arange(1 - history, 1)).clip(0) if history > 1 else slice(None)
    inputs = {f"observation/{path}".rstrip("/"): leaf[windows] for path, leaf in leaves.items()}
    if masks is not None:
        inputs["action_mask"] = np.array(masks, dtype=bool)
    (exported,) = onnxruntime.InferenceSession(folder / "policy.onnx").run(["action"], inputs)
    policy.reset()
    expected = [policy.act(each, None if masks is None else masks[row]) for row, each in enumerate(observations)]
    assert exported.dtype == policy.action_space.dtype
    np.testing.assert_allclose(exported, expected, atol=1e-5)
