"""Round a linear function to an equation, on the rows of one expert.

Each term has a size, which is the most that it differs from its mean in any row. The smallest are
folded into the intercept while their sizes add up to less than a tolerance, and each number that is
left has the fewest digits that keep the sum within half of that again.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import isinf
from typing import NamedTuple

from streamspec.experts.dates import PARTS, find_date_parts, split_name
from streamspec.experts.equations import Equation, Term, shorten
from streamspec.experts.inputs import Imputer
from streamspec.experts.profile import FeatureProfile
from streamspec.experts.times import TimeScale
from streamspec.sketches.encoding import Feature
from streamspec.types import Floats, Token

MIN_CENTRED_DISTANCE = 10
"""A number whose mean is further from zero, in standard deviations, is written centred."""
MIN_PRESENCE = 1e-6
"""A smaller share of an expert's rows is taken to be none."""


class Tolerance(NamedTuple):
    """How far an equation may be from its line, in the target's units."""

    allowed: float
    negligible: float  # omitting less than this does not make it approximate


class _Effect(NamedTuple):
    """An exact term, as its difference from a row with mean numbers and the usual categories."""

    term: Term
    size: float
    share: float  # of the rows in which it counts
    deviation: float  # of the number that a slope multiplies


class LineReader:
    """Reads linear functions of a snapshot's inputs on the rows of one expert."""

    def __init__(
        self,
        features: tuple[Feature, ...],
        imputer: Imputer,
        profile: FeatureProfile,
        scales: dict[int, TimeScale],
        expert: int,
    ) -> None:
        self._features, self._scales = features, scales
        self._imputed = set(imputer.features.tolist())
        self._presence, self._means, self._deviations, self._reaches, self._is_fixed = (
            array[expert].tolist() for array in vars(profile).values()
        )
        self._columns: dict[tuple[Token, int], list[int]] = defaultdict(list)
        for j in order_features(features):
            self._columns[features[j][0], len(features[j])].append(j)

    def moments(self, line: Floats) -> tuple[float, float]:
        """Return a function's mean, and its variance if the columns were independent."""
        base, effects = self._decompose(line)
        mean = base + sum(e.term.coefficient * e.share for e in effects if e.term.centre is None)
        return mean, sum(map(_variance, effects))

    def write(self, line: Floats, target: str, tolerance: Tolerance) -> Equation:
        """Round a function to an equation."""
        intercept, effects = self._decompose(line)
        shown, omitted_size = _select(effects, tolerance.allowed)
        n_sums = 1 + len({_group(effect.term) for effect in shown})
        error = tolerance.allowed / 2 / n_sums

        # The rows that no shown term singles out get the mean of what is omitted.
        offsets: dict[object, float] = defaultdict(float)
        rest: dict[object, float] = defaultdict(lambda: 1.0)
        for effect in shown:
            rest[_group(effect.term)] -= effect.share
        is_shown = set(shown).__contains__
        for effect in effects:
            if effect.term.centre is None and not is_shown(effect):
                offsets[_group(effect.term)] += effect.term.coefficient * effect.share
        offsets = {key: sum_ / max(rest[key], MIN_PRESENCE) for key, sum_ in offsets.items()}
        intercept += sum(offsets.values())

        terms, variances = [], defaultdict[Token, float](float)
        for effect in shown:
            term = effect.term
            variances[term.column] += _variance(effect)
            if term.centre is None:
                exact = term.coefficient - offsets.get(_group(term), 0)
                terms.append(term._replace(coefficient=shorten(exact, error)))
            else:
                terms.append(_round_slope(effect, error))
                moved = terms[-1].coefficient * ((terms[-1].centre or 0) - term.centre)
                intercept += moved
                offsets[term.column, "missing"] = offsets.get((term.column, "missing"), 0) + moved
        terms.sort(key=lambda term: term.category is not None)  # a long lookup would hide a slope
        return Equation(
            target=target,
            intercept=shorten(intercept, error),
            terms=tuple(term for term in terms if term.coefficient),
            is_approximate=omitted_size > tolerance.negligible,
            mean=self.moments(line)[0],
            tolerance=tolerance.allowed,
            main_columns=tuple(sorted(variances, key=lambda column: -variances[column])),
        )

    def _decompose(self, line: Floats) -> tuple[float, list[_Effect]]:
        """Return the value at a row with mean numbers and the usual categories, and the effects."""
        n = len(self._features)
        base, slopes, if_missing = float(line[0]), line[1 : 1 + n].tolist(), line[1 + n :].tolist()
        effects: list[_Effect] = []
        for (column, kind), members in self._columns.items():
            if kind == 1:
                (j,) = members
                base += slopes[j] * self._means[j]
                effects += self._number_effects(j, slopes[j], if_missing[j])
                continue
            values = {j: slopes[j] - if_missing[j] for j in members}
            usual = max(members, key=self._presence.__getitem__)
            without = 1 - sum(self._presence[j] for j in members)
            has_gaps = usual not in self._imputed and abs(without) > MIN_PRESENCE
            reference = 0 if has_gaps else values[usual]
            base += sum(if_missing[j] for j in members) + reference
            for j in members:
                if self._presence[j] or not self._is_fixed[j]:
                    term = Term(column, values[j] - reference, category=str(self._features[j][-1]))
                    effects.append(_Effect(term, abs(term.coefficient), self._presence[j], 0))
        return base, [effect for effect in effects if effect.term.coefficient]

    def _number_effects(self, j: int, slope: float, if_missing: float) -> Iterator[_Effect]:
        column, mean, presence = self._features[j][0], self._means[j], self._presence[j]
        term = Term(column, slope, centre=mean, scale=self._scales.get(j))
        yield _Effect(term, abs(slope) * self._reaches[j], presence, self._deviations[j])
        if j not in self._imputed and presence < 1 - MIN_PRESENCE:
            # Beside a slope it is always shown, since it also makes up for the slope's centre.
            term = Term(column, (if_missing - slope * mean) or 1e-300, scale=term.scale)
            yield _Effect(term, abs(term.coefficient), 1 - presence, 0)


