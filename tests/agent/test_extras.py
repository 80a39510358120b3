"""Extras, `info` values and a policy's states reach minibatches beside the steps that they belong to."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

from lab.agent import DQN, PPO, SIL, STARTS, STATE, XQC, CrossQ, NetworkPolicy, SoftActorCritic
from lab.agent.config import AgentConfig
from lab.agent.datasets.config import DatasetConfig
from lab.agent.records import EXTRA
from lab.agent.training.online import OnlineStage
from lab.env.config import EnvConfig
from lab.runtime.stage import StageContext
from lab.util.errors import InputError
from tests.agent.helpers import assert_resumes_exactly, make_stage, quick_agent, trained
from tests.agent.offline_helpers import play, saved
from tests.agent.test_memory import count, make_replay
from tests.toy_envs import Counter


class Costly(Counter):
    """A step from the count t costs 10 t."""

    def __init__(self, continuous=False):
        super().__init__(limit=5)
        if continuous:
            self.action_space = spaces.Box(-1, 1, (1,), np.float32)

    def step(self, action):
        cost = 10.0 * self.t
        return *super().step(action)[:4], {"cost": cost}


COSTLY = {"name": f"{__name__}:Costly", "num_envs": 2, "vector": "in_process"}


def newest(observation):
    return observation["vector"][:, -1]


class Noting:
    kept_info = ("cost",)

    def act(self, observation, mask):
        seen = newest(observation)
        return super().act(observation, mask).with_extras(**{"pair/of.2": np.stack([seen, -seen], 1)}, odd=seen % 2 > 0)


def errors(record):
    """Return how far a minibatch's extras are from what its observations imply, and how large its costs are."""
    seen, extras = newest(record.observation), record.extras
    wrong = (extras["cost"] - 10 * seen).abs() + (extras["pair/of.2"][:, 1] + seen).abs()
    wrong = wrong + (extras["odd"] != ((seen == 1) | (seen == 3)))
    return torch.stack([wrong.sum(), extras["cost"].sum()])


class Auditing(Noting):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.totals = torch.zeros(2)

    def learn(self, batch):
        self.totals.add_(errors(batch))
        return super().learn(batch)


class NotingDQN(Auditing, DQN):
    pass


class NotingSAC(Auditing, SoftActorCritic):
    pass


class NotingPPO(Auditing, PPO):
    def _step(self, samples, *settings):
        self.totals.add_(errors(samples))
        return super()._step(samples, *settings)


class NotingSIL(Auditing, SIL):
    def _imitate(self, batch):
        self.totals.add_(errors(batch))
        return super()._imitate(batch)


SMALL = {"max_size": 50}
CASES = {
    "wrapped": (quick_agent(NotingDQN, memory=SMALL), {}),
    "prioritised": (quick_agent(NotingDQN, memory=SMALL | {"name": "PrioritizedReplay"}), {}),
    "n-step": (quick_agent(NotingDQN, memory=SMALL, algorithm={"num_step_returns": 3}), {}),
    "stacked": (quick_agent(NotingDQN, memory=SMALL), {"frame_op": "concat", "frame_op_len": 3}),
    "warming up at random": (quick_agent(NotingSAC, memory=SMALL), {"kwargs": {"continuous": True}}),
    "episodes": (quick_agent(NotingSIL, memory=SMALL), {}),
    "rollout": (quick_agent(NotingPPO), {}),
}


def assert_audited(stage):
    wrong, costs = stage.algorithm.totals.tolist()
    assert wrong == 0 and costs > 0


@pytest.mark.parametrize(("agent", "env"), CASES.values(), ids=CASES)
def test_extras_stay_with_their_steps_and_resume(agent, env, tmp_path):
    assert_audited(assert_resumes_exactly(agent, COSTLY | env, tmp_path, pause=74, end=110))


@pytest.mark.parametrize("kind", [CrossQ, XQC])
def test_extras_do_not_hinder_critics_that_see_both_observations_at_once(kind):
    class Audited(Auditing, kind):
        pass

    assert_audited(trained(quick_agent(Audited), COSTLY | {"kwargs": {"continuous": True}}, 40))


def test_extras_come_from_subprocesses():
    stage = trained(quick_agent(NotingPPO), COSTLY | {"vector": "subprocess"}, 32, workers=2)
    stage.close()
    assert_audited(stage)


