"""What released versions wrote must open in every later one. Add to tests/stored/; never change what is there.

`results_v1` is a search of two DQN trials that recorded their training, without its graphs and report. `dataset_v1` is
its winner's recording.
"""

import shutil
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

import lab
from tests.experiment.support import table

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(STORED / "results_v1", tmp_path / "results_v1"))


def test_a_stored_search_opens(folder):
    assert lab.load_results(folder).eval_mean.tolist() == [14, 55]
    assert lab.write_report([folder]).is_file()
    storage = JournalStorage(JournalFileBackend(str(folder / "info/stored_study.log")))
    assert optuna.load_study(study_name=None, storage=storage).best_value == 55
    assert lab.check(folder / "best_spec.json").agent.net.optim_spec.lr == pytest.approx(0.01675, abs=1e-5)


def test_a_stored_policy_scores_as_it_did(folder):
    assert lab.evaluate(folder, episodes=3).returns == [63, 104, 50]


def test_a_stored_search_goes_on_with_more_frames_and_trials(folder):
    earlier = table(folder)
    result = lab.search(resume=folder, settings={"env.max_frame": 2500, "meta.max_trial": 3}, workers=1)
    assert [(each.status, each.frames, each.exact_resume) for each in result.sessions] == [("done", 2500, True)] * 3
    *kept, added = table(folder)
    assert kept == earlier and int(added["opt_step"]) > int(earlier[-1]["opt_step"])
    assert not lab.experience.validate(folder / "episodes").faults


@pytest.mark.parametrize(
    ("path", "fingerprint"),
    [
        ("dataset_v1", "4ac1a25b4b200e78728f9494bac85f52edb4387b0868035f7e38d01cd6cfdae4"),
        ("results_v1/episodes", "3bfbd3a465ab22206eb659e407c53e85c15c86b3201afc56b85a81353b946ac5"),
    ],
)
def test_stored_episodes_load_whole(path, fingerprint):
    assert lab.experience.load(STORED / path).fingerprint == fingerprint


def test_a_stored_dataset_can_be_learnt_from(tmp_path):
    spec = {"agent": {"algorithm": {"name": "BC"}}, "dataset": {"path": str(STORED / "dataset_v1"), "max_step": 20}}
    assert [session.status for session in lab.train(spec, data_dir=tmp_path, workers=1).sessions] == ["done"]
