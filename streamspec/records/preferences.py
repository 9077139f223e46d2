"""Find users, ratings and questions about preferences in records. `votes` builds on this."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from datetime import date, time
from functools import cached_property
from typing import Any, ClassVar

from typing_extensions import TypedDict, override

from streamspec.core.options import options_of
from streamspec.errors import BadRecord, excerpt
from streamspec.preferences.records import as_weight
from streamspec.preferences.task import PreferenceOptions, RatingOptions
from streamspec.records import cells
from streamspec.records.fields import Fields, Sample, lookup, time_of
from streamspec.records.keys import ID_KEY, find_slips, refuse_unknown_keys
from streamspec.records.notation import number_in
from streamspec.records.source import Record
from streamspec.records.spelling import fold_name

MAX_TOP = 1000
NO_FIELD = "none"
"""As the option --weight or --name, it says not to read the default field."""
ZERO_WEIGHT = "its weight is 0"
_USER_FIELD = re.compile("user[ _-]?(id|name)?", re.IGNORECASE)


class PreferenceQuestion(TypedDict, total=False):
    """Whose preferences are asked for, and over which items."""

    user: str | int
    """Known only if the snapshot was exported with its users."""
    items: list[str | int]
    """The items to rank. By default every item, less any that the user has rated."""
    exclude: list[str | int]
    """Items to leave out of the ranking."""
    top: int
    """How many of the best to give: by default 10, or all of items."""


class PastRecord(TypedDict, total=False):
    """One of the records of the person whom a question is about."""

    user: Any
    """It is ignored."""


class PastRating(PastRecord):
    """One of a person's ratings."""

    item: str | int
    """What was rated."""
    rating: float
    """The number that it got."""


class RatingQuestion(PreferenceQuestion, total=False):
    """A question for a model of ratings."""

    ratings: list[PastRating]
    """In place of a user: their ratings."""
    item: str | int
    """The item whose rating to predict."""


