"""Find ratings in records."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streamspec.records import cells
from streamspec.records.fields import Sample, time_of
from streamspec.records.notation import number_in
from streamspec.records.preferences import PreferenceFields
from streamspec.records.source import Record


@dataclass(frozen=True)
class RatingFields(PreferenceFields):
    history, foreign = "ratings", ("text", "counts", "votes", "left", "right", "ranking")

    item: str | None = None
    rating: str | None = None

    def sample(self, record: Record, model: Any) -> Sample:
        """Ids that come from Python in a tuple stay as they are."""
        value, y = record.value, record.target
        if isinstance(value, tuple) and len(value) == 3:
            user, item, y = value
        elif y is not None:
            user, item = self._get(value, "user"), self._get(value, "item")
        else:
            (item, y), user = self._rating(value), self._user(value)
        # Only if asked: a "count" beside a rating is often the item's popularity.
        weight = self._weight(value, self.weight)
        arguments = (user, item, y, None, time_of(record, self.time, model), weight)
        return Sample(arguments, {"user": user, "item": item}, "its weight is 0" * (weight == 0))

    def _rating(self, value: Any) -> tuple[Any, float]:
        item, rating = self._item(value, "item"), self._get(value, "rating")
        return item, cells.number(number_in(value, self.rating or "rating", rating), "rating")

    def _subject(self, value: Mapping[str, Any]) -> dict[str, Any]:
        path = self._path(value, "item")
        return {"item": self._item(value, "item", path)} if path else {}

    def _past(self, value: Any) -> Any:
        return RatingFields()._rating(value)