@pytest.mark.parametrize("case", ["wrapped", "prioritised", "rollout"])
def test_extras_are_gathered_in_a_recording(case):
    replayed, plain = (trained(CASES[case][0], COSTLY, 100, engine=engine) for engine in ("fused", "torch"))
    assert_audited(replayed)
    if case == "wrapped":
        algorithm = replayed.algorithm
        assert algorithm.replay.can_gather and algorithm.batch_step.is_replayed and algorithm.batch_step.history.calls
        assert algorithm.totals.equal(plain.algorithm.totals)


class CountingPolicy(NetworkPolicy):
    """Its state is 100 more than the episode's steps so far."""

    def initial_state(self, count):
        return torch.full((count, 1), 100.0)

    def forward(self, features, state, starts):
        return self.network(features), state + 1


class Counting(NotingDQN):
    def make_policy_module(self):
        return CountingPolicy(self.actor, self.setup.actions)


@pytest.mark.parametrize("mirrored", [False, True])
def test_an_n_step_sample_has_its_first_extras_and_its_last_state(mirrored):
    stage = make_stage(quick_agent(Counting, algorithm={"num_step_returns": 3}), COSTLY | {"num_envs": 1})
    if mirrored:
        stage.algorithm.replay.keep_on(torch.device("cpu"))
    stage.advance(7, math.inf)
    batch = stage.algorithm.tensors(stage.algorithm.replay.read(np.arange(7)))
    assert batch.extras["cost"].tolist() == [0, 10, 20, 30, 40, 0, 10]
    assert batch.observation[STATE][:, 0].tolist() == [100, 101, 102, 103, 104, 100, 101]
    assert batch.next_observation[STATE][:, 0].tolist() == [103, 104, 105, 105, 105, 102, 102]
    assert batch.observation[STARTS].nonzero().ravel().tolist() == [0, 5] and not batch.next_observation[STARTS].any()


def test_gathering_gives_the_states_that_reading_does():
    replay = trained(quick_agent(Counting), COSTLY, 14).algorithm.replay
    gathered, read = replay.gather(torch.arange(14)), replay.read(np.arange(14))
    for found, expected in zip(gathered[::5], read[::5], strict=True):
        assert STATE in found
        np.testing.assert_equal({key: part.numpy() for key, part in found.items()}, expected)


def noted(note):
    step = count(0)
    return step if note is None else step._replace(raw_observation=step.raw_observation | {EXTRA + "x": np.array(note)})


@pytest.mark.parametrize(
    ("notes", "message"),
    [
        ([None, [1]], "only some of the replay's steps have the extra 'x'.*warming up.*dataset.path"),
        ([[1], None], "only some of the replay's steps have the extra 'x'"),
        ([[0], [0.5]], r"the extra 'x' began as int64 of shape \(\) for each step, but here it is float64"),
        ([[[1, 2]], [[1]]], r"began as int64 of shape \(2,\) for each step, but here it is int64 of shape \(1,\)"),
        ([["text"]], "a replay holds only numbers, but the extra 'x' has the type <U4"),
    ],
)
def test_an_extra_that_does_not_fit_its_column_is_refused(notes, message):
    replay = make_replay(10)
    with pytest.raises(InputError, match=message):
        for note in notes:
            replay.add(noted(note))
    assert len(replay) == len(notes) - 1


class Uninformed(NotingDQN):
    kept_info = ()


def test_a_prefilled_replay_refuses_extras_at_the_first_step(tmp_path):
    path = saved(play(COSTLY | {"num_envs": 1}, 2), tmp_path)
    configs = AgentConfig.model_validate(quick_agent(Uninformed)), EnvConfig.model_validate(COSTLY)
    stage = OnlineStage(*configs, StageContext(seed=0, engine="torch"), dataset=DatasetConfig(path=str(path)))
    stage.begin()
    with pytest.raises(InputError, match=r"have the extra 'odd'.*steps from dataset\.path have none"):
        stage.advance(1, math.inf)


def test_a_dataset_has_no_info_to_keep():
    with pytest.raises(ValueError, match=r"NotingDQN keeps info\['cost'\], which a dataset's steps lack"):
        AgentConfig.model_validate(quick_agent(NotingDQN)).check_dataset(DatasetConfig(path="episodes"))
