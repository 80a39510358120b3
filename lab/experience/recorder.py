"""Moved."""

from lab.experience.recording.recorder import RecordConfig, Recorder  # noqa: F401
