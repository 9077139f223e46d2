"""Write a cell as text or as JSON, for a format that lacks its type."""

import json
from base64 import b64encode
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import isfinite
from typing import Any

from streamspec_connectors.labelled.spool import ABSENT


def to_text(cell: object) -> str:
    """Write any cell as text. A gap is empty, and a list or an object is JSON.

    >>> [to_text(cell) for cell in (None, True, 2.5, date(2024, 5, 17), {"tags": ["é"]})]
    ['', 'true', '2.5', '2024-05-17', '{"tags": ["é"]}']
    """
    match cell:
        case str():
            return cell
        case bool() | list() | dict():
            return to_json(cell)
        case datetime():
            return cell.isoformat(" ")  # a spreadsheet does not know the form with a T
        case date() | time():
            return cell.isoformat()
        case timedelta():  # in hours, as a spreadsheet has it
            hours, rest = divmod(abs(cell), timedelta(hours=1))
            return f"{'-' * (cell < timedelta(0))}{hours}:{str(rest).partition(':')[2]}"
        case Decimal():
            return f"{cell:f}"
        case bytes():
            try:
                return cell.decode()
            except UnicodeDecodeError:
                return b64encode(cell).decode()
    return "" if cell is None or cell is ABSENT or cell != cell else str(cell)


def to_json(value: object) -> str:
    """Write valid JSON, in which NaN is null and an infinity is text."""
    try:
        return _ENCODER.encode(value)
    except ValueError:
        return _ENCODER.encode(_replace_non_finite(value))


def to_unicode(text: str) -> str:
    """Spell out the lone surrogates that stand for undecodable bytes, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def as_exact_float(number: Decimal) -> float | None:
    """Return the float that is written with the same digits, if there is one."""
    return float(number) if Decimal(repr(float(number))) == number else None


def _encode_other(cell: object) -> object:
    if isinstance(cell, datetime):
        return cell.isoformat()
    if isinstance(cell, Decimal) and (number := as_exact_float(cell)) is not None:
        return number
    return to_text(cell)


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_replace_non_finite, value))
    return to_text(value) or None if isinstance(value, float) and not isfinite(value) else value


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=_encode_other)
