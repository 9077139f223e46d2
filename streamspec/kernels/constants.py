"""Find the features that do not vary in an expert's rows. See `experts.constants`.

It runs at every flush, on arrays so small that NumPy's overhead would be nearly all of the cost.
"""

from typing import NamedTuple

from streamspec.kernels.compiling import kernel, subroutine
from streamspec.types import Floats, Integers, Mask

MAX_STRAY_SHARE, MAX_STRAY_ROWS = 0.04, 10.0
"""A kind of row is absent from an expert if it is less of its rows than this share and number."""
MAX_PROBABILITY = 0.05
"""And if, among the rows of that kind, the expert's probability is below this."""
MAX_VARIANCE_RATIO = 0.25
"""A number that varies more in an expert, against all rows, is not examined."""
MAX_STRAY_GAPS = 4.0
"""Rows that may be a few strays, at most so many gaps away, are worth counting in the sample."""
MAX_CELLS = 1000
"""So many of the sample's cells show which values a number takes."""
FAR = 1e100
EXPONENT = 0x7FF << 52


class Moments(NamedTuple):
    """Means of n features in the rows of k experts. Each is (k + 1, n), with all rows last."""

    presence: Floats
    sums: Floats  # of the standardised value, which is 0 where it is missing
    squares: Floats
    shares: Floats  # (k,)
    floors: Floats  # (k,); each expert's probability in any row is at least this
    n_rows: float


class Numbers(NamedTuple):
    """What is known of the numbers among n features."""

    centres: Floats  # (n,)
    scales: Floats  # (n,); 0 for a feature that is no number, or has never varied
    sample: Floats  # raw rows, with NaN in the gaps
    sample_bits: Integers  # the same, as integers: under `fastmath` only these can tell a NaN


@subroutine
def is_absent(moments: Moments, h: int, own: float, overall: float, gated: float) -> bool:
    """Say whether an expert lacks a kind of row, given that kind's share of its rows and of all.

    `gated` is the share of all rows that are of the kind and that the gate gives to the expert, or
    0 if that is unknown. A fitted gate agrees with the responsibilities along each of its inputs.
    """
    share, n_rows = moments.shares[h], moments.n_rows
    # One more row is shared as the stream is, so that a few rows prove nothing.
    expected = max(own * share, gated, moments.floors[h] * overall) * n_rows + share
    is_stray = own < MAX_STRAY_SHARE and own * share * n_rows < MAX_STRAY_ROWS
    return bool(is_stray and expected < MAX_PROBABILITY * (overall * n_rows + 1))


@kernel
def find_fixed_presence(
    moments: Moments,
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
    p, k, n = moments.presence, len(moments.shares), len(columns)
    for h in range(k):
        for j in range(n):
            is_fixed[h, j] = is_absent(moments, h, p[h, j], p[k, j], 0.0)
        for j in range(n):
            own, overall = 1.0, 1.0  # the shares of rows with a gap
            n_others, total = 0, 1e-300
            for i in range(n):
                if columns[i] == columns[j]:
                    own -= p[h, i]
                    overall -= p[k, i]
                    n_others += i != j and not is_fixed[h, i]
                    total += 0.0 if is_fixed[h, i] else p[h, i]
            has_none = overall * moments.n_rows < 0.5 or is_absent(moments, h, own, overall, 0.0)
            is_complete[h, j] = has_none
            if not is_fixed[h, j]:
                presence[h, j] = p[h, j] / total if has_none else max(p[h, j], 1e-300)
                is_fixed[h, j] = is_dummy[j] and has_none and not n_others


@subroutine
def scatter(moments: Moments, h: int, j: int, centre: float) -> float:
    """Return the mean squared distance from a centre, which is 0 for a missing value."""
    crossed = centre * (centre * moments.presence[h, j] - 2 * moments.sums[h, j])
    return float(max(moments.squares[h, j] + crossed, 0.0))


@subroutine
def _find_nearest(numbers: Numbers, j: int, value: float) -> tuple[float, float, float]:
    """Return the cell nearest to a value, its share of the rows, and its distance from the next."""
    cells, bits = numbers.sample, numbers.sample_bits
    nearest, n_equal, gap, step = FAR, 0, FAR, len(cells) // MAX_CELLS + 1
    for i in range(0, len(cells), step):
        if bits[i, j] & EXPONENT != EXPONENT and abs(cells[i, j] - value) < abs(nearest - value):
            nearest = cells[i, j]
    for i in range(0, len(cells), step):
        if bits[i, j] & EXPONENT != EXPONENT:
            n_equal += cells[i, j] == nearest
            gap = gap if cells[i, j] == nearest else min(gap, abs(cells[i, j] - nearest))
    return nearest, n_equal * step / max(len(cells), 1), gap


@kernel
def measure_numbers(
    moments: Moments,
    numbers: Numbers,
    min_rows: float,
    means: Floats,
    variances: Floats,
    constants: Floats,
    is_proved: Mask,
) -> None:
    """Measure each number in each expert's rows, and find those that may stay at one value there.

    The results are (k, n), with the first two in standard units. An expert that has a number in
    fewer than `min_rows` gets the stream's mean and variance. `constants` gets the value. It
    `is_proved` unless the moments cannot tell a few far strays from many near ones.
    """
    k = len(moments.shares)
    for h in range(k):
        for j in range(len(numbers.scales)):
            centre, scale = numbers.centres[j], numbers.scales[j]
            if not scale:
                continue
            share = moments.presence[h, j] * moments.shares[h]
            row = h if share * moments.n_rows >= min_rows else k
            presence = moments.presence[row, j] + 1e-300
            mean = means[h, j] = moments.sums[row, j] / presence
            variances[h, j] = scatter(moments, row, j, mean) / presence
            if scatter(moments, row, j, mean) >= MAX_VARIANCE_RATIO * scatter(moments, k, j, mean):
                continue  # the usual case, which spares a look at the sample

            value, frequency, gap = _find_nearest(numbers, j, centre + scale * mean)
            if gap >= FAR or frequency < share / 2:
                continue
            # A row with any other value is at least a gap away, which bounds the number of them.
            usual, unit = (value - centre) / scale, (gap / scale) ** 2
            own, overall = scatter(moments, h, j, usual), scatter(moments, k, j, usual)
            is_proved[h, j] = is_absent(moments, h, own / unit, overall / unit, 0.0)
            # The inequality of Cauchy and Schwarz bounds that number from below.
            may_be_few = ((mean - usual) * presence) ** 2 <= MAX_STRAY_SHARE * own + 1e-12 * overall
            may_be_few &= own < MAX_STRAY_SHARE * max(MAX_STRAY_GAPS**2 * unit, overall)
            if is_proved[h, j] or may_be_few:
                constants[h, j] = value
