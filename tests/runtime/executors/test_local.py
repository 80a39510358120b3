import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from lab.runtime.executors import base, capacity, local, local_worker, open_executor
from lab.runtime.executors.base import Task
from lab.runtime.executors.capacity import Capacity
from lab.runtime.executors.local import early_worker
from lab.util.errors import LabError
from lab.util.workers import Parent, ready_workers
from tests.runtime.executors import tasks


@pytest.fixture(params=[1, 2], ids=["inline", "pool"])
def executor(request):
    with open_executor("local", request.param) as opened:
        yield opened


@pytest.fixture
def pool():
    with open_executor("local", 2) as opened:
        yield opened


def test_map_keeps_order_and_a_failure_names_its_cause(executor):
    assert tasks.run_all(executor, tasks.square, [{"x": x} for x in range(6)]) == [0, 1, 4, 9, 16, 25]
    with pytest.raises(LabError, match="ValueError: no such thing"):
        tasks.run_all(executor, tasks.fail, [{}])
    assert tasks.run_all(executor, tasks.square, [{"x": 3}]) == [9]


def test_tasks_talk_to_the_submitter_which_may_add_more(executor):
    heard, results = [], []

    def on_message(task, message):
        heard.append(message)
        return 40

    executor.submit(Task(tasks.converse, {}))
    for outcome in executor.run(on_message):
        results.append(outcome.result)
        if len(results) == 1:
            executor.submit(Task(tasks.square, {"x": 5}))
    assert (heard, results) == (["hello", 20], [41, 25])


def test_a_task_submitted_between_outcomes_starts_before_the_next_wait(pool, monkeypatch):
    def on_message(task, process_id):
        pool.submit(Task(tasks.square, {"x": 2}))

    pool.submit(Task(tasks.hang, {}))
    outcomes = pool.run(on_message)
    assert next(outcomes).result == 4
    waits_with_work_queued = []
    monkeypatch.setattr(
        local, "ready_workers", lambda *given: waits_with_work_queued.append(bool(pool._queue)) or ready_workers(*given)
    )
    monkeypatch.setattr(base, "GRACE_SECONDS", 0)
    pool.submit(Task(tasks.square, {"x": 3}))
    assert next(outcomes).result == 9
    assert waits_with_work_queued and not any(waits_with_work_queued)


def test_an_interruption_stops_running_tasks_and_drops_the_rest(executor, monkeypatch):
    monkeypatch.setattr(base, "GRACE_SECONDS", 600)  # a loaded machine may take seconds to start a worker
    for _ in range(5):
        executor.submit(Task(tasks.wait_for_stop, {}))
    results = [outcome.result for outcome in executor.run(lambda task, message: executor.interrupt())]
    assert "stopped" in results and len(results) <= 2


def test_an_interruption_does_not_wait_for_a_worker_that_is_still_starting(pool, monkeypatch):
    class SlowToLoad:
        def __reduce__(self):
            threading.Timer(0.2, pool.interrupt).start()
            return time.sleep, (60,)

    monkeypatch.setattr(base, "GRACE_SECONDS", 600)
    pool.submit(Task(tasks.square, {"x": 2, "slow": SlowToLoad()}))
    assert [outcome.error for outcome in pool.run()] == [base.KILLED]


def test_a_worker_that_was_started_early_is_used_or_else_ended():
    with early_worker("json"), open_executor("local", 1, apart=True) as lone:
        waiting = {child.pid for child in multiprocessing.active_children()}
        assert tasks.run_all(lone, tasks.process_id, [{}])[0] in waiting
    before = multiprocessing.active_children()
    with early_worker("json"):
        (unused,) = set(multiprocessing.active_children()) - set(before)
    assert not unused.is_alive()


def test_a_running_worker_finds_modules_that_the_submitter_found_later(pool, tmp_path, monkeypatch):
    tasks.run_all(pool, tasks.process_id, [{}])
    (tmp_path / "found_later.py").write_text("def answer(arguments, link): return 42")
    monkeypatch.syspath_prepend(tmp_path)
    assert tasks.run_all(pool, importlib.import_module("found_later").answer, [{}]) == [42]


