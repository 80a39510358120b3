import gymnasium as gym
import numpy as np
import pytest

from lab.env.config import EnvConfig
from lab.env.making import make_env
from lab.util.errors import InputError


def test_from_pixels_shows_exactly_what_gymnasium_draws():
    ours = make_env(EnvConfig(name="CartPole-v1", from_pixels=True, image_crop=(170, 80, 100, 0)))
    theirs = gym.make("CartPole-v1", render_mode="rgb_array")
    ours.reset(seed=3), theirs.reset(seed=3)
    for _ in range(6):
        frame = ours.step(1)[0]
        theirs.step(1)
        assert np.array_equal(frame, theirs.render()[170:320, 100:])
    assert ours.observation_space.contains(frame)
    assert np.array_equal(ours.render(), theirs.render())


@pytest.mark.parametrize(("name", "action"), [("Pendulum-v1", [1.0]), ("CarRacing-v3", [0.1, 1.0, 0.0])])
def test_a_repeated_action_is_the_same_as_taking_it_several_times(name, action):
    if name == "CarRacing-v3":
        pytest.importorskip("Box2D")
    ours, theirs = make_env(EnvConfig(name=name, action_repeat=7, max_t=17)), gym.make(name)
    ours.reset(seed=1), theirs.reset(seed=1)
    action = np.array(action, np.float32)
    for repeats in (7, 7, 3):
        observation, reward, _, truncated, _ = ours.step(action)
        steps = [theirs.step(action) for _ in range(repeats)]
        assert np.array_equal(observation, steps[-1][0])
        assert reward == pytest.approx(sum(step[1] for step in steps))
        assert truncated == (repeats == 3)


def test_a_crop_that_leaves_nothing_is_refused():
    with pytest.raises(InputError, match="leaves nothing of an image of 400 by 600"):
        make_env(EnvConfig(name="CartPole-v1", from_pixels=True, image_crop=(300, 100, 0, 0)))
