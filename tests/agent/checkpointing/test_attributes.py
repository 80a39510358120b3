"""What an algorithm of one's own keeps across a resume, and what it is told when that fails."""

import math
import random
import threading
from collections import Counter, OrderedDict, defaultdict, deque

import numpy as np
import pytest
import torch
from torch import nn

from lab.agent.algorithms.ppo import PPO
from lab.agent.checkpointing.attributes import NOTES
from lab.agent.records import Choice
from lab.util.errors import InputError
from tests.agent.helpers import assert_resumes_exactly, make_stage, quick_agent, through_disk, toy, trained

ENV = {"name": "CartPole-v1"}


def agent(kind):
    spec = quick_agent("PPO", algorithm={"training_epoch": 1})
    spec["algorithm"]["name"] = f"{__name__}:{kind.__name__}"
    return spec


class Curious(PPO):
    def __init__(self, setup):
        super().__init__(setup)
        self.visits = {}

    def observe(self, transition):
        cell = tuple(transition.observation["vector"][0].round(1).tolist())
        self.visits[cell] = self.visits.get(cell, 0) + 1
        return super().observe(transition._replace(reward=transition.reward + self.visits[cell] ** -0.5))


class Tally:
    def __init__(self):
        self.count, self.names = 0, {"a", "b"}


class Holder(PPO):
    def __init__(self, setup):
        super().__init__(setup)
        self.value, self.tally, self.items = None, Tally(), []
        self.push, self.scale = None, lambda reward: reward * self.config.gamma
        self.nested = defaultdict(lambda: defaultdict(lambda: 7))
        self.heads = {"a": [nn.Linear(2, 2)]}
        self.extra = torch.optim.SGD(self.heads["a"][0].parameters(), lr=0.5)


class Pusher(Holder):
    def __init__(self, setup):
        super().__init__(setup)
        self.push = self.items.append


class SelfSaving(Holder):
    def state_dict(self):
        return super().state_dict() | {"count": self.tally.count, "items": {"length": len(self.items)}}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.tally.count, self.items = state["count"], [0] * self.items["length"]


def resumed(kind, folder, change=lambda algorithm: None, edit=lambda state: None):
    stage = make_stage(agent(kind), ENV)
    change(stage.algorithm)
    state = through_disk(stage.state_dict(), folder)
    edit(state["algorithm"])
    fresh = make_stage(agent(kind), ENV, seed=1)
    fresh.load_state_dict(state)
    return fresh


def as_released(state):
    del state[NOTES], state["@changes"]


def test_visit_counts_in_a_dict_resume_exactly(tmp_path):
    straight = assert_resumes_exactly(agent(Curious), ENV, tmp_path, pause=40, end=80)
    assert sum(straight.algorithm.visits.values()) == 80


