from datetime import datetime, timedelta
from pathlib import Path

import pytest

from lab.util.errors import InputError
from lab.util.paths import Prepath, cache_folder, create_experiment_folder
from lab.util.timestamps import time_between, timestamp


def test_files_are_named_after_the_unit():
    session = Prepath(Path("runs"), "ppo").for_trial(3).for_session(1)
    assert session.file("_episodes.csv", "info") == Path("runs/info/ppo_t3_s1_episodes.csv")
    assert (session.for_trial(4).stem, session.for_experiment().stem) == ("ppo_t4", "ppo")


@pytest.mark.parametrize("name", ["ppo", "ppo_t1_s2x", "ppo_t1", "a_t1_s2", "v1.5 (é)", "my_best_spec", "best"])
@pytest.mark.parametrize("unit", [(None, None), (0, None), (12, 3)])
def test_a_prepath_is_parsed_back_from_any_of_its_files(name, unit):
    prepath = Prepath(Path(f"/any/root_t9/{name}_2024_01_31_235959"), name, *unit)
    for path in (str(prepath), prepath.file("_spec.json"), prepath.file("_best.safetensors", "model")):
        assert Prepath.parse(path) == prepath
    assert Prepath.parse(prepath.folder) == prepath.for_experiment()


@pytest.mark.parametrize("files", [["a_t1"], ["a_t1", "a_t1_t0", "a_t1_t0_s0", "best"]])
def test_a_renamed_folder_is_known_by_its_saved_specs(tmp_path, files):
    for stem in files:
        (tmp_path / f"{stem}_spec.json").touch()
    assert Prepath.parse(tmp_path) == Prepath(tmp_path, "a_t1")
    assert Prepath.parse(tmp_path / "model" / "a_t1_t0_s0_best.safetensors") == Prepath(tmp_path, "a_t1", 0, 0)


def test_without_a_folder_the_stem_is_read_alone(tmp_path):
    assert Prepath.parse(tmp_path / "ppo_t1_s2x_t0_s4") == Prepath(tmp_path, "ppo_t1_s2x", 0, 4)
    with pytest.raises(InputError, match="not an experiment's folder"):
        Prepath.parse(tmp_path)


def test_runs_of_the_same_second_get_folders_of_their_own_in_order(tmp_path):
    folders = [create_experiment_folder(tmp_path / "data", "ppo").folder for _ in range(3)]
    assert sorted((tmp_path / "data").iterdir()) == folders
    assert Prepath.parse(folders[-1]).name == "ppo"


@pytest.mark.parametrize("name", ["../up", "/root", "a\\b", "..", "", "a\nb", "C:x", "é" * 100])
def test_a_name_cannot_steer_a_path(tmp_path, name):
    with pytest.raises(InputError, match="name"):
        create_experiment_folder(tmp_path / "data", name)
    assert not list(tmp_path.iterdir())


def test_an_unusable_data_folder_is_bad_input(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot make a folder"):
        create_experiment_folder(tmp_path / "file", "ppo")


def test_the_cache_falls_back_to_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert cache_folder().parent == tmp_path / "cache"
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert cache_folder().parent == tmp_path / "tmp"


def test_timestamps():
    assert timestamp(datetime(2024, 1, 31, 23, 59, 59)) == "2024_01_31_235959"
    assert time_between("2024_01_31_235959", "2024_02_02_000009") == timedelta(days=1, seconds=10)
    with pytest.raises(InputError, match="not a timestamp"):
        time_between("yesterday", "2024_02_02_000009")
