"""Turn a state into a snapshot in the user's own units."""

from functools import lru_cache
from itertools import compress

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT, Numbering
from streamspec.core.tracking import quiet_remark
from streamspec.experts.constants import find_constants, find_dummies
from streamspec.experts.dates import find_trend_limits, split_name
from streamspec.experts.em import prior_from_line
from streamspec.experts.inputs import Imputer
from streamspec.experts.online import OnlineMixture
from streamspec.experts.sketch import RegressionSketch
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.experts.state import ExpertState
from streamspec.sketches.encoding import Feature, RowEncoder, is_category
from streamspec.sketches.features import (
    find_columns_with_stray_text,
    find_eligible,
    find_unused_columns,
    locate_features,
    may_be_personal,
)
from streamspec.solvers.mixture_regression import invert_grams
from streamspec.types import Floats, Integers, Mask, Token

MIN_ROWS = 5
"""The model is ready after so many rows."""
MAX_INPUT_DISTANCE = 30.0
"""Beyond this Mahalanobis distance from the mean of x, the gate is not trusted."""
MIN_MISSING_ROWS = 5
"""A column that was missing in fewer rows is imputed, since its indicator cannot be learnt."""
MAX_LISTED_COLUMNS = 3


def build_snapshot(
    state: ExpertState, n_seen: int, reason: str, max_features: int, *, with_errors: bool = True
) -> ExpertSnapshot:
    """Express the state's experts in the user's units, in the order of their ids.

    Predictions and labels need no standard errors or shifts, which are 0 unless `with_errors`.
    """
    sketch, encoder = state.sketch, state.sketch.encoder
    ids = state.tracker.ids or (0,)  # before the first refresh, the line has the first id
    experts = state.experts
    if list(ids) != sorted(ids):
        experts, ids = experts.take(np.argsort(ids)), tuple(sorted(ids))
    if n_seen < MIN_ROWS:
        ids, reason = (), f"a line takes at least {MIN_ROWS} rows"
    k = len(ids)
    if state.tracker.ids and not experts.beats_line:
        reason += "; it predicts as one line"
        if k > 1:
            reason += ", since the features do not tell well enough which expert applies"

    to_inputs, target_scale = _input_matrix(encoder), encoder.scales[-1]
    lines = target_scale * np.vstack([experts.params.lines, sketch.line.coefficients]) @ to_inputs
    lines[:, 0] += encoder.centres[-1]
    shares = experts.shares + 1e-12
    n = sketch.gram.effective_size
    columns = _number_columns(encoder.features)
    imputer = _fit_imputer(sketch, columns)
    profile, complete, withdrawals = find_constants(experts, sketch, columns)
    lines[:-1] = profile.fold(lines[:-1, None], complete)[:, 0]
    errors: Floats = np.zeros((k, 1 + len(columns)))
    shifts: Floats = errors[:, 1:]
    if with_errors:
        folded = profile.fold(np.tile(to_inputs, (len(experts), 1, 1)), complete)
        errors = target_scale * _standard_errors(experts, sketch, folded)
        shifts = _feature_shifts(experts, sketch)
    snapshot = ExpertSnapshot(
        ids=ids,
        weights=(shares / shares.sum())[:k],
        n_seen=n_seen,
        reason=reason,
        tokens=_spell_features(sketch),
        rare=_is_private(sketch, imputer, max_features),
        lines=lines[:k],
        gate=(experts.params.gate @ to_inputs + withdrawals)[:k],
        variances=(target_scale**2 * experts.params.variances @ to_inputs)[:k],
        uncertainty=errors[:k],
        feature_shifts=shifts[:k],
        leverage_scales=np.maximum(n / np.maximum(experts.counts, 2 * experts.dof), 1)[:k],
        leverage_factors=sketch.line.leverage_factors @ to_inputs,
        max_leverage=(MAX_INPUT_DISTANCE**2 + 10 * sketch.line.dof) / max(n, 1),
        common_line=lines[-1],
        predicts_as_line=not (k and experts.beats_line),
        imputer=imputer,
        target=state.target,
        trend_limits=find_trend_limits(state.full_sketch.encoder),
        profile=profile if k else None,
    )
    return snapshot.drop_features(_is_constant_text(sketch))