@dataclass(frozen=True, kw_only=True)
class PreferenceFields(PreferenceOptions, Fields):
    """Reads what votes and ratings share: a user, a weight, and the form of a question."""

    history_key: ClassVar[str]
    """The field in which a question lists a user's own records."""
    question_keys: ClassVar[tuple[str, ...]]
    """The fields that a question may have."""
    history_entry_keys: ClassVar[tuple[str, ...]]
    """The fields that each of the records in its history may have."""
    name_keys: ClassVar[tuple[str, ...]]
    """The default fields of display names."""
    foreign_keys: ClassVar[tuple[str, ...]]
    """The fields of a question that only another task can answer."""

    def question(self, value: object) -> dict[str, Any]:
        """Read a question. It may use the default names, whatever fields the model learnt from."""
        if not isinstance(value, Mapping):
            raise BadRecord("a question is a JSON object or a row of a table")
        subject, user_path = self._read_subject(value), self._find_path(value, "user")
        self._check_understood(value, subject)
        has_user = user_path or _has_user_like_field(value)
        question = subject | {"user": self._read_user(value, user_path) if has_user else None}

        for key in ("items", "exclude", self.history_key):
            cell = value.get(key)
            # A whole record may have a column of this name that means something else.
            if cells.is_empty(cell) or (user_path and subject and _is_scalar(cell)):
                continue
            listed = cells.read_list(cell, key)
            if key == self.history_key:
                question["history"] = self._read_history(listed)
            else:
                question[key] = list(map(cells.read_id, listed))

        top = value.get("top")
        if not cells.is_empty(top) and ("items" in question or not subject):
            question["top"] = cells.read_id(top)
            if type(question["top"]) is not int or not 0 <= question["top"] <= MAX_TOP:
                raise BadRecord(f"top is a number up to {MAX_TOP:,}, not {excerpt(top)}")

        if not user_path and len(question) == 1 and value.keys() - {ID_KEY, *self.question_keys}:
            self._lookup(value, "user")  # no field was understood, and this error lists them
        return question

    @override
    def read_request(self, body: Mapping[str, Any], snapshot: Any) -> dict[str, Any]:
        refuse_unknown_keys(body, (*self.question_keys, ID_KEY))
        entries = cells.read_list(body.get(self.history_key, []), self.history_key)
        for index, entry in enumerate(entries):
            with self._locating_errors(index):
                if isinstance(entry, Mapping):
                    refuse_unknown_keys(entry, self.history_entry_keys)
        return self.question(body)

    @override
    def columns(self) -> list[str]:
        defaults = options_of(type(self)).keys() - {"time", "name"}
        defaults |= {*self.question_keys, *self.foreign_keys, *self.name_keys}
        return self._given_fields + sorted(defaults - set(map(fold_name, self._given_fields)))

    @override
    def names_a_field(self, attribute: str) -> bool:
        is_turned_off = attribute in ("weight", "name") and getattr(self, attribute) == NO_FIELD
        return super().names_a_field(attribute) and not is_turned_off

    @property
    @override
    def own_arrays(self) -> tuple[str, ...]:
        return (self.history_key,)

    @property
    @override
    def reads_every_column(self) -> bool:
        return False

    @property
    @override
    def user_field(self) -> str:
        return self.user or "user"

    @abstractmethod
    def _read_subject(self, value: Mapping[str, Any]) -> dict[str, Any]:
        """Read the pair, the item or the items that a record is about."""

    @abstractmethod
    def _read_history_entry(self, value: object) -> Any:
        """Read one of the records that a question lists, as the snapshot takes it."""

    def _read_history(self, entries: list[Any]) -> list[Any]:
        history = []
        for index, entry in enumerate(entries):
            with self._locating_errors(index):
                keys = tuple(entry) if isinstance(entry, Mapping) else ()
                for key, meant in find_slips(keys, self.history_entry_keys):
                    if meant != "user":
                        refuse_unknown_keys([key], [meant])
                history.append(self._read_history_entry(entry))
        return history

    @contextmanager
    def _locating_errors(self, index: int) -> Iterator[None]:
        try:
            yield
        except BadRecord as error:
            raise BadRecord(f"{self.history_key}.{index}: {error}") from None

    def _check_understood(self, value: Mapping[str, Any], subject: Mapping[str, Any]) -> None:
        """Refuse a field whose omission would give a plausible answer to another question."""
        for key in self.foreign_keys:
            is_foreign = key in value and key not in self._given_fields
            if is_foreign and (isinstance(value[key], list) or not subject):
                raise BadRecord(f"this model cannot be asked about {key!r}")
        for key, meant in find_slips(tuple(value), self._question_fields):
            if meant in ("user", self.user):
                could_matter = not self._find_path(value, "user")
            elif not _is_scalar(value[key]):
                could_matter = True
            elif subject:  # a whole record's plain columns are its own, unless a ranking needs them
                could_matter = meant in ("top", "exclude") and "items" in {*subject, *value}
            else:
                could_matter = meant != self.history_key  # a "rating" is no list of them
            if could_matter and key not in self._given_fields:
                refuse_unknown_keys([key], [meant])

    @cached_property
    def _given_fields(self) -> list[str]:
        """The fields that the options name."""
        given = filter(None, astuple(self))
        return [name.strip() for each in given for name in (each, *each.split(","))]

    @cached_property
    def _question_fields(self) -> tuple[str, ...]:
        """The keys of a question, and the fields under which the model learnt them."""
        learnt = (getattr(self, key, None) for key in self.question_keys)
        return (*self.question_keys, *filter(None, learnt))

    def _has_user(self, value: Mapping[str, Any]) -> bool:
        """Say whether to look for a user. One whose field is misspelt must not be lost silently."""
        return bool(self.user) or "user" in value or _has_user_like_field(value)

    def _read_user(self, value: Mapping[str, Any], path: str | None = None) -> Any:
        user = lookup(value, path or self.user or "user", "--user")
        return None if cells.is_gap(user) else cells.read_id(user)

    def _read_weight(self, value: object, path: str | None) -> float | None:
        if path is None or path == NO_FIELD:
            return None
        cell = lookup(value, path, "--weight")
        try:
            return as_weight(cells.read_number(number_in(value, path, cell), "weight"))
        except BadRecord as error:
            raise BadRecord(
                f"{error}. If {path!r} is not how often the record counts, give --weight none"
            ) from None

    def _read_names(
        self, value: Any, keys: Sequence[str], paths: Sequence[str]
    ) -> tuple[dict[str, Any], str]:
        """Read display names by their default keys, from the paths of --name if it was given.

        A record counts without a name, so a field that it lacks gives only a `Sample.warning`.
        """
        if isinstance(value, tuple) or NO_FIELD in paths:
            return {}, ""
        if not paths and value.keys().isdisjoint(keys):  # the usual case
            return {}, ""
        if not paths:
            keys = paths = [key for key in keys if key in value and key not in self._given_fields]
        names, warning = {}, ""
        for key, path in zip(keys, paths, strict=True):
            try:
                cell = lookup(value, path, "--name")
            except BadRecord as error:
                warning = str(error)
            else:
                if not cells.is_gap(cell):  # a spreadsheet may have made a date of a title
                    names[key] = str(cell) if isinstance(cell, date | time) else cell
        return names, warning

    def _read_item(self, value: object, option: str, path: str | None = None) -> Any:
        path = path or getattr(self, option) or option
        item = lookup(value, path, f"--{option}")
        if cells.is_empty(item):
            raise BadRecord(f"the field {path!r} is empty")
        return cells.read_id(item)

    def _lookup(self, value: object, option: str) -> Any:
        return lookup(value, getattr(self, option) or option, f"--{option}")

    def _find_path(self, value: object, option: str) -> str | None:
        """Return the field that the model learnt from, or else the default, if it is there."""
        for path in filter(None, (getattr(self, option), option)):
            try:
                lookup(value, path, "")
            except BadRecord:
                continue
            return str(path)
        return None


