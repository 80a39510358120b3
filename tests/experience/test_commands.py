import subprocess
import sys
from pathlib import Path

import h5py
import pytest
from PIL import Image

from lab.cli import dataset_arguments
from lab.cli.dataset import main
from lab.experience import load, saving
from tests.experience.helpers import FIXTURES, run_json

BOX = FIXTURES / "minari_box"
LENGTHS = [25, 11, 25, 12, 20, 9, 13, 11, 12, 25, 15]


def lengths(path):
    return [len(episode) for episode in load(path)]


@pytest.mark.parametrize("case", ["minari_dict", "ilc_hdf5_images"])
def test_info_prints_a_summary_and_draws_a_picture(case, tmp_path, capsys):
    assert main(["info", str(FIXTURES / case), "--plot", str(tmp_path / "plot.png")]) == 0
    lines = dict(line.split(None, 1) for line in capsys.readouterr().out.splitlines())
    assert (lines["episodes"], lines["action"]) == ("4", "float32[2]")
    assert lines["endings"].startswith("3 terminated")
    assert Image.open(tmp_path / "plot.png").size == (1000, 600)


def test_only_force_replaces_a_dataset_and_other_files_stay(tmp_path, capsys):
    out = tmp_path / "out"
    assert run_json(capsys, "convert", BOX, out, "--to", "runs")[1]["losses"]["final observation: dropped"] == 11
    (out / "notes.txt").write_text("mine")
    with h5py.File(out / "weights.h5", "w") as file:
        file["layer/kernel"] = [1.0]
    assert run_json(capsys, "convert", FIXTURES / "d4rl_flat", out)[0] == 2
    assert run_json(capsys, "convert", out, out, "--force")[0] == 2
    assert lengths(out) == LENGTHS
    assert run_json(capsys, "convert", FIXTURES / "d4rl_flat", out, "--force")[0] == 0
    assert (lengths(out), (out / "notes.txt").read_text()) == ([12, 30, 1, 19, 7], "mine")
    assert (out / "weights.h5").exists()


def test_split_keeps_whole_episodes(tmp_path, capsys):
    assert run_json(capsys, "split", BOX, tmp_path / "a", "--to", "hdf5")[1]["parts"] == {"train": 9, "validation": 2}
    assert (lengths(tmp_path / "a" / "train.hdf5"), lengths(tmp_path / "a" / "validation.hdf5")) == (
        LENGTHS[:9],
        LENGTHS[9:],
    )
    run_json(capsys, "split", BOX, tmp_path / "b", "--fraction", 0.5, "--seed", 1)
    train, validation = lengths(tmp_path / "b" / "train"), lengths(tmp_path / "b" / "validation")
    assert (len(train), sorted(train + validation)) == (5, sorted(LENGTHS))
    assert train != LENGTHS[:5]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["info", "absent"], "there is nothing at"),
        (["info", BOX / "expected.json"], "holds no dataset"),
        (["info", FIXTURES / "worldmodels_rollouts", "--shape", "observation=7,7"], "do not fit"),
        (["info", BOX, "--shape", "64"], "is not like"),
        (["convert", BOX, "out", "--to", "csv"], "invalid choice"),
        (["convert", BOX, "out", "--gzip"], "no option gzip"),
        (["split", BOX, "out", "--fraction", "1.5"], "between 0 and 1"),
    ],
)
def test_bad_input_leaves_nothing_behind(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    status, output = run_json(capsys, *words)
    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert message in output["error"]


def test_the_command_offers_every_format():
    assert tuple(saving.FORMATS) == dataset_arguments.FORMATS


def test_neither_commands_nor_loaders_import_torch(tmp_path):
    code = (
        "import sys, lab; from lab.cli.main import run\n"
        "assert run(['dataset', 'convert', *sys.argv[1:]]) == 0\n"
        "assert len(list(lab.experience.loaders.steps(sys.argv[2]))) == 178 and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, BOX, tmp_path / "out"], check=True, cwd=Path(__file__).parents[2])


def test_an_abbreviated_option_is_refused(capsys):
    assert main(["info", "anything", "--js"]) == 2
    assert "unrecognized arguments: --js" in capsys.readouterr().err
