"""From the state's coordinates to the user's own units."""

from typing import Any

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT, Numbering
from streamspec.core.tracking import quiet_remark
from streamspec.experts.experts import Experts
from streamspec.experts.fits import prior_around
from streamspec.experts.imputer import Imputer
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.experts.state import ExpertState
from streamspec.sketches.features import (
    eligible,
    left_out,
    may_be_people,
    places_of,
    with_stray_text,
)
from streamspec.sketches.frame import Frame
from streamspec.sketches.table import Table
from streamspec.solvers.regimes import posterior
from streamspec.types import Floats, Mask, Token

FEWEST_ROWS = 5
FAR = 30.0
"""Standard deviations of the features, in any direction."""
FEWEST_GAPS = 5
"""With fewer, what a gap means is not learnt from them, but told from the other features."""


def publish(state: ExpertState, n_seen: int, reason: str, max_features: int) -> ExpertSnapshot:
    table, frame, ids = state.table, state.table.frame, state.tracker.ids or (0,)
    experts, ids = state.experts.take(np.argsort(ids)), tuple(sorted(ids))
    if n_seen < FEWEST_ROWS:
        ids, reason = (), f"a line takes at least {FEWEST_ROWS} rows"
    inputs, unit, k = _inputs(frame), frame.scales[-1], len(ids)
    lines = unit * np.vstack([experts.regimes.lines, table.line.coefficients]) @ inputs
    lines[:, 0] += frame.centres[-1]
    if state.tracker.ids and not experts.pays:
        why = ", since the features do not tell well enough which expert applies" * (k > 1)
        reason += f"; it predicts as one line{why}"
    imputer = _imputer(table)
    snapshot = ExpertSnapshot(
        ids=ids,
        weights=((experts.shares + 1e-12) / (experts.shares + 1e-12).sum())[:k],
        n_seen=n_seen,
        reason=reason,
        tokens=_spell_features(table),
        rare=_private(table, imputer, max_features),
        lines=lines[:k],
        gate=(experts.regimes.gate @ inputs)[:k],
        variances=(unit**2 * experts.regimes.variances @ inputs)[:k],
        uncertainty=unit * _standard_errors(experts, table, inputs)[:k],
        leanings=_leanings(experts, table)[:k],
        scarcity=(table.gram.count / np.maximum(experts.counts, 2 * experts.dof)).clip(1)[:k],
        doubts=table.line.doubts @ inputs,
        reach=(FAR**2 + 10 * table.line.dof) / max(table.gram.count, 1),
        common_line=lines[-1],
        predicts_as_line=not (k and experts.pays),
        imputer=imputer,
    )
    return snapshot.drop_features(_constant_text(table))


def status(state: ExpertState, found: int, places: int) -> str:
    reason = f"the data supports {found} of {places} experts"
    reason += quiet_remark(len(state.experts) - found)
    table = state.table
    pairs = zip(table.frame.features, _constant_text(table), strict=True)
    features = tuple(feature for feature, is_constant in pairs if not is_constant)
    if names := left_out(table.vocabulary, table.stats, features):
        reason += (
            f"; it leaves out {_listed(names)} (identifiers, constant text, rare values, or past "
            "max_features; name a column as categorical to use it)"
        )
    if names := with_stray_text(table.vocabulary, features):
        reason += f"; it reads stray text among the numbers of {_listed(names)} as missing"
    return reason


