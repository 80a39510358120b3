"""What a resumed run may change, and which run is meant."""

import json
import shutil

import pytest

import lab
from tests.experiment.support import DQN, contents, outcome, skip_analysis, spec_file, table, tiny


@pytest.fixture
def train(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    return lambda spec=None, **options: lab.train(spec, data_dir=tmp_path, workers=1, **options)


def test_a_finished_run_is_left_as_it_is_and_more_sessions_are_added_beside_it(train):
    folder = train(tiny()).folder
    before = contents(folder / "model")
    more = train(resume=folder, settings=["meta.max_session=2", "meta.checkpoint_seconds=5"])
    assert [session.status for session in more.sessions] == ["done", "done"]
    assert before.items() <= contents(folder / "model").items()
    assert outcome(folder, "t0_s1") == outcome(train(tiny({"meta.max_session": 2})).folder, "t0_s1")


def test_what_a_session_reserves_may_change_outside_a_search_too(train):
    folder = train(resume=train(tiny({"env.max_frame": 10})), settings=["meta.search_resources.cpu=0.5"]).folder
    assert lab.load_spec(folder / "tiny_t0_s0_spec.json").meta.search_resources.cpu == 0.5


def test_other_changes_are_all_refused_by_name_and_nothing_is_touched(train):
    folder = train(tiny()).folder
    before = contents(folder)
    with pytest.raises(lab.InputError) as refusal:
        changes = {"agent.algorithm.gamma": 0.5, "meta.seed": 7, "env.max_frame": 10, "env.vector": "native"}
        train(tiny(changes), resume="latest")
    assert "env.vector cannot change" in str(refusal.value)
    assert "agent.algorithm.gamma cannot change" in str(refusal.value)
    assert "meta.seed cannot change when a run is resumed (saved 0, found 7)" in str(refusal.value)
    assert "env.max_frame can only grow" in str(refusal.value)
    assert contents(folder) == before


def test_the_drawn_seed_the_row_interval_and_earlier_settings_still_hold(train):
    spec = tiny({"meta.seed": None, "meta.log_frequency": None, "env.max_frame": 200})
    train(spec, settings=["agent.algorithm.gamma=0.5"])
    folder = train(spec, resume="latest", settings=["env.max_frame=400"]).folder
    assert [int(row["frame"]) for row in table(folder)] == list(range(2, 401, 2))
    assert train(spec, resume="latest").sessions[0].frames == 400


def test_a_schedule_that_is_written_with_the_budget_stays_as_saved(train):
    schedule = {"name": "LinearToZero", "frame": "${frames}"}
    spec = tiny({"env.max_frame": "${frames}", "agent.net.lr_scheduler_spec": schedule})
    train(spec, settings=["frames=100"])
    saved = json.loads((train(spec, resume="latest", settings=["frames=150"]).folder / "tiny_spec.json").read_text())
    assert (saved["env"]["max_frame"], saved["agent"]["net"]["lr_scheduler_spec"]["frame"]) == (150, 100)


def test_latest_is_the_newest_run_of_exactly_that_name(train):
    folders = [train(tiny({"name": name, "env.max_frame": 10})).folder for name in ("tiny", "tiny", "tiny_2")]
    assert len(set(folders)) == 3
    assert train(tiny({"env.max_frame": 10}), resume="latest").folder == folders[1]
    with pytest.raises(lab.InputError, match="no run of 'tin'"):
        train(tiny({"name": "tin"}), resume="latest")


def test_a_moved_and_renamed_folder_resumes_without_its_spec_file(train, tmp_path):
    spec = spec_file(tmp_path, {"env.max_frame": 100})
    moved = shutil.move(train(spec).folder, tmp_path / "my [old] résultats")
    spec.unlink()
    assert outcome(train(resume=moved, settings=["env.max_frame=300"]).folder) == outcome(train(tiny()).folder)


def test_dev_does_not_resume():
    with pytest.raises(lab.InputError, match="dev starts a new run"):
        lab.train(resume="latest", dev=True)


def test_a_training_run_is_not_resumed_as_a_search(train):
    with pytest.raises(lab.InputError, match="resume it with train@"):
        lab.search(resume=train(tiny({"env.max_frame": 10})))


def test_the_files_that_a_mac_leaves_are_passed_over(train, tmp_path):
    folder = train(tiny({"env.max_frame": 100}, DQN)).folder
    for path in list(tmp_path.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X\xff")
    assert len(lab.evaluate(data_dir=tmp_path, episodes=1).returns) == 1
    moved = folder.rename(tmp_path / "renamed")
    assert [each.frames for each in train(resume=moved, settings=["env.max_frame=150"]).sessions] == [150]
