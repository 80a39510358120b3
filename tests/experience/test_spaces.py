from dataclasses import replace

import h5py
import numpy as np
import pytest
from gymnasium import spaces

from lab.experience import Dataset, load, save
from tests.experience.helpers import numbered_episodes


def acting(*columns):
    episodes = numbered_episodes(map(len, columns))
    return [replace(episode, actions=np.array(column)) for episode, column in zip(episodes, columns, strict=True)]


@pytest.mark.parametrize(
    ("columns", "low", "high"),
    [
        ([[[150.0], [250]], [[100.0]]], [100], [250]),
        ([[[-0.97, 0, -0.1, 5], [0.95, 0.8, 0.2, 5]]], [-1, 0, -0.1, 5], [1, 0.8, 0.2, 5]),
        ([[[-2.0], [0.95]]], [-2], [0.95]),
        ([[[np.nan], [np.inf]], [[3.0], [4]]], [3], [4]),
    ],
)
def test_float_actions_span_the_least_to_the_greatest(columns, low, high):
    space = Dataset.from_episodes(acting(*columns)).action_space
    assert (space.low.tolist(), space.high.tolist()) == (low, high)


@pytest.mark.parametrize("to", ["d4rl", "minari", "tfagents"])
def test_a_column_of_choices_is_discrete_and_stays_so_when_converted(to, tmp_path):
    with h5py.File(tmp_path / "column.hdf5", "w") as file:
        file.update(observations=np.zeros((3, 2)), actions=[[1], [2], [1]], rewards=np.ones(3))
        file.update(terminals=[False, True, False], timeouts=[False, False, True])
    column = load(tmp_path / "column.hdf5")
    assert column.action_space == spaces.Discrete(3)
    save(column, tmp_path / "copy", to)
    copy = load(tmp_path / "copy")
    assert copy.action_space == spaces.Discrete(3)
    assert [episode.actions.ravel().tolist() for episode in copy] == [[1, 2], [1]]


def test_a_column_of_choices_fits_the_space_that_was_inferred_from_it():
    episodes = acting([[1], [2]])
    dataset = Dataset.from_episodes(episodes, action_space=Dataset.from_episodes(episodes).action_space)
    assert dataset[0].actions.tolist() == [1, 2]
    assert Dataset.from_episodes(acting([[1, 0], [2, 1]])).action_space == spaces.MultiDiscrete([3, 2])
