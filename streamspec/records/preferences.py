"""What records of votes and of ratings share: their users, and the questions that they can ask."""

import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

from streamspec.errors import BadRecord, excerpt
from streamspec.preferences.records import as_weight
from streamspec.records import cells
from streamspec.records.fields import lookup
from streamspec.records.notation import number_in
from streamspec.records.spelling import folded

MOST_TOP = 1000
UNWEIGHTED = "none"
"""As the option --weight, it makes every record count once."""
_USER_FIELD = re.compile("user[ _-]?(id|name)?", re.IGNORECASE)


@dataclass(frozen=True)
class PreferenceFields:
    """Each field is named after its option. None means the field of that very name."""

    history: ClassVar[str]
    foreign: ClassVar[tuple[str, ...]]
    """What only another family can be asked."""

    time: str | None = None
    user: str | None = None
    weight: str | None = None

    def question(self, value: Any) -> dict[str, Any]:
        """A question may use the usual names, whatever the fields that the model learnt from."""
        if not isinstance(value, Mapping):
            raise BadRecord("a question is a JSON object or a row of a table")
        subject, user = self._subject(value), self._path(value, "user")
        found = subject | {"user": self._user(value, user) if user or _looks_named(value) else None}
        for key, read, to in (
            ("items", cells.name, "items"),
            (self.history, self._past, "history"),
        ):
            given = value.get(key)
            if given is not None and not (user and subject and cells.is_plain_text(given)):
                found[to] = list(map(read, cells.sequence(given, key)))
        if not cells.is_empty(top := value.get("top")) and ("items" in found or not subject):
            found["top"] = cells.name(top)
            if type(found["top"]) is not int or not 0 <= found["top"] <= MOST_TOP:
                raise BadRecord(f"top is a number up to {MOST_TOP:,}, not {excerpt(top)}")
        self._check_understood(value, bool(subject))
        if not user and len(found) == 1 and value.keys() - {"id"}:
            self._get(value, "user")  # which says what is there instead
        return found

    def columns(self) -> list[str]:
        given = [name for each in astuple(self) if each for name in (each, *each.split(","))]
        usual = {field.name for field in fields(self)} - {"time"} | {self.history, "items", "top"}
        return given + sorted((usual | set(self.foreign)) - set(map(folded, given)))

    def _subject(self, value: Mapping[str, Any]) -> dict[str, Any]:
        """The pair, the item or the items that a record is about."""
        raise NotImplementedError

    def _past(self, value: Any) -> Any:
        """A record of a history, as the snapshot takes it."""
        raise NotImplementedError

    def _check_understood(self, value: Mapping[str, Any], has_subject: bool) -> None:
        """A field that was passed over would give a plausible answer to another question."""
        known = self._askable
        for key in value.keys() - known:
            if key in self.foreign and (isinstance(value[key], list) or not has_subject):
                raise BadRecord(f"this model cannot be asked about {key!r}")
            for meant in known - value.keys():
                if str(key).lower() == meant.lower():
                    raise BadRecord(f"the field {key!r} must be spelt {meant!r}")

    @cached_property
    def _askable(self) -> set[str]:
        names = {*(field.name for field in fields(self)), *astuple(self)}
        return (names | {self.history, "items", "top"}) - {
            None,
            "time",
            "rating",
            "outcome",
            "weight",
            self.weight,
        }

    def _has_user(self, value: Mapping[str, Any]) -> bool:
        """A vote needs none, but one whose field is spelt another way must not be lost."""
        return bool(self.user) or "user" in value or _looks_named(value)

    def _user(self, value: Mapping[str, Any], path: str | None = None) -> Any:
        user = lookup(value, path or self.user or "user", "--user")
        return None if cells.is_gap(user) else cells.name(user)

    def _weight(self, value: Any, path: str | None) -> float | None:
        if path is None or path == UNWEIGHTED:
            return None
        cell = lookup(value, path, "--weight")
        try:
            return as_weight(cells.number(number_in(value, path, cell), "weight"))
        except BadRecord as error:
            raise BadRecord(
                f"{error}. If {path!r} is not how often the record counts, give --weight none"
            ) from None

    def _get(self, value: Any, option: str) -> Any:
        return lookup(value, getattr(self, option) or option, f"--{option}")

    def _item(self, value: Any, option: str, path: str | None = None) -> Any:
        path = path or getattr(self, option) or option
        if cells.is_empty(item := lookup(value, path, f"--{option}")):
            raise BadRecord(f"the field {path!r} is empty")
        return cells.name(item)

    def _path(self, value: Any, option: str) -> str | None:
        """The field that the model learnt from, or else the usual one, if the record has it."""
        for path in filter(None, (getattr(self, option), option)):
            try:
                lookup(value, path, "")
            except BadRecord:
                continue
            return str(path)
        return None


def _looks_named(value: Mapping[str, Any]) -> bool:
    return any(_USER_FIELD.fullmatch(str(key)) for key in value)
