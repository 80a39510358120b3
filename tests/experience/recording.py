"""A scripted collector, and a run that a test can kill."""

from types import SimpleNamespace

import numpy as np
from gymnasium import spaces

from lab.experience import Recorder
from lab.runtime.checkpoint import read_state, write_state

SPACES = spaces.Dict(clock=spaces.Box(0, np.inf, (2,))), spaces.Discrete(1000)
LENGTHS = np.array([1, 4, 7])  # of each environment's episodes


def drive(recorder, start, stop):
    """Three environments. An observation is (index, time); a final one is half a step later than the next reset's."""
    for time in range(start, stop):
        ends = (time + 1) % LENGTHS == 0
        now = np.stack([np.arange(3), np.full(3, time)], axis=1)
        after = now + np.outer(1 + ends / 2, [0, 1])
        flags = {"terminated": ends & (LENGTHS != 7), "truncated": ends & (LENGTHS == 7), "ended": bool(ends.any())}
        values = {"observation": {"clock": now}, "next_observation": {"clock": after}, "reward": np.ones(3)}
        infos = [{}, {"is_success": True, "cost": time}, {}]
        recorder.observe(SimpleNamespace(action=np.full(3, time % 1000), infos=infos, **values, **flags))


def record_with_checkpoints(folder, stop):
    recorder, start = Recorder(folder / "episodes", *SPACES, 3, label="run"), 0
    if (folder / "state").exists():
        state = read_state(folder / "state")
        recorder.load_state_dict(state["recorder"])
        start = state["time"]
    for time in range(start, stop, 5):
        drive(recorder, time, time + 5)
        recorder.flush()
        print(recorder.episodes_written, flush=True)
        if time % 15 == 0:
            write_state(folder / "state", {"time": time + 5, "recorder": recorder.state_dict()})
    recorder.close()
