"""What every algorithm must do, in each action space that it accepts, on both engines."""

import functools
import json
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import spaces

from lab.agent.algorithms import NAMES, algorithm_class
from lab.agent.policy.trained import Policy
from lab.runtime.checkpoint import write_state
from lab.util.errors import InputError
from tests.agent.helpers import (
    assert_export_matches,
    assert_resumes_exactly,
    make_stage,
    quick_agent,
    score,
    toy,
    trained,
)

pytestmark = pytest.mark.xdist_group("contract")

BANDITS = {
    spaces.Discrete: "DiscreteBandit",
    spaces.Box: "BoxBandit",
    spaces.MultiDiscrete: "MultiDiscreteBandit",
    spaces.MultiBinary: "MultiBinaryBandit",
}
TASKS = {space: toy(bandit)["name"] for space, bandit in BANDITS.items()} | {
    spaces.Discrete: "CartPole-v1",
    spaces.Box: "Pendulum-v1",
}
LEARNERS = [name for name in NAMES if name != "Random"]
# Dict and Tuple are in test_nested_actions.py.
SPACES = {name: [space for space in algorithm_class(name).action_spaces if space in BANDITS] for name in NAMES}
PAIRS = [(name, BANDITS[space]) for name in LEARNERS for space in SPACES[name]]
CHOOSERS = [name for name in NAMES if spaces.Discrete in algorithm_class(name).action_spaces]
# XQC's usual first temperature lets its policy narrow before a few hundred steps have taught the critics.
FOR_SHORT_RUNS = {"Reinforce": {"training_frequency": 16}, "XQC": {"initial_alpha": 0.1}}
CONTEXTS = [np.array([1, 0], np.float32), np.array([0, 1], np.float32)]


@pytest.fixture(params=["torch", "auto"])
def engine(request):
    return request.param


@functools.cache
def solver(name, bandit, engine):
    agent = quick_agent(name, algorithm=FOR_SHORT_RUNS.get(name, {}))
    return trained(agent, toy(bandit, num_envs=4, normalize_obs=True), 3000, engine=engine)


@pytest.mark.parametrize(("name", "bandit"), PAIRS)
def test_learns_the_known_answer(name, bandit, engine):
    stage = solver(name, bandit, engine)
    assert score(stage, toy(bandit)) > 0.9
    assert stage.engine == {"auto": "fused", "torch": "torch"}[engine]


@pytest.mark.parametrize("bandit", BANDITS.values())
def test_every_policy_matches_its_export_on_raw_observations(bandit, tmp_path):
    """An export takes seconds and sees only the policy, so of those that differ in their weights alone one is tried."""
    policies = [Policy.from_state(solver(name, each, "auto").policy_state()) for name, each in PAIRS if each == bandit]
    architectures = {(repr(policy.network), policy.squashed): policy for policy in policies}
    observations = list(np.random.default_rng(0).uniform(-1, 2, (100, 2)).astype(np.float32))
    assert architectures
    for policy in architectures.values():
        assert_export_matches(policy, observations, tmp_path)


def test_every_policy_loads_in_a_new_process(tmp_path):
    expected = {}
    for name, bandit in PAIRS:
        state = solver(name, bandit, "auto").policy_state()
        write_state(tmp_path / f"{name}-{bandit}", state)
        expected[f"{name}-{bandit}"] = np.array([Policy.from_state(state).act(each) for each in CONTEXTS]).tolist()
    script = """
import json, pathlib, sys, numpy as np
from lab.agent.policy.trained import Policy
from lab.runtime.checkpoint import read_state
policies = {path.name: Policy.from_state(read_state(path)) for path in pathlib.Path(sys.argv[1]).iterdir()}
print(json.dumps({name: np.array([each.act([1, 0]), each.act([0, 1])]).tolist() for name, each in policies.items()}))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", script, tmp_path])) == expected


@pytest.mark.parametrize(
    ("name", "env"),
    [(name, TASKS[space]) for name in NAMES for space in SPACES[name]],
)
def test_resumes_bit_for_bit(name, env, engine, tmp_path):
    env = {"name": env, "num_envs": 2, "max_t": 13, "normalize_obs": True, "normalize_reward": True}
    stage = assert_resumes_exactly(quick_agent(name), env, tmp_path, engine=engine)
    assert stage.algorithm.opt_step > 0 or name == "Random"


@pytest.mark.parametrize("name", CHOOSERS)
def test_masks_hold_in_warm_up_training_and_evaluation(name, engine):
    env = toy("MaskedBandit", num_envs=4)  # raises on a forbidden action
    assert score(trained(quick_agent(name), env, 1000, engine=engine), env) >= (0.2 if name == "Random" else 1)


@pytest.mark.parametrize("name", ["DQN", "SARSA", "DDPG"])
def test_values_are_bootstrapped_through_a_time_limit(name, engine):
    """Reward 1 for ever at gamma 0.9 is worth 10; stopping at the limit of 5 would give 3.57."""
    net = {"update_type": "polyak", "polyak_coef": 0.2, "optim_spec": {"name": "Adam", "lr": 0.005}}
    agent = quick_agent(name, algorithm={"gamma": 0.9}, net=net)
    env = toy("ConstantReward", kwargs={"continuous": name == "DDPG"})
    algorithm = trained(agent, env, 3000, engine=engine).algorithm
    if name == "DDPG":
        assert algorithm.diagnostics["q_value"] == pytest.approx(10, abs=0.3)
    else:
        seen = make_stage(agent, toy("ConstantReward")).collector.observation
        assert algorithm.actor.predict({"vector": seen}).max() == pytest.approx(10, abs=0.3)


def test_a_pairing_that_cannot_work_names_those_that_can():
    with pytest.raises(InputError, match=r"DQN needs Discrete.*Box.*These can: .*PPO.*SoftActorCritic.*TD3"):
        make_stage(quick_agent("DQN"), {"name": "Pendulum-v1"})


def test_another_seed_gives_other_weights(engine):
    agent, env = quick_agent("SAC"), {"name": "Pendulum-v1"}
    first, again, other = (trained(agent, env, 60, seed=seed, engine=engine) for seed in (0, 0, 1))
    assert first.algorithm.optimiser.weights.equal(again.algorithm.optimiser.weights)
    assert not first.algorithm.optimiser.weights.equal(other.algorithm.optimiser.weights)
