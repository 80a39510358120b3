import io
import json

import pytest

import lab
from lab.cli.main import run
from lab.experiment.experiment import locked
from lab.spec.overrides import with_values
from lab.util.paths import Prepath
from tests.analysis.folders import HOSTILE, add_session, new_experiment, new_search, put


def command(*words):
    out = io.StringIO()
    return run([str(word) for word in words], out), out.getvalue()


def begun(root, name, statuses, **meta):
    prepath = new_experiment(root, name, gamma=0.9)
    spec = prepath.file("_spec.json")
    changes = {"env.max_frame": 800, "meta": {"max_session": 2, **meta}}
    put(spec, with_values(json.loads(spec.read_text()), changes))
    for number, status in enumerate(statuses):
        add_session(prepath, 0, number, [20, 30, 40, 50 + 10 * number], status=status)
    return prepath.folder


def test_runs_have_status_progress_and_score(tmp_path):
    begun(tmp_path, "whole", ["done", "done"])
    begun(tmp_path, "killed", ["done", "running"])
    begun(tmp_path, "broken", ["done", "failed"])
    add_session(Prepath.parse(begun(tmp_path, "extended", ["done"])), 0, 1, [20], budget=400)
    new_search(tmp_path)
    add_session(new_experiment(tmp_path, "newer"), 0, 0, [1], format=99)
    with locked(begun(tmp_path, "live", ["running"])):
        rows = {row["name"].partition("_")[0]: row for row in lab.listing(data_dir=tmp_path)}
    assert {name: (row["status"], row.get("progress")) for name, row in rows.items()} == {
        "whole": ("done", 1),
        "killed": ("interrupted", 0.75),
        "broken": ("failed", 0.75),
        "extended": ("interrupted", 0.75),
        "live": ("running", 0.25),
        "demo": ("done", 1),
        "newer": ("unreadable", None),
    }
    assert (rows["whole"]["score"], rows["demo"]["score"]) == (55, 100)


@pytest.mark.parametrize(
    ("where", "names"),
    [
        (["tag=2025"], ["a"]),
        (["meta.tags=Paper"], ["a", "b"]),
        (["tags=paper", "tags=2025"], ["a"]),
        (["agent.algorithm.gamma=9e-1", "status=interrupted"], ["b"]),
        (["env=Other-v0"], []),
    ],
)
def test_where_takes_columns_and_dotted_keys(tmp_path, where, names):
    begun(tmp_path, "a", ["done", "done"], tags=["paper", "2025"])
    begun(tmp_path, "b", [], tags=["paper"])
    _, text = command("list", "--json", "--data-dir", tmp_path, *(f"--where={each}" for each in where))
    assert sorted(row["name"] for row in json.loads(text)["rows"]) == names


def test_mistakes_are_named(tmp_path, capsys):
    begun(tmp_path, "a", [])
    for words, cause in [
        (["list", "run"], "did you mean 'runs'"),
        (["list", "--where", "stauts=done"], "did you mean 'status'"),
        (["list", "--where", "done"], "should be KEY=VALUE"),
        (["demo", "train", "--where", "a=b"], "--where is for list"),
    ]:
        assert command(*words, "--data-dir", tmp_path)[0] == 2
        assert cause in capsys.readouterr().err
    assert command("list", "--data-dir", tmp_path / "absent") == (0, f"There are no runs in {tmp_path / 'absent'}.\n")


def test_tags_stay_text(tmp_path):
    begun(tmp_path, "a", [], tags=[HOSTILE, "\x1b[2J"])
    assert "\x1b" not in command("list", "--data-dir", tmp_path)[1]
    assert "<script" not in lab.listing(data_dir=tmp_path)._repr_html_()
    assert lab.load_spec("demo", settings=["meta.tags=1e5"]).meta.tags == ["1e5"]


def test_every_listed_spec_is_found_by_its_own_name():
    rows = lab.listing("specs", where={"env": "LunarLander-v3"})
    assert {"ppo_lunar", "ddqn_per_lunar"} <= {row["name"] for row in rows}
    for row in rows:
        spec = lab.load_spec(row["name"])
        assert (spec.name, spec.budget) == (row["name"], row["budget"])


def test_algorithms_and_the_version():
    offline = lab.listing("algorithms", where=["learns=offline", "actions=Discrete"])
    assert [row["name"] for row in offline] == ["BehaviourCloning", "CQL", "IQL"]
    assert all(row["about"] for row in lab.listing("algorithms"))
    assert command("--version")[1].startswith("rl-spec-lab 0.")
