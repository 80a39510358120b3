"""Dict and Tuple actions on their way to an environment, and their masks."""

import numpy as np
import pytest
from gymnasium import spaces

from lab.env.actors import RandomActor
from lab.env.collector import Collector
from lab.env.config import EnvConfig
from lab.env.spaces.masks import MaskReader
from lab.util.errors import InputError, NotFiniteError
from tests.env.nested_envs import Rover, nested
from tests.toy_envs import Counter

ACTIONS = {
    "arm": ([2, -1], [[1, 0], [0, 0]], [9, 0]),
    "gear": [1, -1],
    "lamps": [[6, 2], [5, 0]],
    "wheels": [[0.5] * 4, [0.25] * 4],
}


def rovers(**settings):
    return Collector(EnvConfig.model_validate(nested("Rover", num_envs=2, **settings)), seed=0, workers=2)


def play(collector, steps, seed=0):
    actor, starts = RandomActor(collector.action_space, seed), np.zeros(collector.num_envs, bool)
    return [collector.step(actor.act_batch(None, collector.mask, starts))[:6] for _ in range(steps)]


@pytest.mark.parametrize(("repeat", "rewards"), [(1, [2.3, 0.4]), (3, [6.9, 1.2])])
def test_each_environment_gets_its_own_action_in_the_spaces_types(repeat, rewards):
    with rovers(action_repeat=repeat) as collector:
        step = collector.step(ACTIONS)
    assert step.reward.tolist() == pytest.approx(rewards)
    assert list(step.action) == ["wheels", "gear", "arm", "lamps"]
    assert step.action["wheels"].shape == (2, 2, 2) and step.action["arm"][2].dtype == np.int16


def test_masked_play_goes_on_in_subprocesses_from_the_middle_of_an_episode():
    with rovers(kwargs={"masked": True}) as straight, rovers(kwargs={"masked": True}, vector="subprocess") as resumed:
        play(straight, 10)
        resumed.load_state_dict(straight.state_dict())
        assert resumed.exact_resume and resumed.episode_steps.tolist() == [3, 3]
        np.testing.assert_equal(play(resumed, 30, seed=1), play(straight, 30, seed=1))


def test_a_wrong_batch_is_refused_by_name():
    with rovers() as collector:
        with pytest.raises(NotFiniteError, match=r"action/arm/0 is NaN .*environment 1"):
            collector.step(ACTIONS | {"arm": ([0, np.nan], *ACTIONS["arm"][1:])})
        with pytest.raises(InputError, match=r"not a batch of 2 .*KeyError\('gear'\)"):
            collector.step({"arm": ACTIONS["arm"]})


class Speaks(Counter):
    action_space = spaces.Dict(move=spaces.Discrete(2), say=spaces.Text(4))


class Idles(Counter):
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Dict()])


@pytest.mark.parametrize("name", ["Speaks", "Idles"])
def test_a_part_that_is_not_numbers_is_refused(name):
    with pytest.raises(InputError, match=r"has the action space .* or a Dict or Tuple of them"):
        Collector(EnvConfig(name=f"{__name__}:{name}"), seed=0)


PAIR = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)])


@pytest.mark.parametrize(
    ("space", "given", "flags"),
    [
        (Rover.action_space, {"gear": [0, 1, 1]}, "1111 011 11111"),
        (Rover.action_space, {"lamps": ([1, 0], [0, 0, 1]), "arm": (None, np.array([0, 2]), None)}, "1011 111 10001"),
        (Rover.action_space, [1, 0, 1, 1, 0, 1, 0, 1, 1, 0, 0, 1], "1011 010 11001"),
        (PAIR, ([0, 1], None), "01"),
        (PAIR, [0, 1], "01"),
        (PAIR, [[0, 1]], "01"),
    ],
)
def test_a_mask_nests_as_the_space_does_or_is_flat(space, given, flags):
    row = MaskReader(space).read({"action_mask": given}, final=False)
    assert row.tolist() == [flag == "1" for flag in flags.replace(" ", "")]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"gears": [1, 1, 1]}, r"has the parts \['gears'\], but"),
        ({"gear": [0, 0, 0]}, "has a part 'gear' that is empty"),
        ({"wheels": [1]}, "has a part 'wheels' that has 1 entries, but the action space has 0 choices"),
    ],
)
def test_a_wrong_part_of_a_mask_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        MaskReader(Rover.action_space).read({"action_mask": given}, final=False)
