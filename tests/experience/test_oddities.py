"""Data that could be misread or miswritten in silence."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
from gymnasium import spaces

from lab.experience import Dataset, Episode, load, loaders, save, validate
from lab.experience.formats import hdf5_files
from lab.experience.formats.tfrecord import examples
from lab.util.errors import InputError
from lab.util.trees import leaves, take
from tests.experience.helpers import numbered_episodes


def test_a_folder_that_holds_its_own_conversion_is_warned_of(tmp_path):
    save(numbered_episodes([2, 3]), tmp_path, "runs")
    save(load(tmp_path), tmp_path / "packed", "hdf5")
    assert "several formats (hdf5, runs)" in load(tmp_path).notes[0]
    assert not load([tmp_path / "raw_data", tmp_path / "packed"]).notes


@pytest.mark.parametrize(
    ("rows", "discount", "warning"),
    [([0, 4, 1, 5, 2, 6, 3, 7], 1, "interleaved"), ([1, 2, 3], 1, "no FIRST"), ([0, 1, 2, 3], 0.5, "discounts")],
)
def test_records_that_do_not_make_plain_episodes_are_warned_of(rows, discount, warning, tmp_path):
    path = tmp_path / "steps.tfrecord"
    save(numbered_episodes([3, 3]), path, "tfagents")
    assert not validate(path).notes
    (records,) = loaders.records(path, batch_size=8)
    records["discount"][0] = discount
    path.write_bytes(examples.encode(leaves(take(records, rows))))
    assert any(warning in note for note in validate(path).notes)


@pytest.mark.parametrize("to", ["tfagents", "tfrecord"])
def test_big_endian_arrays_keep_their_values(to, tmp_path):
    (episode,) = numbered_episodes([3])
    save([replace(episode, actions=episode.actions.astype(">f4"))], tmp_path, to)
    np.testing.assert_array_equal(load(tmp_path)[0].actions, episode.actions)


def test_spaces_that_contradict_the_episodes_are_refused():
    with pytest.raises(InputError, match=r"observation is float32\[2\] in the episodes but int32\[2\] in the spaces"):
        Dataset.from_episodes(numbered_episodes([3]), spaces.Box(0, 9, (2,), np.int32))


def test_moving_the_channels_is_reported(tmp_path):
    episode = Episode(np.zeros((2, 3, 16, 16), np.uint8), np.zeros((2, 1), np.float32))
    assert "observation: channels moved last" in save([episode], tmp_path, "runs").losses


def test_a_small_hdf5_file_cannot_unfold_without_bound(tmp_path, monkeypatch):
    save(numbered_episodes([1] * 9), tmp_path / "flags.hdf5", "d4rl")
    save(numbered_episodes([100]), tmp_path / "text.hdf5", "d4rl")
    with h5py.File(tmp_path / "text.hdf5", "a") as file:
        file["infos/note"] = np.array(["x" * 1000] + [""] * 99, h5py.string_dtype())
    monkeypatch.setattr(hdf5_files, "MAX_EPISODES", 5)
    flags, text = validate(tmp_path, max_episode_bytes=100_000).faults
    assert "more than 5 episodes" in flags.message
    assert "--max-episode-bytes" in text.message
