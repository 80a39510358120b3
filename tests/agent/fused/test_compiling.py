"""The cache of compiled code, seen from new processes that use a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lab

PROGRAM = """
import logging
import numpy as np
from lab.agent.fused.core.caller import caller
from lab.agent.fused.core.compiling import compiled

logging.basicConfig(level=logging.INFO)
numbers = np.ones(1, np.float32)
compiled(caller)(numbers)
print(numbers[0])
"""
CALLER = """
from lab.agent.fused.core.callee import callee
from lab.agent.fused.core.structs import Floats

def caller(numbers: Floats):
    numbers[0] = callee(numbers[0])
"""
CALLEE = """
from lab.agent.fused.core.compiling import kernel

@kernel
def callee(number: float):
    return number + {}
"""


@pytest.fixture
def core(tmp_path) -> Path:
    """The copy's core folder, with two small kernels that are quick to compile."""
    shutil.copytree(Path(lab.__file__).parent, tmp_path / "lab", ignore=shutil.ignore_patterns("__pycache__"))
    folder = tmp_path / "lab/agent/fused/core"
    (folder.parent / "__init__.py").write_text("")  # spares each process the import of torch
    (folder / "caller.py").write_text(CALLER)
    (folder / "callee.py").write_text(CALLEE.format(1))
    return folder


def run(root: Path, processes: int = 1) -> list[tuple[float, str]]:
    """Return the result and the log of each of some processes that start together."""
    options = {"cwd": root, "env": os.environ | {"XDG_CACHE_HOME": str(root / "cache")}, "text": True}
    command, pipes = [sys.executable, "-B", "-c", PROGRAM], {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    started = [subprocess.Popen(command, **pipes, **options) for _ in range(processes)]
    outputs = [process.communicate() for process in started]
    assert not any(process.returncode for process in started), outputs
    return [(float(result), log) for result, log in outputs]


def test_workers_compile_once_between_them_and_never_write_to_the_package(core, tmp_path):
    package = sorted((tmp_path / "lab").rglob("*"))
    for path in package:
        path.chmod(0o555)
    try:
        outcomes = run(tmp_path, processes=2)
    finally:
        for path in package:
            path.chmod(0o755)
    assert sorted((result, "Compiling" in log) for result, log in outcomes) == [(2, False), (2, True)]
    assert sorted((tmp_path / "lab").rglob("*")) == package  # permissions alone would not stop root


def test_an_edit_in_another_file_and_a_damaged_cache_both_compile_anew(core, tmp_path):
    run(tmp_path)
    (core / "callee.py").write_text(CALLEE.format(5))
    assert run(tmp_path)[0][0] == 6

    for path in (tmp_path / "cache").rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:100])
    ((result, log),) = run(tmp_path)
    assert result == 6
    assert "unreadable" in log


def test_a_cache_that_cannot_be_written_only_costs_time(core, tmp_path):
    (tmp_path / "cache/rl-spec-lab").mkdir(mode=0o700, parents=True)
    (tmp_path / "cache/rl-spec-lab/fused").write_text("in the way")
    ((result, log),) = run(tmp_path)
    assert result == 2
    assert "cannot be cached" in log
