import math

import numpy as np
import pytest

import lab
from lab.agent import PPO
from tests.agent.helpers import assert_resumes_exactly, make_stage, quick_agent, toy


class Sometimes(PPO):
    frames = range(1000)

    def act(self, observation, mask):
        choice = super().act(observation, mask)
        return choice.with_extras(seen=observation["vector"]) if self.frame in self.frames else choice


AGENT = quick_agent("PPO", algorithm={"name": f"{__name__}:Sometimes"})


@pytest.mark.parametrize("frames", [range(3), range(3, 1000)])
def test_extras_that_come_or_go_are_refused(frames):
    stage = make_stage(AGENT, toy("Counter"))
    stage.algorithm.frames = frames
    with pytest.raises(lab.InputError, match="Sometimes gives the extra 'seen' with only some of its choices"):
        stage.advance(10, math.inf)


def test_extras_stay_with_their_steps_across_a_resume(tmp_path):
    stage = assert_resumes_exactly(AGENT, toy("Counter"), tmp_path, pause=20, end=37)
    np.testing.assert_array_equal(stage.algorithm.take_samples().extras["seen"].ravel(), [2, 0, 1, 2, 0])
