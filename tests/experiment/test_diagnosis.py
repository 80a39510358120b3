"""A run's findings, actions and two policies, from its session to its summary and its report."""

import base64
import json
import re
import shutil

import numpy as np
import pytest
from gymnasium import spaces

import lab
from lab.env.actors import ActionTally
from lab.experiment.session.evaluating import Evaluator
from tests.analysis.folders import words
from tests.env.cue_envs import Cue
from tests.experiment.support import cli, probe_in_process, skip_analysis, spec_file, tiny

HERE = "tests.experiment.test_diagnosis"


class Blind(Cue):
    def observe(self):
        return np.ones(2, np.float32)


class Fickle(Cue):
    """After 60 episodes it pays for the wrong answer, and less. An evaluation's new instance never gets that far."""

    steps = 0

    def pay(self, action):
        self.steps += 1
        return super().pay(action) if self.steps <= 600 else 0.5 * (1 - super().pay(action))


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    probe_in_process(monkeypatch)


def test_a_run_that_learnt_nothing_says_so_everywhere(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.setattr("lab.experiment.session.task.random_baseline", lambda *_: 5.0)
    values = {"env.name": f"{HERE}:Blind", "meta.max_session": 2, "meta.final_eval_episodes": 10}
    ran = cli(spec_file(tmp_path, values), "train", "--workers=1")
    assert ran.status == 0 and "session 0: done with 2 findings" in ran.out
    assert "[constant_action, in session 0 and 1 more of 2] The final policy takes one constant action" in ran.out

    (folder,) = tmp_path.glob("data/*")
    result = json.loads((folder / "info/tiny_t0_s0_result.json").read_text())
    assert [finding["code"] for finding in result["findings"]] == ["no_better_than_random", "constant_action"]
    assert list(result["actions"]["action"].values()) == [100]

    assert lab.load_results(folder).findings[0] == "no_better_than_random constant_action"

    report = lab.write_report(folder)
    page = words(report)
    assert page.index("not clearly better than random") < page.index("Random policy")
    shown = ("done, 2 findings", "100.0%", "episode length", "How random the policy's actions are")
    assert [text for text in shown if text not in page] == []

    copy = shutil.copytree(folder, folder.with_name("copy"))
    page = words(lab.write_report([folder, copy]))
    assert page.index("constant_action in 2 of 2 sessions") < page.index("Score is the interquartile mean")


def test_enjoy_puts_its_video_into_the_report(monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.setattr("lab.env.evaluation.watching.has_display", lambda: False)
    run = lab.train(tiny({"env.max_frame": 50, "env.max_t": 3}), workers=1)
    report = lab.write_report(run.folder)
    video = lab.enjoy(run, episodes=1).video
    assert f"data:video/mp4;base64,{base64.b64encode(video.read_bytes()).decode()}" in report.read_text()


def test_the_best_policy_is_scored_on_the_final_ones_episodes(tmp_path, monkeypatch):
    skip_analysis(monkeypatch)
    values = {"env.name": f"{HERE}:Fickle", "env.max_frame": 1500, "env.num_envs": 1, "agent.net.optim_spec.lr": 0.02}
    ran = cli(
        spec_file(tmp_path, values | {"agent.algorithm.gamma": 0, "agent.algorithm.entropy_coef_spec": 0.3}),
        "train",
        "--workers=1",
    )
    scores = re.search(r"Final policy: (.*); best policy: (.*), on the same episodes. eval takes the best", ran.out)
    assert float(scores[1]) <= 5 and float(scores[2]) == 10 and "[collapse]" in ran.out
    assert lab.evaluate("latest", trust=True).mean == 10


def test_a_best_policy_that_is_the_final_one_is_not_played_again(monkeypatch):
    skip_analysis(monkeypatch)
    monkeypatch.setattr(Evaluator, "score_best", lambda *_: pytest.fail("it was played"))
    (session,) = lab.train(tiny({"meta.rigorous_eval": 1, "meta.eval_frequency": 300}), workers=1).sessions
    assert session.best_eval_mean == session.eval_mean > 0


def test_actions_are_counted_by_slot_and_a_boxs_in_ranges():
    class Script:
        def act_batch(self, *_):
            return {"gear": np.array([3, 3, 4]), "push": np.array([[0, 0.5], [1, 0.5], [10, 0.5001]])}

    tally = ActionTally(Script(), spaces.Dict(gear=spaces.Discrete(2, start=3), push=spaces.Box(0, 10, (2,))))
    for _ in range(2):
        tally.act_batch(None, None, None)
    counts = tally.counts()
    assert (counts["action/gear"], counts["action/push[1]"]) == ({"3": 4, "4": 2}, {"0.5": 6})
    assert [text for text, count in counts["action/push[0]"].items() if count] == [
        "0.0 to 1.0",
        "1.0 to 2.0",
        "9.0 to 10.0",
    ]
