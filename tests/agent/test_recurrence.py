"""State carried through whole episodes, against known answers."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import lab
from lab.agent import PPO, STARTS, STATE, shuffled_sequences
from lab.agent.nets.recurrent import CELLS
from tests.agent.helpers import assert_resumes_exactly, make_stage, quick_agent, score, toy, trained
from tests.toy_envs import Counter, vector


class Cue(gym.Env):
    """Shows one of two cues, then nothing for `delay` steps, and then pays 1 for naming the cue."""

    observation_space, action_space = spaces.Box(-1, 1, (2,), np.float32), spaces.Discrete(2)

    def __init__(self, delay=20):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.t = int(self.np_random.integers(2)), 0
        return vector(2 * self.cue - 1, 0), {}

    def step(self, action):
        self.t += 1
        over = self.t > self.delay
        return vector(0, self.t == self.delay), float(over and action == self.cue), over, False, {}


class Everything(Counter):
    """A picture, a choice and a vector, with a mask, in episodes of 3 to 8 steps."""

    action_space = spaces.Discrete(3)
    observation_space = spaces.Dict(
        picture=spaces.Box(0, 255, (8, 8, 1), np.uint8), inner=spaces.Tuple([spaces.Discrete(9), spaces.Box(0, 1)])
    )

    def reset(self, **options):
        observation, _ = super().reset(**options)
        self.limit = int(self.np_random.integers(3, 9))
        return observation, {}

    def observe(self):
        picture = self.np_random.integers(0, 256, (8, 8, 1), np.uint8)
        return {"picture": picture, "inner": (self.t, vector(self.np_random.random()))}

    def action_masks(self):
        return np.arange(3) != self.t % 3


CUE = {"name": f"{__name__}:Cue", "num_envs": 8}
EVERYTHING = {"name": f"{__name__}:Everything", "num_envs": 3, "normalize_obs": True}


def remembering(name="PPO", cell="LSTM", algorithm=None, **net):
    net = {"recurrent": {"cell": cell, "size": 8}, "actor_init_std": 1, **net}
    return quick_agent(name, net=net, algorithm=algorithm or {})


@pytest.mark.parametrize("cell", CELLS)
def test_a_layer_is_torchs_cell_with_its_state_cleared_at_each_start(cell):
    torch.manual_seed(0)
    ours, theirs = CELLS[cell](3, 4), getattr(nn, f"{cell}Cell")(3, 4)
    theirs.weight_ih, theirs.bias_ih, theirs.weight_hh, theirs.bias_hh = ours.parameters()
    inputs, starts, state = torch.randn(6, 2, 3), torch.rand(6, 2) < 0.3, torch.randn_like(ours.initial_state(2))
    outputs, last = ours(inputs.flatten(0, 1), state, starts.flatten())
    for each, start, output in zip(inputs, starts, outputs.view(6, 2, 4), strict=True):
        state = torch.where(start[:, None], 0, state)
        state = torch.cat(theirs(each, state.chunk(2, 1)), 1) if cell == "LSTM" else theirs(each, state)
        torch.testing.assert_close(output, state[:, :4])
    torch.testing.assert_close(last, state)


@pytest.mark.parametrize(
    ("name", "recurrent", "learns"),
    [("PPO", {"cell": "LSTM"}, True), ("ActorCritic", {"cell": "GRU"}, True), ("PPO", None, False)],
)
def test_learning_a_cue_that_must_be_kept_for_20_steps(name, recurrent, learns):
    rhythm = {"time_horizon": 42, "minibatch_size": 168} if name == "PPO" else {"training_frequency": 42}
    net = {"recurrent": recurrent and recurrent | {"size": 16}, "optim_spec": {"lr": 1e-2}}
    agent = quick_agent(name, algorithm=rhythm | {"entropy_coef_spec": 0.01}, net=net)
    stage = trained(agent, CUE, 60_000, engine="fused")
    assert stage.engine == "fused"
    assert not stage.operator_seconds()
    returns = score(stage, CUE, episodes=60)
    assert returns == 1 if learns else returns < 0.7


@pytest.mark.parametrize("shared", [False, True])
def test_nothing_leaks_across_an_episodes_start(shared):
    """Every episode shows the same, so at each step of it the networks must give the same."""
    stage = trained(remembering(algorithm={"time_horizon": 99}, shared=shared), toy("ConstantReward"), 15)
    steps = stage.algorithm.rollout.take()
    for outputs in (steps.outputs[:, 0], stage.algorithm.values(steps.observation)):
        np.testing.assert_allclose(outputs.reshape(3, 5), np.tile(outputs[:5], (3, 1)), atol=1e-6)
        assert len(set(outputs[:5].round(5))) == 5


@pytest.mark.parametrize("shared", [False, True])
def test_a_time_limit_bootstraps_from_the_state_after_the_last_step(shared):
    agent = remembering(algorithm={"time_horizon": 99, "gamma": 0.9, "lam": 0}, shared=shared)
    cut, endless = (trained(agent, toy("ConstantReward", kwargs={"limit": limit}), 8).algorithm for limit in (5, 50))
    sixth = endless.take_samples().value[5]
    assert cut.take_samples().target[4] == pytest.approx(1 + 0.9 * sixth, abs=1e-6)


class Watched(PPO):
    """Never changes its weights, and notes how far each minibatch's networks are from the rollout's."""

    def _step(self, samples, old_log_prob, *settings):
        new = self.judge(samples.observation, samples.action, samples.mask)
        gaps = torch.cat([new.log_prob - old_log_prob, new.value - samples.value]).abs()
        self.seen.append((len(samples.observation[STATE]), samples.observation[STARTS].sum(), gaps.max().item()))
        return {"loss": gaps.max()}


@pytest.mark.parametrize(("cell", "shared"), [("LSTM", False), ("GRU", True)])
def test_sequences_reproduce_the_rollouts_log_probabilities_and_values(cell, shared):
    algorithm = {"name": f"{__name__}:Watched", "time_horizon": 17, "sequence_length": 7, "minibatch_size": 21}
    stage = make_stage(remembering("PPO", cell, algorithm, shared=shared), EVERYTHING)
    stage.algorithm.seen = []
    stage.advance(2 * 17 * 3, math.inf)
    sequences, starts, gaps = zip(*stage.algorithm.seen, strict=True)
    assert (len(gaps), set(sequences)) == (2 * 3 * 3, {3})
    assert min(starts) > 0
    assert max(gaps) < 1e-5


def test_sequences_cover_a_rollout_and_stay_in_one_environment():
    minibatches = list(shuffled_sequences(np.random.default_rng(0), count=30, num_envs=3, size=9, length=4))
    assert [each.shape for each in minibatches] == [(4, 2)] * 4 + [(4, 1)]
    indices = np.concatenate(minibatches, axis=1)
    assert set(indices.ravel()) == set(range(30))
    assert (np.diff(indices, axis=0) == 3).all()


@pytest.mark.parametrize(
    ("agent", "engine"),
    [
        (remembering(algorithm={"sequence_length": 6}, img_pad=1), "torch"),
        (remembering("PPO", "GRU", {"time_horizon": 8}, shared=True), "fused"),
        (remembering("ActorCritic"), "fused"),
        (remembering("ActorCritic") | {"critic_net": {"recurrent": None}}, "torch"),
        (quick_agent("PPO", critic_net={"recurrent": {}}), "torch"),
    ],
)
def test_a_recurrent_run_resumes_exactly_from_the_middle_of_an_episode(agent, engine, tmp_path):
    paused = trained(agent, EVERYTHING, 57)
    assert paused.collector.episode_steps.any()
    assert assert_resumes_exactly(agent, EVERYTHING, tmp_path, pause=57, end=150, engine=engine).engine == engine


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        *((remembering(name), f"{name} does not learn from sequences") for name in ("DQN", "Reinforce", "PPOSIL")),
        (remembering() | {"memory": {"name": "OnPolicyReplay"}}, "rollout of fixed length"),
    ],
)
def test_check_says_what_cannot_be_recurrent(agent, message):
    with pytest.raises(lab.InputError, match=message):
        lab.check({"agent": agent, "env": toy("Counter", max_frame=10)})


@pytest.mark.parametrize(("target_kl", "steps"), [(None, 12), (100, 12), (1e-9, 2)])
def test_target_kl_ends_an_update_after_the_first_minibatch_that_exceeds_it(target_kl, steps):
    """The first minibatch sees the policy unchanged."""
    agent = quick_agent("PPO", algorithm={"minibatch_size": 4, "target_kl": target_kl})
    assert trained(agent, {"name": "CartPole-v1"}, 16).algorithm.opt_step == steps
