"""`Policy.act` on pictures as the environment draws them."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from lab.agent.policy.intake import Intake
from lab.agent.policy.trained import Policy
from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.env.spaces import batch_leaves
from lab.env.wrappers.preprocessing import crop
from lab.runtime.checkpoint import read_state, write_state
from tests.agent.helpers import make_stage, quick_agent
from tests.env.cue_envs import Cue

MARGINS = [6, 0, 1, 9]


class Camera(Cue):
    action_space = Box(-1, 1, (3,))

    def __init__(self, shape, nested=False):
        picture = Box(0, 255, tuple(shape), np.uint8)
        self.observation_space = Dict(eye=picture, mode=Discrete(2)) if nested else picture

    def observe(self):
        self.observation_space.seed(0)
        return self.observation_space.sample()


def saved(tmp_path, env):
    net = {"type": "ConvNet", "conv_hid_layers": [], "fc_hid_layers": [8]}
    write_state(tmp_path / "policy", make_stage(quick_agent("PPO", net=net), env).policy_state())
    return read_state(tmp_path / "policy")


@pytest.mark.parametrize(
    ("kwargs", "settings"),
    [
        ({"shape": [24, 32, 3]}, {"image_crop": MARGINS}),
        ({"shape": [24, 32, 3]}, {"image_crop": MARGINS, "image_downsize": [10, 12]}),
        ({"shape": [24, 32, 3]}, {"image_crop": MARGINS, "image_downsize": [24, 32]}),
        ({"shape": [24, 32]}, {"image_crop": MARGINS, "image_downsize": [10, 12]}),
        ({"shape": [24, 32, 4], "nested": True}, {"image_crop": MARGINS, "grayscale": True}),
        ({"shape": [3, 24, 32]}, {"image_crop": MARGINS, "image_downsize": [10, 12], "grayscale": False}),
        ({"shape": [3, 24, 32]}, {"image_downsize": [10, 12]}),
    ],
)
def test_a_raw_picture_is_preprocessed_as_in_training(kwargs, settings, tmp_path):
    env = {"name": Camera, "kwargs": kwargs, **settings}
    state = saved(tmp_path, env)
    raw, seen = Camera(**kwargs).observe(), make_env(EnvConfig(**env)).reset(seed=0)[0]
    policy = Policy.from_state(state)
    np.testing.assert_array_equal(policy.act(raw), policy.act(seen))
    space = policy.observation_space
    intake = Intake(space, policy.action_space, masked=False)
    intake.learn_preprocessing(state)
    taken = batch_leaves(space, intake.read(raw, None)[0])
    np.testing.assert_equal({path: leaf[0] for path, leaf in taken.items()}, batch_leaves(space, seen))


@pytest.mark.parametrize("knows_its_crop", [True, False])
def test_a_picture_that_the_caller_cropped_is_not_cropped_again(knows_its_crop, tmp_path):
    env = {"name": Camera, "kwargs": {"shape": [24, 32, 3]}, "image_crop": MARGINS, "image_downsize": [10, 12]}
    state = saved(tmp_path, env)
    if not knows_its_crop:
        del state["image_crop"], state["raw_shapes"]
    policy, seen = Policy.from_state(state), make_env(EnvConfig(**env)).reset(seed=0)[0]
    np.testing.assert_array_equal(policy.act(crop(Camera([24, 32, 3]).observe(), MARGINS)), policy.act(seen))
