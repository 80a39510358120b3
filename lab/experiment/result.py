"""Moved to `lab.results.session_result`."""

from lab.results.session_result import SessionResult, Status

__all__ = ["SessionResult", "Status"]
