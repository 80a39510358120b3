"""What networks see of an observation."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text, Tuple
from gymnasium.vector.utils import batch_space

from lab.agent.observations import Observations
from lab.agent.policy.trained import Policy
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.util.errors import InputError
from tests.agent.helpers import assert_resumes_exactly, quick_agent, score


@pytest.mark.parametrize("history", [1, 3])
@pytest.mark.parametrize(
    "space",
    [
        Discrete(16),
        MultiDiscrete([3, 4]),
        Tuple((Discrete(3), Discrete(5))),
        Dict(eye=Box(0, 255, (8, 8, 3), np.uint8), mode=Discrete(3)),
    ],
)
def test_features_are_in_the_memory_order_that_a_checkpoint_gives_back(space, history):
    observations = Observations(space, history, normalise=True)
    newest = observations.encode(batch_space(space, 4).sample())
    joined = observations.remember(observations.remember(None, newest), newest, np.arange(4) == 1)
    for features in (newest, joined, observations.normalise(joined)):
        assert all(part.flags.c_contiguous for part in features.values())


def test_normalised_one_hot_features_resume_to_the_same_bits(tmp_path):
    env = {"name": "FrozenLake-v1", "num_envs": 4, "normalize_obs": True}
    assert_resumes_exactly({"algorithm": {"name": "SARSA"}}, env, tmp_path, pause=100, end=240)


@pytest.mark.parametrize("name", ["Worded", "OwnTextSpace"])
def test_text_is_left_out_with_a_notice(name, tmp_path, caplog):
    env = {"name": f"tests.env.cue_envs:{name}", "num_envs": 2}
    stage = assert_resumes_exactly(quick_agent("DQN"), env, tmp_path, pause=54, end=300)
    assert "left out: order" in caplog.text
    assert stage.algorithm.setup.observations.shapes == {"vector": (2,)}
    assert score(stage, env, episodes=2) == 10
    policy = Policy.from_state(stage.policy_state())
    assert [policy.act({"cue": 0, "order": "go left"}), policy.act({"cue": 1})] == [0, 1]


def test_steps_keep_their_text_for_recordings():
    with Collector(EnvConfig(name="tests.env.cue_envs:Worded", num_envs=4), 0) as collector:
        seen = collector.step([0] * 4).next_observation
    assert seen["order"].tolist() == [("go left", "go right")[cue] for cue in seen["cue"]]


def test_text_alone_is_refused():
    with pytest.raises(InputError, match="no numbers"):
        Observations(Dict(order=Text(5)))
