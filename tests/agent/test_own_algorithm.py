"""The manual's example of an algorithm in one file outside the package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from safetensors.numpy import load_file

from lab.agent import Algorithm, AlgorithmConfig, Batch, Choice, OffPolicy
from lab.agent.algorithms.cql import CQL, ContinuousCQL, DiscreteCQL
from lab.agent.config import AgentConfig
from lab.agent.training.assembly import assemble
from lab.runtime.stage import StageContext
from lab.util.errors import InputError
from tests.agent.helpers import make_stage, toy, trained

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "docs/examples/munchausen.py"


def test_the_manual_shows_the_example_whole():
    assert EXAMPLE.read_text() in (ROOT / "docs/own-algorithm.md").read_text()
    assert len(EXAMPLE.read_text().splitlines()) < 80


def test_the_example_trains_resumes_and_evaluates(tmp_path):
    def run(*arguments):
        command = [sys.executable, ROOT / "run_lab.py", *arguments, "--json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    def weights(result):
        return load_file(next((tmp_path / result["folder"]).glob("model/*_latest.safetensors")))

    shutil.copy(EXAMPLE, tmp_path)
    (tmp_path / "own.yaml").write_text(
        "agent: {algorithm: {name: 'munchausen:Munchausen', training_start_step: 100}}\n"
        "env: {name: 'tests.toy_envs:MaskedBandit', max_frame: 600}\n"
        "meta: {seed: 0, log_frequency: 100}\n"
    )
    straight = run("own.yaml", "train")
    half = run("own.yaml", "train", "-s", "env.max_frame=300", "--workers=1")
    resumed = run("own.yaml", f"train@{half['folder']}", "-s", "env.max_frame=600", "--workers=1")
    np.testing.assert_equal(weights(resumed), weights(straight))
    assert run("own.yaml", f"eval@{resumed['folder']}")["mean"] == 1


def test_the_example_bootstraps_from_allowed_actions_alone():
    agent = {"algorithm": {"name": "docs.examples.munchausen:Munchausen"}}
    algorithm = make_stage(agent, {"name": "CartPole-v1"}).algorithm
    for network in (algorithm.actor, algorithm.target.network):
        network.head.weight.data.zero_()
        network.head.bias.data.copy_(torch.tensor([2.0, 50.0]))
    seen, first, one = {"vector": torch.zeros(1, 4)}, torch.tensor([[True, False]]), torch.ones(1)
    _, errors = algorithm.learn(Batch(seen, first, torch.tensor([[0]]), 3 * one, 0.5 * one, seen, first, None))
    assert errors.item() == pytest.approx(3 + 0.5 * 2 - 2)


class Actorless(Algorithm):
    def act(self, observation, mask):
        return Choice(self.setup.actions.random(self.setup.copies, mask, self.rng))

    def observe(self, transition):
        return True

    def update(self):
        self.opt_step += 1
        return {"surprise": 0.5}


class Lossless(Actorless):
    def __init__(self, setup):
        super().__init__(setup)
        self.actor = setup.actor(2)


def test_an_algorithm_may_log_what_it_likes():
    assert trained({"algorithm": {"name": f"{__name__}:Lossless"}}, toy("Counter"), 3).metrics()["surprise"] == 0.5


def test_an_algorithm_without_an_actor_is_refused_rather_than_evaluated_at_random():
    with pytest.raises(InputError, match=r"must set `self.actor"):
        make_stage({"algorithm": {"name": f"{__name__}:Actorless"}}, toy("Counter"))


class Bare(OffPolicy):
    outputs = (2,)

    def __init__(self, setup):
        super().__init__(setup)
        self.actor = setup.actor(*self.outputs)

    act = Actorless.act

    def learn(self, batch):
        self.opt_step += 1
        return {}, batch.reward


class BonusConfig(AlgorithmConfig):
    bonus: float = 0.5


class WithPlainConfig(Bare):
    Config = BonusConfig


@pytest.mark.parametrize("name", ["Bare", "WithPlainConfig"])
def test_an_off_policy_algorithm_has_the_keys_of_its_replay(name):
    agent = {"algorithm": {"name": f"{__name__}:{name}", "training_start_step": 3}}
    assert trained(agent, {"name": "CartPole-v1"}, 5).algorithm.opt_step == 3


@pytest.mark.parametrize(("outputs", "warns"), [((2,), False), ((2, 1), False), ((102,), True), ((0, 102), True)])
def test_an_actor_wider_than_its_choices_gets_a_warning(outputs, warns, monkeypatch, caplog):
    monkeypatch.setattr(Bare, "outputs", outputs)
    make_stage({"algorithm": {"name": f"{__name__}:Bare"}}, {"name": "CartPole-v1"}, dry_run=True)
    assert ("has 102 outputs" in caplog.text, len(caplog.messages)) == (warns, warns)


class Counting(CQL):
    def learn(self, batch):
        self.seen = len(batch.reward)
        return super().learn(batch)


@pytest.mark.parametrize(("actions", "form"), [(spaces.Discrete(2), DiscreteCQL), (spaces.Box(-1, 1), ContinuousCQL)])
def test_a_subclass_of_cql_takes_the_form_that_suits_the_actions(actions, form):
    agent = AgentConfig.model_validate({"algorithm": {"name": f"{__name__}:Counting"}})
    algorithm = assemble(agent, None, spaces.Box(-1, 1), actions, StageContext(seed=0))
    seen, zeros = {"vector": np.zeros((4, 1), np.float32)}, np.zeros(4, np.float32)
    action = algorithm.setup.actions.random(4, None, algorithm.rng)
    algorithm.learn(algorithm.tensors(Batch(seen, None, action, zeros, zeros, seen, None, None)))
    assert (isinstance(algorithm, form), algorithm.seen, algorithm.opt_step) == (True, 4, 1)
