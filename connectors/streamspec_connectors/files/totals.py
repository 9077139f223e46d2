"""Tell a table's closing row of totals from its records, by its label."""

import re
from collections.abc import Iterator
from itertools import islice

from streamspec_connectors.files.formats import Piece

MOST_NOTES = 10
_LABEL = re.compile(
    r"((grand |sub)?total[se]?|totaal|sum(me)?|gesamt(summe|ergebnis)?)"
    r"( (of|for) .*| général| general| ?\(.*\))?:?",
    re.IGNORECASE,
)


def set_aside(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """Only notes can follow one. If rows do, Total is just a name, there and further down."""
    for piece in pieces:
        if not _is_labelled(piece):
            yield piece
            continue
        below = list(islice(pieces, MOST_NOTES))
        is_last = len(below) < MOST_NOTES and all(
            _is_labelled(each) or len(_filled(each)) < 2 for each in below
        )
        for each in (piece, *below):
            is_total = is_last and _is_labelled(each)
            yield each._replace(problem="it is a row of totals") if is_total else each
        yield from pieces


def _is_labelled(piece: Piece) -> bool:
    """Total Recall, or a review that starts with Total, takes more than its label."""
    start = piece.raw[:100].lower()  # a quick test, since every row takes it
    if "tota" not in start and "sum" not in start and "gesamt" not in start:
        return False
    label, *figures = _filled(piece) or [""]
    is_numeric = figures and not any(map(str.isalpha, "".join(figures)))
    return bool(is_numeric and _LABEL.fullmatch(label))


def _filled(piece: Piece) -> list[str]:
    cells = piece.value.values() if isinstance(piece.value, dict) else ()
    return [text for cell in cells if (text := str(cell).strip())]
