"""`agent.memory.name` may name a user's sampler, replay or rollout."""

import copy
import logging
import runpy
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import lab
from lab.agent import PrioritisedSampler, Replay, Rollout, Sampler, VanillaDQN
from lab.util.errors import InputError
from tests.agent.helpers import assert_resumes_exactly, make_stage, quick_agent, trained
from tests.agent.test_memory import count, make_replay
from tests.experiment.support import DQN, cli, outcome, spec_file, tiny

ROOT = Path(__file__).parents[2]
CARTPOLE = {"name": "CartPole-v1"}


class Sweeping(Sampler):
    def __init__(self, storage, stride=1):
        super().__init__(storage)
        self.stride, self.cursor = stride, 0

    def choose(self, fractions):
        self.cursor += self.stride
        return (self.cursor + np.arange(len(fractions))) % len(self.storage)


class Tiring(PrioritisedSampler):
    def __init__(self, storage):
        super().__init__(storage)
        self.uses, self.rewards = np.zeros(storage.capacity, np.float32), storage.ring.arrays["reward"]

    def weights(self, indices, frame):
        self.uses[indices] += 1
        return self.rewards[indices] / self.uses[indices]


class Doubling(Sampler):
    def rewrite(self, batch, indices, rng):
        return batch._replace(reward=2 * batch.reward)


class Fading(Replay):
    def add(self, transition):
        self.added = getattr(self, "added", 0) + 1
        super().add(transition._replace(reward=transition.reward / self.added))


class Growing(Rollout):
    def __init__(self, *arguments, by):
        super().__init__(*arguments)
        self.by = by

    def take(self):
        self.length += self.by
        return super().take()


class Locked(Sampler):
    def __init__(self, storage):
        super().__init__(storage)
        self.lock = threading.Lock()


class Beyond(Sampler):
    def choose(self, fractions):
        return (fractions * self.storage.capacity).astype(int)


def with_memory(algorithm, kind, **kwargs):
    return quick_agent(algorithm, memory={"name": kind, "kwargs": kwargs})


def test_the_manuals_sampler_favours_recent_steps():
    path = ROOT / "docs/examples/recent.py"
    assert path.read_text() in (ROOT / "docs/own-algorithm.md").read_text()
    replay = make_replay(100)
    replay.sampler = runpy.run_path(str(path))["Recent"](replay, power=2)
    replay.add(count(np.arange(130)))
    batch = replay.read(replay.choose(np.array([0, 0.5, 0.999])))
    assert batch.observation["vector"].ravel().tolist() == [129, 104, 30]


@pytest.mark.parametrize(
    ("agent", "evidence", "expected"),
    [
        (with_memory("DQN", Sweeping, stride=3), lambda own: own.replay.sampler.cursor / own.opt_step, 3),
        (with_memory("DQN", Tiring), lambda own: own.replay.sampler.uses.max() > 1 < own.replay.priorities.known, True),
        (with_memory("DQN", Fading, prioritised=True), lambda own: own.replay.priorities.known, 120),
        (with_memory("ActorCritic", Growing, by=2), lambda own: own.rollout.length, 4 + 2 * 9),
        (with_memory("PPO", Growing, by=2), lambda own: own.rollout.length, 16 + 2 * 5),
    ],
    ids=["sampler", "prioritised", "replay", "rollout", "PPO"],
)
def test_an_own_memory_is_used_and_resumes_with_its_attributes(agent, evidence, expected, tmp_path):
    stage = assert_resumes_exactly(agent, CARTPOLE, tmp_path, pause=70, end=120)
    assert evidence(stage.algorithm) == expected


@pytest.mark.parametrize(("kind", "gathers"), [(Sweeping, True), (Tiring, False), (Doubling, False)])
def test_both_engines_sample_alike(kind, gathers):
    plain, replayed = (trained(with_memory("DQN", kind), CARTPOLE, 80, engine=name) for name in ("torch", "fused"))
    assert replayed.algorithm.batch_step.is_replayed and replayed.algorithm.replay.can_gather == gathers
    torch.testing.assert_close(*(stage.algorithm.actor.state_dict() for stage in (plain, replayed)), atol=1e-4, rtol=0)


def test_a_sampler_may_rewrite_a_batch_but_not_the_storage():
    replay = trained(with_memory("DQN", Doubling), CARTPOLE, 10).algorithm.replay
    assert set(replay.sample(np.random.default_rng(0), 0)[0].reward) == {2}
    assert set(replay.read(np.arange(10)).reward) == {1}


def test_a_copied_replay_samples_its_own_steps():
    replay = make_replay(10)
    copied = copy.deepcopy(replay)
    copied.add(count(np.arange(4)))
    assert copied.choose(np.array([0.9])) == 3


@pytest.mark.parametrize("prioritised", [False, True])
def test_a_built_in_replay_has_the_released_checkpoint_keys(prioritised):
    assert set(make_replay(10, prioritised=prioritised).state_dict()) == {"ring", "frames", "priorities", "ages"}


