"""The timestamps in the names of experiment folders: local time, as 2024_01_31_235959."""

from datetime import datetime, timedelta

from lab.util.errors import InputError

TIMESTAMP_PATTERN = r"\d{4}_\d{2}_\d{2}_\d{6}"
_FORMAT = "%Y_%m_%d_%H%M%S"


def timestamp(moment: datetime | None = None) -> str:
    """The timestamp of `moment`, by default now. Timestamps sort in order of time."""
    return (moment or datetime.now()).strftime(_FORMAT)


def parse_timestamp(text: str) -> datetime:
    try:
        return datetime.strptime(text, _FORMAT)
    except ValueError:
        raise InputError(f"{text!r} is not a timestamp such as 2024_01_31_235959") from None


def time_between(earlier: str, later: str) -> timedelta:
    return parse_timestamp(later) - parse_timestamp(earlier)
