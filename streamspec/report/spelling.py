"""Names and numbers as the page gets them."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import regex
from numpy.typing import ArrayLike

from streamspec.core.tokens import format_token

_UNSEEN = regex.compile(r"[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\u202a-\u202e\u2066-\u2069]")
_FORMULA = regex.compile(r"(^|[;\t])(?=[\s\"]*[-=+@－＝＋＠])")


def shown(token: Any) -> str:
    r"""As text, in which whatever would control or reverse the text around it is spelt out.

    >>> print(shown(("new", "york")), shown("a\u202eb"))
    new_york a\u202eb
    """
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], format_token(token))


def rounded(values: ArrayLike, places: int = 4) -> Any:
    return np.round(np.asarray(values, np.float64), places).tolist()


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """CSV in which no text is a formula, even to a spreadsheet that splits it at semicolons.

    >>> table(["word", "weight"], [["=1+1", -0.5]]).split()
    ['word,weight', "'=1+1,-0.5"]
    """
    text = io.StringIO()
    csv.writer(text).writerows(
        [_FORMULA.sub(r"\1'", shown(cell)) if isinstance(cell, str) else cell for cell in row]
        for row in (header, *rows)
    )
    return text.getvalue()
