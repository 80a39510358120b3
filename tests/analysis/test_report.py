import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from PIL import Image

from lab.analysis.report import write_report
from lab.spec.overrides import with_values
from lab.util.errors import InputError
from tests.analysis.folders import HOSTILE, add_session, add_table, new_experiment, new_search, new_trial, put, words

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files"
)
# The report's own policy refuses any script added to it, so it is driven from a page around it.
DRIVER = """<pre id=out></pre><iframe src=report.html onload="
  const page = this.contentDocument;
  const heading = [...page.querySelectorAll('th')].find((th) => th.textContent === 'Beats the best');
  const table = heading.closest('table');
  const sorted = () => {
    table.tHead.rows[0].cells[2].click();
    return [...table.tBodies[0].rows].map((row) => row.cells[0].textContent);
  };
  out.textContent = JSON.stringify({
    up: sorted(), down: sorted(), title: page.title, cause: page.querySelector('.failures pre').textContent,
    elements: page.querySelectorAll('img, script').length,
  });
"></iframe>"""


def test_a_search_report_has_the_winner_failures_and_command(tmp_path):
    folder = new_search(tmp_path, note=HOSTILE).folder.rename(tmp_path / "my results")
    path = write_report([folder])
    for expected in ("Confirmed score 81.5", "Search score 100", f"boom {HOSTILE}", "demo_spec.json' search"):
        assert expected in words(path)
    assert path.read_text().count("<script") == 1
    assert "http" not in path.read_text().replace("http-equiv", "")


def test_a_run_still_going_says_so_and_survives_a_damaged_result(tmp_path):
    prepath = new_experiment(tmp_path)
    assert "No session has started" in words(write_report([prepath.folder]))
    add_session(prepath, 0, 0, [30, 50]).file("_result.json", "info").write_text('{"sta')
    text = words(write_report([prepath.folder]))
    assert "has not finished" in text
    assert "Score 40 too few sessions" in text


def test_offline_runs_stages_and_pictures(tmp_path):
    prepath = new_experiment(tmp_path)
    session = add_session(prepath, 0, 0, [])
    add_table(session, "train", frame=[5, 10], opt_step=[5, 10], loss=[2, 1])
    add_table(session, "eval", frame=[5, 10], opt_step=[5, 10], total_reward=[30, 90])
    add_table(session, "vision", frame=[1, 2], reconstruction=[9, 3])
    (prepath.folder / "graph").mkdir()
    Image.new("RGB", (4, 4)).save(session.file("_picture_a_dream.png", "graph"))
    path = write_report([prepath.folder])
    for expected in ("Return in evaluation", "gradient steps", "Stage “vision”", "reconstruction", "a dream"):
        assert expected in words(path)
    assert 'src="data:image/png;base64,' in path.read_text()


def test_comparison_normalises_scores_and_shows_what_differs(tmp_path):
    new_trial(tmp_path, [120] * 3, name="a", gamma=0.9)
    new_trial(tmp_path, [70] * 3, name="b", algorithm="DQN", gamma=0.5)
    new_trial(tmp_path, [30] * 3, name="c", env="Other-v0", gamma=0.9)
    new_trial(tmp_path, [60] * 3, name="d", env="Other-v0", algorithm="DQN", gamma=0.5)
    text = words(write_report([tmp_path]))
    assert "DQN 0.75 0.75 to 0.75 2 of 2 0.5 1 PPO 0.625 0.625 to 0.625 2 of 2 1 0.25" in text
    assert "DQN – 0% PPO 100% –" in text
    assert "agent.algorithm.gamma 0.5 0.9" in text
    assert "meta.seed" not in text


def test_a_method_is_one_spec_in_every_environment_whatever_the_order(tmp_path):
    runs = [("A-v0", 0.001, 120), ("A-v0", 0.1, 40), ("B-v0", 0.1, 31), ("B-v0", 0.001, 70)]
    for name, (env, lr, score) in zip("abcd", runs, strict=True):
        new_trial(tmp_path, [score] * 3, name=name, env=env, lr=lr)
    text = words(write_report(tmp_path))
    assert "PPO (agent.algorithm.lr=0.001) 1 1 to 1 2 of 2 1 1" in text
    assert "PPO (agent.algorithm.lr=0.1) 0.21 0.21 to 0.21 2 of 2 0.2 0.22" in text


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"env.reward_scale": 0.1}, "PPO (env.reward_scale=0.1) 0.5 0.5 to 0.5 1 of 2"),
        ({"env.kwargs.gravity": 1}, "3 of 3 1 1 1"),
        ({"env.vector": "subprocess", "meta.seed": 8, "name": "b"}, "2 of 2 0.75 1"),
        ({f"agent.net.{key}": 1 for key in "wxyz"}, "PPO (b) 0.5 0.5 to 0.5 1 of 2"),
    ],
    ids=["another method", "another task", "the same", "much else"],
)
def test_runs_are_pooled_only_if_method_and_task_are_the_same(tmp_path, change, expected):
    new_trial(tmp_path, [120] * 3, name="a")
    spec = new_trial(tmp_path, [70] * 3, name="b").file("_spec.json")
    put(spec, with_values(json.loads(spec.read_text()), change))
    new_trial(tmp_path, [30] * 3, name="c", env="Other-v0")
    assert expected in words(write_report(tmp_path))


