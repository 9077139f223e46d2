"""Profile each expert's rows, and find the features that do not vary in them.

EM gives such a feature a coefficient all the same, from its prior or from a stray row. The snapshot
folds it into the intercept. That changes the expert's line only on rows unlike its own, so it is
done only where the expert is not expected to have a say in those. Until a new category has had
enough rows to show that, the coefficient that it borrows from the common line stays.
"""

from dataclasses import dataclass

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.experts.online import OnlineMixture
from streamspec.experts.profile import FeatureProfile, centre_categories
from streamspec.experts.sketch import RegressionSketch
from streamspec.sketches.encoding import RowEncoder
from streamspec.types import Floats, Integers, Mask

MAX_STRAY_SHARE, MAX_STRAY_ROWS = 0.01, 5.0
"""A kind of row is absent from an expert if it is less of its rows than this share and number."""
MAX_PROBABILITY = 0.05
"""And if, among rows of that kind, the expert's probability is below this."""
NUMBER_UNIT = 0.04
"""A number's variance counts as stray rows in this share of the other rows' squared distance."""
MAX_NOISE_GAIN = 0.01
"""Without the slope of such a number, the expert's noise variance may grow by this share."""


@dataclass(frozen=True)
class Constants:
    """What is to be folded into the intercepts of k experts, among n features."""

    profile: FeatureProfile
    columns: Integers  # (n,); equal for the categories of one column
    is_complete: Mask  # (k, n); a category of a column that has one in each of the expert's rows

    def fold(self, expert: int, functions: Floats) -> Floats:
        """Fold (r, 1 + 2n) linear functions of the inputs, which stay the same on its rows."""
        is_fixed = self.profile.is_fixed[expert]
        if not is_fixed.any():
            return functions
        fixed, folded = np.flatnonzero(is_fixed), functions.copy()
        constants = functions[:, 1 + fixed] * self.profile.means[expert, fixed]
        folded[:, 0] += constants.sum(axis=1)
        folded[:, 1 + len(is_fixed) + fixed] -= constants  # where the number is missing
        is_absent = is_fixed & (self.profile.presence[expert] < 0.5)
        complete = np.flatnonzero(self.is_complete[expert])
        centre_categories(folded, complete, self.columns[complete], is_fixed, is_absent)
        folded[:, 1 + fixed] = 0
        return folded


def find_dummies(encoder: RowEncoder) -> Mask:
    """Say of each feature whether it is 1 or missing, as a category is."""
    is_dummy: Mask = ((encoder.minimum == 1) & ~encoder.has_value & encoder.has_missing)[:-1]
    return is_dummy


def find_constants(
    experts: OnlineMixture, sketch: RegressionSketch, columns: Integers
) -> Constants:
    """Measure the features in each expert's rows, given the number of each feature's column."""
    encoder, k, n_rows = sketch.encoder, len(experts), sketch.gram.effective_size
    has_value, is_dummy = encoder.has_value[:-1], find_dummies(encoder)
    shares, counts = experts.shares[:, None], experts.counts[:, None]

    # Three kinds of mean over the rows: by each expert's responsibility, by its gate, and plain.
    own = experts.grams[:, :-1, :-1] / (experts.grams[:, :1, :1] + 1e-300)
    plain = sketch.gram.means[None, :-1, :-1]
    # The curvature weighs a row by p (1 - p), which is about the gate's p where that is small.
    gated = experts.curvature if experts.params.is_gated else shares[:, None] * plain
    grams = np.concatenate([own, gated * experts.beats_line, plain])
    indicators, positions = encoder.indicator_positions[:-1], encoder.value_positions[:-1]
    totals = grams[:, 0, :1]
    presence = (totals - grams[:, 0, indicators] * encoder.has_missing[:-1]).clip(0)
    sums, squares = grams[:, 0, positions] * has_value, grams[:, positions, positions] * has_value
    max_strays = np.minimum(MAX_STRAY_SHARE, MAX_STRAY_ROWS / (counts + 1e-9))

    def is_absent(of_own: Floats, of_gate: Floats, of_all: Floats) -> Mask:
        """Say whether experts lack a kind of row, given its share by each kind of mean."""
        # One more row is shared as the stream is, so that a few rows prove nothing.
        expected = np.maximum(of_own * shares, of_gate) * n_rows + shares
        return (of_own < max_strays) & (expected < MAX_PROBABILITY * (of_all * n_rows + 1))

    # A category is fixed if it is absent, or if all the others of its column are, and gaps too.
    same_column = columns[:, None] == columns
    gaps = (totals - presence @ same_column).clip(0)
    lacks = is_absent(presence[:k], presence[k:-1], presence[-1])
    has_no_gaps = is_absent(gaps[:k], gaps[k:-1], gaps[-1]) | (gaps[-1] * n_rows < 0.5)
    is_complete = is_dummy & has_no_gaps
    is_fixed = lacks | (is_complete & ((1.0 - lacks) @ same_column == 1))

    # A number with two values is like a category. Both are in standard units here.
    centres, scales = encoder.centres[:-1], encoder.scales[:-1]
    low, high = (
        np.where(has_value, end[:-1] - centres, 0) / scales
        for end in (encoder.minimum, encoder.maximum)
    )
    span = (high - low) ** 2
    is_binary = (low + high) * sums[-1] - squares[-1] - low * high * presence[-1] < 1e-9 * span
    means = sums / (presence + 1e-12)
    variances = (squares / (presence + 1e-12) - means**2).clip(0)
    is_high = means[:k] > (low + high) / 2
    usual = np.where(is_binary, np.where(is_high, high, low), means[:k])
    of_own, of_gate, of_all = (
        (squares[rows] - 2 * usual * sums[rows] + usual**2 * presence[rows]).clip(0)
        for rows in (slice(k), slice(k, -1), slice(-1, None))
    )
    unit = np.where(is_binary, span, NUMBER_UNIT * of_all) + 1e-300
    # A narrow range is no constant, if the slope along it matters.
    explained = experts.params.lines[:, positions] ** 2 * of_own
    may_fold = is_binary | (explained < MAX_NOISE_GAIN * experts.params.noise[:, None])
    is_fixed |= has_value & may_fold & is_absent(of_own / unit, of_gate / unit, of_all / unit)
    is_fixed |= ~has_value & ~is_dummy

    # The mean of a few rows would give them away.
    has_rows = presence[:k] * counts >= MIN_SHARED_SUPPORT
    means = np.where(is_fixed & is_binary, usual, np.where(has_rows, means[:k], means[-1]))
    reaches = np.maximum(high - means, means - low) * scales + 1e-300
    is_free = has_value & ~is_fixed
    means = (centres + scales * means) * has_value
    profile = FeatureProfile(
        presence=presence[:k].clip(0, 1),
        means=means,
        deviations=np.sqrt(np.where(has_rows, variances[:k], variances[-1])) * scales * is_free,
        reaches=np.exp2(np.ceil(np.log2(reaches))) * is_free,  # rounded, since a row has the end
        is_fixed=is_fixed,
    )
    return Constants(profile, columns, is_complete)
