"""Find the document and its time in a record."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from streamspec.errors import BadRecord
from streamspec.models.clock import seconds

SECONDS = (1e8, 1e11)
"""1973 to 5138. Any other number is more likely a year, a date or milliseconds than seconds."""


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
        spelt = str(stamp).strip()
        try:
            if spelt.replace(".", "", 1).isdecimal() and SECONDS[0] <= float(spelt) < SECONDS[1]:
                return float(spelt)
            return seconds(datetime.fromisoformat(spelt))
        except ValueError:
            raise BadRecord(
                f"the field {self.time!r} holds {stamp!r:.40}, "
                "not an ISO 8601 date or seconds since 1970"
            ) from None


def _field(value: Any, name: str, option: str) -> Any:
    if not isinstance(value, Mapping):
        raise BadRecord(f"plain text has no field {name!r}")
    if name not in value:
        found = ", ".join(f"{key!r:.40}" for key in list(value)[:12]) or "none"
        raise BadRecord(f"no field {name!r} (the fields are {found}); name one with {option}")
    return value[name]
