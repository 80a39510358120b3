import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from lab.util.errors import LabError
from lab.util.parallel import parallel_map
from tests.util.workers import slow_square

SCRIPT_WITHOUT_GUARD = """
import json, multiprocessing, sys, threading
sys.path.insert(0, {root!r})
from lab.util.processes import start_process
from tests.util.workers import report_and_wait

with open("runs.txt", "a") as file:
    file.write("run ")
ours, theirs = multiprocessing.Pipe()
if {threaded}:
    thread = threading.Thread(target=start_process, args=(report_and_wait, theirs, 2))
    thread.start()
    thread.join()
else:
    start_process(report_and_wait, theirs, 2)
print(json.dumps([ours.recv(), ours.recv()]), flush=True)
sys.stdin.read()
"""


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(("threaded", "killed"), [(False, True), (True, True), (False, False)])
def test_children_and_grandchildren_end_with_an_unguarded_script(tmp_path, threaded, killed):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT_WITHOUT_GUARD.format(root=str(Path(__file__).parents[2]), threaded=threaded))
    with subprocess.Popen([sys.executable, script], cwd=tmp_path, stdin=-1, stdout=-1) as parent:
        pids, ignore_interrupts = zip(*json.loads(parent.stdout.readline()), strict=True)
        assert all(map(is_running, pids))
        if killed:
            parent.kill()
    deadline = time.monotonic() + 30
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(is_running, pids))
    assert all(ignore_interrupts)
    assert (tmp_path / "runs.txt").read_text() == "run "


def test_parallel_map_keeps_the_order_and_uses_other_processes():
    squares, pids = zip(*parallel_map(slow_square, range(5), workers=2), strict=True)
    assert squares == (0, 1, 4, 9, 16)
    assert len(set(pids) - {os.getpid()}) == 2


def test_one_worker_means_this_process():
    assert parallel_map(lambda _: os.getpid(), "ab", workers=1) == [os.getpid()] * 2
    assert parallel_map(slow_square, []) == []


@pytest.mark.parametrize(("item", "error"), [(None, TypeError), ("die", LabError)])
def test_a_failing_worker_fails_the_map(item, error):
    with pytest.raises(error):
        parallel_map(slow_square, [1, item], workers=2)