def explain_model(state: ExpertState, n_found: int, k: int) -> str:
    """Tell the user how many experts the data supports, and which cells were not used."""
    sketch = state.full_sketch  # a part of a date that does not pay has not been left out
    reason = f"the data supports {n_found} of {k} experts"
    reason += quiet_remark(len(state.experts) - n_found)
    features = tuple(compress(sketch.encoder.features, ~_is_constant_text(sketch)))
    unused = find_unused_columns(sketch.vocabulary, sketch.stats, features)
    unused = [name for name in unused if not split_name(name)[1]]
    if unused:
        reason += (
            f"; it leaves out {_list_columns(unused)} (identifiers, constant text, rare values, "
            "or past max_features; name a column as categorical to use it)"
        )
    mixed = find_columns_with_stray_text(sketch.vocabulary, features)
    if mixed:
        reason += f"; it reads stray text among the numbers of {_list_columns(mixed)} as missing"
    return reason


def _list_columns(names: list[Token]) -> str:
    listed = ", ".join(f"{name!r:.40}" for name in names[:MAX_LISTED_COLUMNS])
    n_more = len(names) - MAX_LISTED_COLUMNS
    return f"{listed} and {n_more} more" if n_more > 0 else listed


def _spell_features(sketch: RegressionSketch) -> tuple[Feature, ...]:
    """Return the features, with each category spelt as most rows write it."""
    features = sketch.encoder.features
    if not any(sketch.stats.spellings):
        return features
    spellings = [sketch.stats.spellings[i] for i in locate_features(sketch.vocabulary, features)]
    return tuple(
        (feature[0], spelling) if spelling else feature
        for feature, spelling in zip(features, spellings, strict=True)
    )


def _is_unnamed_text(sketch: RegressionSketch) -> Mask:
    """Say of each feature whether it is a category of a column that the user did not ask for."""
    named = set(sketch.stats.named_columns)
    features = sketch.encoder.features
    return np.array([len(feature) > 1 and feature[0] not in named for feature in features], bool)


def _is_constant_text(sketch: RegressionSketch) -> Mask:
    """Say of each feature whether it is text that every row has had.

    The sketch keeps such a feature, so that its rows count once its column has a second value.
    """
    legacy = set(sketch.stats.legacy_features)
    is_legacy = np.array([feature in legacy for feature in sketch.encoder.features], bool)
    is_constant: Mask = _is_unnamed_text(sketch) & ~sketch.encoder.has_missing[:-1] & ~is_legacy
    return is_constant


def _is_private(sketch: RegressionSketch, imputer: Imputer, max_features: int) -> Mask:
    """Say of each feature whether it must not be shared.

    That is so of one with few distinct rows, of text that may be a person or is constant but for a
    few rows, and of the identifiers that a model of file format 2 has kept.
    """
    vocabulary, stats, features = sketch.vocabulary, sketch.stats, sketch.encoder.features
    positions = locate_features(vocabulary, features)
    is_rare: Mask = stats.count_distinct_rows(vocabulary)[positions] < MIN_SHARED_SUPPORT
    is_unnamed_text = _is_unnamed_text(sketch)
    if not is_unnamed_text.any():
        return is_rare
    is_in_most_rows = ~sketch.encoder.has_missing[:-1]
    is_in_most_rows[imputer.features] = imputer.means > 0.5
    n_rows_without = stats.n_rows - vocabulary.support[positions]
    is_sensitive = is_in_most_rows & (n_rows_without < MIN_SHARED_SUPPORT)
    is_sensitive |= may_be_personal(vocabulary, stats, features)
    if stats.legacy_features:
        eligible = find_eligible(vocabulary, stats, set(features), max_features)
        is_sensitive |= np.array([feature not in eligible for feature in features], bool)
    is_private: Mask = is_rare | (is_sensitive & is_unnamed_text)
    return is_private


def _input_matrix(encoder: RowEncoder) -> Floats:
    """Return the matrix that takes a snapshot's inputs (1, values, missing indicators) to z."""
    n, is_dummy = len(encoder.features), find_dummies(encoder)
    matrix = np.zeros((encoder.width - 1, 1 + 2 * n))
    matrix[0, 0] = 1
    numbers = np.flatnonzero(encoder.has_value[:-1])
    rows, scales = encoder.value_positions[numbers], encoder.scales[numbers]
    matrix[rows, 1 + numbers] = 1 / scales
    matrix[rows, 1 + n + numbers] = encoder.centres[numbers] / scales
    matrix[rows, 0] = -matrix[rows, 1 + n + numbers]
    with_gaps = np.flatnonzero(encoder.has_missing[:-1] & ~is_dummy)
    matrix[encoder.indicator_positions[with_gaps], 1 + n + with_gaps] = 1
    # A category is sketched by its missing indicator, and shown by its presence, which is 1 less.
    categories = np.flatnonzero(is_dummy)
    rows = encoder.indicator_positions[categories]
    matrix[rows, 0] = 1
    matrix[rows, 1 + categories] = -1
    return matrix


