"""The columns of a replay for what is carried beside observations: an algorithm's extras, and recurrent states."""

from typing import Any

import numpy as np

from lab.agent.memory.ring import Layout
from lab.agent.records import CARRIED, EXTRA, Features
from lab.util.errors import InputError

_NEXT = "next"


def carried_rows(before: Features, after: Features) -> dict[str, np.ndarray]:
    rows = {key: part for key, part in before.items() if key.startswith(CARRIED)}
    return rows | {_NEXT + key: part for key, part in after.items() if key.startswith(CARRIED)}


def carried_layout(rows: dict[str, np.ndarray]) -> Layout:
    """Return the layout of those of the columns that are carried."""
    layout: Layout = {key: (part.shape[1:], part.dtype) for key, part in rows.items() if CARRIED in key}
    for key in layout:
        if rows[key].dtype.kind not in "biuf":
            raise InputError(f"a replay holds only numbers, but {_describe(key)} has the type {rows[key].dtype}")
    return layout


def carried_features(columns: dict[str, Any], after: bool) -> Features:
    if after:
        return {key.removeprefix(_NEXT): part for key, part in columns.items() if key.startswith(_NEXT + CARRIED)}
    return {key: part for key, part in columns.items() if key.startswith(CARRIED)}


def check_carried(rows: dict[str, np.ndarray], columns: dict[str, np.ndarray]) -> None:
    """Refuse rows that would leave gaps in the columns, or be rounded or broadcast into them."""
    if rows.keys() != columns.keys():
        key = min(rows.keys() ^ columns.keys())
        raise InputError(
            f"only some of the replay's steps have {_describe(key)}. It must come with every choice, also while "
            "warming up; and steps from dataset.path have none"
        )
    for key, column in columns.items():
        part = rows[key]
        if part.shape[1:] != column.shape[1:] or (
            part.dtype != column.dtype and not np.can_cast(part.dtype, column.dtype, "same_kind")
        ):
            raise InputError(
                f"{_describe(key)} began as {column.dtype} of shape {column.shape[1:]} for each step, "
                f"but here it is {part.dtype} of shape {part.shape[1:]}"
            )


def _describe(key: str) -> str:
    return f"the extra {key.removeprefix(EXTRA)!r}" if key.startswith(EXTRA) else "the policy's state"
