"""Keeping the current folder off `sys.path`, where any package's optional import would run what lies in it.

This is loaded while the folder may still be there, so it imports only what Python has loaded already.
"""

# ruff: noqa: PTH109, PTH120
import os
import sys

LAB_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))  # a checkout, or site-packages


def drop_current_folder() -> None:
    """Undo what `python -m`, a script or an editable install did. A folder that PYTHONPATH names was asked for."""
    asked_for = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    if not any(_same(entry, os.getcwd()) for entry in asked_for):
        drop_from_path(os.getcwd())


def drop_from_path(folder: str) -> None:
    sys.path[:] = [entry for entry in sys.path if not _same(entry, folder)]


def is_on_path(folder: str) -> bool:
    return any(_same(entry, folder) for entry in sys.path)


def _same(entry: str, folder: str) -> bool:
    return os.path.realpath(entry) == os.path.realpath(folder)
