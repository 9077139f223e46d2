"""Find the features that do not vary in an expert's rows. See `experts.constants`.

It runs at every flush, on arrays so small that NumPy's overhead would be nearly all of the cost.
"""

from typing import NamedTuple

from streamspec.kernels.compiling import kernel, subroutine
from streamspec.types import Floats, Integers, Mask

MAX_STRAY_SHARE, MAX_STRAY_ROWS = 0.02, 10.0
"""A kind of row is absent from an expert if it is less of its rows than this share and number."""
MAX_PROBABILITY = 0.05
"""And if, among the rows of that kind, the expert's probability is below this."""
NUMBER_UNIT, MAX_NOISE_GAIN = 0.02, 0.01
"""A number among dense neighbours strays in units of this share of all rows' squared distance from
it, provided that without its slope the expert's noise variance grows by less than this share."""
MAX_VARIANCE_RATIO = 0.25
"""A number that varies more in an expert, against all rows, is not examined."""
MAX_CELLS = 1000
"""So many of the sample's cells show which values a number takes."""
MAX_STRAY_GAPS = 4.0
"""Rows that may be a few strays, at most so many gaps away, are worth counting in the sample."""
OWN, GATE, ALL = 0, 1, 2
FAR = 1e100
EXPONENT = 0x7FF << 52


class Moments(NamedTuple):
    """Means of n features for k experts. Each array is (3, k, n), and `totals` is (3, k).

    They are over the expert's own rows, over all rows times its gate's probability, and over all.
    """

    totals: Floats
    presence: Floats
    sums: Floats  # of the standardised value, which is 0 where it is missing
    squares: Floats


class Numbers(NamedTuple):
    """What is known of the numbers among n features."""

    centres: Floats  # (n,)
    scales: Floats  # (n,); 0 for a feature that is no number, or has never varied
    slopes: Floats  # (k, n); for a standard unit, in standard deviations of the noise
    sample: Floats  # raw rows, with NaN in the gaps
    sample_bits: Integers  # the same, as integers: under `fastmath` only these can tell a NaN


@subroutine
def is_absent(own: float, gated: float, overall: float, share: float, n_rows: float) -> bool:
    """Say whether an expert lacks a kind of row, given its three means of that kind's indicator."""
    # One more row is shared as the stream is, so that a few rows prove nothing.
    expected = max(own * share, gated) * n_rows + share
    is_stray = own < MAX_STRAY_SHARE and own * share * n_rows < MAX_STRAY_ROWS
    return is_stray and expected < MAX_PROBABILITY * (overall * n_rows + 1)


@kernel
def find_fixed_presence(
    moments: Moments,
    shares: Floats,
    n_rows: float,
    columns: Integers,
    is_dummy: Mask,
    is_fixed: Mask,
    is_complete: Mask,
    presence: Floats,
) -> None:
    """Mark the features that an expert lacks, and the categories that it always has.

    `columns` numbers each feature's column. The results are (k, n). `is_complete` says that the
    column has no gaps in the expert's rows, and `presence` is that of those rows without strays.
    """
    p, n = moments.presence, len(columns)
    for h in range(len(shares)):
        for j in range(n):
            lacks = is_absent(p[OWN, h, j], p[GATE, h, j], p[ALL, h, j], shares[h], n_rows)
            is_fixed[h, j] = lacks
        for j in range(n):
            own, gated, overall = 1.0, moments.totals[GATE, h], 1.0  # the rows with a gap
            n_others, total = 0, 1e-300
            for i in range(n):
                if columns[i] == columns[j]:
                    own -= p[OWN, h, i]
                    gated -= p[GATE, h, i]
                    overall -= p[ALL, h, i]
                    n_others += i != j and not is_fixed[h, i]
                    total += 0.0 if is_fixed[h, i] else p[OWN, h, i]
            has_none = overall * n_rows < 0.5 or is_absent(own, gated, overall, shares[h], n_rows)
            is_complete[h, j] = has_none
            if not is_fixed[h, j]:
                presence[h, j] = p[OWN, h, j] / total if has_none else max(p[OWN, h, j], 1e-300)
                is_fixed[h, j] = is_dummy[j] and has_none and not n_others


