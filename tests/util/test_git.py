"""Asking git about a checkout runs none of the commands that the checkout names."""

import os
import shutil
import subprocess

import pytest

from lab.util.git import git_diff

pytestmark = pytest.mark.skipif(not shutil.which("git") or os.name != "posix", reason="needs git and a shell")


def git(folder, *arguments):
    author = ("-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false")
    return subprocess.run(["git", *author, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def edited_checkout(folder):
    """`a.py` is edited; `b.py` and `c.py` are only touched, so git must read them to tell."""
    folder.mkdir(exist_ok=True)
    (folder / ".gitattributes").write_text("*.py filter=x diff=x\nb.py filter=x=y\n")
    for name in "abc":
        (folder / f"{name}.py").write_text(f"old {name}\n")
    for command in ("init", "add .", "commit -m First"):
        git(folder, *command.split())
    (folder / "a.py").write_text("new\n")
    for name in "bc":
        os.utime(folder / f"{name}.py", (0, 0))
    return folder


@pytest.fixture
def marker(tmp_path):
    """A program that only leaves a file beside itself."""
    program = tmp_path / "post-index-change"
    program.write_text('#!/bin/sh\ntouch "$0.ran"\nexit 1\n')
    program.chmod(0o755)
    return program


@pytest.mark.parametrize(
    "key",
    [
        *("core.fsmonitor", "core.hooksPath", "filter.x.clean", "filter.x.process", "filter.x=y.clean"),
        *("diff.external", "diff.x.command", "diff.x.textconv"),
    ],
)
def test_a_configured_command_is_not_run(key, marker, tmp_path):
    folder = edited_checkout(tmp_path / "checkout")
    git(folder, "config", key, str(marker.parent if key == "core.hooksPath" else marker))
    git(folder, "config", "filter.x.required", "true")
    diff = git_diff(folder)
    assert not marker.with_suffix(".ran").exists()
    assert "-old a\n+new" in diff and "b.py" not in diff


def test_nor_is_one_of_a_submodule(marker, tmp_path):
    (tmp_path / "checkout").mkdir()
    inner = edited_checkout(tmp_path / "checkout" / "inner")
    folder = edited_checkout(tmp_path / "checkout")
    git(inner, "config", "filter.x.clean", str(marker))
    assert "+new" in git_diff(folder)
    assert not marker.with_suffix(".ran").exists()


def test_a_partial_clone_fetches_nothing(marker, tmp_path):
    folder = edited_checkout(tmp_path / "checkout")
    blob = git(folder, "rev-parse", "HEAD:a.py").strip()
    (folder / ".git" / "objects" / blob[:2] / blob[2:]).unlink()
    for key, value in {"url": tmp_path, "promisor": "true", "uploadpack": marker}.items():
        git(folder, "config", f"remote.origin.{key}", str(value))
    assert git_diff(folder) is None
    assert not marker.with_suffix(".ran").exists()