def test_workers_start_when_needed_are_reused_and_end_with_the_pool(pool):
    assert len(set(tasks.run_all(pool, tasks.process_id, [{}]))) == 1
    workers = set(tasks.run_all(pool, tasks.process_id, [{}] * 10))
    assert len(workers) == 2
    assert os.getpid() not in workers
    pool.close()
    assert not any(map(psutil.pid_exists, workers))


def test_a_worker_has_one_compute_thread_and_may_have_a_pool_of_its_own(pool):
    assert tasks.run_all(pool, tasks.thread_counts, [{}]) == [{1}]
    assert tasks.run_all(pool, tasks.nested, [{}]) == [[4, 9]]


@pytest.mark.parametrize(("number", "words"), [(signal.SIGKILL, "out of memory"), (signal.SIGUSR1, "SIGUSR1")])
def test_a_death_fails_only_its_task(pool, number, words):
    pool.submit(Task(tasks.die, {"signal": number}))
    for x in range(4):
        pool.submit(Task(tasks.square, {"x": x}))
    outcomes = list(pool.run())
    assert sorted(outcome.result for outcome in outcomes if not outcome.error) == [0, 1, 4, 9]
    [death] = [outcome for outcome in outcomes if outcome.error]
    assert death.task.function is tasks.die
    assert words in death.error


def test_what_cannot_be_pickled_fails_only_its_task(pool):
    pool.submit(Task(tasks.square, {"x": lambda: 1}))
    pool.submit(Task(tasks.square, {"x": 2}))
    first, second = pool.run()
    assert "cannot be sent to a worker" in first.error
    assert second.result == 4


def test_a_task_that_will_not_stop_is_killed(pool, monkeypatch):
    monkeypatch.setattr(base, "GRACE_SECONDS", 0.1)
    pool.submit(Task(tasks.hang, {}))
    [outcome] = pool.run(lambda task, message: pool.interrupt())
    assert "did not stop" in outcome.error


def test_sigterm_to_a_worker_asks_its_task_to_stop(pool):
    pool.submit(Task(tasks.wait_for_stop, {}))
    [outcome] = pool.run(lambda task, worker: os.kill(worker, signal.SIGTERM))
    assert outcome.result == "stopped"


def test_tasks_that_need_every_core_run_one_at_a_time(pool):
    for _ in range(3):
        pool.submit(Task(tasks.process_id, {}, cpus=10_000))
    assert len({outcome.result for outcome in pool.run()}) == 1


def test_gpu_shares_are_spread_and_never_oversold(monkeypatch):
    monkeypatch.setattr(capacity, "cuda_device_count", lambda: 2)
    machine, task = Capacity(cpus=8), Task(tasks.square, {}, gpus=0.5)
    held = [machine.reserve(task) for _ in range(4)]
    assert [reservation.gpu for reservation in held] == [0, 1, 0, 1]
    assert machine.reserve(task) is None
    machine.release(held[1])
    assert machine.reserve(task).gpu == 1


def test_a_gpu_share_is_ignored_where_there_is_no_gpu(monkeypatch):
    monkeypatch.setattr(capacity, "cuda_device_count", lambda: 0)
    assert Capacity(cpus=1).reserve(Task(tasks.square, {}, gpus=0.5)).gpu is None


def test_workers_die_with_a_killed_parent(pytestconfig):
    script = """
from lab.runtime.executors import open_executor
from lab.runtime.executors.base import Task
from tests.runtime.executors.tasks import hang
pool = open_executor("local", 2)
pool.submit(Task(hang, {}))
pool.submit(Task(hang, {}))
list(pool.run(lambda task, worker: print(worker, flush=True)))
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=pytestconfig.rootpath, stdout=subprocess.PIPE) as parent:
        workers = [psutil.Process(int(parent.stdout.readline())) for _ in range(2)]
        parent.kill()
    _, remaining = psutil.wait_procs(workers, timeout=5)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in remaining)


def test_a_dead_pipe_that_raises_when_polled_is_a_stop():
    ours, theirs = multiprocessing.Pipe()
    ours.close()  # polling it raises, as it does on Windows once the other end is closed
    assert local_worker._WorkerLink(Parent(ours)).stop_requested()
    theirs.close()
