"""A policy with state acts alike in training, in evaluation, once it is loaded, and as ONNX."""

import pickle

import numpy as np
import onnxruntime
import pytest
from gymnasium.envs.classic_control import PendulumEnv

from lab.agent.policy.export import export_onnx
from lab.agent.policy.trained import Policy
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.evaluation import run_episodes
from lab.env.spaces import batch_leaves
from lab.util.errors import InputError
from lab.util.trees import take
from tests.agent.helpers import make_stage, trained
from tests.agent.test_recurrence import EVERYTHING, remembering

SWING = {"name": "Pendulum-v1", "max_t": 5, "num_envs": 3}


class Uneven(PendulumEnv):
    """Pays the action, in episodes of different lengths."""

    def step(self, action):
        return super().step(action)[0], float(action[0]), self.np_random.random() < 0.3, False, {}


def assert_onnx_follows(policy, env, folder, steps=20):
    """Play several environments across their episodes' ends. Return the actions."""
    export_onnx(policy, folder / "policy.onnx")
    model, config = onnxruntime.InferenceSession(folder / "policy.onnx"), EnvConfig.model_validate(env)
    assert [each.name for each in model.get_outputs()] == ["action", "next_state"]
    assert "zeros" in model.get_modelmeta().description
    state, actions = np.zeros((config.num_envs, model.get_inputs()[-1].shape[1]), np.float32), []
    policy.reset()
    with Collector(config, 0) as collector:
        for _ in range(steps):
            leaves = batch_leaves(policy.observation_space, collector.observation)
            inputs = {f"observation/{path}".rstrip("/"): leaf for path, leaf in leaves.items()}
            inputs |= {"action_mask": collector.mask} if policy.masked else {}
            action, state = model.run(None, inputs | {"state": state})
            actions.append(policy.act(collector.observation, collector.mask))
            np.testing.assert_allclose(action, actions[-1], atol=1e-5)
            own = np.hstack([policy.states[key] for key in policy.modules if key in policy.states])
            np.testing.assert_allclose(state[:, :-1], own, atol=1e-5)
            step = collector.step(actions[-1])
            state[step.terminated | step.truncated] = 0
            policy.reset(step.terminated | step.truncated)
    return np.array(actions)


@pytest.mark.parametrize(("name", "cell", "env"), [("PPO", "LSTM", EVERYTHING), ("ActorCritic", "GRU", SWING)])
def test_onnx_follows_a_recurrent_policy_step_by_step(name, cell, env, tmp_path):
    policy = Policy.from_state(trained(remembering(name, cell, shared=name != "PPO"), env, 48).policy_state())
    assert len(np.unique(assert_onnx_follows(policy, env, tmp_path))) > 1


def test_evaluation_clears_the_state_of_each_environment_at_its_own_starts():
    policy = Policy.from_state(make_stage(remembering(), SWING).policy_state())
    env = {"name": f"{__name__}:Uneven", "max_t": 9}
    alone, together = (
        run_episodes(EnvConfig.model_validate(env | {"num_envs": count}), policy, 9, seed=0) for count in (1, 3)
    )
    assert len({row["length"] for row in alone}) > 2
    assert [row["total_reward"] for row in together] == pytest.approx([row["total_reward"] for row in alone], rel=1e-5)


@pytest.mark.parametrize("shared", [False, True])
def test_questions_follow_the_states_of_training_and_do_not_move_them(shared):
    stage = make_stage(
        remembering(shared=shared, algorithm={"time_horizon": 64}), EVERYTHING | {"normalize_obs": False}
    )
    policy, algorithm, seen = Policy.from_state(stage.policy_state()), stage.algorithm, []
    algorithm.observe = lambda transition: seen.append(transition)
    for _ in range(12):
        observation, mask = stage.collector.observation, stage.collector.mask
        answers = [(policy.value(observation, mask), policy.probabilities(observation, mask)) for _ in range(2)]
        policy.act(observation, mask)
        stage.advance(stage.position + 1, np.inf)
        policy.reset(seen[-1].ended)
        policy = pickle.loads(pickle.dumps(policy))  # as when a user hands it to another process
        odds = np.exp(seen[-1].outputs[:, :3]) * mask
        for value, probabilities in answers:
            np.testing.assert_allclose(value, algorithm.values(seen[-1].observation), atol=1e-5)
            np.testing.assert_allclose(probabilities, odds / odds.sum(1, keepdims=True), atol=1e-5)
    assert any(each.ended.any() for each in seen[:-1])
    with pytest.raises(InputError, match="remembers 3 episodes, but is given 1"):
        policy.act(take(observation, 0), mask[0])
