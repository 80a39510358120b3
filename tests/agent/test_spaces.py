"""The spaces that people's own environments have, from training to the exported policy."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from lab.agent.actions import describe_actions
from lab.agent.observations import Observations
from lab.agent.policy.trained import Policy
from lab.runtime.checkpoint import read_state, write_state
from lab.util.errors import InputError
from tests.agent.helpers import assert_export_matches, assert_resumes_exactly, make_stage, quick_agent

CONV = {"type": "ConvNet", "fc_hid_layers": [8]}
STACKED = {"frame_op": "stack", "frame_op_len": 2}


def spaces_of(case):
    """Made anew for each environment, since a space holds its own generator."""
    vector = Box(-1, 1, (3,))
    mixed = {
        "a b": Box(0, 1, (2, 3), bool),
        "x/y": Tuple((Discrete(3, start=2), MultiDiscrete([[2, 3], [4, 2]]), MultiBinary((2, 2)))),
        "z.0": Box(-np.inf, np.inf, (2,), np.float64),
        "counts": Box(0, 9, (2,), np.uint16),
    }
    images = {
        "switches": Box(0, 1, (10, 10, 4), bool),
        "depth": Box(0, 255, (2, 9, 9), np.float64),
        "film": Box(0, 255, (2, 8, 8, 3), np.uint8),
    }
    return {
        "no axes": (Box(-1, 1, ()), Box(-2, 2, (), np.float64)),
        "mixed": (Dict(mixed), MultiDiscrete([[2, 3], [4, 2]], np.int32, start=[[1, 1], [0, -1]])),
        "switches": (vector, MultiBinary((2, 2))),
        "images": (Dict(images), Box(-3, 3, (2, 2), np.int64)),
        "unbounded": (vector, Box(-np.inf, np.inf, (2,), np.int64)),
        "picture": (Dict(eye=Box(0, 255, (8, 8), np.uint8), rest=Tuple((vector, Discrete(2)))), Discrete(2)),
        "board": (Box(0, 2, (8, 8), np.uint8), Discrete(2)),
        "float picture": (Box(0, 255, (8, 8), np.float32), Discrete(2)),
    }[case]


class Noise(gym.Env):
    def __init__(self, case):
        self.observation_space, self.action_space = spaces_of(case)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action))
        return self.observation_space.sample(), 1.0, False, bool(self.np_random.random() < 0.1), {}


def noise(case, **settings):
    return {"name": f"{__name__}:Noise", "kwargs": {"case": case}, "num_envs": 2, **settings}


@pytest.mark.parametrize(
    ("name", "net", "env"),
    [
        ("SAC", {}, noise("no axes")),
        ("PPO", {}, noise("mixed", normalize_obs=True, **STACKED)),
        ("A2C", {}, noise("switches")),
        ("TD3", CONV, noise("images", **STACKED)),
        ("PPO", {}, noise("unbounded")),
        ("PPOSIL", {}, noise("picture", **STACKED)),
    ],
)
def test_trains_resumes_acts_and_exports(name, net, env, tmp_path):
    stage = assert_resumes_exactly(quick_agent(name, net=net), env, tmp_path, pause=50, end=70)
    write_state(tmp_path / "policy", stage.policy_state())
    policy = Policy.from_state(read_state(tmp_path / "policy"))
    observations, actions = spaces_of(env["kwargs"]["case"])
    observations.seed(0)
    seen = [observations.sample() for _ in range(5)]
    assert stage.algorithm.opt_step and actions.contains(np.asarray(policy.act(seen[0])))
    assert_export_matches(policy, seen, tmp_path)


@pytest.mark.parametrize("bound", [np.float32(np.finfo(np.float32).max), np.int32(2**31 - 1), np.int64(2**63 - 1)])
def test_a_types_largest_number_is_no_bound(bound):
    actions = describe_actions(Box(-bound, bound, (1,), bound.dtype))
    assert actions.to_env(np.array([[3.0]], np.float32)).tolist() == [[3]]


def test_a_stack_of_colour_frames_becomes_channels():
    film = np.random.default_rng(0).integers(0, 256, (1, 2, 8, 9, 3), np.uint8)
    encoded = Observations(Box(0, 255, film.shape[1:], np.uint8)).encode(film)["image0"]
    assert encoded.shape == (1, 6, 8, 9) and np.array_equal(encoded[0, 4], film[0, 1, :, :, 1])


@pytest.mark.parametrize(("case", "expected"), [("board", 2), ("float picture", 1)])
def test_images_are_scaled_by_their_range_and_not_their_type(case, expected):
    space = spaces_of(case)[0]
    encoder = make_stage(quick_agent("PPO", net=CONV | {"conv_hid_layers": []}), noise(case)).algorithm.actor.encoder
    brightest = torch.tensor(space.high)[None, None]
    assert encoder({"image0": brightest}).unique().tolist() == [expected]
    assert np.array_equal(brightest[0, 0], space.high)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"eye": np.zeros((8, 8), np.uint8)}, r"keys \['eye', 'rest'\]"),
        ({"eye": np.zeros((8, 8), np.uint8), "rest": 0}, "a tuple of 2"),
        ({"eye": np.zeros((4, 8, 8), np.uint8), "rest": ([0, 0, 0], 1)}, r"shape \(4, 8, 8\)"),
        ({"eye": (np.zeros((8, 8), np.uint8), {}), "rest": ([0, 0, 0], 1)}, "pass only the observation"),
    ],
)
def test_an_observation_of_the_wrong_form_is_refused(observation, message):
    with pytest.raises(InputError, match=message):
        Policy.from_state(make_stage(quick_agent("DQN"), noise("picture")).policy_state()).act(observation)
