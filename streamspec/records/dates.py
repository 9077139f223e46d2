"""Parse a written date in every way in which it can be read.

dateutil does the parsing. It is lenient, so this module refuses what it would complete or reorder:
a date that lacks a part, an order that does not fit, and an unknown time zone.
"""

import re
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache

from dateutil import parser

ORDERS = ("dmy", "mdy", "ymd")
COMPACT_DATE = re.compile(r"(19|20)\d{6}(\d\d){1,3}")
MAX_DATE_LENGTH = 100
UNIX_UNITS = ((1e8, 1e11, 1), (1e12, 1e13, 1e3), (1e15, 1e16, 1e6), (1e18, 1e19, 1e9))
"""The range of a Unix time, and its units in a second. Seconds run from 1973 to 5138 and the finer
units from 2001 to 2286. Any other number is more likely a year, a date or an id."""
ZONE_HOURS = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8}
ZONE_HOURS |= {"PDT": -7, "UT": 0, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
"""The zones of RFC 2822, and some common ones whose names have one meaning."""

THREE_NUMBERS = re.compile(r"(?!(19|20)\d\d\D)\d+[-. ]\d+[-. ](?!(19|20)\d\d$)\d+")
"""Without a full year these may be a version, such as 1.2.10, or a code."""
PADDED_DATE = re.compile(r"\d\d[-.]\d\d[-.]\d\d")

_DAY = r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d"
_NUMERIC_DATE = re.compile(rf"(?:{_DAY})([ T]\d\d?:.*)?")
_YEAR_OR_CLOCK = re.compile(r"\d{4}|\d:\d\d")
_DOT_NET = re.compile(r"/Date\((\d{1,14})(?:[-+]\d{4})?\)/")  # in UTC, whatever the offset
_MINUTES = re.compile(r"(?<=\d):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?(?![\d:])")
_NUMERIC_DAY = re.compile(r"(?<![\d:])(\d{1,4})[-/. 年]{1,2}(\d\d?)[-/., 月]{1,2}(\d{1,4})(?!\d)")
_NAMED_MONTH = re.compile("(?<![a-z])(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)", re.I)
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^\[(.*)\]$", r"\1"),  # Apache's brackets
        (r"(?<=[-/]\d{4}):", " "),  # and its colon after the year
        (" @ ", " "),  # Kibana
        (r"(?i)(GMT|UTC) ?(?=[-+]\d)", ""),  # dateutil reverses the sign of GMT+1, as POSIX does
        (r"(:.*[-+]\d\d:?\d\d) ?(\(.*\)|\[.*\]|[A-Z]{3,5})$", r"\1"),  # a name after the offset
        (r"^(\d{4})年(\d\d?)月(\d\d?)日", r"\1-\2-\3 "),
        (r"(?<=[\d ])(utc|gmt|z)$", "Z"),
    )
]


class _FixedCentury(parser.parserinfo):
    """dateutil places a two-digit year by today's date, so a replay could differ."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        if century_specified or year >= 100:
            return year
        return year + (2000 if year < 69 else 1900)


_PARSER = parser.parser(_FixedCentury())


def parse_by_order(text: str) -> dict[str, datetime]:
    """Parse a date in each order of day, month and year that fits.

    A date with a month's name, or with a leading year of four digits, fits every order.

    >>> {order: str(when) for order, when in parse_by_order("1/2/2024 1:05 PM").items()}
    {'dmy': '2024-02-01 13:05:00+00:00', 'mdy': '2024-01-02 13:05:00+00:00'}
    >>> [list(parse_by_order(text)) for text in ("31.01.2024", "Jan 31, 2024", "May 2024")]
    [['dmy'], ['dmy', 'mdy', 'ymd'], []]
    """
    if match := _DOT_NET.fullmatch(text):
        return dict.fromkeys(ORDERS, datetime.fromtimestamp(int(match[1]) / 1000, UTC))
    if len(text) > MAX_DATE_LENGTH or not (_NUMERIC_DAY.search(text) or _NAMED_MONTH.search(text)):
        return {}
    # dateutil is slow, so the minutes and seconds are taken out and each hour is parsed once.
    past_hour = timedelta()
    if match := _MINUTES.search(text):
        seconds = float((match[2] or "0").replace(",", "."))
        past_hour = timedelta(0, 60 * int(match[1]) + seconds)
        text = f"{text[: match.start()]}:00:00{text[match.end() :]}"
    hours = _parse_hour_by_order(text.strip())
    return {order: hour + past_hour for order, hour in hours.items()}


def looks_like_date(text: str) -> bool:
    """Say whether a text is meant as a date, even an impossible one. `THREE_NUMBERS` aside.

    >>> [looks_like_date(text) for text in ("1/2/24", "0000-00-00", "1 May 24", "1/2/3", "May 1")]
    [True, True, True, False, False]
    """
    if _NUMERIC_DATE.fullmatch(text):
        return True
    return bool((_YEAR_OR_CLOCK.search(text) or _NAMED_MONTH.search(text)) and parse_by_order(text))


def parse_iso(text: str) -> datetime | None:
    """Parse the commonest form, YYYY-MM-DD with any time, or else return None quickly."""
    if text[4:8:3] != "--":
        return None
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def parse_compact(text: str) -> datetime | None:
    """Parse YYYYMMDDHH, with or without minutes and seconds.

    >>> str(parse_compact("202401312305")), parse_compact("2024013124")
    ('2024-01-31 23:05:00', None)
    """
    try:
        return datetime.fromisoformat(f"{text[:8]}T{text[8:]}")
    except ValueError:
        return None


def unix_seconds(number: float) -> float | None:
    """Convert a Unix time in seconds, or in milli-, micro- or nanoseconds, to seconds.

    >>> unix_seconds(1_700_000_000_500), unix_seconds(1.7e18), unix_seconds(2024)
    (1700000000.5, 1700000000.0, None)
    """
    for low, high, per_second in UNIX_UNITS:
        if low <= number < high:
            return number / per_second
    return None


@lru_cache(4096)
def _parse_hour_by_order(text: str) -> dict[str, datetime]:
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    if _NAMED_MONTH.search(text):
        when = _parse(text, "dmy")
        return dict.fromkeys(ORDERS, when) if when else {}
    match = _NUMERIC_DAY.search(text)
    if not match:
        return {}
    found, starts_with_year = {}, len(match[1]) == 4
    for order in ("ymd",) if starts_with_year else ORDERS:
        day, month = (int(match[order.index(part) + 1]) for part in "dm")
        when = _parse(text, order) if month <= 12 and day <= 31 else None
        if when and (when.day, when.month) == (day, month):  # or dateutil has swapped them
            found[order] = when
    return dict.fromkeys(ORDERS, found["ymd"]) if found and starts_with_year else found


def _parse(text: str, order: str) -> datetime | None:
    def complete(default: datetime) -> datetime:
        dayfirst, yearfirst = order == "dmy", order == "ymd"
        return _PARSER.parse(text, default, tzinfos=_zone, dayfirst=dayfirst, yearfirst=yearfirst)

    try:
        when = complete(datetime(1, 1, 1))
        # A part that the text lacks comes from the default, and so changes with it.
        may_lack_part = when.year == 1 or when.day <= 7  # a weekday moves the default day
        return None if may_lack_part and when != complete(datetime(2, 1, 15)) else when
    except (ValueError, ArithmeticError):
        return None


def _zone(name: str | None, offset: int | None) -> timezone:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    if name and name not in ZONE_HOURS:
        raise ValueError(f"unknown time zone {name}")
    return timezone(timedelta(hours=ZONE_HOURS[name])) if name else UTC
