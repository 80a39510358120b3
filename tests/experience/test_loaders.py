import itertools
from dataclasses import replace

import numpy as np
import pytest

from lab.experience import Dataset, Episode, load, loaders, save, summarise
from lab.experience.formats.tfagents import sidecar
from lab.experience.formats.tfrecord import examples, framing
from lab.experience.schema import Field
from lab.util.errors import DamagedFileError, InputError
from tests.experience.helpers import FIXTURES, numbered_episodes

LENGTHS = [5, 1, 9, 4, 7, 3, 8, 2, 6]
ALL_STEPS = [[episode, step] for episode, length in enumerate(LENGTHS) for step in range(length)]
DATASET = Dataset.from_episodes(numbered_episodes(LENGTHS))


def observations(loader):
    return [row for batch in loader for row in batch["observation"].tolist()]


def test_transitions_never_cross_an_episode():
    (batch,) = loaders.transitions(DATASET, batch_size=100, shuffle_buffer=20)
    assert (batch["next_observation"] - batch["observation"]).tolist() == [[0, 1]] * sum(LENGTHS)
    assert (batch["terminated"].sum(), batch["truncated"].sum()) == (5, 4)


def test_an_unknown_next_observation_is_only_kept_for_a_terminal_step():
    dataset = Dataset.from_episodes(numbered_episodes([2, 2], final=False))
    assert observations(loaders.transitions(dataset, batch_size=9)) == [[0, 0], [0, 1], [1, 0]]


def test_windows():
    starts = [(2, 0), (2, 2), (4, 0), (6, 0)]
    expected = [[[episode, start + step] for step in range(7)] for episode, start in starts]
    assert observations(loaders.windows(DATASET, 7, stride=2, batch_size=3)) == expected


def test_shuffling_is_seeded_aligned_and_complete():
    loader = loaders.steps(DATASET, batch_size=8, shuffle_buffer=10, seed=1)
    first = observations(loader)
    assert first == observations(loader) != sorted(first) == ALL_STEPS
    assert all(np.array_equal(batch["reward"], batch["observation"][:, 1] + 1) for batch in loader)
    loader.set_epoch(1)
    assert observations(loader) != first


def test_repeating_and_batching():
    assert [len(batch["reward"]) for batch in loaders.steps(DATASET, batch_size=40, repeat=2)] == [40, 40, 10]
    assert len(list(loaders.steps(DATASET, batch_size=40, drop_remainder=True))) == 1
    assert [len(batch["reward"]) for batch in loaders.steps(DATASET, batch_size=40, batches_per_epoch=5)] == [40] * 5
    assert len(list(itertools.islice(loaders.episodes(DATASET, repeat=None), 30))) == 30
    with pytest.raises(InputError, match="nothing to yield"):
        list(loaders.windows(DATASET, 99, repeat=None))


def test_threads_change_nothing_and_pass_errors_on(tmp_path):
    save(DATASET, tmp_path, "tfrecord")
    options = {"batch_size": 4, "shuffle_buffer": 16}
    threaded = loaders.steps(tmp_path, prefetch=2, parallel_reads=3, **options)
    assert observations(threaded) == observations(loaders.steps(tmp_path, **options))
    with (tmp_path / "episode4.tfrecord").open("ab") as file:
        file.write(b"cut")
    with pytest.raises(DamagedFileError, match="episode4"):
        list(threaded)


def test_values_are_shifted_clipped_resized_and_decoded():
    def doubled(episode):
        return replace(episode, rewards=2 * episode.rewards)

    episode = next(iter(loaders.episodes(DATASET, reward_shift=-0.5, action_clipping=(-1, 0.5), decoder=doubled)))
    assert episode.rewards.tolist() == [1.5, 3.5, 5.5, 7.5, 9.5]
    assert episode.actions[:, 0].tolist() == [-1, -1, 0, 0.5, 0.5]
    for case, shape in (("tfagents_images", (8, 10, 3)), ("ilc_hdf5_images", (3, 8, 10))):
        assert next(iter(loaders.steps(FIXTURES / case, resize=(8, 10))))["observation"].shape == shape


def test_img_pad_is_a_mirrored_crop_that_pairs_and_transitions_share():
    picture = np.arange(8 * 9 * 3, dtype=np.uint8).reshape(8, 9, 3)
    padded = np.pad(picture, ((2, 2), (2, 2), (0, 0)), "symmetric")
    crops = {padded[y : y + 8, x : x + 9].tobytes() for y in range(5) for x in range(5)}
    dataset = Dataset.from_episodes([Episode(np.stack([picture] * 3), np.zeros(2))] * 13)
    pairs = list(loaders.episode_pairs(dataset, img_pad=2))
    seen = [{frame.tobytes() for episode in pair for frame in episode.observations} for pair in pairs]
    assert [len(frames) for frames in seen] == [1] * 6
    assert len(set.union(*seen)) > 1
    assert set.union(*seen) <= crops
    (batch,) = loaders.transitions(dataset, img_pad=2, batch_size=26)
    np.testing.assert_array_equal(batch["observation"], batch["next_observation"])
    assert {picture.tobytes()} != {frame.tobytes() for frame in batch["observation"]} <= crops


def test_any_nested_record_is_a_plain_stream(tmp_path):
    spec = {"a": (sidecar.TensorSpec(Field((), "int16")), sidecar.TensorSpec(Field((2,), "float32")))}
    (tmp_path / "pairs.spec").write_bytes(framing.frame([sidecar.encode(spec)]))
    columns = {"a/0": np.arange(5, dtype=np.int16), "a/1": np.ones((5, 2), np.float32)}
    (tmp_path / "pairs").write_bytes(examples.encode(columns))
    assert [batch["a"][0].tolist() for batch in loaders.records(tmp_path, batch_size=3)] == [[0, 1, 2], [3, 4]]
    assert summarise(load(tmp_path))["records"] == 5
    with pytest.raises(InputError, match=r"loaders\.records"):
        list(load(tmp_path))
    (tmp_path / "own").write_bytes(framing.frame([b"1", b"22"]))
    assert [int(value) for value in loaders.records(tmp_path / "own", decoder=int)] == [1, 22]


@pytest.mark.parametrize("to", ["d4rl", "tfagents", "runs"])
def test_workers_of_a_torch_loader_share_the_data(to, tmp_path):
    from torch.utils.data import DataLoader

    def in_workers(loader):
        return list(DataLoader(loader, batch_size=None, num_workers=2))

    save(DATASET, tmp_path, to)
    assert sorted(observations(in_workers(loaders.steps(tmp_path, batch_size=4, shuffle_buffer=8)))) == ALL_STEPS
    if to == "tfagents":
        assert [len(episode) for episode in in_workers(loaders.episodes(tmp_path))] == LENGTHS
        assert len(in_workers(loaders.transitions(tmp_path, batch_size=30, batches_per_epoch=5))) == 5
        assert len(observations(in_workers(loaders.records(tmp_path, batch_size=7)))) == len(ALL_STEPS) + len(LENGTHS)
