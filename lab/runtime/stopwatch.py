"""Where a session's time goes."""

from collections import defaultdict
from time import perf_counter


class Stopwatch:
    """Adds up time by activity, cheaply enough to stay on in the hottest loop."""

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._last = perf_counter()

    def lap(self, activity: str) -> None:
        """Charge the time since the previous lap to `activity`."""
        now = perf_counter()
        self.seconds[activity] += now - self._last
        self._last = now
