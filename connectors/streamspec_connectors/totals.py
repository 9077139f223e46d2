"""Tell a table's closing row of totals from its records."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from math import isclose

from streamspec.runner import numerals
from streamspec_connectors.formats import Piece

MOST_NOTES = 10
MOST_SUMMED = 200_000
"""Cells. A longer table comes from a program, and is not slowed down."""
OUTSIZE = 3
"""A sum counts only if it is this many times any number above it, so that chance is ruled out."""
ROUNDING = 0.01
_LABEL = re.compile(r"((grand )?totals?|sum)\b( ?\(.*\))?:?", re.IGNORECASE)


def set_aside(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Only notes can follow one. If rows do, Total is just a name, there and further down."""
    sums = _Sums()
    judged = ((piece, sums.take(piece) or _is_labelled(piece)) for piece in pieces)
    for piece, is_like in judged:
        if not is_like:
            yield piece
            continue
        below = list(islice(judged, MOST_NOTES))
        is_last = len(below) < MOST_NOTES and all(
            is_total or len(_filled(each)) < 2 for each, is_total in below
        )
        for each, is_total in ((piece, True), *below):
            yield each._replace(problem="it is a row of totals") if is_last and is_total else each
        if _is_labelled(piece):
            yield from pieces


class _Sums:
    """Of each column by each decimal mark, since the file's own is not settled here."""

    def __init__(self) -> None:
        self._sums = defaultdict[tuple[str, str], float](float)
        self._peaks = defaultdict[tuple[str, str], float](float)
        self._room = MOST_SUMMED

    def take(self, piece: Piece) -> bool:
        """Says whether its numbers are the sums so far, or are as large and labelled so."""
        if self._room <= 0 or not isinstance(piece.value, dict):
            return False
        self._room -= len(piece.value)
        numeric, summed, outsized = set[str](), set[str](), False
        for column, cell in piece.value.items():
            for mark, number in ({} if cell[:1].isalpha() else numerals.readings(cell)).items():
                numeric.add(column)
                peak = self._peaks[key := (column, mark)]
                if isclose(number, self._sums[key], rel_tol=ROUNDING):
                    summed.add(column)
                outsized |= 0 < OUTSIZE * peak < abs(number)
                self._sums[key] += number
                self._peaks[key] = max(peak, abs(number))
        return outsized and (summed == numeric or bool(_LABEL.match(_filled(piece)[0])))


def _is_labelled(piece: Piece) -> bool:
    """Total Recall, or a review that starts with Total, takes more than its label."""
    start = piece.raw[:100].lower()  # a quick test, since every row takes it
    if ("total" not in start and "sum" not in start) or len(filled := _filled(piece)) < 2:
        return False
    return bool(_LABEL.fullmatch(filled[0])) and not any(map(str.isalpha, "".join(filled[1:])))


def _filled(piece: Piece) -> list[str]:
    cells = piece.value.values() if isinstance(piece.value, dict) else ()
    return list(filter(None, map(str.strip, cells)))
