"""A feature's value, whether it comes as JSON or as the text of a table's cell."""

import re
from typing import Any
from unicodedata import normalize

from streamspec.core.batches import is_gap
from streamspec.errors import BadRecord, excerpt
from streamspec.records import cells, dates

WORDS = dict.fromkeys((*cells.GAPS, "?", "-", "#n/a", "#div/0!", "#value!", "#num!", "#ref!"))
WORDS |= {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|inf(inity)?)", re.IGNORECASE)
_DRESSED_NUMBER = re.compile(r"[-+(]?[$€£]? ?-?\d[\d,.'\u00a0\u202f]{0,40} ?[%$€£]?\)?")
_DRESS = re.compile("[,'%$€£(\u00a0\u202f]")
_DAY = r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d"
_DATE = re.compile(rf"(?:{_DAY})([ T]\d\d?:.*)?")


def parsed(cell: Any) -> Any:
    """A number, None for a gap, or else the text.

    >>> [parsed(cell) for cell in (" 2.5", "TRUE", "#N/A", "Lyon ")]
    [2.5, 1.0, None, 'Lyon']
    """
    if not isinstance(cell, str):
        return cell
    if _NUMBER.fullmatch(text := cell.strip()):
        return float(text)
    return WORDS.get(text.lower(), normalize("NFC", text))


def is_date(text: str) -> bool:
    """Not a version such as 1.2.10, although a time field could be read from that."""
    if text.isalpha():
        return False
    return bool(_DATE.fullmatch(text) or (re.search("[A-Za-z]", text) and dates.readings(text)))


def learnable(name: str, cell: Any) -> Any:
    if not isinstance(value := parsed(cell), str):
        return value
    if _DRESSED_NUMBER.fullmatch(value) and _DRESS.search(value):
        raise BadRecord(
            f"{name!r:.40} holds {excerpt(value)}: write a number plainly, as the column's others "
            "are, or else name the field with --categorical or --ignore"
        )
    return value


def code(cell: Any) -> str | None:
    """One spelling for a category, even if it looks like a number or a gap.

    >>> [code(cell) for cell in (7.0, "7", "07", "NA", True, "true", " ")]
    ['7', '7', '07', 'NA', '1', '1', None]
    """
    if is_gap(cell) or cells.is_empty(cell):
        return None
    text = normalize("NFC", str(cells.name(str(cell))))
    return {"true": "1", "false": "0"}.get(text.lower(), text)
