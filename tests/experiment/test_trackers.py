"""`meta.trackers`, with the real clients: W&B offline, and MLflow on SQLite."""

import json
import random
import struct
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lab
from lab.spec.trust import import_paths
from lab.util.errors import InputError
from tests.experiment import own_trackers
from tests.experiment.support import outcome, skip_analysis, table, tiny, wait_for

LINES = "tests.experiment.own_trackers:Lines"
PATIENT = {"timeout": 300}  # on a busy machine, clients take long to start
EVALUATING = {"meta.rigorous_eval": 1, "meta.eval_frequency": 100}
FRAMES = [50, 100, 150, 200, 250, 300]


@pytest.fixture(autouse=True)
def quick(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    skip_analysis(monkeypatch)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb"))


def train(values=None, **options):
    return lab.train(tiny(values), workers=1, **options)


def resume(result, **settings):
    return lab.train(resume=result, settings=settings, workers=1, trust=True)


def crash_and_resume(trackers):
    """The first attempt sends rows up to frame 200, and its checkpoint is of frame 0."""
    crashed = train(EVALUATING | {"meta.trackers": trackers}, callbacks=[lambda row: 1 / (row["frame"] - 200) > 1])
    assert crashed.failed
    return resume(crashed)


def scores(result, name):
    return [(int(row["frame"]), float(row["total_reward"])) for row in table(result.folder, f"session_df_{name}")]


def lines(kind):
    return [line[1:] for line in map(json.loads, Path("sent").read_text().splitlines()) if line[0] == kind]


def sent_scores(name):
    return [(step, values["total_reward"]) for step, values in lines(name)]


def test_a_users_class_gets_the_spec_each_row_once_and_the_result():
    result = crash_and_resume([{LINES: {"path": "sent"}}])
    first, second = lines("start")
    assert first == second and first[1:] == ["tiny_t0_s0", result.folder.name, "CartPole-v1"]
    assert sent_scores("train") == scores(result, "train") and sent_scores("eval") == scores(result, "eval")
    assert [status for status, _ in lines("finish")] == ["failed", "done"]


def test_a_tracker_turned_on_later_gets_the_earlier_rows_once():
    result = train({"env.max_frame": 100})
    trackers = {"meta.trackers": [{"name": LINES, "path": "sent"}], "meta.tensorboard": True}
    resume(result, **trackers)
    assert sent_scores("train") == scores(result, "train") and not lines("eval")
    resume(result)
    assert len(lines("start")) == 1
    resume(result, **{"env.max_frame": 300})
    assert [step for step, _ in lines("train")] == FRAMES
    events = EventAccumulator(str(result.folder / "log/tiny_t0_s0")).Reload()
    assert [event.step for event in events.Scalars("train/opt_step")] == FRAMES
    spec, ending = (json.loads(events.Tensors(tag)[0].tensor_proto.string_val[0]) for tag in ("spec", "result"))
    assert (spec["env"]["max_frame"], ending["status"]) == (300, "done")


@pytest.mark.parametrize(
    ("fault", "message", "lost"),
    [("raise", "ZeroDivisionError", None), ("crash", "exited with status 3", None), ("hang", "did not finish", 150)],
)
def test_a_tracker_that_goes_wrong_changes_nothing_and_catches_up(fault, message, lost, caplog):
    def until_it_goes_wrong(row):  # so that its time is not spent on starting
        wait_for(lambda: row["frame"] < 300 or Path("went_wrong").exists())

    Path("fault").write_text(fault)
    tracker = {"name": LINES, "path": "sent", "step": 150}
    hurried = tracker | {"timeout": 1 if fault == "hang" else 300}
    result = train({"meta.trackers": [hurried]}, callbacks=[until_it_goes_wrong])
    assert message in caplog.text and outcome(result.folder) == outcome(train().folder)
    Path("fault").unlink()
    resume(result, **{"meta.trackers": [tracker | PATIENT]})
    assert [step for step, _ in lines("train")] == [frame for frame in FRAMES if frame != lost]


def test_a_tracker_does_not_draw_from_trainings_generators():
    def draws(values):
        drawn = []
        train(values, progress=lambda _: None, callbacks=[lambda row: drawn.append(random.getstate())])
        return drawn

    assert draws({"meta.trackers": [{LINES: {"path": "sent"}}]}) == draws({}) and len(lines("train")) == 6


def test_a_class_of_the_running_script_is_a_tracker_too():
    class Local(own_trackers.Lines):
        pass

    train({"meta.trackers": [{"name": Local, "path": "sent"}]})
    assert [step for step, _ in lines("train")] == FRAMES


def test_a_comparison_is_one_project():
    seen = []

    class Own:
        def __init__(self, run):
            seen.append((run.project, run.name))

        log = finish = print

    train({"meta.trackers": [Own], "env.max_frame": 20, "variants": {"a": {}, "b": {}}})
    assert seen == [("tiny", "tiny_a_t0_s0"), ("tiny", "tiny_b_t0_s0")]


def test_a_pruned_session_ends_as_pruned():
    class Local(own_trackers.Lines):
        def finish(self, result):
            endings[result["trial"]] = result["status"]

    endings = {}
    search = {
        "search.agent.algorithm.gamma__grid_search": [0.5, 0.9],
        "meta.search_scheduler": {"grace_period": 50, "reduction_factor": 2},
        "meta.trackers": [{"name": Local, "path": "sent"}],
    }
    lab.search(tiny(search | {"env.max_frame": 100}), workers=1)
    assert sorted(endings.values()) == ["done", "pruned"]


@pytest.mark.parametrize(
    ("trackers", "message"),
    [
        (["wand"], "did you mean 'wandb'"),
        ([{"mlflow": {"trackng_uri": "x"}}], "meta.trackers: mlflow cannot be made .* 'trackng_uri'"),
        (["json:JSONDecoder"], "should be a class with log"),
        ([LINES], "missing a required argument: 'path'"),
    ],
)
def test_bad_trackers_are_refused_before_anything_is_written(trackers, message):
    with pytest.raises(InputError, match=message):
        train({"meta.trackers": trackers})
    assert not list(Path().glob("data/*"))


def test_only_a_trackers_name_needs_trust():
    trackers = ["a:B", {"c:D": {"url": "x:y"}}, {"name": "e:F", "url": "x:y"}, {"mlflow": {"tracking_uri": "x:y"}}]
    assert list(import_paths({"meta.trackers": trackers})) == ["a:B", "c:D", "e:F"]
    result = train({"env.max_frame": 50, "meta.trackers": [{LINES: {"path": "sent"}}]})
    with pytest.raises(InputError, match=LINES):
        lab.train(resume=result)


def test_mlflow_goes_on_with_the_same_run(tmp_path):
    from mlflow import MlflowClient

    uri = f"sqlite:///{tmp_path}/mlflow.db"
    result = crash_and_resume([{"name": "mlflow", "tracking_uri": uri} | PATIENT])
    client = MlflowClient(uri)
    (run,) = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    assert (run.info.run_name, run.info.status) == ("tiny_t0_s0", "FINISHED")
    assert run.data.params["agent.algorithm.name"] == "PPO"
    assert run.data.metrics["result/eval_mean"] == result.sessions[0].eval_mean
    for name in ("train", "eval"):
        history = client.get_metric_history(run.info.run_id, f"{name}/total_reward")
        assert sorted((metric.step, metric.value) for metric in history) == scores(result, name)


def wandb_records(path):
    """The file is a LevelDB log: blocks of 32 KiB, of fragments with 7-byte headers, after a header of its own."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, record = path.read_bytes(), 7, b""
    while position + 7 <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, position)
        record += content[position + 7 : (position := position + 7 + length)]
        if kind in (1, 4):  # a whole record, or its last fragment
            yield Record.FromString(record)
            record = b""
        if -position % 2**15 < 7:
            position += -position % 2**15


def test_wandb_goes_on_with_the_same_run():
    def values(items):
        return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}

    result = crash_and_resume([{"name": "wandb"} | PATIENT])
    records = [record for path in sorted(result.folder.rglob("*.wandb")) for record in wandb_records(path)]
    runs = [record.run for record in records if record.HasField("run")]
    assert {(run.run_id, run.project, run.run_group) for run in runs} == {(runs[0].run_id, "tiny", result.folder.name)}
    assert values(runs[0].config.update)["env"]["name"] == "CartPole-v1"
    rows = [values(record.history.item) for record in records if record.HasField("history")]
    assert [row["_step"] for row in rows] == list(range(9))
    for name in ("train", "eval"):
        sent = [(row[f"{name}/frame"], row[f"{name}/total_reward"]) for row in rows if f"{name}/total_reward" in row]
        assert sent == scores(result, name)
    summary = values(item for record in records for item in record.summary.update)
    assert (summary["result/eval_mean"], summary["result/status"]) == (result.sessions[0].eval_mean, "done")
