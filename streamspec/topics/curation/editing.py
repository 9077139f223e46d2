"""Check an edit against a model, and apply it to the model's curation."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import get_args

from streamspec.core.settings import check_choice
from streamspec.core.tokens import MAX_TOKEN_LENGTH, normalize_name
from streamspec.core.tracking import ComponentTracker
from streamspec.errors import excerpt
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.curation.choices import Action, Curation, Edit, Seed

MAX_NAME_LENGTH, MAX_STOP_WORDS, MAX_SEED_WORDS = 100, 100_000, 100
MAX_LISTED = 30
"""A message lists so many ids or words."""


def apply_edit(
    edit: Edit, curation: Curation, tracker: ComponentTracker, tokenizer: Tokenizer | None
) -> Curation:
    """Return the curation after an edit, with a note if that changes it, or raise `ValueError`."""
    check_choice("an edit's action", edit.action, get_args(Action))
    if edit.action in ("stop", "unstop", "seed"):
        new, note = _edit_words(edit, curation, tracker.next_id, tokenizer)
    else:
        new, note = _edit_topics(edit, curation, tracker.ids)
    return curation if new == curation else new.with_note(note)


def list_some(items: Iterable[object]) -> str:
    """Write the first few of some ids or words.

    >>> list_some([3, 7]), list_some(range(32))[-17:]
    ('3, 7', '28, 29 and 2 more')
    """
    listed = list(map(str, items))
    more = f" and {len(listed) - MAX_LISTED:,} more" if len(listed) > MAX_LISTED else ""
    return ", ".join(listed[:MAX_LISTED]) + more


def _edit_topics(edit: Edit, curation: Curation, current: Sequence[int]) -> tuple[Curation, str]:
    name, topics = _check_name(edit.name), [_check_id(i, curation, current) for i in edit.ids]
    if edit.action == "join":
        topics = list(dict.fromkeys(curation.members(i)[0] for i in topics))
        if len(set(edit.ids)) < 2:
            raise ValueError("joining takes the ids of two or more different topics")
        if hidden := [i for i in topics if i in curation.hidden]:
            raise ValueError(f"topic {hidden[0]} is hidden: unhide it before you join it")
        joined = curation.with_join(topics, name) if len(topics) > 1 else curation
        joined = joined.with_name(topics[0], name) if name else joined
        return joined, f"joined ids {list_some(topics)}" + (f' as "{name}"' if name else "")

    (topic,), members = topics, curation.members(topics[0])
    if edit.action == "unseed":
        seeds = tuple(seed for seed in curation.seeds if seed.id != topic)
        return replace(curation, seeds=seeds), f"took the seed of id {topic} away"
    if edit.action == "separate":
        return curation.without_join(topic), f"separated ids {list_some(members)}"
    if topic != members[0]:
        raise ValueError(f"topic {topic} is joined to {members[0]}: use that id, or separate them")
    if edit.action == "name":
        note = f'named id {topic} "{name}"' if name else f"took the name of id {topic} away"
        return curation.with_name(topic, name), note
    if edit.action == "unhide":
        return curation.with_hidden(topic, False), f"unhid id {topic}"
    new = curation.with_hidden(topic, True)
    if current and set(current) <= set(new.hidden):
        raise ValueError(f"topic {topic} is the last that is shown, and cannot be hidden")
    return new, f"hid id {topic}"


def _edit_words(
    edit: Edit, curation: Curation, next_id: int, tokenizer: Tokenizer | None
) -> tuple[Curation, str]:
    words, stopped = spell_words(edit.words, tokenizer), set(curation.stop_words)
    if edit.action == "unstop":
        new = curation.with_stop_words(stopped.difference(words))
        return new, f"removed the stop words {list_some(sorted(stopped.intersection(words)))}"
    seeded = {word: seed for seed in curation.seeds for word in seed.words}
    if edit.action == "seed":
        same = next((seed for seed in curation.seeds if seed.words == words), None)
        if same:  # as when a command is run again, which must not undo a later choice of name
            name, topic = _check_name(edit.name), curation.members(same.id)[0]
            if name is None or topic in curation.names:
                return curation, ""
            return curation.with_name(topic, name), f'named id {topic} "{name}"'
    if taken := next((word for word in words if word in seeded), None):
        raise ValueError(f"{taken!r} is a keyword of topic {seeded[taken].id}: unseed that first")
    if edit.action == "stop":
        if len(stopped.union(words)) > MAX_STOP_WORDS:
            raise ValueError(f"a model takes at most {MAX_STOP_WORDS:,} stop words")
        new = curation.with_stop_words(stopped.union(words))
        return new, f"added the stop words {list_some(w for w in words if w not in stopped)}"
    if not 0 < len(words) <= MAX_SEED_WORDS:
        raise ValueError(f"a seed takes from 1 to {MAX_SEED_WORDS} words, not {len(words):,}")
    if taken := next((word for word in words if word in stopped), None):
        raise ValueError(f"{taken!r} is a stop word: remove it from those, or from the seed")
    new = replace(curation, seeds=(*curation.seeds, Seed(next_id, words)))
    name = _check_name(edit.name)
    called = f' "{name}"' if name else ""
    return new.with_name(next_id, name), f"seeded id {next_id}{called} with {list_some(words)}"


def _check_id(topic: object, curation: Curation, current: Sequence[int]) -> int:
    if isinstance(topic, bool) or not isinstance(topic, Integral):
        raise TypeError(f"a topic's id is an integer, not {excerpt(topic)}")
    if int(topic) in (*current, *curation.ids):
        return int(topic)
    if not current:
        raise ValueError(f"there is no topic {topic}, since the model has no topics yet")
    raise ValueError(f"there is no topic {topic}: the ids are {list_some(curation.group(current))}")


def _check_name(name: object) -> str | None:
    if name is None:
        return None
    if not isinstance(name, str):
        raise TypeError(f"a name is a string, not {excerpt(name)}")
    name = normalize_name(name)
    is_printable = name.replace("\u200c", "").replace("\u200d", "").isprintable()
    if not (0 < len(name) <= MAX_NAME_LENGTH and is_printable):
        raise ValueError(
            f"a name has from 1 to {MAX_NAME_LENGTH} printable characters, unlike {excerpt(name)}"
        )
    return name


def spell_words(words: Iterable[object], tokenizer: Tokenizer | None) -> tuple[str, ...]:
    """Spell words as the model's tokens are, but in lower case, and sort them."""
    tokens: list[str] = []
    for word in words:
        if not isinstance(word, str):
            raise TypeError(f"a word is a string, not {excerpt(word)}")
        if not 0 < len(word.strip()) <= MAX_TOKEN_LENGTH:
            raise ValueError(f"a word has from 1 to {MAX_TOKEN_LENGTH:,} characters")
        tokens += (tokenizer(word) if tokenizer else None) or [word.strip()]
    return Tokenizer(stop_words=tuple(tokens)).stop_words
