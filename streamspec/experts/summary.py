"""Describe a snapshot's experts for people: as equations, as labels and as JSON."""

from dataclasses import dataclass
from math import floor
from typing import Protocol

import numpy as np

from streamspec.experts import records
from streamspec.experts.answers import ExpertDescription, ExpertSummary, RuleSummary
from streamspec.experts.dates import split_name
from streamspec.experts.equations import Equation, format_number, shorten
from streamspec.experts.inputs import Imputer
from streamspec.experts.profile import FeatureProfile
from streamspec.experts.rounding import LineReader, Tolerance
from streamspec.experts.rules import Rule
from streamspec.experts.times import choose_scales
from streamspec.sketches.encoding import Feature, is_category
from streamspec.types import Floats, Token

MAX_DISTINCTIVE_FEATURES = 3
MIN_DISTINCTIVE_SHIFT = 0.25
"""Standard deviations by which an expert's rows must differ in a feature for it to be named."""
MAX_NOISE_SHARE, MAX_SIZE_SHARE = 0.5, 0.02
"""An equation omits at most these shares of its expert's noise, and of its typical prediction."""
NEGLIGIBLE_SHARE = 1e-3
"""It may always omit this share of the target's standard deviation."""
MIN_SHARE_CHANGE = 0.01
"""A smaller change in an expert's share is not mentioned."""
MAX_EVEN_SPREAD = 0.5
"""A correction whose standard deviation exceeds this share of its mean is more than a shift."""


@dataclass(frozen=True, match_args=False)  # so that the attributes are read-only
class Experts(Protocol):
    """What this module reads of an `ExpertSnapshot`."""

    ids: tuple[int, ...]
    weights: Floats
    n_seen: int
    reason: str
    target: str
    tokens: tuple[Feature, ...]
    lines: Floats
    gate: Floats
    variances: Floats
    uncertainty: Floats
    feature_shifts: Floats
    common_line: Floats
    predicts_as_line: bool
    imputer: Imputer
    profile: FeatureProfile | None
    expert_rules: tuple[Rule | None, ...]

    @property
    def drift(self) -> Floats:
        """What is added at present to each line."""

    @property
    def drift_limits(self) -> tuple[float, float]:
        """The range outside which that fades."""

    @property
    def level_shift(self) -> float:
        """The mean of that over the latest rows."""

    @property
    def recent_weights(self) -> Floats:
        """The shares at present."""


def get_profile(experts: Experts) -> FeatureProfile:
    """Return the snapshot's profile, or an estimate if it was stored without one."""
    return experts.profile or FeatureProfile.from_imputer(
        experts.tokens, experts.imputer, experts.feature_shifts
    )


def get_rules(experts: Experts) -> dict[int, Rule]:
    """Return the rules by id, of the experts that have one."""
    return {i: rule for i, rule in zip(experts.ids, experts.expert_rules, strict=False) if rule}


def write_equations(experts: Experts, functions: Floats | None = None) -> dict[int, Equation]:
    """Write each expert's line by id, or else its row of other functions, to the same tolerance."""
    if not experts.ids:
        return {}
    readers = _make_readers(experts, get_profile(experts))
    means, variances = np.transpose(list(map(LineReader.moments, readers, experts.lines)))
    noise = experts.variances[:, 0]
    spread = np.sqrt(experts.weights @ (variances + noise + (means - experts.weights @ means) ** 2))
    sizes = np.sqrt(means**2 + variances + noise)
    negligible = float(NEGLIGIBLE_SHARE * spread)
    allowed = np.minimum(MAX_NOISE_SHARE * np.sqrt(noise), MAX_SIZE_SHARE * sizes).clip(negligible)
    functions = experts.lines if functions is None else functions
    return {
        expert: readers[i].write(
            functions[i], experts.target, Tolerance(float(allowed[i]), negligible)
        )
        for i, expert in enumerate(experts.ids)
    }


def write_common_line(experts: Experts) -> Equation | None:
    """Write the least-squares line, if several experts predict by it in the long run."""
    if len(experts.ids) < 2 or not experts.predicts_as_line:
        return None
    (reader,) = _make_readers(experts, get_profile(experts).pool(experts.weights))
    _, variance = reader.moments(experts.common_line)
    allowed = float(experts.weights @ [e.tolerance for e in write_equations(experts).values()])
    negligible = min(NEGLIGIBLE_SHARE * variance**0.5, allowed)
    return reader.write(experts.common_line, experts.target, Tolerance(allowed, negligible))


def shift_intercepts(experts: Experts) -> tuple[dict[int, float], str]:
    """Return by id the intercepts with each date at its origin, and say where those are.

    At a trend of 0, which is the year 0, they mean nothing. Without dates, both are empty.
    """
    scales = choose_scales(experts.tokens, get_profile(experts), experts.weights)
    if not scales:
        return {}, ""
    origins = [scale.origin for scale in scales.values()]
    intercepts = experts.lines[:, 0] + experts.lines[:, 1:][:, list(scales)] @ origins
    equations = write_equations(experts)
    places = (f"{split_name(experts.tokens[j][0])[0]} = {each.start}" for j, each in scales.items())
    return (
        {
            i: shorten(value, equations[i].tolerance / 100)
            for i, value in zip(experts.ids, intercepts.tolist(), strict=True)
        },
        f"The intercept is for {' and '.join(places)}. A coefficient of @year is per year.",
    )


def label_experts(experts: Experts) -> dict[int, str]:
    """Return each expert's equation by id, or a few words on one that is long."""
    return {i: equation.label for i, equation in write_equations(experts).items()}


def write_corrections(experts: Experts) -> dict[int, Equation]:
    """Write by id what the drift adds at present to each line, unless that rounds to nothing."""
    if not experts.drift.any():
        return {}
    corrections = write_equations(experts, experts.drift)
    return {i: each for i, each in corrections.items() if each.intercept or each.terms}


