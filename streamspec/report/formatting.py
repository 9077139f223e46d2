"""Write names, numbers, dates and tables as the page gets them."""

import csv
import gzip
import io
from base64 import b64encode
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import regex
from numpy.typing import ArrayLike

from streamspec.core.incidents import iso_date
from streamspec.core.tokens import format_token

_CONTROL = regex.compile(r"[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\u202a-\u202e\u2066-\u2069]")
FORMULA_START = regex.compile(r"(^|[;\t])(?=[\s\"]*[-=+@－＝＋＠])")


def safe_text(token: Any) -> str:
    r"""Write a token, and spell out whatever would control or reverse the text around it.

    >>> print(safe_text(("new", "york")), safe_text("a\u202eb"))
    new_york a\u202eb
    """
    text = format_token(token)
    return text if text.isprintable() else _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def round_to_list(values: ArrayLike, places: int = 4) -> Any:
    """Round an array, and return it as nested lists, with None for what JSON has no number for."""
    rounded = np.round(np.asarray(values, np.float64), places)
    return np.where(np.isfinite(rounded), rounded, np.array(None)).tolist()


def pack(source: bytes) -> str:
    """Compress, as text that the page's script can unpack."""
    return b64encode(gzip.compress(source, 6, mtime=0)).decode()


def format_date(seconds: float | None) -> str | None:
    """Write a time in UTC, or return None if it is no date."""
    date = iso_date(seconds)
    return date and date.replace("T", " ").removesuffix("Z")


def escape_formulas(text: str) -> str:
    """Put an apostrophe wherever a spreadsheet could take the text for a formula."""
    escaped: str = FORMULA_START.sub(r"\1'", text)
    return escaped


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Write CSV in which no text is a formula, even to a spreadsheet that splits at semicolons.

    >>> to_csv(["word", "weight"], [["=1+1", -0.5]]).split()
    ['word,weight', "'=1+1,-0.5"]
    """

    def escape(cell: object) -> object:
        return escape_formulas(safe_text(cell)) if isinstance(cell, str) else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(escape, row) for row in (header, *rows))
    return text.getvalue()
