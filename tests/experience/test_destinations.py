import pytest

from lab.experience import destinations, load, save, split
from lab.experience.saving import FORMATS
from lab.util.errors import InputError, LabError
from tests.experience.helpers import numbered_episodes

OLD, NEW = numbered_episodes([3, 4, 5]), numbered_episodes([2, 1])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("to", FORMATS)
def test_force_replaces_whatever_a_writer_left(to, tmp_path):
    save(OLD, tmp_path / "out", to)
    split(load(save(OLD, tmp_path / "source").path), tmp_path / "out", to, force=True)
    assert sum(map(len, load(tmp_path / "out"))) == 12
    save(NEW, tmp_path / "out", "d4rl", force=True)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["dataset.hdf5"]


@pytest.mark.parametrize(("name", "to"), [("hopper-v0", "minari"), ("walker.hdf5", "d4rl"), ("robot", "runs")])
def test_force_on_a_folder_of_datasets_removes_none(name, to, tmp_path):
    save(OLD, tmp_path / "library" / name, to)
    before = contents(tmp_path)
    with pytest.raises(InputError, match="holds other data"):
        save(NEW, tmp_path / "library", force=True)
    assert contents(tmp_path) == before


def test_force_removes_nothing_through_a_link(tmp_path):
    save(OLD, tmp_path / "elsewhere")
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "train").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="holds other data"):
        save(NEW, tmp_path / "out", force=True)
    assert len(load(tmp_path / "elsewhere")) == 3


def test_the_old_dataset_outlives_a_failure_to_move_the_new_one_in(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("the disk has gone")

    save(OLD, tmp_path / "out", "d4rl")
    (tmp_path / "out" / "data").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InputError, match="in the way"):
        save(NEW, tmp_path / "out", force=True)
    monkeypatch.setattr(destinations.shutil, "move", fail)
    with pytest.raises(LabError, match="the disk has gone"):
        save(NEW, tmp_path / "out", "tfagents", force=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("force", [False, True])
def test_a_spec_file_beside_a_folder_is_no_sidecar(force, tmp_path):
    (tmp_path / "out.spec").write_text("mine")
    save(NEW, tmp_path / "out", force=force)
    assert (tmp_path / "out.spec").read_text() == "mine"


def test_a_file_gives_way_to_a_folder_but_no_part_of_the_source_does(tmp_path):
    save(OLD, tmp_path / "out.tfrecord", "tfagents")
    with pytest.raises(InputError, match="being read"):
        save(load(tmp_path), tmp_path / "out.tfrecord.spec", force=True)
    save(NEW, tmp_path / "out.tfrecord", force=True)
    assert ([path.name for path in tmp_path.iterdir()], len(load(tmp_path))) == (["out.tfrecord"], 2)