def explain_limits(experts: Experts) -> str:
    """Say in a few words where a correction stops being added in full."""
    low, high = experts.drift_limits
    start, end = (format_number(shorten(each, 0.02 * (high - low))) for each in (low, high))
    return f"(it fades outside {start} to {end})"


def explain_drift(experts: Experts) -> str | None:
    """Say how the latest rows differ from the long run, or return None on a steady stream."""
    clauses = []
    if experts.drift.any():
        shift = shorten(experts.level_shift, 0.02 * abs(experts.level_shift))
        side = f"{format_number(abs(shift))} {'above' if shift > 0 else 'below'}"
        clause = f"{experts.target} has run {side if shift else 'off'} the long-run model"
        if _spread_of_drift(experts) > MAX_EVEN_SPREAD * abs(shift):
            clause += " on average, but the correction depends much on the features"
        clauses.append(clause)
    shares = zip(experts.ids, experts.recent_weights, experts.weights, strict=True)
    changes = [
        f"{recent:.0%} for expert {i} (usually {usual:.0%})"
        for i, recent, usual in shares
        if abs(recent - usual) >= MIN_SHARE_CHANGE
    ]
    if changes:
        clauses.append(f"the shares have been {', '.join(changes)}")
    return f"Lately {', and '.join(clauses)}." if clauses else None


def explain_rule(experts: Experts, expert: ExpertSummary) -> tuple[str, str]:
    """Return in words when one of several experts applies, and how far to trust that."""
    if rule := expert["rule"]:
        # Rounded down, so that "100%" is never claimed.
        accuracy, coverage = (floor(100 * rule[key]) for key in ("accuracy", "coverage"))
        return rule["text"], f"right {accuracy}% of the time; covers {coverage}% of its rows"
    named = [(side, str(name)) for side in ("high", "low") for name in expert[side]]
    signs = ", ".join(name if "=" in name else f"{side} {name}" for side, name in named)
    verdict = "no short rule tells" if experts.expert_rules else "this snapshot holds no rules"
    return verdict, signs and f"more likely with {signs}"


def describe_experts(experts: Experts) -> ExpertDescription:
    """Summarise the experts, the heaviest first."""
    equations, rules = write_equations(experts), get_rules(experts)
    corrections = write_corrections(experts)
    is_fixed, n = get_profile(experts).is_fixed, len(experts.tokens)
    is_gated = bool(experts.gate[:, 1:].any())

    def summarise(i: int) -> ExpertSummary:
        expert = experts.ids[i]
        high, low = _find_distinctive_features(experts.tokens, experts.feature_shifts[i] * is_gated)
        return {
            "id": expert,
            "weight": float(experts.weights[i]),
            "recent_weight": float(experts.recent_weights[i]),
            "rule": _summarise_rule(rules[expert]) if expert in rules else None,
            "equation": str(equations[expert]),
            "correction": corrections[expert].expression if expert in corrections else None,
            "noise": float(np.sqrt(experts.variances[i, 0])),
            "intercept": float(experts.lines[i, 0]),
            "intercept_error": float(experts.uncertainty[i, 0]),
            "coefficients": experts.lines[i, 1 : 1 + n].tolist(),
            "standard_errors": experts.uncertainty[i, 1:].tolist(),
            "varies": (~is_fixed[i]).tolist(),
            "high": high,
            "low": low,
        }

    return {
        "n_seen": experts.n_seen,
        "ready": bool(experts.ids),
        "reason": experts.reason,
        "target": experts.target,
        "predicts_as_line": experts.predicts_as_line,
        "line": str(line) if (line := write_common_line(experts)) else None,
        "level_shift": float(experts.level_shift),
        "lately": explain_drift(experts),
        "features": list(map(records.format_feature, experts.tokens)),
        "experts": list(map(summarise, np.argsort(-experts.weights, kind="stable").tolist())),
    }


def _make_readers(experts: Experts, profile: FeatureProfile) -> list[LineReader]:
    """Return a reader for each row of a profile."""
    tokens, imputer = experts.tokens, experts.imputer
    scales = choose_scales(tokens, get_profile(experts), experts.weights)
    return [LineReader(tokens, imputer, profile, scales, i) for i in range(len(profile.means))]


def _spread_of_drift(experts: Experts) -> float:
    """Estimate the correction's standard deviation over the rows, within and between experts."""
    readers, weights = _make_readers(experts, get_profile(experts)), experts.weights
    means, variances = np.transpose(list(map(LineReader.moments, readers, experts.drift)))
    return float(np.sqrt(weights @ (variances + (means - weights @ means) ** 2)))


def _summarise_rule(rule: Rule) -> RuleSummary:
    return {
        "text": str(rule),
        "conditions": [
            {"column": each.column, "operator": each.operator, "values": list(each.values)}
            for each in rule.conditions
        ],
        "accuracy": rule.accuracy,
        "coverage": rule.coverage,
    }


def _find_distinctive_features(
    features: tuple[Feature, ...], shifts: Floats
) -> tuple[list[Token], list[Token]]:
    """Name the features that are highest and lowest in an expert's rows."""
    # The categories that it does have say more than those that it lacks.
    shifts = np.where(is_category(features) & (shifts < 0), 0, shifts)
    largest = np.argsort(-np.abs(shifts), kind="stable")[:MAX_DISTINCTIVE_FEATURES]
    high = [features[j] for j in largest if shifts[j] > MIN_DISTINCTIVE_SHIFT]
    low = [features[j] for j in largest if shifts[j] < -MIN_DISTINCTIVE_SHIFT]
    return list(map(records.format_feature, high)), list(map(records.format_feature, low))