@pytest.mark.parametrize(
    ("algorithm", "memory", "message"),
    [
        ("DQN", {"name": f"{__name__}:Growing"}, "lab.agent.Sampler or lab.agent.Replay, which Growing is not"),
        ("A2C", {"name": f"{__name__}:Sweeping"}, "needs a subclass of lab.agent.Rollout, which Sweeping is not"),
        ("DQN", {"name": f"{__name__}:Absent"}, "has no 'Absent'"),
        ("DQN", {"name": f"{__name__}:Sweeping", "kwargs": {"strid": 1}}, "unexpected keyword argument 'strid'"),
        ("A2C", {"name": f"{__name__}:Growing"}, "agent.memory.kwargs: Growing(*arguments, by) missing a required"),
        ("DQN", {"name": f"{__name__}:Locked"}, "Locked's `lock` cannot be saved in a checkpoint"),
        ("DQN", {"name": "PrioritisedReplay"}, "did you mean 'PrioritizedReplay'?"),
        ("DQN", {"kwargs": {"stride": 1}}, "kwargs are for a class of your own"),
    ],
)
def test_check_names_what_is_wrong(algorithm, memory, message, tmp_path):
    ran = cli(str(spec_file(tmp_path, {"agent.memory": memory}, {"name": algorithm})), "check")
    assert ran.status == 2 and message in " ".join(ran.err.split())


def test_an_index_of_an_empty_row_is_refused():
    with pytest.raises(InputError, match=r"Beyond\.choose must return a vector of integers from 0 to 31"):
        trained(with_memory("DQN", Beyond), CARTPOLE, 40)


class Forgetful(Sampler):
    def choose(self, fractions):
        pass


class Column(Sampler):
    def weights(self, indices, frame):
        return np.ones((len(indices), 1), np.float32)


@pytest.mark.parametrize(
    ("kind", "message"), [(Forgetful, r"choose .* gave object of shape \(\)"), (Column, r"weights .* shape \(32, 1\)")]
)
def test_indices_and_weights_must_be_vectors(kind, message):
    with pytest.raises(InputError, match=message):
        trained(with_memory("DQN", kind), CARTPOLE, 40)


def test_a_later_attribute_that_was_not_saved_is_named(caplog):
    saved, loaded = (make_stage(with_memory("DQN", Sweeping), CARTPOLE) for _ in range(2))
    loaded.load_state_dict(saved.state_dict())
    assert loaded.exact_resume
    saved.algorithm.replay.sampler.lock = threading.Lock()
    with caplog.at_level(logging.WARNING):
        loaded.load_state_dict(saved.state_dict())
    assert "Sweeping's `lock` was not restored" in caplog.text and not loaded.exact_resume


class SelfBuilt(VanillaDQN):
    def make_replay(self):
        return Replay(self.setup.memory, self.setup.observations, self.setup.actions, 1, gamma=0.9)


def test_a_class_that_the_algorithm_would_ignore_is_refused():
    agent = with_memory("VanillaDQN", Sweeping)
    agent["algorithm"]["name"] = SelfBuilt
    with pytest.raises(InputError, match="SelfBuilt does not use Sweeping"):
        make_stage(agent, CARTPOLE)


def test_a_replay_may_keep_something_else_as_its_sampler():
    replay = make_replay(10)
    replay.sampler = own = np.random.default_rng(0)
    replay.add(count(np.arange(4)))
    replay.load_state_dict(replay.state_dict())
    assert replay.sampler is own and replay.choose(np.array([0.9])) == 3


class OddExtras(VanillaDQN):
    def act(self, observation, mask):
        choice = super().act(observation, mask)
        return choice.with_extras(**dict.fromkeys(["a/b", "a.b", "é +", "", "../next"], choice.action))


def test_extras_of_any_name_go_through_a_checkpoint(tmp_path):
    agent = quick_agent("VanillaDQN")
    agent["algorithm"]["name"] = OddExtras
    batch = assert_resumes_exactly(agent, CARTPOLE, tmp_path, pause=70, end=90).algorithm.replay.read(np.arange(90))
    np.testing.assert_equal(batch.extras["a/b"], batch.action)


def test_a_run_with_an_own_class_resumes_only_on_trust(tmp_path):
    def spec(frames):
        memory = {"name": Sweeping, "kwargs": {"stride": 5}}
        return tiny({"agent.memory": memory, "env.max_frame": frames}, DQN)

    straight, paused = (lab.train(spec(end), data_dir=tmp_path / str(end), workers=1).folder for end in (200, 100))
    longer = {"resume": paused, "settings": {"env.max_frame": 200}, "workers": 1}
    with pytest.raises(InputError, match=f"names code to import: {__name__}:Sweeping"):
        lab.train(**longer)
    assert lab.load_policy(paused).act(np.zeros(4, np.float32)) in (0, 1)
    lab.train(**longer, trust=True)
    assert outcome(paused) == outcome(straight)
