"""Write a linear function as an equation that a person can evaluate, and redact such text.

An equation has four kinds of term after its intercept:

    2.5 × km    12 × (year - 2011)    (5 if city = Lyon)    (by city: Lyon +5, Nice -2, else 0)

A number that can be missing has "(3 if km is missing)" in place of its own term there. Each term
has a size, which is the most that it differs from its mean in any row. The smallest are folded into
the intercept while their sizes add up to less than a tolerance, and each number that is left has
the fewest digits that keep the sum within half of that again.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from math import isinf
from typing import NamedTuple

import numpy as np

from streamspec.core.tokens import format_token
from streamspec.experts.dates import PARTS, find_date_parts, split_name
from streamspec.experts.inputs import Imputer
from streamspec.experts.profile import FeatureProfile
from streamspec.sketches.encoding import Feature
from streamspec.types import Floats, Token

MAX_LABEL_LENGTH = 300
"""A longer equation is no label, and the line is named by its mean and its main columns."""
MAX_LABEL_COLUMNS = 3
MIN_CENTRED_DISTANCE = 10
"""A number whose mean is further from zero, in standard deviations, is written centred."""
MIN_PRESENCE = 1e-6
"""A smaller share of an expert's rows is taken to be none."""
_NUMBER = r"\d++(?:,\d{3})*+(?:\.\d++)?+(?:e[-+]\d++)?+"


class Term(NamedTuple):
    """A slope, or what is added in the rows that have a category or lack a number."""

    column: Token
    coefficient: float
    centre: float | None = None  # a slope multiplies the number less this; None for the others
    category: str | None = None  # None for a slope, and for a missing number


@dataclass(frozen=True)
class Equation:
    """An expert's line, rounded for reading. `str` gives it as text.

    Attributes
    ----------
    target : str
        The name of what it predicts.
    intercept : float
        Its value where every term is zero.
    terms : tuple of Term
        Each has a `column` and a `coefficient`. That multiplies the column less `centre` if there
        is one. Otherwise it is added if the row has the `category`, or else lacks the number.
    is_approximate : bool
        Whether small terms were folded into the intercept. The text then has "≈".
    mean : float
        Its mean over the expert's rows.
    tolerance : float
        The most that the omitted terms add up to in any row. Rounding adds at most half as much.
    main_columns : tuple
        The columns of its terms, those that move it most first.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.SpectralExperts(n_experts=1)
    >>> model.learn_many([{"km": km} for km in range(20)], [3 + 2 * km for km in range(20)])
    >>> print(model.snapshot().equations()[0])
    y = 3 + 2 × km
    """

    target: str
    intercept: float
    terms: tuple[Term, ...]
    is_approximate: bool
    mean: float
    tolerance: float
    main_columns: tuple[Token, ...]

    def __str__(self) -> str:
        return f"{self.left} {self.expression}"

    @property
    def left(self) -> str:
        """The target, and the sign of equality."""
        return f"{self.target} {'≈' if self.is_approximate else '='}"

    @property
    def expression(self) -> str:
        """The right-hand side."""
        return " ".join(self.parts)

    @property
    def parts(self) -> list[str]:
        """The right-hand side in pieces, between which a line may break."""
        parts = [format_number(self.intercept)]
        for _, group in groupby(self.terms, lambda term: (term.column, term.category is None)):
            terms = list(group)
            is_lookup = len(terms) > 1 and terms[0].category is not None
            parts += _format_lookup(terms) if is_lookup else map(_format_term, terms)
        return parts

    @property
    def label(self) -> str:
        """The equation if it is short. A part of it would mislead, so a long one is described."""
        text = str(self)
        if len(text) <= MAX_LABEL_LENGTH or not self.terms:
            return text
        columns = ", ".join(map(format_column, self.main_columns[:MAX_LABEL_COLUMNS]))
        mean = format_number(shorten(self.mean, self.tolerance))
        return f"{self.target} ≈ {mean} on average, mainly by {columns}"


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
        self, features: tuple[Feature, ...], imputer: Imputer, profile: FeatureProfile, expert: int
    ) -> None:
        self._features = features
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
        term = Term(column, slope, centre=mean)
        yield _Effect(term, abs(slope) * self._reaches[j], presence, self._deviations[j])
        if j not in self._imputed and presence < 1 - MIN_PRESENCE:
            # Beside a slope it is always shown, since it also makes up for the slope's centre.
            term = Term(column, (if_missing - slope * mean) or 1e-300)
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
    slope = shorten(slope, abs(slope) * (1e-6 if isinf(effect.size) else error / effect.size))
    is_far = abs(mean) > MIN_CENTRED_DISTANCE * effect.deviation
    centre = shorten(mean, effect.deviation + 1e-12 * abs(mean)) if is_far else 0.0
    return effect.term._replace(coefficient=slope, centre=centre)


