"""A user's choices about the topics, and the edits that change them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np

from streamspec.storage.codec import stored
from streamspec.text.tokenizer import Tokenizer
from streamspec.types import Mask, Token

Action: TypeAlias = Literal[
    "name", "join", "separate", "hide", "unhide", "stop", "unstop", "seed", "unseed", "refresh"
]


class Edit(NamedTuple):
    """One change that a user asks for. It is plain JSON data, and has yet to be checked."""

    action: Action
    ids: Sequence[int] = ()
    name: str | None = None
    words: Sequence[str] = ()


@stored("joined_topics")
@dataclass(frozen=True)
class Join:
    """Topics that are shown as one, under the id of the first."""

    members: tuple[int, ...]
    name: str | None = None


@stored("topic_seed")
@dataclass(frozen=True)
class Seed:
    """Keywords, and the id that is reserved for their topic."""

    id: int
    words: tuple[str, ...]


@stored("curation")
@dataclass(frozen=True)
class Curation:
    """What a user has said about a model's topics.

    It refers to topics by id. An id is never given to another topic, so a choice outlasts its
    topic's retirement, and holds again if the topic returns.

    Attributes
    ----------
    names : mapping
        The given name of each topic that has one, by id, whether or not it is in the model now.
    joins : tuple
        Each has the ids of its `members`, and is shown under the first of them.
    hidden : tuple of int
        The ids of the hidden topics.
    stop_words : tuple of str
        The words that the topics leave out.
    seeds : tuple
        Each has its `words`, and the `id` of their topic.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.AnchorTopics(2)
    >>> model.add_stop_words(["Thanks", "regards"])
    >>> model.curation.stop_words
    ('regards', 'thanks')
    """

    own_names: tuple[tuple[int, str], ...] = ()  # a join hides those of its members while it lasts
    joins: tuple[Join, ...] = ()
    hidden: tuple[int, ...] = ()  # with every member of a hidden join
    stop_words: tuple[str, ...] = ()
    seeds: tuple[Seed, ...] = ()
    notes: tuple[str, ...] = ()  # of changes that the event log has yet to take

    @property
    def names(self) -> Mapping[int, str]:
        """The given names, by id. A join without one has that of its first named member."""
        names = dict(self.own_names)
        for join in self.joins:
            inherited = [names.pop(i) for i in join.members if i in names]
            if join.name or inherited:
                names[join.members[0]] = join.name or inherited[0]
        return MappingProxyType(dict(sorted(names.items())))

    @property
    def ids(self) -> tuple[int, ...]:
        """Every id that a choice refers to."""
        joined = (i for join in self.joins for i in join.members)
        seeded = (seed.id for seed in self.seeds)
        return tuple(sorted({*dict(self.own_names), *joined, *self.hidden, *seeded}))

    def members(self, topic: int) -> tuple[int, ...]:
        """Return the ids that are shown as one with this id, under the first of them."""
        return next((join.members for join in self.joins if topic in join.members), (topic,))

    def group(self, ids: Iterable[int]) -> dict[int, list[int]]:
        """List the positions in `ids` of each topic's members: the visible first, then by id."""
        groups: dict[int, list[int]] = {}
        for position, topic in enumerate(ids):
            groups.setdefault(self.members(topic)[0], []).append(position)
        return {i: groups[i] for i in sorted(groups, key=lambda i: (i in self.hidden, i))}

    def group_shown(self, ids: Iterable[int]) -> dict[int, list[int]]:
        """Do `group`, and leave out the hidden topics."""
        return {i: each for i, each in self.group(ids).items() if i not in self.hidden}

    def mark_stop_words(self, words: Sequence[Token]) -> Mask:
        """Mark the stop words in a vocabulary, whatever their letter case."""
        if not self.stop_words:
            return np.zeros(len(words), bool)
        return mark_words(self.stop_words, words)

    def with_note(self, note: str) -> Self:
        """Add a line for the event log."""
        return replace(self, notes=(*self.notes, note))

    def with_name(self, topic: int, name: str | None) -> Self:
        """Name a topic or a join, or with None take its name away."""
        members, names = self.members(topic), dict(self.own_names)
        if name is None:
            names = {i: each for i, each in names.items() if i not in members}
        elif len(members) == 1:
            names[topic] = name
        joins = (replace(j, name=name) if topic in j.members else j for j in self.joins)
        return replace(self, own_names=tuple(sorted(names.items())), joins=tuple(joins))

    def with_join(self, topics: Sequence[int], name: str | None) -> Self:
        """Show these topics as one, along with any that they are joined to already."""
        members = tuple(dict.fromkeys(i for topic in topics for i in self.members(topic)))
        if name is None and any(j.name for j in self.joins if j.members[0] in members):
            name = next(self.names[i] for i in members if i in self.names)
        others = (join for join in self.joins if join.members[0] not in members)
        return replace(self, joins=(*others, Join(members, name)))

    def without_join(self, topic: int) -> Self:
        """Show the members of a join separately again."""
        return replace(self, joins=tuple(j for j in self.joins if topic not in j.members))

    def with_hidden(self, topic: int, is_hidden: bool) -> Self:
        """Hide a topic or a join, or show it again."""
        hidden, members = set(self.hidden), set(self.members(topic))
        return replace(
            self, hidden=tuple(sorted(hidden | members if is_hidden else hidden - members))
        )

    def with_stop_words(self, words: Iterable[str]) -> Self:
        """Replace the stop words."""
        return replace(self, stop_words=tuple(sorted(set(words))))


def mark_words(wanted: Collection[str], words: Sequence[Token]) -> Mask:
    """Mark some words in a vocabulary, whatever their letter case."""
    strings = (word for word in words if isinstance(word, str))
    found = set(Tokenizer(stop_words=tuple(wanted)).stop_words_in(strings))
    return np.fromiter(map(found.__contains__, words), bool, len(words))