def _listed(names: list[Token]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return ", ".join(f"{name!r:.40}" for name in names[:3]) + more


def _spell_features(table: Table) -> tuple[Token, ...]:
    features: Any = table.frame.features
    spellings = (table.stats.spellings[place] for place in places_of(table.vocabulary, features))
    return tuple(
        (feature[0], spelling) if spelling else feature
        for feature, spelling in zip(features, spellings, strict=True)
    )


def _unnamed_text(table: Table) -> Mask:
    features: Any = table.frame.features
    named = set(table.stats.named)
    return np.array([len(each) > 1 and each[0] not in named for each in features], bool)


def _constant_text(table: Table) -> Mask:
    """The frame keeps such a token, so that its rows count once its column has a second value."""
    inherited = set(table.stats.inherited)
    is_new = np.array([feature not in inherited for feature in table.frame.features], bool)
    constant: Mask = _unnamed_text(table) & ~table.frame.gappy[:-1] & is_new
    return constant


def _private(table: Table, imputer: Imputer, max_features: int) -> Mask:
    """The features that are not shared: those of a few distinct rows, text that is constant but
    for a few rows, and the identifiers that a model of file format 2 has kept."""
    vocabulary, stats, features = table.vocabulary, table.stats, table.frame.features
    places = places_of(vocabulary, features)
    is_rare = stats.distinct_rows(vocabulary)[places] < MIN_SHARED_SUPPORT
    is_usual = ~table.frame.gappy[:-1]
    is_usual[imputer.features] = imputer.means > 0.5
    is_suspect = is_usual & (stats.n_rows - vocabulary.support[places] < MIN_SHARED_SUPPORT)
    is_suspect |= may_be_people(vocabulary, stats, features)
    if stats.inherited:
        allowed = dict(eligible(vocabulary, stats, set(features), max_features))
        is_suspect |= np.array([feature not in allowed for feature in features], bool)
    private: Mask = is_rare | (is_suspect & _unnamed_text(table))
    return private


def _inputs(frame: Frame) -> Floats:
    """The matrix that takes (1, each feature's value or 0, each feature's gap) to z."""
    n, ones = len(frame.features), np.ones(len(frame.features) + 1)
    plain = Frame(frame.features, -ones, ones, np.arange(n + 1) < n, 0 * ones, ones)
    inputs = frame.in_terms_of(plain)[:-1, np.r_[0, n + 1 : 2 * n + 1, 1 : n + 1]]
    # A category is sketched by its gap, and shown by its presence.
    flags = np.flatnonzero((frame.lowest == 1) & ~frame.varying & frame.gappy)
    rows = frame.gap_columns[flags]
    inputs[rows, 0], inputs[rows, 1 + flags], inputs[rows, 1 + n + flags] = 1, -1, 0
    return inputs


def _standard_errors(experts: Experts, table: Table, inputs: Floats) -> Floats:
    """Of the intercept and the coefficients. Among collinear features, of the split that is
    shown, which is the one of least norm."""
    noise, line = experts.regimes.noise, table.line
    inverse, _ = posterior(experts.grams * experts.count, noise, prior_around(line))
    known = np.vstack([np.eye(1, len(inputs)), line.whitening])
    shown = known.T @ known @ table.gram.means[:-1, :-1] if len(known) < len(inputs) else None
    terms = inputs[:, : 1 + len(table.frame.features)].T
    terms = terms if shown is None else terms @ shown
    pace, least = experts.pace, experts.inflation  # longer steps forget more
    inflation = np.maximum(pace**2 / np.maximum(2 * pace - least, pace), least)
    variances = ((terms @ inverse) * terms).sum(axis=2) * (noise * inflation)[:, None]
    errors: Floats = np.sqrt(variances.clip(0))
    return errors


def _leanings(experts: Experts, table: Table) -> Floats:
    frame, means = table.frame, table.gram.means
    own = experts.grams[:, 0] / (experts.grams[:, :1, 0] + 1e-300)
    shifts = (own - means[0]) / np.sqrt((np.diag(means) - means[0] ** 2).clip(1e-9))
    of_gaps = -shifts[:, frame.gap_columns] * frame.gappy
    leanings: Floats = np.where(frame.varying, shifts[:, frame.value_columns], of_gaps)
    return leanings[:, :-1]


def _imputer(table: Table) -> Imputer:
    frame, means, numbers = table.frame, table.gram.means, Numbering()
    tokens: Any = frame.features
    columns = np.array([numbers[token[0], len(token)] for token in tokens], np.intp)
    is_category = np.array([len(token) > 1 for token in tokens], bool) & frame.gappy[:-1]
    present = 1 - (frame.gappy * means[0, frame.gap_columns])[:-1]
    gaps = (1 - np.bincount(columns, present)[columns]) * table.gram.count
    features = np.flatnonzero((frame.varying[:-1] | is_category) & (gaps < FEWEST_GAPS))
    # Each is centre + scale times its place in a point. A category is 1 less its gap.
    places, centres, scales = (
        np.where(is_category, of_category, of_number[:-1])[features]
        for of_category, of_number in (
            (frame.gap_columns[:-1], frame.value_columns),
            (1, frame.centres),
            (-1, frame.scales),
        )
    )
    mean = means[0, places]
    covariance = means[np.ix_(places, places)] - np.outer(mean, mean)
    spread = np.sqrt(np.diag(covariance).clip(1e-12)) * np.sign(scales)
    correlation = covariance / np.outer(spread, spread)
    return Imputer(
        features, columns[features], centres + scales * mean, scales * spread, correlation
    )
