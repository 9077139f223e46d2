"""Read the durations and times that options take."""

import re
import time
from datetime import UTC, datetime, timedelta

SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_557_600}


def parse_duration(text: str) -> timedelta | None:
    """Read a time such as 7d, or return None if the text is not one."""
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([smhdwy])", text)
    return timedelta(seconds=float(match[1]) * SECONDS_BY_UNIT[match[2]]) if match else None


def parse_time(text: str) -> float | None:
    """Read an age such as 2d, or an ISO 8601 time, as a Unix time. The default zone is UTC.

    >>> parse_time("1970-01-02"), parse_time("1970-01-02T01:00+01:00"), parse_time("19700102")
    (86400.0, 86400.0, None)
    """
    if (age := parse_duration(text)) is not None:
        return time.time() - age.total_seconds()
    if text.isdecimal():  # more likely a count, an offset or a Unix time
        return None
    try:
        when = datetime.fromisoformat(text)
    except ValueError:
        return None
    return when.replace(tzinfo=when.tzinfo or UTC).timestamp()
