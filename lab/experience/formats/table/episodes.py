"""Putting a table's rows in order, and finding where and how its episodes end."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from lab.experience.formats.table.columns import ENDINGS, USUAL_NAMES, folded
from lab.experience.formats.table.reading import Table, take_rows


class Episodes(NamedTuple):
    """One entry for each, but for the tables."""

    observed: Table  # every row, episode after episode
    acted: Table  # those that are steps: a last row with no action holds only the final observation
    lengths: np.ndarray  # in steps
    has_final_row: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray


def find_episodes(header: list[str], table: Table, note: Callable[[str], None]) -> Episodes:
    table, number = _in_order(table)
    if "episode" in table and len(pd.unique(table["episode"][0].cells)) > number[-1] + 1:
        note("ids of episodes that differ only in letter case or spacing are taken as one")
    last = np.append(number[1:] != number[:-1], True)
    final = last & np.append(False, ~last[:-1])
    for column in (*table["action"], *table.get("reward", ())):
        final[final] = column[final].empty
    ending = last | np.append(final[1:], False)  # either row may hold the flag
    flags = {}
    for role in table.keys() & ENDINGS:
        column = table[role][0]
        values = column.flags()
        column.refuse(values & ~ending, "ends an episode that goes on in a later row; each episode needs its own id")
        flags[role] = np.bincount(number, values) > 0
    truncated = flags.get("truncated", np.zeros(number[-1] + 1, bool))
    terminated = flags.get("terminated", ~truncated)
    if "terminated" not in flags:
        if terminated.any():
            note(_assumption(header, "truncated" in flags))
    elif folded(table["terminated"][0].name) in ("done", "dones"):  # Gym's flag, which a time limit sets too
        terminated &= ~truncated
    acted = take_rows(table, ~final) if final.any() else table
    return Episodes(table, acted, np.bincount(number[~final]), final[last], terminated, truncated)


def _in_order(table: Table) -> tuple[Table, np.ndarray]:
    """Return the rows episode after episode, and the number of each row's episode."""
    if "episode" not in table:
        ended = np.any([table[role][0].flags() for role in table.keys() & ENDINGS], axis=0)
        ended |= _restarts(table)
        return table, np.cumsum(ended) - ended
    number = table["episode"][0].groups()
    times = table["step"][0].times() if "step" in table else np.arange(len(number))
    if (number[1:] < number[:-1]).any() or _out_of_order(number, times).any():
        order = np.lexsort((times, number))
        table, number, times = take_rows(table, order), number[order], times[order]
    if "step" in table:
        table["step"][0].refuse(_out_of_order(number, times), "is there twice in one episode; each needs its own id")
    return table, number


def _restarts(table: Table) -> np.ndarray | bool:
    """Flag the rows after which the steps are counted anew."""
    if "step" not in table:
        return False
    times = table["step"][0].times()
    return np.append(times[1:] <= times[:-1], False)


def _out_of_order(number: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.append(False, (number[1:] == number[:-1]) & (times[1:] <= times[:-1]))


def _assumption(header: list[str], knows_truncation: bool) -> str:
    likely = [name for name in header for role in ENDINGS if re.fullmatch(USUAL_NAMES[role], folded(name))]
    if knows_truncation:
        return "no column says which episodes terminated, so each that is not truncated is taken to terminate"
    return (
        "no column says how episodes end, so each one's last row is taken to terminate it; if a time limit or the end "
        "of the log cut some short, name a column with dataset.columns.terminated or .truncated (--terminated, "
        f"--truncated){f', such as {likely[0]!r}' if likely else ''}"
    )
