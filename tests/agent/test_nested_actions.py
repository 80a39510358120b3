"""Dict and Tuple actions, from the distribution's numbers to the exported policy."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

import lab
from lab.agent import PPO, Algorithm
from lab.agent.actions import describe_actions
from lab.agent.config import AgentConfig
from lab.agent.datasets.config import DatasetConfig
from lab.agent.distributions import distribution_for
from lab.agent.policy.export import export_onnx
from lab.agent.policy.trained import Policy
from lab.agent.training.online import OnlineStage
from lab.env.config import EnvConfig
from lab.env.spaces import batch_leaves
from lab.env.spaces.action_rows import one_action
from lab.experience import Dataset, Episode, load, save
from lab.runtime.checkpoint import read_state, write_state
from lab.runtime.stage import StageContext
from lab.util.errors import InputError
from lab.util.trees import leaves, stack
from tests.agent.helpers import assert_resumes_exactly, make_stage, quick_agent, score, trained
from tests.agent.offline_helpers import offline_stage, saved, small_agent
from tests.env import nested_envs
from tests.env.nested_envs import MixedBandit, Rover, assert_fits, nested
from tests.toy_envs import vector

MASKED_ROVER = nested("Rover", num_envs=2, kwargs={"masked": True})


def test_the_learners_action_is_the_slots_and_then_the_dimensions():
    actions, own = describe_actions(Rover.action_space), np.float32([[1, 0, 2, 1, 2, 0.5, 1, -1, -1, 1, 1]])
    expected = {"wheels": [[[0.1, 0.1], [0.7, 0.7]]], "gear": [1], "arm": ([1], [[1, 0]], [[9]]), "lamps": [[6, 2]]}
    exported = actions.to_env_tensors(torch.tensor(own))
    for path, values in batch_leaves(Rover.action_space, actions.to_env(own)).items():
        np.testing.assert_allclose(values, batch_leaves(Rover.action_space, expected)[path], atol=1e-7)
        np.testing.assert_array_equal(exported[path].numpy(), values, strict=True)
    np.testing.assert_allclose(actions.from_env(actions.to_env(own)), own, atol=1e-6)


@pytest.mark.parametrize(
    ("mask", "probabilities"),
    [(None, [1 / 4, 3 / 4, 1 / 8, 2 / 8, 5 / 8]), ([1, 1, 1, 1, 0], [1 / 4, 3 / 4, 1 / 3, 2 / 3, 0])],
)
def test_a_mixed_distribution_is_the_product_of_its_parts(mask, probabilities):
    distribution = distribution_for(describe_actions(MixedBandit.action_space), None, torch.device("cpu"))
    outputs = torch.tensor([[0, math.log(3), 0, math.log(2), math.log(5), 0.5, math.log(2)]])  # a normal (0.5, 2²)
    mask = mask and torch.tensor([mask], dtype=torch.bool)
    log_prob, entropy = distribution.judge(outputs, torch.tensor([[1, 1, 2.5]]), mask)
    assert log_prob.item() == pytest.approx(math.log(3 / 4 * probabilities[3] * 0.1209854), abs=1e-5)
    assert entropy.item() == pytest.approx(2.1120857 - sum(p * math.log(p) for p in probabilities if p), abs=1e-5)
    assert distribution.probabilities(outputs, mask)[0].tolist() == pytest.approx(probabilities)
    allowed = None if mask is None else mask.numpy()
    samples = distribution.sample(outputs.numpy().repeat(10_000, 0), allowed, np.random.default_rng(0))
    means = [3 / 4, probabilities[3] + 2 * probabilities[4], 0.5]
    assert [*samples.mean(0), samples[:, 2].std()] == pytest.approx([*means, 2], abs=0.05)


@pytest.mark.parametrize(
    ("name", "bandit", "engine"),
    [
        ("PPO", "MixedBandit", "torch"),
        ("PPO", "MixedBandit", "fused"),
        ("ActorCritic", "MixedBandit", "fused"),
        ("Reinforce", "MixedBandit", "fused"),
        ("PPOSIL", "MixedBandit", "fused"),
        ("PPO", "ChoicesBandit", "fused"),
        ("SAC", "BoxesBandit", "fused"),
        ("TD3", "BoxesBandit", "fused"),
    ],
)
def test_a_bandit_is_learnt(name, bandit, engine):
    env = nested(bandit, num_envs=4)
    assert score(trained(quick_agent(name), env, 2000, engine=engine), env) > 0.95


@pytest.mark.parametrize(
    ("name", "net", "env"),
    [
        ("PPO", {"recurrent": {"cell": "GRU", "size": 8}}, MASKED_ROVER),
        ("SIL", {"shared": True, "log_std_init": None}, MASKED_ROVER),
        ("Random", {}, MASKED_ROVER),
        ("CrossQ", {}, nested("BoxesBandit")),
    ],
)
def test_a_run_resumes_exactly_and_its_policy_plays(name, net, env, tmp_path):
    stage = assert_resumes_exactly(quick_agent(name, net=net), env, tmp_path, pause=50, end=100)
    assert name == "Random" or stage.algorithm.opt_step
    assert math.isfinite(score(stage, env, episodes=2))


def test_onnx_has_an_output_for_each_part_and_acts_as_the_policy_does(tmp_path):
    import onnxruntime

    stage = trained(quick_agent("PPO", net={"actor_init_std": 3}), MASKED_ROVER, 2)
    write_state(tmp_path / "policy", stage.policy_state())
    policy, rng = Policy.from_state(read_state(tmp_path / "policy")), np.random.default_rng(0)
    observations, masks = rng.standard_normal((9, 2), np.float32), np.ones((9, 12), bool)
    masks[np.arange(9), 4 + np.arange(9) % 3] = False
    acted = [policy.act(each, {"gear": mask[4:7]}) for each, mask in zip(observations, masks, strict=True)]
    for row, action in enumerate(acted):
        assert_fits(action, Rover.action_space)
        assert action["gear"] + 1 != row % 3
    export_onnx(policy, tmp_path / "policy.onnx")
    model = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    for path, expected in batch_leaves(Rover.action_space, stack(acted)).items():
        (found,) = model.run([f"action/{path}"], {"observation": observations, "action_mask": masks})
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)


def test_a_loaded_policy_samples_and_values_nested_actions():
    mixed = Policy.from_state(make_stage(quick_agent("PPO"), MASKED_ROVER).policy_state())
    drawn = [mixed.act(vector(0, 0), {"gear": [1, 0, 1]}, stochastic=True) for _ in range(20)]
    for action in drawn:
        assert_fits(action, Rover.action_space)
    assert {action["gear"] for action in drawn} == {-1, 1}


class Unaware(Algorithm):
    act = observe = update = None


class OnlyChoices(PPO):
    action_spaces = (spaces.MultiDiscrete, spaces.Dict)


@pytest.mark.parametrize(
    ("name", "bandit", "message"),
    [
        ("DQN", "ChoicesBandit", "needs Discrete actions, but .* These can: .*PPO"),
        (
            "SAC",
            "MixedBandit",
            "needs the parts of a Dict to be Box actions with finite bounds, .* can: (?!.*TD3).*PPO",
        ),
        (f"{__name__}:Unaware", "BoxesBandit", "needs Discrete or Box or MultiDiscrete or MultiBinary actions.*TD3"),
        (f"{__name__}:OnlyChoices", "MixedBandit", "needs the parts of a Dict to be discrete actions"),
    ],
)
def test_an_algorithm_that_cannot_take_them_names_those_that_can(name, bandit, message):
    with pytest.raises(InputError, match=message):
        make_stage({"algorithm": {"name": name}}, nested(bandit))


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    spec, out = (
        {"agent": {"algorithm": {"name": "PPO"}}, "env": nested("Rover", max_frame=1)},
        tmp_path_factory.mktemp("r"),
    )
    return load(lab.record("random", spec=spec | {"meta": {"seed": 0}}, episodes=2, out=out / "episodes").out)


def test_a_recording_holds_the_actions_that_were_taken(recording):
    assert recording.action_space == Rover.action_space and len(recording) == 2
    for episode in recording:
        rover, steps = Rover(), range(len(episode))
        rover.reset()
        rewards = [rover.step(one_action(Rover.action_space, episode.actions, step))[1] for step in steps]
        assert rewards == episode.rewards.tolist()


@pytest.mark.parametrize("to", ["minari", "tfagents", "tfrecord", "d4rl"])
def test_formats_that_nest_keep_every_part(recording, to, tmp_path):
    save(recording, tmp_path / "copy", to)
    for copy, episode in zip(load(tmp_path / "copy"), recording, strict=True):
        found = leaves(copy.actions)
        for path, values in leaves(episode.actions).items():
            np.testing.assert_allclose(found[path].reshape(values.shape), values, rtol=1e-6)


@pytest.mark.parametrize("to", ["runs", "hdf5"])
def test_formats_of_one_vector_say_that_they_flatten(recording, to, tmp_path):
    assert save(recording, tmp_path / "copy", to).losses["action: flattened into a vector"] == 2


def answers(bandit, **changes):
    kind = getattr(nested_envs, bandit)
    seen = [np.array([vector(context == 0, context == 1)] * 2) for context in (0, 1)]
    episodes = [
        Episode(each, stack([answer | changes]), np.ones(1), True, False)
        for each, answer in zip(seen, kind.answers, strict=True)
    ]
    return Dataset.from_episodes(episodes * 5, kind.observation_space, kind.action_space)


@pytest.mark.parametrize(
    ("name", "bandit"),
    [("BehaviourCloning", "MixedBandit"), ("IQL", "BoxesBandit"), ("TD3BC", "BoxesBandit"), ("CQL", "BoxesBandit")],
)
def test_recorded_answers_are_learnt_offline(name, bandit, tmp_path):
    agent = small_agent(name, algorithm={"alpha": 0.1} if name == "TD3BC" else {})  # it sees no other action's value
    stage = offline_stage(agent, saved(answers(bandit), tmp_path), steps=300)
    assert score(stage, nested(bandit)) > 0.9


def test_a_replay_starts_with_recorded_actions_in_the_learners_units(tmp_path):
    configs = AgentConfig.model_validate(quick_agent("TD3")), EnvConfig.model_validate(nested("BoxesBandit"))
    dataset = DatasetConfig(path=saved(answers("BoxesBandit"), tmp_path))
    stage = OnlineStage(*configs, StageContext(seed=0), dataset=dataset)
    stage.begin()
    batch, _ = stage.algorithm.replay.sample(np.random.default_rng(0), 0)
    assert np.unique(batch.action, axis=0).tolist() == [[-0.5, 0.5], [0.5, -0.5]]


@pytest.mark.parametrize(
    ("data", "env", "message"),
    [
        (answers("BoxesBandit"), "MixedBandit", "does not fit the environment: the action is"),
        (
            answers("MixedBandit", drive=(vector(1), 2)),
            "MixedBandit",
            r"the action 2 at step 0, .* outside Discrete\(3",
        ),
    ],
)
def test_recorded_actions_that_do_not_fit_are_refused(data, env, message, tmp_path):
    with pytest.raises(InputError, match=message):
        offline_stage(small_agent("BehaviourCloning"), saved(data, tmp_path), nested(env))
