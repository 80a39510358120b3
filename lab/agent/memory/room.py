"""Refusing, before training starts, a memory that would not fit."""

import gc

from lab.util.errors import InputError
from lab.util.formatting import format_bytes
from lab.util.machine import available_memory

_BYTES_WORTH_A_COLLECTION = 256 * 2**20


def check_room(setting: str, frames: int, bytes_each: int) -> None:
    """Raise an InputError that blames `setting` if this many frames need more memory than is free."""
    needed = frames * bytes_each
    if needed > _BYTES_WORTH_A_COLLECTION:
        gc.collect()  # an earlier session's memory may linger in this process, held by reference cycles
    if needed > (available := available_memory()):
        raise InputError(
            f"{setting}: {frames:,} frames need {format_bytes(needed)}, but {format_bytes(available)} "
            f"of memory is available; at most {available // bytes_each:,} would fit"
        )
