"""Write a linear function as an equation that a person can evaluate, and redact such text.

An equation has four kinds of term after its intercept:

    2.5 × km    12 × (year - 2011)    (5 if city = Lyon)    (by city: Lyon +5, Nice -2, else 0)

A number that can be missing has "(3 if km is missing)" in place of its own term there. A date
counts from a round time, as in "36 × (hours from 2024-04-10 00:00 UTC to when)".
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from streamspec.core.tokens import format_token
from streamspec.experts.dates import split_name
from streamspec.experts.times import TIME_PATTERN, UNITS, TimeScale
from streamspec.sketches.encoding import Feature
from streamspec.types import Token

MAX_LABEL_LENGTH = 300
"""A longer equation is no label, and the line is named by its mean and its main columns."""
MAX_LABEL_COLUMNS = 3
_NUMBER = r"\d++(?:,\d{3})*+(?:\.\d++)?+(?:e[-+]\d++)?+"


class Term(NamedTuple):
    """A slope, or what is added in the rows that have a category or lack a number."""

    column: Token
    coefficient: float
    centre: float | None = None  # a slope multiplies the number less this; None for the others
    category: str | None = None  # None for a slope, and for a missing number
    scale: TimeScale | None = None  # how a date is written; its coefficient is still for a year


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
        parts: list[str] = []
        for _, group in groupby(self.terms, lambda term: (term.column, term.category is None)):
            terms = list(group)
            is_lookup = len(terms) > 1 and terms[0].category is not None
            parts += _format_lookup(terms) if is_lookup else map(_format_term, terms)
        if self.intercept or not parts:
            return [format_number(self.intercept), *parts]
        return [parts[0][0].strip("+") + parts[0][2:], *parts[1:]]

    @property
    def label(self) -> str:
        """The equation if it is short. A part of it would mislead, so a long one is described."""
        text = str(self)
        if len(text) <= MAX_LABEL_LENGTH or not self.terms:
            return text
        names = {term.column: _format_name(term) for term in self.terms}
        main = (names.get(each) or format_column(each) for each in self.main_columns)
        columns = ", ".join(islice(main, MAX_LABEL_COLUMNS))
        mean = format_number(shorten(self.mean, self.tolerance))
        return f"{self.target} ≈ {mean} on average, mainly by {columns}"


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


def _format_name(term: Term) -> str:
    return format_column(split_name(term.column)[0] if term.scale else term.column)


def _format_term(term: Term) -> str:
    name, (sign, size) = _format_name(term), _signed(term.coefficient).split()
    if term.scale and term.centre is not None:
        size = format_number(float(f"{abs(term.coefficient) * term.scale.unit_in_years:.14g}"))
        return f"{sign} {size} × ({term.scale.unit} from {term.scale.start} to {name})"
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
    left = rf"(?:{re.escape(target)}|[^=≈]*) [=≈] "
    head = re.compile(rf"{left}-?{_NUMBER}")
    without_intercept = re.compile(rf"\A({left})(-?)(?=\(|{_NUMBER} × )")

    @cache
    def redact(label: str) -> str:
        whole = without_intercept.sub(lambda found: f"{found[1]}0 {found[2] or '+'} ", label)
        start = head.match(whole)
        if not start:
            return label if label == target or not re.search("[=≈]", label) else "..."
        return label if tail().fullmatch(whole, start.end()) else f"{start[0]} ..."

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
    numbers = [feature[0] for feature in features if len(feature) == 1]
    dates = [column for column, part in map(split_name, numbers) if part == "year"]
    number = any_of(numbers + dates)
    terms = [
        rf" {_NUMBER} × (?:\({number} [-+] {_NUMBER}\)|{number})",
        rf" {_NUMBER} × \({any_of(UNITS)} from {TIME_PATTERN} to {any_of(dates)}\)",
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
    column = any_of([*categories, *dates])
    described = rf" on average, mainly by {column}(?:, {column}){{,{MAX_LABEL_COLUMNS}}}"
    return re.compile(rf"(?: [-+](?:{'|'.join(terms)})(?= [-+.]|\Z))*+(?: \.\.\.)?|{described}")
