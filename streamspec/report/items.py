"""How the page names the items of votes and ratings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, takewhile
from typing import Any, NamedTuple

from streamspec.preferences.base_snapshot import PreferenceSnapshot
from streamspec.report.formatting import safe_text

MAX_ITEMS, MAX_CHARACTERS = 50_000, 5_000_000
"""A table of the page holds so many items, and so many characters of their ids and names."""


class ItemName(NamedTuple):
    """An item as the page writes it."""

    id: str  # unique, so that the reader's choice of an item outlasts a new snapshot
    name: str  # the display name, or "" if that is the id
    has_namesake: bool

    @property
    def label(self) -> str:
        """The name, with the id if another item has the same name."""
        if self.name and self.has_namesake:
            return f"{self.name} (id {self.id})"
        return self.name or self.id


def name_items(snapshot: PreferenceSnapshot[Any]) -> list[ItemName]:
    """Name each of a snapshot's `items`."""
    texts = list(map(safe_text, snapshot.items))
    names = [safe_text(snapshot.name_of(item)) for item in snapshot.items]
    n_with_text, n_with_name = Counter(texts), Counter(names)
    named = []
    for item, text, name in zip(snapshot.items, texts, names, strict=True):
        unique = text if n_with_text[text] == 1 else safe_text(repr(item))  # 21 is not "21"
        named.append(ItemName(unique, "" if name == unique else name, n_with_name[name] > 1))
    return named


def count_fitting(names: Iterable[ItemName]) -> int:
    """Count how many of the first of these items a table of the page can hold."""
    lengths = accumulate(len(each.id) + len(each.name) for each in names)
    return min(sum(1 for _ in takewhile(lambda n: n <= MAX_CHARACTERS, lengths)), MAX_ITEMS)


def tabulate_names(names: Sequence[ItemName]) -> dict[str, list[Any]]:
    """Start a table of items. It is stored by column, which compresses better than by row."""
    return {
        "id": [each.id for each in names],
        "name": [each.name for each in names],
        "has_namesake": [int(each.has_namesake) for each in names],
    }
