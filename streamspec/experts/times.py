"""Write times for people: round ones for thresholds and origins, and units for trends."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from streamspec.experts.dates import DAY, YEAR, expand_date, split_name, year_to_datetime
from streamspec.experts.profile import FeatureProfile
from streamspec.sketches.encoding import Feature
from streamspec.types import Floats, Token

UNITS = {"years": YEAR, "days": DAY, "hours": 3600.0, "minutes": 60.0, "seconds": 1.0}
TIME_PATTERN = r"\d{4}-\d\d-\d\d(?: \d\d(?::\d\d)++ UTC)?+"
MIN_YEAR, MAX_YEAR = 1000, 9998
MAX_ORIGIN_DISTANCE = 6
"""How many standard deviations before a date's mean its origin may lie, to be rounder."""
MAX_SPREAD_RATIO = 10
"""Dates share a scale if their spreads, and the distance between them, are within this factor."""


class TimeScale(NamedTuple):
    """How an equation counts a date: in a unit such as "days", from an origin."""

    unit: str
    origin: float  # as a value of the date's trend feature

    @property
    def unit_in_years(self) -> float:
        """The length of the unit."""
        return UNITS[self.unit] / YEAR

    @property
    def start(self) -> str:
        """The origin in words, with its time of day if the unit is less than a day."""
        return format_time(self.origin, with_clock=UNITS[self.unit] < DAY)


def is_trend(name: Token, low: float, high: float) -> bool:
    """Say whether a feature with this range is the trend of dates that can be written."""
    return split_name(name)[1] == "year" and bool(low > MIN_YEAR and high < MAX_YEAR)


def choose_scales(
    features: tuple[Feature, ...], profile: FeatureProfile, shares: Floats
) -> dict[int, TimeScale]:
    """Return a scale for each date's trend, by its position. It is the same for all experts."""
    scales: dict[int, TimeScale] = {}
    known: list[tuple[float, float, TimeScale]] = []
    trends = [j for j, each in enumerate(features) if split_name(each[0])[1] == "year"]
    pooled = profile.pool(shares) if trends else profile
    for j in trends:
        mean, spread = float(pooled.means[0, j]), float(pooled.deviations[0, j])
        if not is_trend(features[j][0], mean - spread, mean + spread):
            continue
        alike = (
            scale
            for other, its_spread, scale in known
            if max(abs(mean - other), spread, its_spread)
            <= MAX_SPREAD_RATIO * min(spread, its_spread)
        )
        scales[j] = next(alike, None) or _choose_scale(mean, spread)
        known.append((mean, spread, scales[j]))
    return scales


def _choose_scale(mean: float, spread: float) -> TimeScale:
    """Take the longest unit within the spread, and the roundest time a little before the mean."""
    unit = next((unit for unit, seconds in UNITS.items() if seconds <= spread * YEAR), "seconds")
    starts = [start for start, _ in round_times(mean - spread)]
    near = (start for start in starts if mean - start <= MAX_ORIGIN_DISTANCE * spread)
    return TimeScale(unit, next(near, starts[-1]))


def round_times(year: float) -> Iterator[list[float]]:
    """Yield the starts of the years, months, days, hours and minutes on either side of a time."""
    time = year_to_datetime(year)
    minute = time.replace(second=0)
    hour = minute.replace(minute=0)
    day = hour.replace(hour=0)
    month = day.replace(day=1)
    january = month.replace(month=1)
    for pair in (
        (january, january.replace(year=time.year + 1)),
        (month, (month + timedelta(31)).replace(day=1)),
        (day, day + timedelta(1)),
        (hour, hour + timedelta(hours=1)),
        (minute, minute + timedelta(minutes=1)),
    ):
        yield list(map(_to_year, pair))


def format_time(year: float, *, with_clock: bool = False) -> str:
    """Write a value of a date's trend. Midnight is left out, unless `with_clock`.

    >>> format_time(1970), format_time(1970.5)
    ('1970-01-01', '1970-07-02 14:54:36 UTC')
    """
    day, clock = year_to_datetime(year).replace(tzinfo=None).isoformat().split("T")
    return f"{day} {clock.removesuffix(':00')} UTC" if with_clock or clock != "00:00:00" else day


def _to_year(time: datetime) -> float:
    return expand_date("", time)[1][0]
