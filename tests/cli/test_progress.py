import io
import sys

from lab.cli.output import printable
from lab.cli.progress import show_progress
from lab.experiment.session.plan import Progress

RUNNING = Progress(trial=0, session=1, status="running", position=2000, budget=10_000, seconds=2.0, score=21.54)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_off_a_terminal_a_session_gets_a_few_plain_lines(capsys):
    with show_progress(quiet=False) as show:
        for progress in (RUNNING, RUNNING, RUNNING._replace(status="done", position=10_000)):
            show(progress)
    assert capsys.readouterr().err.splitlines() == [
        "trial 0 session 1: 2,000/10,000 frames  1,000/s  return 21.5  0:00:08 left",
        "trial 0 session 1: 10,000/10,000 frames  5,000/s  return 21.5  done",
    ]


def test_on_a_terminal_a_bar_shows_frames_speed_return_and_time_left(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    with show_progress(quiet=False) as show:
        show(RUNNING)
    assert "2,000/10,000 frames  1,000/s  return 21.5  0:00:08 left" in terminal.getvalue()
    assert "━" in terminal.getvalue()


def test_what_an_environment_prints_under_the_bars_stays_text(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    with show_progress(quiet=False) as show:
        show(RUNNING._replace(score=0.963))
        print("loading [/maps/a.bin] [bold] :smile: 12", end="", flush=True)
    assert "loading [/maps/a.bin] [bold] :smile: 12" in terminal.getvalue()
    assert "return 0.963" in terminal.getvalue()


def test_a_message_cannot_steer_the_terminal():
    assert printable("a\x1b[2J\né") == "a\\x1b[2J\né"
