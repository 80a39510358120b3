"""Streaming loaders. Each is seeded, and is a PyTorch iterable dataset if torch has been imported."""

from lab.experience.loaders.base import Loader, LoaderOptions
from lab.experience.loaders.kinds import episode_pairs, episodes, records, steps, transitions, windows

__all__ = ["Loader", "LoaderOptions", "episode_pairs", "episodes", "records", "steps", "transitions", "windows"]
