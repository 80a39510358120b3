"""Watching a step run once: the operators that it calls, and all that it takes from Python or leaves there."""
