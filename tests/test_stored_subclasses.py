"""Subclasses as the released manual has users write them. Each override takes effect, whichever engine is asked for.

An effect is judged by the result, since a step that is replayed runs no Python.
"""

import math

import numpy as np
import pytest
import torch

import lab
from lab.agent import Choice
from lab.agent.algorithms.dqn import DQN
from lab.agent.algorithms.ppo import PPO
from lab.agent.algorithms.sac import Proposal, SoftActorCritic
from scripts.store_runs import BOX, replaying, run, tables
from tests.experiment.support import skip_analysis


class OwnPPO(PPO):
    """Rewards action 2 whatever it paid, and has a value loss of 7 and an entropy of 3."""

    def take_samples(self, values_of=None):
        samples = super().take_samples(values_of)
        return samples._replace(advantage=(samples.action[:, 0] == 2).astype(np.float32))

    def fit(self, value, target, scale):
        return value * 0 + 7

    def judge(self, observation, action, mask):
        now = super().judge(observation, action, mask)
        return now._replace(entropy=now.entropy * 0 + 3)


class OwnDQN(DQN):
    """Always takes action 1, learns that it is worth 5, and reports its loss raised by 100."""

    def act(self, observation, mask):
        return Choice(np.ones_like(super().act(observation, mask).action))

    def next_value(self, batch):
        return torch.full_like(batch.reward, 5.0)

    def learn(self, batch):
        return super().learn(batch._replace(reward=batch.reward * 0, discount=batch.discount * 0 + 1))

    def loss(self, batch, values, value, target):
        return super().loss(batch, values, value, target) + 100


class OwnSAC(SoftActorCritic):
    """Has an entropy of 3 and wants 50, so its temperature rises. Every state's soft value is 5."""

    def propose(self, observation, mask, noise):
        action, probability, log_prob = super().propose(observation, mask, noise)
        return Proposal(action, probability, log_prob * 0 - 3)

    def target_entropy(self, mask):
        return 50.0

    def soft_value(self, values, proposal):
        return super().soft_value(values, proposal) * 0 + 5

    def both_values(self, batch, action, next_action):
        values, next_values = super().both_values(batch, action, next_action)
        return values * 0 - 2, next_values


@pytest.fixture(params=["torch", "auto"])
def train(request, tmp_path, monkeypatch):
    skip_analysis(monkeypatch)

    def train(values):
        values |= {"env.max_frame": 300, "meta.engine": request.param}
        result = lab.train(lab.load_spec({"name": "own"}, settings=values), data_dir=tmp_path, workers=1)
        assert not result.failed
        last_row = {key: column[-1] for key, column in tables(result.folder)["session_df_train"].items()}
        return last_row, result.folder

    return train


def test_a_subclass_of_ppo(train):
    row, folder = train(run(OwnPPO, {"time_horizon": 16, "minibatch_size": 8, "training_epoch": 2}, {}, {}))
    assert (row["value_loss"], row["entropy"]) == pytest.approx((7, 3))
    policy = lab.load_policy(folder, "latest", trust=True)
    assert [policy.act(np.float32([first, 0, 0])) for first in (-1, 1)] == [2, 2]  # PPO learns 0 and 2


def test_a_subclass_of_dqn(train):
    row, folder = train(replaying(OwnDQN, {}, {"agent.algorithm.training_iter": 4}))
    assert (row["q_value"], row["loss"]) == pytest.approx((5, 100), abs=0.2)
    assert set(tables(folder)["episodes"]["total_reward"]) == {0}  # action 1 pays nothing


def test_a_subclass_of_sac(train):
    row, _ = train(replaying(OwnSAC, BOX, {}))
    assert (row["entropy"], row["policy_loss"], row["q_value"]) == pytest.approx((3, -5, -2))
    assert row["alpha"] > math.e