@dataclass(frozen=True, kw_only=True)
class RatingFields(RatingOptions, PreferenceFields):
    """Reads a record's rating."""

    history_key = "ratings"
    question_keys = tuple(RatingQuestion.__annotations__)
    history_entry_keys = tuple(PastRating.__annotations__)
    name_keys = ("item_name",)
    foreign_keys = ("text", "counts", "votes", "left", "right", "ranking")

    def sample(self, record: Record, model: object) -> Sample:
        """Read a rating. Ids that come from Python in a tuple stay as they are."""
        value, y = record.value, record.target
        if isinstance(value, tuple) and len(value) == 3:
            user, item, y = value
        elif y is not None:
            user, item = self._lookup(value, "user"), self._lookup(value, "item")
        else:
            item, y = self._read_rating(value)
            user = self._read_user(value)
        # The weight has no default field: a "count" beside a rating is often the item's popularity.
        weight = self._read_weight(value, self.weight)
        names, warning = self._read_names(value, self.name_keys, [self.name] if self.name else [])
        t, problem = time_of(record, self.time, model), ZERO_WEIGHT if weight == 0 else ""
        arguments = (user, item, y, None, t, weight, names.get("item_name"))
        return Sample(arguments, {"user": user, "item": item}, problem, warning)

    @override
    def read_pair(self, record: Record, snapshot: object) -> tuple[Any, Any]:
        sample = self.sample(record, snapshot)
        _, _, rating, *_ = sample.arguments
        return sample.question, rating

    def _read_rating(self, value: object) -> tuple[Any, float]:
        item, cell = self._read_item(value, "item"), self._lookup(value, "rating")
        return item, cells.read_number(number_in(value, self.rating or "rating", cell), "rating")

    def _read_subject(self, value: Mapping[str, Any]) -> dict[str, Any]:
        path = self._find_path(value, "item")
        return {"item": self._read_item(value, "item", path)} if path else {}

    def _read_history_entry(self, value: object) -> tuple[Any, float]:
        return RatingFields()._read_rating(value)


def _is_scalar(cell: object) -> bool:
    """Say whether a cell is no list or object, nor a list that a table holds as JSON."""
    return cells.is_plain_text(cell) or not isinstance(cell, str | list | Mapping)


def _has_user_like_field(value: Mapping[str, Any]) -> bool:
    return any(_USER_FIELD.fullmatch(str(key)) for key in value)
