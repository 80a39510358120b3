"""What git knows about the code that a run used. The checkout may be a stranger's, so nothing it names is run."""

import os
import subprocess
from pathlib import Path

_TIMEOUT_SECONDS = 10
_EMPTY = "GIT_ALLOW_PROTOCOL"  # an empty variable; this one also keeps a partial clone from fetching what it lacks


def git_commit(folder: str | Path = ".") -> str | None:
    """The commit checked out in `folder`; None outside a checkout or without git."""
    output = _git(folder, "rev-parse", "HEAD")
    return output.decode().strip() if output else None


def git_diff(folder: str | Path = ".") -> str | None:
    """The uncommitted changes to tracked files; None outside a checkout or without git."""
    if (keys := _git(folder, "config", "--list", "--name-only", "--null")) is None:
        return None
    # Unlike `-c`, this option takes a key with "=" in it.
    no_filters = [
        f"--config-env={os.fsdecode(key)}={_EMPTY}" for key in keys.split(b"\0") if key.startswith(b"filter.")
    ]
    # Unlike `diff`, this uses no external diff or textconv, and writes no index, which would run a hook.
    diff = _git(
        folder, *no_filters, "diff-index", "--patch", "--find-renames", "--ignore-submodules=dirty", "HEAD", "--"
    )
    return None if diff is None else diff.decode(errors="replace")


def _git(folder: str | Path, *arguments: str) -> bytes | None:
    command, variables = ["git", "-c", "core.fsmonitor=", *arguments], os.environ | {_EMPTY: ""}
    try:
        return subprocess.run(
            command, cwd=folder, env=variables, capture_output=True, timeout=_TIMEOUT_SECONDS, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
