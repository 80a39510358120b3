"""The compiled library as new processes see it: its cache, and processors with fewer instructions."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

import lab
from lab.engine.kernels import library
from lab.engine.kernels.language import FEATURES, LANES

PROGRAM = """
import logging, sys
import torch
from lab.engine import Engine
from lab.engine.kernels import library

logging.basicConfig(level=logging.INFO)
wanted = "neg", (torch.float32, torch.float32)
for key in set(library.KERNELS) - {wanted, ("copy", wanted[1])}:  # so that it compiles in no time
    del library.KERNELS[key]
print("ready", flush=True)
sys.stdin.read()
print(Engine("fused").capture(lambda x: -x)(2.0).item())
"""
WITH_EIGHT_LANES = """
import sys, pytest
status = pytest.main(sys.argv[1:])
assert sys.modules["lab.engine.kernels.language"].LANES == 8
sys.exit(status)
"""


def run(root: Path, processes: int = 1) -> list[tuple[float, str]]:
    """Return the result and the log of each of some processes, which all want the library at the same moment."""
    options = {"cwd": root, "env": os.environ | {"XDG_CACHE_HOME": str(root / "cache")}, "text": True}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    started = [subprocess.Popen([sys.executable, "-B", "-c", PROGRAM], **pipes, **options) for _ in range(processes)]
    for process in started:
        process.stdout.readline()
    for process in started:
        process.stdin.close()
        process.stdin = None
    outputs = [process.communicate() for process in started]
    assert not any(process.returncode for process in started), outputs
    return [(float(result), log) for result, log in outputs]


def test_workers_compile_once_between_them_and_anew_after_an_edit_and_never_write_to_the_package(tmp_path):
    shutil.copytree(Path(lab.__file__).parent, tmp_path / "lab", ignore=shutil.ignore_patterns("__pycache__"))
    package = sorted((tmp_path / "lab").rglob("*"))
    outcomes = run(tmp_path, processes=2)
    assert sorted((result, "Compiling" in log) for result, log in outcomes) == [(-2, False), (-2, True)]
    assert sorted((tmp_path / "lab").rglob("*")) == package

    source = tmp_path / "lab/engine/kernels/language.py"
    source.write_text(source.read_text().replace("self * -1", "self * -5"))
    assert run(tmp_path)[0][0] == -10


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Load the library as a new process would, from an empty cache, and say whether that compiled it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(library, "KERNELS", {key: each for key, each in library.KERNELS.items() if key[0] == "tanh"})
    compile_afresh = mock.Mock(side_effect=library._compile.__wrapped__)
    monkeypatch.setattr(library, "_compile", compile_afresh)

    def load() -> bool:
        compile_afresh.reset_mock()
        assert all(library.load.__wrapped__().addresses.values())
        return compile_afresh.called

    return load


@pytest.mark.parametrize(
    "damage", [lambda code: code[:1024] + bytes(4096) + code[5120:], lambda code: code[:100], lambda code: b""]
)
def test_a_damaged_cache_is_compiled_anew_and_replaced(load, tmp_path, caplog, damage):
    assert load()
    (path,) = tmp_path.rglob("*.kernels")
    path.write_bytes(damage(path.read_bytes()))
    assert [load(), load()] == [True, False]
    assert "damaged" in caplog.text


def test_a_cache_that_cannot_be_written_only_costs_time(load, tmp_path, caplog):
    (tmp_path / "rl-spec-lab").mkdir(mode=0o700)
    (tmp_path / "rl-spec-lab/fused").write_text("in the way")
    assert load()
    assert "cannot be cached" in caplog.text


@pytest.mark.skipif(LANES < 16, reason="the other tests already run without AVX-512")
def test_the_kernels_also_hold_with_avx_512_off():
    files = [str(Path(__file__).with_name(f"test_{name}.py")) for name in ("operators", "programs", "safety")]
    features = re.sub(r"\+(avx512|avx10)", r"-\1", FEATURES)
    command = [sys.executable, "-c", WITH_EIGHT_LANES, "-qx", "-p", "no:cacheprovider", *files]
    done = subprocess.run(command, env=os.environ | {"NUMBA_CPU_FEATURES": features}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
