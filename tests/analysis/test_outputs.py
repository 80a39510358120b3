import csv
import json
import subprocess
import sys

import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from lab.analysis.dataframe import load_results
from lab.analysis.outputs import analyse_experiment, analyse_session, analyse_trial
from lab.analysis.trackers.config import TrackerConfig
from lab.experiment.session.tracking import Tracking
from lab.results.session_result import SessionResult
from lab.results.tables import read_table, write_table
from lab.util.errors import InputError
from tests.analysis.folders import HOSTILE, add_session, add_table, new_experiment, new_search, new_trial

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def graphs(prepath):
    return {path.name.removeprefix("demo_") for path in (prepath.folder / "graph").iterdir()}


def test_files_have_slm_labs_names_and_leave_out_a_failed_session(tmp_path):
    prepath = new_experiment(tmp_path)
    first = add_session(prepath, 0, 0, [30, 60, 50, 100])
    add_session(prepath, 0, 1, [20, 40, 80, 70])
    add_session(prepath, 0, 2, [999], status="failed")
    analyse_session(first)
    scalars = analyse_trial(prepath.for_trial(0))
    assert (scalars["strength"], scalars["consistency"]) == pytest.approx((36.25, 0.1222122716))
    assert json.loads((prepath.folder / "demo_t0_trial_metrics_scalar.json").read_text()) == scalars
    assert graphs(prepath) == {
        "t0_s0_session_graph_train_mean_returns_vs_frames.png",
        "t0_s0_session_graph_train_mean_returns_ma_vs_frames.png",
        "t0_s0_session_graph_train_loss_vs_frame.png",
        "t0_trial_graph_mean_returns_vs_frames.png",
        "t0_trial_graph_mean_returns_ma_vs_frames.png",
    }
    with Image.open(first.file("_session_graph_train_mean_returns_vs_frames.png", "graph")) as picture:
        assert (0x2F, 0x6F, 0xDE) in {colour for _, colour in picture.getcolors(10**6)}


@pytest.mark.parametrize("returns", [[], [20], ["", ""], [20, 20, 20], ["inf", 1e300, -1e-300]])
def test_odd_tables_give_strict_json_and_a_report(tmp_path, returns):
    prepath = new_experiment(tmp_path)
    analyse_session(add_session(prepath, 0, 0, returns, eval_mean=None), brief=True)
    analyse_trial(prepath.for_trial(0), brief=True)
    for path in prepath.folder.rglob("*metrics*.json"):
        json.loads(path.read_text(), parse_constant=pytest.fail)
    assert "nan" not in analyse_experiment(prepath).read_text().partition("<body>")[2]


def test_a_cut_off_last_line_is_not_a_row(tmp_path):
    (tmp_path / "table.csv").write_text("frame,total_reward\n1,500\n2,\n3,5")
    table = read_table(tmp_path / "table.csv")
    assert (table["frame"].tolist(), table.points("total_reward")[1].tolist()) == ([1, 2], [500])


def test_periodic_evaluations_are_preferred(tmp_path):
    prepath = new_experiment(tmp_path)
    session = add_session(prepath, 0, 0, [30, 60, 50, 100])
    add_table(session, "eval", frame=[100, 200, 400], total_reward=[21, 22, 23])
    assert analyse_trial(prepath.for_trial(0), brief=True)["strength"] == 2


def test_experiment_table_is_sorted_and_safe_in_a_spreadsheet(tmp_path):
    prepath = new_search(tmp_path, note="=1+1" + HOSTILE)
    analyse_experiment(prepath)
    with prepath.file("_experiment_df.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0])[:6] == ["trial", "agent.bias", "agent.layers", "agent.lr", "env.kwargs.note", "frame"]
    assert [(row["trial"], row["agent.bias"], row["score"], row["status"]) for row in rows] == [
        ("1", "-1", "100.0", "done"),
        ("0", "0", "9.0", "done"),
        ("2", "-2", "-10.5", "pruned"),
        ("3", "-3", "", "failed"),
    ]
    assert rows[0]["env.kwargs.note"] == "'=1+1" + HOSTILE
    assert {"experiment_graph.png", "multi_trial_graph_mean_returns_vs_frames.png"} <= graphs(prepath)


def test_no_heading_or_cell_is_a_formula(tmp_path):
    write_table(tmp_path / "a.csv", ["=cmd()", "n"], [{"=cmd()": " @SUM(1)", "n": -1.5}])
    assert (tmp_path / "a.csv").read_text().splitlines() == ["'=cmd(),n", "' @SUM(1),-1.5"]
    assert list(read_table(tmp_path / "a.csv").columns) == ["=cmd()", "n"]


def test_analysis_imports_nothing_heavy():
    code = "import sys, lab.analysis.outputs, lab.analysis.report; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "pandas", "scipy", "matplotlib.pyplot"} & set(loaded)


def test_load_results_reads_moved_folders(tmp_path):
    new_trial(tmp_path, [50, 70], name="ppo_t1", gamma=0.9).folder.rename(tmp_path / "renamed")
    new_search(tmp_path / "deeper")
    table = load_results(tmp_path)
    assert len(table) == 6
    renamed = table[table.name == "ppo_t1"]
    assert renamed[["score", "agent.algorithm.gamma"]].to_numpy().tolist() == [[50, 0.9], [70, 0.9]]
    assert len(load_results(tmp_path, curves="train")) == 8 + 7
    with pytest.raises(InputError, match="not a folder"):
        load_results(tmp_path / "absent")


def test_tensorboard_reads_the_events(tmp_path):
    session = new_experiment(tmp_path).for_trial(0).for_session(0)
    rows = [{"frame": frame, "loss": frame / 8, "total_reward": None, "entropy": float("nan")} for frame in (100, 200)]
    for count, row in enumerate(rows):  # the second is a resumed session's
        tracking = Tracking([TrackerConfig(name="tensorboard")], session, session)
        tracking.start({}, [("train", earlier) for earlier in rows[:count]], seconds=0)
        tracking.log("train", row)
        tracking.finish(SessionResult(trial=0, session=0, seed=0))
    events = EventAccumulator(str(session.file("", "log"))).Reload()
    assert events.Tags()["scalars"] == ["train/loss"]
    assert [(event.step, event.value) for event in events.Scalars("train/loss")] == [(100, 12.5), (200, 25)]
