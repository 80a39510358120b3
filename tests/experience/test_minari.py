"""Datasets that real Minari writes, and ours as real Minari finds them."""

import json
import shutil
import sys
from dataclasses import replace

import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.namespace import create_namespace

from lab.experience import Dataset, load, save, validate
from lab.util.errors import DamagedFileError, InputError
from lab.util.trees import stack
from tests.experience.helpers import assert_same, numbered_episodes, run_json

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")

PARTS = spaces.Discrete(3, start=-1), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 5]), spaces.Text(4)
OBSERVATIONS = spaces.Dict(camera=spaces.Box(0, 255, (32, 32, 3), np.uint8), rest=spaces.Tuple(PARTS), seed=0)
ACTIONS = spaces.Box(-1, 1, (2, 2), seed=0)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def written_by_minari(name, data_format, lengths=(3, 1, 2), **options):
    buffers = [
        EpisodeBuffer(
            seed=10 + number,
            observations=stack([OBSERVATIONS.sample() for _ in range(steps + 1)]),
            actions=stack([ACTIONS.sample() for _ in range(steps)]),
            rewards=np.arange(1.0, steps + 1),
            terminations=np.arange(steps) == (steps - 1 if number % 2 else -1),
            truncations=np.arange(steps) == (-1 if number % 2 else steps - 1),
            infos={"grid": np.full((steps + 1, 2, 3), number), "lives": list(range(steps + 1))},
        )
        for number, steps in enumerate(lengths)
    ]
    for buffer in buffers:
        buffer.observations["rest"] = (*buffer.observations["rest"][:3], buffer.observations["rest"][3].tolist())
    return minari.create_dataset_from_buffers(
        name, buffers, observation_space=OBSERVATIONS, action_space=ACTIONS, data_format=data_format, **options
    )


@pytest.mark.parametrize("jpeg_encoding", [False, True])
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_every_storage_is_read_as_minari_reads_it(data_format, jpeg_encoding, tmp_path):
    theirs = written_by_minari("mixed-v0", data_format, jpeg_encoding=jpeg_encoding)
    ours = load(tmp_path / "mixed-v0")
    assert (ours.format, ours.observation_space, ours.action_space) == ("minari", OBSERVATIONS, ACTIONS)
    assert [episode.seed for episode in ours] == [10, 11, 12]
    for found, wanted in zip(ours, theirs.iterate_episodes(), strict=True):
        assert_same((found.observations, found.actions), (wanted.observations, wanted.actions))
        assert_same((found.rewards, found.infos), (wanted.rewards, wanted.infos))
        assert_same((found.terminations, found.truncations), (wanted.terminations, wanted.truncations))
    assert ours.notes == []
    save(ours, tmp_path / "copy-v0")
    assert load(tmp_path / "copy-v0").fingerprint == ours.fingerprint


def test_tables_are_found_beside_other_datasets_in_the_order_of_their_numbers(tmp_path):
    written_by_minari("a-v0", "arrow", range(1, 13))
    written_by_minari("b-v0", "hdf5", [20])
    written_by_minari("c-v0", "parquet", [30])
    assert [len(episode) for episode in load(tmp_path)] == [*range(1, 13), 20, 30]
    assert [len(episode) for episode in load(tmp_path, name_filter="c-v0")] == [30]
    assert len(load(tmp_path / "a-v0" / "data")[10]) == 11


@pytest.mark.parametrize("data_format", ["arrow", "parquet"])
def test_a_damaged_or_missing_table_costs_its_own_episode(data_format, tmp_path):
    written_by_minari("set-v0", data_format, (1, 2, 3, 4))
    table = tmp_path / "set-v0" / "data" / "1" / f"part-0.{data_format}"
    table.write_bytes(table.read_bytes()[:-100])
    shutil.rmtree(table.parent.with_name("3"))
    assert [fault.record for fault in validate(tmp_path).faults] == [1, 3]
    assert [len(episode) for episode in load(tmp_path, salvage=True)] == [1, 3]


@pytest.mark.parametrize(
    ("data_format", "lost", "message"),
    [
        ("hdf5", "main_data.hdf5", "no HDF5, Arrow or Parquet episodes"),
        ("arrow", "metadata.json", "needs the metadata.json"),
    ],
)
def test_a_dataset_that_has_lost_a_file_is_not_skipped(data_format, lost, message, tmp_path):
    written_by_minari("sound-v0", "hdf5")
    written_by_minari("broken-v0", data_format)
    (tmp_path / "broken-v0" / "data" / lost).unlink()
    with pytest.raises(DamagedFileError, match=f"broken-v0.*{message}"):
        load(tmp_path)


def test_without_pyarrow_the_extra_is_named_even_when_salvaging(tmp_path, monkeypatch):
    written_by_minari("sound-v0", "hdf5")
    written_by_minari("tables-v0", "arrow")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match=r"tables-v0.*rl-spec-lab\[arrow\]"):
        load(tmp_path, salvage=True)


def test_data_in_a_foreign_format_is_named_as_it_is_passed_over(tmp_path, capsys):
    save(numbered_episodes([3]), tmp_path / "sound-v0")
    np.savez(tmp_path / "more.npz", observations=np.zeros(3))
    h5py.File(tmp_path / "weights.h5", "w").close()
    status, output = run_json(capsys, "info", tmp_path)
    assert (status, output["episodes"]) == (0, 1)
    assert output["warnings"] == [f"passed over, being in no format that the lab reads: {tmp_path}/more.npz and 1 more"]


def test_a_dataset_in_a_namespace_is_listed(tmp_path):
    save(numbered_episodes([3]), tmp_path / "robots" / "arm" / "reach-v2")
    save(numbered_episodes([4]), tmp_path / "plain-v0")
    assert list(minari.list_local_datasets()) == ["plain-v0", "robots/arm/reach-v2"]
    assert minari.load_dataset("robots/arm/reach-v2").id == "robots/arm/reach-v2"


def test_a_namespace_is_known_by_its_metadata_where_the_root_is_not_set(tmp_path, monkeypatch):
    create_namespace("robots/arm")
    with monkeypatch.context() as patch:
        patch.delenv("MINARI_DATASETS_PATH")
        save(numbered_episodes([3]), tmp_path / "robots" / "arm" / "reach-v2")
    assert list(minari.list_local_datasets()) == ["robots/arm/reach-v2"]


@pytest.mark.parametrize(
    ("shape", "version"),
    [((32, 40), "0.5.3"), ((32, 40, 3), "0.5.3"), ((32, 40, 4), "0.5.3"), ((32, 40, 6), "0.5.4"), ((7, 7, 3), "0.5.0")],
)
def test_pictures_stay_exact_for_the_oldest_minari_that_the_metadata_admits(shape, version, tmp_path):
    space = spaces.Box(0, 255, shape, np.uint8, seed=0)
    episode = replace(numbered_episodes([2])[0], observations=stack([space.sample() for _ in range(3)]))
    save(Dataset.from_episodes([episode], space), tmp_path / "noise-v0")
    file = tmp_path / "noise-v0" / "data" / "metadata.json"
    metadata = json.loads(file.read_text())
    assert metadata["minari_version"] == version
    if version != "0.5.4":  # older ones know nothing of this key
        file.write_text(json.dumps({key: value for key, value in metadata.items() if key != "jpeg_encoding"}))
    assert_same(minari.load_dataset("noise-v0")[0].observations, episode.observations)
    assert_same(load(tmp_path)[0].observations, episode.observations)
