"""Trust a way of reading records only once it has given a usable one.

Otherwise a mistyped field would be stored, or would set a whole log aside and pass it by for good.
"""

from dataclasses import dataclass
from typing import Any

from streamspec.records.reading import fields_of


@dataclass
class FieldValidation:
    family: str
    stored: dict[str, Any]
    """The checkpoint's options, which are updated in place."""
    reading: dict[str, Any]
    """Those of this run."""

    @property
    def is_stored(self) -> bool:
        return fields_of(self.family, self.reading) == fields_of(self.family, self.stored)

    def holds_for(self, log: str) -> bool:
        return bool(self.stored.get("proven", {}).get(log) == self.reading)

    def note(self, log: str) -> None:
        """A record was usable: in this log, or with "" in another kind of source."""
        self.stored |= self.reading
        if log:
            self.stored.setdefault("proven", {})[log] = self.reading