def order_features(features: tuple[Feature, ...]) -> list[int]:
    """Return the features' positions, with weekdays and months in the order of the calendar."""
    order = list(range(len(features)))
    for name in find_date_parts(features):
        ranks = {category: i for i, category in enumerate(PARTS[str(split_name(name)[1])])}
        slots = [j for j, feature in enumerate(features) if feature[0] == name]
        members = sorted(slots, key=lambda j: ranks.get(str(features[j][-1]), len(ranks)))
        for slot, j in zip(slots, members, strict=True):
            order[slot] = j
    return order


def _group(term: Term) -> tuple[Token, str]:
    """Return a key that is equal for terms of which at most one counts in a row."""
    if term.centre is not None:
        return term.column, "slope"
    return term.column, "missing" if term.category is None else "category"


def _variance(effect: _Effect) -> float:
    spread = 1 - effect.share if effect.term.centre is None else effect.deviation**2
    return effect.term.coefficient**2 * effect.share * spread


def _select(effects: list[_Effect], allowed: float) -> tuple[list[_Effect], float]:
    """Return the effects that must be shown, and the most that the others add up to."""
    omitted, sizes, total = set(), dict[object, float](), 0.0
    for effect in sorted(effects, key=lambda effect: effect.size):
        more = effect.size - sizes.get(_group(effect.term), 0)
        if total + more <= allowed:
            omitted.add(effect)
            sizes[_group(effect.term)] = effect.size
            total += more
    sloped = {e.term.column for e in effects if e.term.centre is not None and e not in omitted}
    kept = {(column, "missing") for column in sloped}
    return [e for e in effects if e not in omitted or _group(e.term) in kept], total


def _round_slope(effect: _Effect, error: float) -> Term:
    """Round a slope, and move its centre to zero or to a round number near the mean."""
    slope, mean = effect.term.coefficient, effect.term.centre or 0
    scale = effect.term.scale
    unit = scale.unit_in_years if scale else 1
    precision = 1e-6 if isinf(effect.size) else error / effect.size
    slope = shorten(slope * unit, abs(slope) * unit * precision) / unit
    is_far = abs(mean) > MIN_CENTRED_DISTANCE * effect.deviation
    centre = shorten(mean, effect.deviation + 1e-12 * abs(mean)) if is_far else 0.0
    return effect.term._replace(coefficient=slope, centre=scale.origin if scale else centre)
