"""Each kind of run that a release wrote opens, acts as it did, and resumes with every part restored.

`scripts/store_runs.py` wrote `stored/runs_v1`, and beside each run what that release answered to the same questions.
Numbers are compared with room for another CPU's or engine's last bits.
"""

import json
import logging
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import lab
from lab.runtime.checkpoint import read_state
from lab.util.dicts import flatten
from scripts.store_runs import actions, tables
from tests.experiment.support import skip_analysis

STORED = Path(__file__).with_name("stored") / "runs_v1"
ANSWERS = {path.stem: json.loads(path.read_text()) for path in sorted(STORED.glob("*.json"))}

# The layout of these is free to change, and going on as the release did shows that they came back.
FREE_PARTS = {"replay", "copies", "actions", "recorder", "seconds", "exact_resume"}


@pytest.fixture
def folder(name, tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "datasets", "datasets")
    return unpack(name, tmp_path)


def unpack(name, parent):
    shutil.unpack_archive(STORED / f"{name}.zip", parent / name)
    return parent / name


def resume(folder, settings=None):
    return lab.train(resume=folder, settings=ANSWERS[folder.name]["further"] | (settings or {}), workers=1, trust=True)


def parts(value, path=()):
    """Every array and value of a checkpoint, by its path."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: part for key, item in items if key not in FREE_PARTS for at, part in parts(item, (*path, key)).items()}


def checkpoint(folder):
    return parts(read_state(folder / "model/run_t0_s0_resume.safetensors", open_segment=str))


def assert_close(found, released):
    found = flatten(found)
    for key, column in flatten(released).items():
        if column:  # an offline run has no episodes
            np.testing.assert_allclose(np.array(found[key], float), np.array(column, float), 1e-3, 1e-4, err_msg=key)


def test_stored_runs_open_as_one_table_and_one_report(tmp_path):
    folders = [unpack(name, tmp_path) for name in ANSWERS]
    assert len(lab.load_results(tmp_path)) == len(folders) == 30
    assert lab.write_report(folders, tmp_path / "report.html").is_file()


@pytest.mark.parametrize("name", [name for name, answers in ANSWERS.items() if "actions" in answers])
def test_a_stored_policy_acts_as_it_did(name, folder):
    answers = ANSWERS[name]
    assert_close({each: actions(folder, answers["env"], each) for each in ("best", "latest")}, answers["actions"])
    if "returns" in answers:
        assert lab.evaluate(folder, episodes=2, trust=True).returns == pytest.approx(answers["returns"], abs=1e-3)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_stored_run_hands_back_every_part_that_it_loaded(name, folder, monkeypatch):
    def interrupt_once_resumed(record):
        if record.getMessage().startswith("resumed after"):
            signal.raise_signal(signal.SIGINT)

    stored, watcher = checkpoint(folder), logging.Handler()
    watcher.emit = interrupt_once_resumed
    monkeypatch.setattr(logging.getLogger("lab"), "handlers", [watcher])
    with pytest.raises(KeyboardInterrupt):
        resume(folder)
    assert (folder / "model/run_t0_s0_resume_previous.safetensors").exists()  # so the newest is this version's
    handed_back = checkpoint(folder)
    for path, part in stored.items():
        np.testing.assert_equal(handed_back[path], part, err_msg=str(path))


@pytest.mark.parametrize("name", [name for name in ANSWERS if name != "hogwild"])
def test_a_stored_run_goes_on_as_it_did_in_the_release(name, folder):
    released = dict(ANSWERS[name]["tables"])
    (session,) = resume(folder).sessions
    assert session.status == "done", session.error
    if name.startswith("world_model") and name != "world_model_in_train":
        # The candidates that are yet to be drawn follow eigenvectors, whose signs may differ between CPUs.
        released = {table: released[table] for table in released if not table.endswith(("train", "eval", "episodes"))}
    assert_close(tables(folder), released)


@pytest.mark.parametrize("name", ["ppo_fused", "dqn_fused"])
def test_a_run_of_the_fused_engine_goes_on_with_it(name, folder):
    (session,) = resume(folder, {"meta.engine": "fused"}).sessions
    assert (session.status, session.engine) == ("done", "fused")
    assert_close(tables(folder), ANSWERS[name]["tables"])


@pytest.mark.parametrize("name", ["hogwild"])
def test_a_stored_hogwild_run_goes_on_in_both_workers(name, folder):
    (session,) = resume(folder).sessions
    assert (session.status, session.frames, session.exact_resume) == ("done", 140, False)
    found, released = (each["session_df_train"] for each in (tables(folder), ANSWERS[name]["tables"]))
    assert (found["frame"], found["opt_step"]) == (released["frame"], released["opt_step"])
