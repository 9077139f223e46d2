"""Find the document and its time in a record."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from streamspec.errors import BadRecord
from streamspec.models.clock import seconds

LATEST_SECONDS = 1e11
"""The year 5138. A larger number is taken for milliseconds, which would shrink the half-life."""


@dataclass(frozen=True)
class TextFields:
    text: str = "text"
    time: str | None = None

    def document(self, value: Any) -> str:
        text = value if isinstance(value, str) else _field(value, self.text, "--field")
        if not isinstance(text, str):
            raise BadRecord(f"the field {self.text!r} holds {text!r:.40}, not text")
        return text

    def timestamp(self, value: Any) -> float | None:
        """From ISO 8601, or from seconds since 1970."""
        if self.time is None:
            return None
        stamp = _field(value, self.time, "--time-field")
        try:
            moment = _parse_time(stamp)
        except (ValueError, TypeError, OverflowError):
            moment = math.nan
        if not abs(moment) < LATEST_SECONDS or isinstance(stamp, bool):
            raise BadRecord(
                f"the field {self.time!r} holds {stamp!r:.40}, "
                "not an ISO 8601 date or seconds since 1970"
            )
        return moment


def _parse_time(stamp: Any) -> float:
    digits = str(stamp).strip()
    # Eight digits are a date such as 20240131; as seconds they would be before 1974.
    if len(digits) != 8 and digits.replace(".", "", 1).isdecimal():
        return float(digits)
    return seconds(datetime.fromisoformat(digits))


def _field(value: Any, name: str, option: str) -> Any:
    if not isinstance(value, Mapping):
        raise BadRecord(f"plain text has no field {name!r}")
    if name not in value:
        found = ", ".join(f"{key!r:.40}" for key in list(value)[:12]) or "none"
        raise BadRecord(f"no field {name!r} (the fields are {found}); name one with {option}")
    return value[name]
