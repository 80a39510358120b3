import shutil
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from lab.util.describe import describe, format_bytes, size_in_memory
from lab.util.dicts import flatten, merge, unflatten
from lab.util.git import git_commit, git_diff
from lab.util.mode import current_mode, lab_mode


def test_the_mode_comes_back_after_an_exception():
    with lab_mode("train"):
        with pytest.raises(KeyError, match="eval"), lab_mode("eval"):
            raise KeyError(current_mode())
        assert current_mode() == "train"
    assert current_mode() is None


def test_dicts():
    nested = {"a": {"b": [1], "c": {}}, "d": None}
    assert flatten(nested) == {"a.b": [1], "a.c": {}, "d": None}
    assert unflatten(flatten(nested)) == nested
    assert unflatten({"a.0.b[1]": 1}) == {"a": {"0": {"b[1]": 1}}}
    assert merge(nested, {"a": {"b": [2]}}) == {"a": {"b": [2], "c": {}}, "d": None}
    assert nested["a"]["b"] == [1]


def test_sizes_count_shared_data_once():
    frames = np.zeros(1_000_000, np.uint8)
    memory = SimpleNamespace(frames=frames, view=frames[10:], _weights=[torch.zeros(250_000)])
    memory._itself = memory
    assert 2_000_000 < size_in_memory(memory) < 2_005_000
    assert describe(memory).splitlines()[:2] == ["SimpleNamespace (2 MB)", "  frames = uint8[1000000]"]
    assert format_bytes(7_056_000_000) == "7.06 GB"


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_is_absent_outside_a_checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert (git_commit(tmp_path), git_diff(tmp_path)) == (None, None)
    (tmp_path / "a.py").write_text("old\n")
    for command in ("init", "add a.py", "-c user.name=A -c user.email=a@example.com commit --no-gpg-sign -m First"):
        subprocess.run(["git", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "a.py").write_text("new\n")
    assert len(git_commit(tmp_path)) >= 40
    assert "-old\n+new" in git_diff(tmp_path)
