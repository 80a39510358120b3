"""The tutorial, followed as it is written but for a smaller budget."""

import re
import shlex
import subprocess
import sys

import pytest

from tests.experiment.support import ROOT, cli

BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text("utf-8"), re.DOTALL | re.MULTILINE)
ALONE = "import runpy, sys; sys.modules.update(lab=None, torch=None, gymnasium=None); runpy.run_path(sys.argv[1])"
OPTIONS = {"train": ["--set=env.max_frame=20000", "--workers=1"]}


def test_its_environment_is_the_example():
    assert BLOCKS[0][1] == "# reservoir.py\n" + (ROOT / "docs/examples/reservoir.py").read_text("utf-8")


def test_it_leads_to_a_held_out_score_and_an_export_that_runs_alone(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    ran = {}
    for language, block in BLOCKS:
        if language in ("python", "yaml"):
            (tmp_path / block.split()[1]).write_text(block)
        elif language == "sh" and "run_lab.py" in block:
            _, _, spec, mode, *options = shlex.split(block)
            ran[mode] = cli(spec, mode, *options, *OPTIONS.get(mode, ()), "--json")
            assert ran[mode].status == 0, ran[mode].err
        elif language == "sh":
            printed = subprocess.check_output([sys.executable, "-c", ALONE, block.split()[1]], text=True, timeout=120)

    verdict, *_, actions = (block for language, block in BLOCKS if language == "text")
    assert [line for line in verdict.splitlines() if line not in ran["check"].err and "speed" not in line] == []
    scored = ran["eval"].json
    assert scored["eval_env"] == {"kwargs.year": 2025} and len(scored["returns"]) == 100
    assert scored["mean"] > scored["baselines"]["timetable"] / 2 > 0  # random play loses money, and idling makes none
    assert printed == actions
