"""Networks may share an encoder or a trunk, which every loss then trains."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

from lab.agent import DQN, PPO, Optimiser
from lab.agent.nets.build import build_actor, build_network
from lab.agent.nets.config import MLPConfig
from lab.agent.nets.network import weights_of
from lab.agent.observations import Observations
from lab.agent.policy.trained import Policy
from lab.runtime.checkpoint import write_state
from lab.util.errors import InputError
from tests.agent.helpers import assert_resumes_exactly, make_stage, quick_agent, toy, trained

CARTPOLE, PICTURES = {"name": "CartPole-v1"}, toy("NestedBandit", kwargs={"size": 8})
VECTORS = Observations(spaces.Box(-1, 1, (3,)))
NET = MLPConfig(type="MLPNet", hid_layers=[4], init_fn="orthogonal_")


class Predicting(DQN):
    """Also predicts the reward, from a network that shares with the actor what `shares` says."""

    shares = "trunk_of"

    def __init__(self, setup):
        super().__init__(setup)
        self.predictor = setup.critic(1, **{self.shares: self.actor} if self.shares else {})
        self.predictor_optimiser = Optimiser(self.predictor.parameters(), setup.critic_net)

    def _step(self, batch):
        self.predictor_optimiser.descend((self.predictor(batch.observation)[:, 0] - batch.reward).square().mean())
        return super()._step(batch)


class Seeing(Predicting):
    shares = "encoder_of"


class Apart(Predicting):
    shares = None


class RecallingPPO(PPO):
    def __init__(self, setup):
        super().__init__(setup)
        self.predictor = setup.critic(1, trunk_of=self.actor)
        self.predictor_optimiser = Optimiser(self.predictor.parameters(), setup.critic_net)

    def _step(self, samples, *settings):
        self.predictor_optimiser.descend((self.predictor(samples.observation)[:, 0] - samples.target).square().mean())
        return super()._step(samples, *settings)


CASES = {
    "trunk": (quick_agent(Predicting, net={"update_frequency": 8}), CARTPOLE),
    "encoder": (quick_agent(Seeing, net={"update_type": "polyak"}), PICTURES),
    "recurrent": (quick_agent(RecallingPPO, net={"recurrent": {"size": 4}}, algorithm={"time_horizon": 8}), CARTPOLE),
}


@pytest.mark.parametrize(
    ("kind", "changed"), [(Predicting, {"encoder", "body"}), (Seeing, {"encoder"}), (Apart, set())]
)
def test_an_auxiliary_loss_trains_just_the_shared_layers(kind, changed):
    algorithm = trained(quick_agent(kind), PICTURES, 40).algorithm
    before = {key: array.copy() for key, array in weights_of(algorithm.actor).items()}
    batch = algorithm.tensors(algorithm.replay.read(np.arange(8)))
    algorithm.predictor_optimiser.descend(algorithm.predictor(batch.observation).sum())
    after = weights_of(algorithm.actor)
    assert {key.split(".")[0] for key in before if (before[key] != after[key]).any()} == changed
    algorithm.target.follow(rate=1.0)
    np.testing.assert_equal(weights_of(algorithm.target.network), after)


@pytest.mark.parametrize(("agent", "env"), CASES.values(), ids=CASES)
def test_shared_layers_resume_exactly_and_both_engines_agree(agent, env, tmp_path):
    plain = assert_resumes_exactly(agent, env, tmp_path, pause=42, end=56).algorithm
    replayed = trained(agent, env, 56, engine="fused").algorithm
    for name in ("actor", "predictor"):
        torch.testing.assert_close(*(getattr(each, name).state_dict() for each in (plain, replayed)), atol=2e-4, rtol=0)


def test_a_saved_policy_has_the_shared_layers_as_trained():
    stage = trained(*CASES["trunk"], 60)
    policy, seen = Policy.from_state(stage.policy_state(), trust=True), np.float32([0.1, 0.2, -0.1, 0.3])
    np.testing.assert_allclose(policy.q_values(seen), stage.algorithm.actor.predict({"vector": seen[None]})[0], 1e-5)


@pytest.mark.parametrize("earlier", [Predicting, Apart])
def test_a_warm_start_gives_shared_layers_the_actors_weights(earlier, tmp_path):
    saved = trained(quick_agent(earlier), CARTPOLE, 40)
    write_state(tmp_path / "policy.safetensors", saved.policy_state())
    stage = make_stage(quick_agent(Predicting, warm_start=str(tmp_path / "policy.safetensors")), CARTPOLE, seed=1)
    np.testing.assert_equal(weights_of(stage.algorithm.actor), weights_of(saved.algorithm.actor))
    stage.advance(32, math.inf)  # a step of each optimiser, whose buffers must not bring back the fresh weights
    own, theirs = (each.algorithm.actor.body.state_dict() for each in (stage, saved))
    torch.testing.assert_close(own, theirs, atol=0.011, rtol=0)


def test_sharing_leaves_the_layers_as_they_are_and_one_optimiser_holds_each_once():
    first = build_network(NET, VECTORS, 2)
    before = first.body[0].weight.clone()
    second = build_actor(NET, VECTORS, 0, 1, trunk_of=first)
    assert second.body is first.body and first.body[0].weight.equal(before)
    assert len(Optimiser([*first.parameters(), *second.parameters()], NET).weights) == 16 + 10 + 5


def test_sharing_that_cannot_work_is_refused():
    lender = build_network(MLPConfig(type="MLPNet", hid_layers=[5]), VECTORS, 2)
    with pytest.raises(InputError, match=r"has no encoder.*`trunk_of`"):
        build_network(NET, VECTORS, 1, encoder_of=lender)
    with pytest.raises(InputError, match="takes 0 numbers of action, and this one's 2"):
        build_network(NET, VECTORS, 0, 1, 2, trunk_of=lender)
    with pytest.raises(InputError, match="build the actor first"):
        build_actor(NET, VECTORS, 2, 0, trunk_of=lender)