def shorten(value: float, error: float) -> float:
    """Return the number with the fewest significant digits that is within `error` of a value.

    >>> shorten(51.996, 0.01), shorten(2011.7, 0.5), shorten(0.004, 0.01)
    (52.0, 2012.0, 0.0)
    """
    if abs(value) <= error:
        return 0.0
    candidates = (float(f"{value:.{digits}e}") for digits in range(16))
    return next((each for each in candidates if abs(each - value) <= error), value)


def format_number(value: float) -> str:
    """Write all the digits of a rounded number. One of four digits may be a year, so has no comma.

    >>> [format_number(value) for value in (2011.0, -12140.0, 0.25, 3e-9)]
    ['2011', '-12,140', '0.25', '3e-09']
    """
    if value and not 1e-5 <= abs(value) < 1e15:
        return np.format_float_scientific(value, trim="-")
    if abs(value) < 1e4:
        return np.format_float_positional(value + 0.0, trim="-")
    return f"{value:,}".removesuffix(".0")


def format_column(column: Token) -> str:
    """Write a column's name so that it cannot be taken for a number.

    >>> format_column("km"), format_column(3)
    ('km', 'x[3]')
    """
    name = format_token(column)
    return f"x[{name}]" if re.fullmatch(f"-?{_NUMBER}", name) else name


def _signed(value: float, space: str = " ") -> str:
    return f"{'-' if value < 0 else '+'}{space}{format_number(abs(value))}"


def _format_term(term: Term) -> str:
    name, (sign, size) = format_column(term.column), _signed(term.coefficient).split()
    if term.centre is not None:
        return f"{sign} {size} × " + (f"({name} {_signed(-term.centre)})" if term.centre else name)
    test = "is missing" if term.category is None else f"= {term.category}"
    return f"{sign} ({size} if {name} {test})"


def _format_lookup(terms: list[Term]) -> list[str]:
    first, *others = (f"{term.category} {_signed(term.coefficient, '')}," for term in terms)
    return [f"+ (by {format_column(terms[0].column)}: {first}", *others, "else 0)"]


def make_redactor(target: str, features: tuple[Feature, ...]) -> Callable[[str], str]:
    """Return a function that cuts a label down to its intercept, if it names any other feature.

    A label is kept only if all of it parses with these names, as an `Equation.label` or as the
    "y = 3 +2 km -5 city=Lyon ..." of file formats up to 5.
    """
    head = re.compile(rf"(?:{re.escape(target)}|[^=≈]*) [=≈] -?{_NUMBER}")

    @cache
    def redact(label: str) -> str:
        start = head.match(label)
        if not start:
            return label if label == target or not re.search("[=≈]", label) else "..."
        return label if tail().fullmatch(label, start.end()) else f"{start[0]} ..."

    tail = cache(lambda: _compile_terms(features))
    return redact


def _compile_terms(features: tuple[Feature, ...]) -> re.Pattern[str]:
    """Return the pattern of all that may follow the intercept of a label."""

    def any_of(names: Iterable[Token]) -> str:
        spellings = {spell(name) for name in names for spell in (format_token, format_column)}
        texts = sorted(spellings, key=lambda text: (-len(text), text))
        return f"(?:{'|'.join(map(re.escape, texts)) or '(?!)'})"

    categories: dict[Token, list[Token]] = defaultdict(list)
    for feature in features:
        categories[feature[0]] += feature[1:]
    number = any_of(feature[0] for feature in features if len(feature) == 1)
    terms = [
        rf" {_NUMBER} × (?:\({number} [-+] {_NUMBER}\)|{number})",
        rf" \({_NUMBER} if {number} is missing\)",
        rf"{_NUMBER} {number}",
    ]
    for column, names in categories.items():
        if names:
            name, category = any_of([column]), any_of(names)
            terms += [
                rf" \({_NUMBER} if {name} = {category}\)",
                rf" \(by {name}: (?:{category} [-+]{_NUMBER}, )++else 0\)",
                rf"{_NUMBER} {name}={category}",
            ]
    column = any_of(categories)
    described = rf" on average, mainly by {column}(?:, {column}){{,{MAX_LABEL_COLUMNS}}}"
    return re.compile(rf"(?: [-+](?:{'|'.join(terms)})(?= [-+.]|\Z))*+(?: \.\.\.)?|{described}")
