from multiprocessing.connection import Connection

import pytest

from lab.util.errors import LabError
from lab.util.workers import Worker, WorkerDiedError, WorkerTimeoutError, close_workers, ready_workers
from tests.util.workers import obey


@pytest.fixture
def worker():
    started = Worker(obey, name="the worker")
    yield started
    close_workers([started])


def test_a_worker_answers_and_exits_cleanly_when_closed(worker):
    assert ready_workers([worker], 0) == []
    worker.send("hello")
    assert ready_workers([worker]) == [worker]
    assert worker.receive() == "hello"
    close_workers([worker], 600)
    assert worker.process.exitcode == 0


def test_an_exception_comes_back_with_its_frames_though_the_cleanup_hangs(worker):
    worker.send("raise")
    with pytest.raises(EOFError, match=r"(?s)its own.*in obey"):
        worker.receive()


def test_an_exception_that_cannot_be_unpickled_still_names_itself(worker):
    worker.send("raise oddly")
    with pytest.raises(LabError, match=r"^NeedsTwoArguments: this and that"):
        worker.receive()


def test_a_death_names_its_cause_every_time(worker):
    for _ in range(2):
        worker.send("exit")
        with pytest.raises(WorkerDiedError, match="the worker exited with status 3"):
            worker.receive()


def test_a_death_is_noticed_though_a_forked_child_holds_the_pipe(worker):
    worker.send("fork and exit")
    while not ready_workers([worker], 0.05):
        pass
    with pytest.raises(WorkerDiedError, match="status 3"):
        worker.receive(timeout=0)


def test_a_dead_pipe_that_raises_when_polled_is_a_death(worker, monkeypatch):
    def poll(connection, timeout):
        raise BrokenPipeError  # as on Windows

    monkeypatch.setattr(Connection, "poll", poll)
    worker.send("exit")
    assert ready_workers([worker]) == [worker]
    with pytest.raises(WorkerDiedError, match="status 3"):
        worker.receive(timeout=0)


def test_a_worker_that_does_not_answer_in_time_is_killed(worker):
    worker.send("hang")
    with pytest.raises(WorkerTimeoutError, match=r"the worker gave no answer in 0\.1 s"):
        worker.receive(timeout=0.1)
    assert not worker.process.is_alive()