def _standard_errors(experts: OnlineMixture, sketch: RegressionSketch, to_inputs: Floats) -> Floats:
    """Return the (k, 1 + n_features) standard errors of the intercepts and the coefficients.

    `to_inputs` is (k, D, m), and takes each expert's line to the one that is shown.
    Among collinear features they are those of the solution that is shown, which has the least norm.
    """
    noise, line = experts.params.noise, sketch.line
    sums = experts.grams * experts.effective_size
    inverses, _ = invert_grams(sums, noise, prior_from_line(line))
    terms = to_inputs[:, :, : 1 + len(sketch.encoder.features)].transpose(0, 2, 1)
    identified = np.vstack([np.eye(1, terms.shape[2]), line.whitening])
    if len(identified) < terms.shape[2]:
        projection = identified.T @ identified @ sketch.gram.means[:-1, :-1]
        terms = terms @ projection
    # The longer steps of online EM forget more, which adds variance.
    multiplier = experts.step_multiplier
    of_steps = multiplier**2 / np.maximum(2 * multiplier - experts.inflation, multiplier)
    inflation = np.maximum(of_steps, experts.inflation)
    variances = ((terms @ inverses) * terms).sum(axis=2) * (noise * inflation)[:, None]
    errors: Floats = np.sqrt(variances.clip(0))
    return errors


def _feature_shifts(experts: OnlineMixture, sketch: RegressionSketch) -> Floats:
    """Return each feature's mean in each expert's rows, as a standard score among all rows."""
    encoder, means = sketch.encoder, sketch.gram.means
    expert_means = experts.grams[:, 0] / (experts.grams[:, :1, 0] + 1e-300)
    scores = (expert_means - means[0]) / np.sqrt((np.diag(means) - means[0] ** 2).clip(1e-9))
    of_presence = -scores[:, encoder.indicator_positions] * encoder.has_missing
    shifts: Floats = np.where(encoder.has_value, scores[:, encoder.value_positions], of_presence)
    return shifts[:, :-1]


@lru_cache(16)
def _number_columns(features: tuple[Feature, ...]) -> Integers:
    """Return each feature's column. A column's numbers and its categories count as two."""
    numbering = Numbering()
    columns = np.array([numbering[each[0], len(each)] for each in features], np.intp)
    columns.flags.writeable = False
    return columns


def _fit_imputer(sketch: RegressionSketch, columns: Integers) -> Imputer:
    """Fit a Gaussian to the features whose columns have hardly ever been missing."""
    encoder, means = sketch.encoder, sketch.gram.means
    is_dummy = is_category(encoder.features) & encoder.has_missing[:-1]
    presence = 1 - (encoder.has_missing * means[0, encoder.indicator_positions])[:-1]
    n_missing = (1 - np.bincount(columns, presence)[columns]) * sketch.gram.effective_size
    features = np.flatnonzero((encoder.has_value[:-1] | is_dummy) & (n_missing < MIN_MISSING_ROWS))

    # Each feature is centre + scale * an entry of the point. A category is 1 - its indicator.
    positions = np.where(is_dummy, encoder.indicator_positions[:-1], encoder.value_positions[:-1])
    positions = positions[features]
    centres = np.where(is_dummy, 1, encoder.centres[:-1])[features]
    scales = np.where(is_dummy, -1, encoder.scales[:-1])[features]
    mean = means[0, positions]
    covariance = means[positions[:, None], positions] - mean[:, None] * mean
    signed_deviations = np.sqrt(np.maximum(covariance.diagonal(), 1e-12)) * np.sign(scales)
    return Imputer(
        features=features,
        columns=columns[features],
        means=centres + scales * mean,
        deviations=scales * signed_deviations,
        correlation=covariance / (signed_deviations[:, None] * signed_deviations),
    )
