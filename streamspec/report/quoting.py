"""Quote a document: as a short excerpt, and at length for a reader who expands it."""

from collections.abc import Mapping
from heapq import nlargest
from itertools import islice
from operator import itemgetter
from typing import Any

import regex

from streamspec.core.batches import is_gap
from streamspec.report.content import Example
from streamspec.report.formatting import format_date, safe_text

EXCERPT_CHARACTERS, EXPANDED_CHARACTERS = 360, 5000
MAX_TOKENS = 1000
_BLANK_LINE = regex.compile(r"\n\s*\n")


def quote(example: Example, position: int) -> dict[str, Any]:
    """Describe a document. It has "paragraphs" if the excerpt in "text" is not all of it."""
    whole = _write_out(example.x)[: 4 * EXPANDED_CHARACTERS]  # much of it may be white space
    lines = (" ".join(paragraph.split()) for paragraph in _BLANK_LINE.split(whole))
    text = "\n".join(filter(None, lines))
    quotation: dict[str, Any] = {
        "text": safe_text(_shorten(text.replace("\n", " "), EXCERPT_CHARACTERS)),
        "name": safe_text(position if example.name is None else example.name)[:80],
        "date": format_date(example.time),
    }
    if len(text) > EXCERPT_CHARACTERS:
        paragraphs = _shorten(text, EXPANDED_CHARACTERS).split("\n")
        quotation["paragraphs"] = list(map(safe_text, paragraphs))
    return quotation


def _write_out(x: Any) -> str:
    if isinstance(x, str):
        return x
    if isinstance(x, Mapping):
        present = ((word, n) for word, n in x.items() if not is_gap(n) and n)
        largest = nlargest(MAX_TOKENS, present, itemgetter(1))
        return ", ".join(f"{safe_text(word)} {float(n):g}" for word, n in largest)
    return " ".join(map(safe_text, islice(x, EXPANDED_CHARACTERS)))


def _shorten(text: str, n: int) -> str:
    """Cut a text to n characters, at a space if one is near."""
    return text if len(text) <= n else text[: max(text.rfind(" ", 0, n), n - 30)] + "…"