@subroutine
def scatter(moments: Moments, kind: int, h: int, j: int, centre: float) -> float:
    """Return a mean of the squared distance from a centre, which is 0 for a missing value."""
    crossed = centre * (centre * moments.presence[kind, h, j] - 2 * moments.sums[kind, h, j])
    return float(max(moments.squares[kind, h, j] + crossed, 0.0))


@subroutine
def _lacks_others(
    moments: Moments, h: int, j: int, centre: float, unit: float, share: float, n_rows: float
) -> bool:
    """Say whether an expert lacks rows away from a centre, where one counts at a squared `unit`."""
    own, gated = scatter(moments, OWN, h, j, centre), scatter(moments, GATE, h, j, centre)
    overall = scatter(moments, ALL, h, j, centre)
    return is_absent(own / unit, gated / unit, overall / unit, share, n_rows)


@subroutine
def _find_neighbours(cells: Floats, bits: Integers, value: float) -> tuple[float, float]:
    """Return the cell that is nearest to a value, and its distance from the nearest other one."""
    nearest, gap, step = FAR, FAR, len(cells) // MAX_CELLS + 1
    for i in range(0, len(cells), step):
        if bits[i] & EXPONENT != EXPONENT and abs(cells[i] - value) < abs(nearest - value):
            nearest = cells[i]
    for i in range(0, len(cells), step):
        if bits[i] & EXPONENT != EXPONENT and cells[i] != nearest:
            gap = min(gap, abs(cells[i] - nearest))
    return nearest, gap


@kernel
def find_fixed_numbers(
    moments: Moments,
    shares: Floats,
    n_rows: float,
    numbers: Numbers,
    min_rows: float,
    is_fixed: Mask,
    means: Floats,
    variances: Floats,
    suspects: Floats,
) -> None:
    """Mark the numbers that stay at one value in an expert's rows, and measure them all.

    The results are (k, n), in standard units. An expert that has a number in fewer than `min_rows`
    gets the stream's mean and variance. Where the moments cannot tell a few far strays from many
    near ones, `suspects` gets the usual value, in raw units.
    """
    for h in range(len(shares)):
        for j in range(len(numbers.scales)):
            centre, scale = numbers.centres[j], numbers.scales[j]
            if not scale:
                continue
            kind = OWN if moments.presence[OWN, h, j] * shares[h] * n_rows >= min_rows else ALL
            presence = moments.presence[kind, h, j] + 1e-300
            mean = means[h, j] = moments.sums[kind, h, j] / presence
            variances[h, j] = scatter(moments, kind, h, j, mean) / presence
            own, overall = scatter(moments, OWN, h, j, mean), scatter(moments, ALL, h, j, mean)
            if is_fixed[h, j] or kind == ALL or own >= MAX_VARIANCE_RATIO * overall:
                continue  # the usual case, which spares a look at the sample

            # A row with any other value is at least a gap away, which bounds the number of them.
            cells, bits = numbers.sample[:, j], numbers.sample_bits[:, j]
            usual, gap = _find_neighbours(cells, bits, centre + scale * mean)
            standard, unit = (usual - centre) / scale, (gap / scale) ** 2
            is_known = gap < FAR
            if is_known and _lacks_others(moments, h, j, standard, unit, shares[h], n_rows):
                is_fixed[h, j], means[h, j] = True, standard
                continue
            if numbers.slopes[h, j] ** 2 * own < MAX_NOISE_GAIN:
                wide = NUMBER_UNIT * overall
                is_fixed[h, j] = _lacks_others(moments, h, j, mean, wide, shares[h], n_rows)
            if is_known and own < MAX_STRAY_SHARE * MAX_STRAY_GAPS**2 * unit:
                # By Cauchy and Schwarz, at least this share of the rows have another value.
                least = (mean - standard) ** 2 / (own + (mean - standard) ** 2 + 1e-300)
                if least < MAX_STRAY_SHARE and not is_fixed[h, j]:
                    suspects[h, j] = usual
