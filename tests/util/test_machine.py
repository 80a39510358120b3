import os
import subprocess
import sys
from pathlib import Path

import pytest

from lab.util import machine


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    def lay_out(membership, files):
        for name, text in {"own": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    return lay_out


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "1600000 100000"}, 8),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu,cpuacct:/docker/x", {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_cores_come_from_affinity_and_quota(cgroup, membership, files, cores):
    cgroup(membership, files)
    assert machine.usable_cores() == cores


def test_memory_is_the_limit_less_what_cannot_be_given_up(cgroup):
    cgroup("0::/", {"memory.max": "1000", "memory.current": "700", "memory.stat": "anon 500\ninactive_file 200"})
    assert machine.available_memory() == 500


def test_the_thread_limit_holds_for_libraries_loaded_before_and_after():
    code = (
        "import numpy, threadpoolctl; from lab.util.machine import limit_threads; limit_threads(1); import cv2;"
        "print({cv2.getNumThreads(), *(pool['num_threads'] for pool in threadpoolctl.threadpool_info())})"
    )
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2], env=environment)
    assert output.strip() == b"{1}"
