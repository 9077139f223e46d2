"""Tell a CSV's columns of numbers from its columns of ids, codes and versions."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

MAX_DIGITS = 15
"""A spreadsheet or a reader of JSON would round a longer whole number."""

_NUMERAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]+)?")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}\.[0-9]{3}")


@dataclass
class Numerals:
    """Decides whether a column's texts can become numbers, from which they could be written again.

    That is so if each is the shortest form of its number, or if all have as many decimal places.

    >>> def are_numbers(*cells):
    ...     numerals = Numerals()
    ...     numerals.update(cells, is_untyped=True)
    ...     return numerals.are_numbers
    >>> are_numbers("-3", "2.5", ""), are_numbers("12.50", "3.99")
    (True, True)
    >>> are_numbers("7", "007"), are_numbers("1.9", "1.10"), are_numbers("1.250", "980")
    (False, False, False)
    """

    _has_text: bool = False
    _are_shortest: bool = True
    _may_be_thousands: bool = True  # whether every point may group digits, as in German
    _places: set[int] = field(default_factory=set)

    @property
    def are_numbers(self) -> bool:
        """Whether the column has numerals, and nothing is lost by reading them."""
        is_ambiguous = self._may_be_thousands and any(self._places)
        is_regular = self._are_shortest or len(self._places) == 1
        return bool(self._places) and is_regular and not (self._has_text or is_ambiguous)

    def update(self, cells: Iterable[Any], is_untyped: bool) -> None:
        """Take in more cells. A text from a format that has numbers of its own is meant as text."""
        for text in () if self._has_text else {cell for cell in cells if type(cell) is str}:
            if text and not (is_untyped and self._add_numeral(text)):
                self._has_text = True
                return

    def parse(self, cells: Iterable[Any]) -> list[Any]:
        """Convert the texts of a column that `are_numbers`."""
        number = float if any(self._places) else int
        return [(number(cell) if cell else None) if type(cell) is str else cell for cell in cells]

    def _add_numeral(self, text: str) -> bool:
        if not (match := _NUMERAL.fullmatch(text)) or text == "-0":
            return False
        whole, fraction, exponent = match.groups("")
        if not fraction and not exponent:
            self._places.add(0)
            return len(whole) <= MAX_DIGITS
        self._places.add(len(fraction) - 1)
        self._may_be_thousands &= bool(_THOUSANDS.fullmatch(text))
        if repr(float(text)) == text:
            return True
        self._are_shortest = False
        return not exponent and len(whole) + len(fraction) - 1 <= MAX_DIGITS
