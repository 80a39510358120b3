import numpy as np
import pytest

from lab.experience import Episode, StepBuffer, StepState
from lab.util.errors import InputError
from tests.experience.helpers import numbered_episodes


def filled(lengths, **options):
    buffer = StepBuffer(**options)
    for episode in numbered_episodes(lengths):
        buffer.extend(episode)
    return buffer


def test_length_bytes_cap_and_clearing():
    buffer = filled([3, 4], max_size=5)
    buffer.append(np.zeros(2, np.float32), np.zeros(1, np.float32), 0, StepState.UNKNOWN)
    assert (len(buffer), buffer.nbytes) == (5, 5 * (8 + 4 + 8 + 1))
    assert buffer.episode_returns().tolist() == [3, 10]
    with pytest.raises(InputError, match="observation is float32"):
        buffer.append(np.zeros(3), np.zeros(1, np.float32), 0)
    buffer.clear()
    assert (len(buffer), buffer.nbytes) == (0, 0)


def test_shuffling_keeps_fields_aligned():
    buffer = filled([20])
    buffer.shuffle(0)
    steps = buffer.arrays()
    assert steps.rewards.tolist() == (steps.observations[:, 1] + 1).tolist() != sorted(steps.rewards)
    with pytest.raises(InputError, match="shuffled"):
        buffer.episode_returns()


def test_subsampling_keeps_each_last_step():
    buffer = filled([8, 7, 1])
    buffer.subsample(3)
    assert [episode.rewards.tolist() for episode in buffer.episodes()] == [[1, 4, 7, 8], [1, 4, 7], [1]]
    assert numbered_episodes([8])[0].subsample(3).observations[:, 1].tolist() == [0, 3, 6, 7, 8]


def test_only_truncated_episodes_are_bootstrapped():
    buffer, tens = filled([2, 2]), np.full(4, 10.0)
    assert buffer.reward_to_go(0.5).tolist() == [2, 2, 2, 2]
    assert buffer.reward_to_go(0.5, tens).tolist() == [2, 2, 4.5, 7]
    assert buffer.gae(tens, tens, 0.5, 0.5).tolist() == [-6, -8, -4.75, -3]


def test_an_episode_checks_its_lengths():
    with pytest.raises(InputError, match="observations/b has 2 rows"):
        Episode({"a": np.zeros(3), "b": np.zeros(2)}, np.zeros(2))