def offline_report(folder, runs, max_step=100):
    for name, (env, path, fingerprint, score) in zip("abcd", runs, strict=False):
        spec = new_trial(folder, [score] * 3, name=name, env=env).file("_spec.json")
        dataset = {"path": path, "fingerprint": fingerprint * 64, "max_step": max_step}
        put(spec, json.loads(spec.read_text()) | {"dataset": dataset})
    return words(write_report(folder))


def test_an_offline_method_has_one_aggregate_over_the_datasets_of_two_environments(tmp_path):
    text = offline_report(tmp_path, [("A-v0", "/a/expert", "1", 120), ("B-v0", "/b/expert", "2", 70)])
    assert "Environments A-v0 B-v0 PPO 1 1 to 1 2 of 2 1 1" in text


@pytest.mark.parametrize(
    ("path", "labels"),
    [("/a/medium", ("expert", "medium")), ("/b/expert", ("expert 111111111111", "expert 222222222222"))],
)
def test_two_datasets_of_one_environment_are_two_tasks_wherever_they_lie(tmp_path, path, labels):
    runs = [("A-v0", "/a/expert", "1", 120), ("A-v0", path, "2", 30), ("A-v0", "/moved/copy", "1", 70)]
    tasks = " ".join(f'A-v0 (dataset="{label}")' for label in labels)
    text = offline_report(tmp_path, runs)
    assert f"Environments {tasks} PPO" in text
    assert "2 of 2 0.75 1" in text


def test_data_that_an_online_run_starts_with_is_part_of_its_method(tmp_path):
    runs = [("A-v0", "/a", "1", 120), ("A-v0", "/b", "2", 70), ("B-v0", "/a", "1", 30)]
    text = offline_report(tmp_path, runs, max_step=None)
    assert "Environments A-v0 B-v0" in text
    assert "0.5 0.5 to 0.5 1 of 2" in text


def test_too_few_sessions_give_no_chance_of_beating(tmp_path):
    search = new_search(tmp_path)
    new_trial(tmp_path, [90, 91, 92], name="other", algorithm="DQN")
    assert "DQN – too few sessions PPO too few sessions –" in words(write_report(tmp_path))
    assert "0 done 9 too few sessions too few sessions" in words(write_report(search.folder))


def test_an_unknown_format_is_refused_before_anything_is_read(tmp_path):
    with pytest.raises(InputError, match=r"not as \.docx"):
        write_report(tmp_path / "absent", tmp_path / "fig.docx")


def test_the_notes_in_a_macs_archive_are_no_experiment(tmp_path):
    folder = new_trial(tmp_path, [90]).folder
    notes = tmp_path / "__MACOSX" / folder.name
    (notes / "info").mkdir(parents=True)
    for place in (notes, folder):
        (place / "._demo_spec.json").write_bytes(b"\0\5\x16\7")
    assert write_report(tmp_path) == folder / "report.html"


def test_bad_folders_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds no experiment"):
        write_report([tmp_path])
    add_session(new_experiment(tmp_path), 0, 0, [1], format=2)
    with pytest.raises(InputError, match="format 2"):
        write_report([tmp_path])


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_in_a_browser_columns_sort_and_text_stays_text(tmp_path):
    write_report([new_search(tmp_path, note=HOSTILE).folder], out=tmp_path)
    (tmp_path / "driver.html").write_text(DRIVER)
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [CHROMIUM, *OFFLINE.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    page = subprocess.run([*command, (tmp_path / "driver.html").as_uri()], capture_output=True, text=True, timeout=120)
    assert json.loads(html.unescape(re.search(r'<pre id="out">(.*?)</pre>', page.stdout)[1])) == {
        "up": ["2", "0", "1", "3"],
        "down": ["1", "0", "2", "3"],
        "title": "demo",
        "cause": f"boom {HOSTILE}",
        "elements": 1,
    }


def test_a_search_is_compared_by_its_confirmation_runs(tmp_path):
    search = new_search(tmp_path)
    add_session(replace(search, folder=search.folder / "confirmation"), 4, 0, [77])
    new_trial(tmp_path, [90], name="other")
    assert "demo PPO CartPole-v1 done 77" in words(write_report([tmp_path]))


def test_a_lone_folder_needs_no_list_and_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = new_experiment(tmp_path).folder
    assert write_report(folder) == write_report(f"~/{folder.relative_to(tmp_path)}") == folder / "report.html"
    assert write_report(folder, "~") == tmp_path / "report.html"


@pytest.mark.parametrize(("scores", "line"), [([100], "one session"), ([100, 200], "the mean of 2 sessions")])
def test_a_curve_says_how_many_sessions_it_stands_for(tmp_path, scores, line):
    assert f"A line is {line}:" in words(write_report([new_trial(tmp_path, scores).folder]))


@pytest.mark.parametrize("sessions", [3, 10])
def test_intervals_from_few_sessions_come_with_a_caveat(tmp_path, sessions):
    page = words(write_report(new_trial(tmp_path, range(90, 90 + sessions)).folder))
    assert ("such intervals are too narrow" in page) == (sessions == 3)
