"""A user's own policy class, with and without state, in every mode."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import lab
from lab.agent import DQN, PPO, Choice, OffPolicy, Optimiser, PolicyModule
from lab.agent.policy.trained import Policy
from lab.runtime.checkpoint import write_state
from lab.util.errors import InputError
from tests.agent.helpers import assert_export_matches, make_stage, quick_agent, toy, trained
from tests.agent.policy.test_state import SWING, assert_onnx_follows
from tests.agent.test_recurrence import remembering
from tests.experiment.support import skip_analysis

CONTEXTS = np.eye(2, dtype=np.float32)


class AtomPolicy(PolicyModule):
    """For each choice, the logits of a reward of 0 and of 1."""

    def __init__(self, network, actions):
        super().__init__(actions)
        self.logits = network

    def forward(self, features, state, starts):
        return self.logits(features), None

    def greedy(self, outputs, mask):
        return super().greedy(means(outputs), mask)


def means(outputs):
    return outputs.unflatten(1, (-1, 2)).softmax(2)[:, :, 1]


class Atoms(OffPolicy):
    action_spaces = (spaces.Discrete,)

    def __init__(self, setup):
        super().__init__(setup)
        self.logits = setup.actor(0, 2 * setup.actions.outputs)
        self.optimiser = Optimiser(self.logits.parameters(), setup.net)

    def make_policy_module(self):
        return AtomPolicy(self.logits, self.setup.actions)

    def make_answers(self):
        return {"q_values": lambda asked: means(asked.outputs)}

    def act(self, observation, mask):
        return Choice(self.setup.actions.random(self.setup.num_envs, mask, self.rng))

    def learn(self, batch):
        chance = means(self.logits(batch.observation)).gather(1, batch.action)[:, 0]
        loss = nn.functional.binary_cross_entropy(chance, batch.reward)
        self.optimiser.descend(loss)
        return {"loss": loss.detach()}, chance.detach()


class CountingPolicy(PolicyModule):
    """Adds the step's number, counted from 1, to a recurrent actor's outputs."""

    def __init__(self, actor, actions):
        super().__init__(actions)
        self.actor = actor

    def initial_state(self, count):
        return torch.ones(count, 1)

    def forward(self, features, state, starts):
        return self.actor(features) / 100 + state / 10 - starts[:, None].float(), state + 1


class Counting(PPO):
    def make_policy_module(self):
        return CountingPolicy(self.actor, self.setup.actions)


class Plain(DQN):
    pass


class Forgetful(DQN):
    def make_policy_module(self):
        return AtomPolicy(self.setup.actor(0, 6), self.setup.actions)


def own(kind, **blocks):
    return quick_agent(f"{__name__}:{kind}", **blocks)


def test_a_policy_of_atoms_works_in_every_mode(tmp_path, monkeypatch, caplog):
    skip_analysis(monkeypatch)
    env = toy("DiscreteBandit", max_frame=400)
    spec = {"agent": own("Atoms"), "env": env, "meta": {"seed": 0, "rigorous_eval": 4, "eval_frequency": 200}}
    result = lab.train(spec, data_dir=tmp_path, workers=1)
    assert result.sessions[0].eval_mean == 1 and "outputs" not in caplog.text
    with pytest.raises(InputError, match=f"{__name__}:Atoms, and importing that runs its code"):
        lab.load_policy(result)
    assert lab.evaluate(result, trust=True).mean == lab.record(result, trust=True).mean == 1
    named = {"name": result.folder.name.split("_20")[0]} | spec
    assert lab.run(named, f"enjoy@{result.folder}", render=False)[0].mean == 1  # the SPEC names the code too

    policy = lab.load_policy(result, trust=True)
    np.testing.assert_allclose(policy.q_values(CONTEXTS), [[1, 0, 0], [0, 0, 1]], atol=0.1)
    assert_export_matches(policy, list(CONTEXTS), tmp_path)

    (file,) = result.folder.glob("model/*_best.safetensors")
    warm = Policy.from_state(make_stage(own("Atoms", warm_start=str(file)), env, seed=1).policy_state(), trust=True)
    np.testing.assert_equal(warm.q_values(CONTEXTS), policy.q_values(CONTEXTS))
    with pytest.raises(InputError, match="must each have a network that acts"):
        make_stage(quick_agent("DQN", warm_start=str(file)), env)


def test_a_policy_with_a_state_of_its_own_around_a_recurrent_network(tmp_path):
    agent = remembering(f"{__name__}:Counting")
    stage = trained(agent, SWING, 60, dry_run=True)
    write_state(tmp_path / "policy.safetensors", stage.policy_state())
    policy = lab.load_policy(tmp_path / "policy.safetensors", trust=True)
    actions = assert_onnx_follows(policy, SWING, tmp_path, steps=10)
    np.testing.assert_allclose(actions[:, 0, 0], [-1.8, 0.4, 0.6, 0.8, 1.0] * 2, atol=0.05)
    assert policy.value(np.zeros((3, 3), np.float32)).shape == (3,)


def test_an_algorithm_with_the_default_policy_acts_without_trust_and_answers_with_it():
    state = make_stage(own("Plain"), toy("DiscreteBandit")).policy_state()
    policy = Policy.from_state(state)
    assert policy.act(CONTEXTS[0]) + 1 == Policy.from_state(state, trust=True).q_values(CONTEXTS[0]).argmax()
    with pytest.raises(InputError, match="Plain, and importing that runs its code"):
        policy.q_values(CONTEXTS[0])


def test_a_policy_whose_weights_nothing_trains_is_refused():
    with pytest.raises(InputError, match="makes new weights at each call"):
        make_stage(own("Forgetful"), toy("DiscreteBandit"), dry_run=True)


def test_an_own_policy_is_trained_in_subprocesses_and_filmed(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    meta = {"max_session": 2, "final_eval_episodes": 1, "engine": "torch"}
    spec = {"agent": own("Atoms"), "env": {"name": "CartPole-v1", "max_t": 4, "max_frame": 40}, "meta": meta}
    result = lab.train(spec, data_dir=tmp_path, workers=2)
    assert [session.eval_mean for session in result.sessions] == [4, 4]
    assert lab.enjoy(result, episodes=1, out=tmp_path / "play.mp4", trust=True).video.stat().st_size
