"""Decode a record's text or JSON, within limits on its size."""

import json
from typing import Any

from streamspec.errors import BadRecord

MAX_RECORD_LENGTH = 10_000_000
"""Characters."""
MAX_RECORD_DEPTH = 100
MAX_REJECTED_LENGTH = 2000
"""Characters that are kept of a rejected record."""
TOO_LONG = f"longer than {MAX_RECORD_LENGTH:,} characters"
TOO_DEEP = f"nested more than {MAX_RECORD_DEPTH} levels deep"
TOMBSTONE = "a tombstone: it has no value"
_ESCAPES = {code: f"\\x{code:02x}" for code in range(32) if chr(code) not in "\t\n\r"}


def parse_json(text: str) -> Any:
    """Parse JSON, or raise `BadRecord`."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise BadRecord(TOO_DEEP) from None
    except ValueError as error:
        raise BadRecord(f"not JSON: {getattr(error, 'msg', error)}") from None
    is_flat = "[" not in text and text.find("{", 1) < 0  # far quicker to find than to count
    if not is_flat and text.count("{") + text.count("[") > MAX_RECORD_DEPTH and _is_too_deep(value):
        raise BadRecord(TOO_DEEP)
    return value


def parse_json_object(text: str) -> dict[str, Any]:
    """Parse a JSON object, or raise `BadRecord`."""
    value = parse_json(text)
    if not isinstance(value, dict):
        raise BadRecord("not a JSON object")
    return value


def decode_message(raw: bytes | None, size: int, as_json: bool) -> tuple[Any, str]:
    """Return a message's text or JSON object, and what is wrong with it, if anything.

    `size` is the message's length in bytes, since `raw` may be only the start of a long one.
    """
    if raw is None:
        return None, TOMBSTONE
    try:
        if size > MAX_RECORD_LENGTH:
            raise BadRecord(f"longer than {MAX_RECORD_LENGTH:,} bytes")
        if b"\0" in raw:
            raise BadRecord("binary data, not UTF-8 text")
        text = raw.decode("utf-8").removeprefix("\ufeff")
        return parse_json_object(text) if as_json else text, ""
    except UnicodeDecodeError:
        problem = "not UTF-8 text"
    except BadRecord as error:
        is_prose = str(error).startswith("not JSON") and not raw.lstrip().startswith(b"{")
        problem = f"{error}; for plain text use --values text" if is_prose else str(error)
    return quote_bytes(raw), problem


def quote_bytes(raw: bytes) -> str:
    r"""Show the start of a rejected message, with escapes for the bytes that are not text.

    >>> print(quote_bytes(b"\0\0\7caf\xc3\xa9\xff"))
    \x00\x00\x07café\xff
    """
    return raw[:MAX_REJECTED_LENGTH].decode(errors="backslashreplace").translate(_ESCAPES)


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_RECORD_DEPTH):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
    return bool(level)