@pytest.mark.parametrize(
    "value",
    [
        "warming up",
        {(1, 2.5): 3, b"\xff": None, 4: {5}, np.int64(6): frozenset("ab"), None: math.inf},
        Counter("abb"),
        OrderedDict(b=1, a=2),
        defaultdict(list, {1: [2]}),
        deque([1, (2,)], maxlen=2),
        [Choice(np.arange(2, dtype=np.int8)), np.float32(0.1), np.zeros((0, 3)), 2**80],
        torch.arange(3.0),
        (torch.ones(2, dtype=torch.int32),),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_plain_value_comes_back_with_its_types(value, tmp_path):
    stage = resumed(Holder, tmp_path, lambda algorithm: vars(algorithm).update(value=value, late=[value]))
    for found in (stage.algorithm.value, *stage.algorithm.late):
        assert type(found) is type(value)
        assert found == value if isinstance(value, dict) else repr(found) == repr(value)
    assert stage.exact_resume


def test_generators_go_on_where_they_were(tmp_path):
    def draw(generators):
        return [each.random() for each in generators[:-1]] + [torch.rand((), generator=generators[-1]).item()]

    generators = [np.random.default_rng(1), np.random.RandomState(2), random.Random(3), torch.Generator()]
    draw(generators)
    stage = resumed(Holder, tmp_path, lambda algorithm: setattr(algorithm, "value", generators))
    assert draw(stage.algorithm.value) == draw(generators)


def test_networks_factories_and_second_names_are_kept(tmp_path):
    def change(algorithm):
        algorithm.heads["a"][0].bias.data.fill_(3)
        algorithm.extra.param_groups[0]["lr"] = algorithm.optimiser.lr = 0.25
        algorithm.nested[1][2] += 1
        algorithm.value = [algorithm.items, algorithm.critic, algorithm.rng]
        del algorithm.push

    stage = resumed(Holder, tmp_path, change)
    algorithm = stage.algorithm
    assert algorithm.heads["a"][0].bias.tolist() == algorithm.extra.param_groups[0]["params"][1].tolist() == [3, 3]
    assert algorithm.extra.param_groups[0]["lr"] == algorithm.optimiser.lr == 0.25
    assert (algorithm.nested[1][2], algorithm.nested[1][3], algorithm.nested[4][5]) == (8, 7, 7)
    assert [*map(id, algorithm.value)] == [*map(id, (algorithm.items, algorithm.critic, algorithm.rng))]
    assert not hasattr(algorithm, "push")
    assert stage.exact_resume


@pytest.mark.parametrize(
    ("kind", "name", "change"),
    [
        (Holder, "tally", lambda algorithm: setattr(algorithm.tally, "count", 1)),
        (Holder, "value", lambda algorithm: setattr(algorithm, "value", nn.Linear(1, 1))),
        (Holder, "items", lambda algorithm: algorithm.items.append(nn.Linear(1, 1))),
        (Holder, "late", lambda algorithm: setattr(algorithm, "late", threading.Lock())),
        (Pusher, "push", lambda algorithm: None),  # it would add to the list that loading replaced
    ],
)
def test_what_cannot_be_put_back_is_named(kind, name, change, tmp_path, caplog):
    assert not resumed(kind, tmp_path, change).exact_resume
    (message,) = caplog.messages
    assert f"`{name}` could not be restored" in message


def test_a_subclass_may_save_state_in_its_own_way(tmp_path):
    def change(algorithm):
        algorithm.tally.count, algorithm.items = 5, [0, 0]

    stage = resumed(SelfSaving, tmp_path, change)
    assert (stage.algorithm.tally.count, stage.algorithm.items, stage.exact_resume) == (5, [0, 0], True)


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda state: state.pop("critic"), "lacks `critic`"),
        (lambda state: state.pop("opt_step"), "lacks `opt_step`"),
        (lambda state: state.update(stranger=np.ones(1)), "unknown `stranger`"),
        (lambda state: state["optimiser"].pop("steps"), "`optimiser` does not fit .* lacks 'steps'"),
    ],
)
def test_a_checkpoint_with_other_parts_is_refused(edit, message, released):
    state = make_stage(quick_agent("PPO"), toy("Counter")).state_dict()
    edit(state["algorithm"])
    if released:
        as_released(state["algorithm"])
    with pytest.raises(InputError, match=message):
        make_stage(quick_agent("PPO"), toy("Counter")).load_state_dict(state)


def test_a_released_checkpoint_without_a_dict_loads_inexactly(tmp_path, caplog):
    stage = resumed(Curious, tmp_path, lambda algorithm: setattr(algorithm, "late", 3), as_released)
    (message,) = caplog.messages
    assert "`visits` is not in this checkpoint" in message
    assert (stage.exact_resume, stage.algorithm.late) == (False, 3)


@pytest.mark.parametrize("frames", [1, 20])
def test_a_released_checkpoint_of_a_number_that_begins_as_none_is_exact(frames, tmp_path):
    spec = quick_agent("PPO", algorithm={"normalize_advantages": "percentile"})
    saved, stage = trained(spec, ENV, frames), make_stage(spec, ENV)
    state = through_disk(saved.state_dict(), tmp_path)
    as_released(state["algorithm"])
    stage.load_state_dict(state)
    assert (stage.algorithm.advantage_range is None) == (frames == 1)
    assert (stage.algorithm.advantage_range, stage.exact_resume) == (saved.algorithm.advantage_range, True)
