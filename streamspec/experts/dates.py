"""Turn a date into features, and choose those of them that pay.

The column `when` becomes the number `when@year`, which carries a trend, and the categorical columns
`when@hour`, `when@weekday` and `when@month`. All are sketched, but the model has a categorical one
only while its effect repeats from one cycle to the next, which that of a drift does not.
"""

import re
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np

from streamspec.experts.sketch import RegressionSketch
from streamspec.sketches.date_names import find_date_parts as find_date_parts
from streamspec.sketches.date_names import split_name as split_name
from streamspec.sketches.encoding import Feature, RowEncoder
from streamspec.solvers.ridge import fit_line
from streamspec.types import Floats, Integers, Token

DAY = 86_400.0
YEAR = 365.2425 * DAY
PARTS = {
    "hour": tuple(f"{hour:02}:00" for hour in range(24)),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
}
PERIODS = {"hour": DAY, "weekday": 7 * DAY, "month": YEAR}
MIN_GAIN = 3.0
"""The nats by which a part must improve the likelihood of cycles that it was not fitted to."""
MAX_DEVIATIONS = 10.0
"""Values are clipped here, so that no outlier decides whether a part pays."""

_EPOCH = date(1970, 1, 1).toordinal()
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:|$)")


def read_date(value: Any) -> date | None:
    """Return the date that a cell holds, which may be ISO 8601 text, or else None.

    >>> read_date("2024-01-31 09:30"), read_date("2024-13-01"), read_date(2024)
    (datetime.datetime(2024, 1, 31, 9, 30), None, None)
    """
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    elif isinstance(value, str) and _ISO_DATE.match(value):
        try:
            return datetime.fromisoformat(value)
        except ValueError:
            return None
    return value if isinstance(value, date) else None


def expand_date(name: Token, when: date) -> tuple[tuple[Feature, ...], tuple[float, ...]]:
    """Return a date's features and their values. Its parts are read in its own time zone.

    >>> features, values = expand_date("when", datetime(2024, 7, 2, 8, 30))
    >>> features[:3], round(values[0], 2)
    ((('when@year',), ('when@hour', '08:00'), ('when@weekday', 'Tue')), 2024.5)
    """
    hour, elapsed = 0, (when.toordinal() - _EPOCH) * DAY
    if isinstance(when, datetime):  # pandas's own arithmetic would take ten times as long
        hour = when.hour
        elapsed += 3600 * hour + 60 * when.minute + when.second + when.microsecond / 1e6
        elapsed -= (when.utcoffset() or timedelta()).total_seconds() if when.tzinfo else 0
    features = _date_features(name, hour, when.weekday(), when.month)
    return features, (1970 + elapsed / YEAR, 1.0, 1.0, 1.0)


def year_to_datetime(year: float) -> datetime:
    """Return the time, in UTC, at which a date's trend feature has this value."""
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=round((year - 1970) * YEAR))


def find_trend_limits(encoder: RowEncoder) -> tuple[tuple[Token, float, float], ...]:
    """Return each trend with the range in which it holds: the dates' own, and as long again."""
    limits = []
    for column in dict.fromkeys(split_name(name)[0] for name in find_date_parts(encoder.features)):
        trend = encoder.features.index((f"{column}@year",))
        low, high = float(encoder.minimum[trend]), float(encoder.maximum[trend])
        limits.append((f"{column}@year", 2 * low - high, 2 * high - low))
    return tuple(limits)


def keep_date_parts(features: tuple[Feature, ...], kept: tuple[Token, ...]) -> tuple[Feature, ...]:
    """Leave out the categories of every other part of a date."""
    dropped = set(find_date_parts(features)).difference(kept)
    return tuple(each for each in features if each[0] not in dropped) if dropped else features


def select_date_parts(sketch: RegressionSketch) -> tuple[Token, ...]:
    """Choose the parts that pay in a line through the sample, by backward elimination.

    A part's effect is measured in every other cycle, and tested in the rest. It may also pay in
    combination with another, as the hours of a weekend do, since a gate can use that.
    """
    encoder, sample = sketch.encoder, sketch.sample
    entries = {name: _find_entries(sketch, name) for name in find_date_parts(encoder.features)}
    folds = {name: _find_folds(sketch, name) for name in entries}
    kept = [name for name in entries if len(entries[name]) > 1 and folds[name].any()]
    if not kept:
        return ()
    points = encoder.encode(sample.rows).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    weights = sample.unbiased_weights / sample.unbiased_weights.sum()
    moments, n = (points * weights) @ points.T, 1 / (weights @ weights)
    categories = {name: points[entries[name]].argmin(axis=0) for name in kept}

    def fit(names: list[Token]) -> Floats:
        """Return the row that takes a point to its residual, with just these parts."""
        unused = [entry for name in entries if name not in names for entry in entries[name]]
        used, row = np.delete(np.arange(len(moments)), unused), np.zeros(len(moments))
        row[used] = np.append(-fit_line(moments[np.ix_(used, used)], n).coefficients, 1)
        return row

    def measure_gain(name: Token, with_all: Floats) -> float:
        others = [other for other in kept if other != name]
        without = fit(others) @ points
        partial = with_all @ points - with_all[entries[name]] @ points[entries[name]]
        crossed = [categories[other] * len(entries[name]) for other in others]
        errors = [
            _cross_validate(partial, without, categories[name] + offsets, folds[name], weights)
            for offsets in (0, *crossed)
        ]
        return float(n / 2 * np.log((weights @ without**2 + 1e-12) / (min(errors) + 1e-12)))

    while kept:
        with_all = fit(kept)
        gains = [measure_gain(name, with_all) for name in kept]
        if min(gains) > MIN_GAIN:
            break
        del kept[int(np.argmin(gains))]
    return tuple(kept)


@lru_cache(8192)
def _date_features(name: Token, hour: int, weekday: int, month: int) -> tuple[Feature, ...]:
    parts = zip(PARTS.items(), (hour, weekday, month - 1), strict=True)
    return (f"{name}@year",), *((f"{name}@{part}", labels[i]) for (part, labels), i in parts)


def _find_entries(sketch: RegressionSketch, name: Token) -> list[int]:
    """Return where a column's categories are in a point."""
    encoder = sketch.encoder
    is_own = np.array([feature[0] == name for feature in encoder.features] + [False])
    entries: list[int] = encoder.indicator_positions[is_own & encoder.has_missing].tolist()
    return entries


def _find_folds(sketch: RegressionSketch, name: Token) -> Integers:
    """Say of each sampled row whether it is in an even or an odd cycle of a part, as 0 or 1."""
    encoder, (column, part) = sketch.encoder, split_name(name)
    trend = encoder.features.index((f"{column}@year",))
    elapsed = np.nan_to_num(sketch.sample.rows[:, trend] - encoder.minimum[trend]) * YEAR
    # The margin allows for calendar years that are shorter than their mean, and for rounding.
    folds: Integers = (elapsed / PERIODS[str(part)] + 0.005).astype(np.intp) % 2
    return folds


def _cross_validate(
    values: Floats, fallback: Floats, groups: Integers, folds: Integers, weights: Floats
) -> float:
    """Return the mean squared error of predicting each value by its group in the other fold.

    A value whose group is not in that fold has the error of the fallback.
    """
    cells, size = 2 * groups + folds, 2 * groups.max() + 2
    totals = np.bincount(cells, weights, size)[cells ^ 1]
    means = np.bincount(cells, weights * values, size)[cells ^ 1] / (totals + 1e-300)
    return float(weights @ np.where(totals > 0, values - means, fallback) ** 2)
