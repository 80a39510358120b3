"""The manual's example of an algorithm in one file outside the package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "docs/examples/munchausen.py"


def test_the_manual_shows_the_example_whole():
    assert EXAMPLE.read_text() in (ROOT / "docs/own-algorithm.md").read_text()
    assert len(EXAMPLE.read_text().splitlines()) < 80


def test_the_example_trains_resumes_and_evaluates(tmp_path):
    def run(*arguments):
        command = [sys.executable, ROOT / "run_lab.py", *arguments, "--json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    def weights(result):
        return load_file(next((tmp_path / result["folder"]).glob("model/*_latest.safetensors")))

    shutil.copy(EXAMPLE, tmp_path)
    (tmp_path / "own.yaml").write_text(
        "agent: {algorithm: {name: 'munchausen:Munchausen', training_start_step: 100}}\n"
        "env: {name: 'tests.toy_envs:MaskedBandit', max_frame: 600}\n"
        "meta: {seed: 0, log_frequency: 100}\n"
    )
    straight = run("own.yaml", "train")
    half = run("own.yaml", "train", "-s", "env.max_frame=300")
    resumed = run("own.yaml", f"train@{half['folder']}", "-s", "env.max_frame=600")
    np.testing.assert_equal(weights(resumed), weights(straight))
    assert run("own.yaml", f"eval@{resumed['folder']}")["mean"] == 1
