"""Every way in which a written date can be read."""

import re
from contextlib import suppress
from datetime import date, datetime, time
from functools import lru_cache

ORDERS = ("dmy", "mdy", "ymd")
COMPACT = re.compile(r"(19|20)\d{6}(\d\d){1,3}")
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
    r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?[-/. ]{1,2}"
    r"(\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]{1,2}(\d{1,4})"
    r"(?:(?:,? |[t:])(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?([ap]m)?"
    r" ?(?:z|utc|gmt)?([-+]\d\d(?::?\d\d)?)?)?"
)


def readings(text: str) -> dict[str, datetime]:
    """By each order of day, month and year that fits. A month's name or a leading year fits all.

    >>> {order: str(moment) for order, moment in readings("1/2/2024 1:05 PM").items()}
    {'dmy': '2024-02-01 13:05:00', 'mdy': '2024-01-02 13:05:00'}
    >>> list(readings("31.01.2024")), list(readings("Jan 31, 2024")), readings("Lyon")
    (['dmy'], ['dmy', 'mdy', 'ymd'], {})
    """
    if not (match := _DATE.fullmatch(text.strip().lower())):
        return {}
    hour, rest, half, zone = match.groups("")[3:]
    hours = int(hour or 0) % 12 + 12 * (half == "pm") if half else int(hour or 0)
    try:
        clock = time.fromisoformat(f"{hours:02}{rest}{zone}")
    except ValueError:
        return {}
    return {order: datetime.combine(day, clock) for order, day in _days(match.group(1, 2, 3))}


def compact(text: str) -> datetime | None:
    """From YYYYMMDDHH, with or without minutes and seconds.

    >>> str(compact("202401312305")), compact("2024013124")
    ('2024-01-31 23:05:00', None)
    """
    try:
        return datetime.fromisoformat(f"{text[:8]}T{text[8:]}")
    except ValueError:
        return None


@lru_cache(1024)
def _days(parts: tuple[str, ...]) -> list[tuple[str, date]]:
    if parts[0].isalpha():
        evident = "mdy"
    else:
        evident = "ymd" if len(parts[0]) == 4 else "dmy" * parts[1].isalpha()
    found = []
    for order in ORDERS:
        codes = " ".join(map(_code, evident or order, parts))
        with suppress(ValueError):
            found.append((order, datetime.strptime(" ".join(parts), codes).date()))
    return found


def _code(role: str, part: str) -> str:
    if role == "m" and part.isalpha():
        return "%b" if len(part) == 3 else "%B"
    return "%Y" if role == "y" and len(part) == 4 else f"%{role}"
