"""What git knows about the code that a run used."""

import subprocess
from pathlib import Path

_TIMEOUT_SECONDS = 10


def git_commit(folder: str | Path = ".") -> str | None:
    """The commit checked out in `folder`; None outside a checkout or without git."""
    output = _git(folder, "rev-parse", "HEAD")
    return output.strip() if output else None


def git_diff(folder: str | Path = ".") -> str | None:
    """The uncommitted changes to tracked files; None outside a checkout or without git."""
    return _git(folder, "diff", "--no-color", "--no-ext-diff", "--no-textconv", "HEAD")


def _git(folder: str | Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace")
