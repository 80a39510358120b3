"""Moved."""

from lab.experience.uris import Uri as Place  # noqa: F401
