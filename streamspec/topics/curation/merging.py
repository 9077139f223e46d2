"""Carry another model's curation over to this one, whose ids mean other topics."""

from dataclasses import replace

import numpy as np

from streamspec.core.tracking import ComponentTracker, match_components
from streamspec.topics.curation.choices import Curation
from streamspec.topics.curation.editing import list_some
from streamspec.types import Floats


def merge_curation(
    mine: Curation,
    tracker: ComponentTracker,
    theirs: Curation,
    their_tracker: ComponentTracker,
    similarity: Floats,
) -> tuple[Curation, ComponentTracker]:
    """Add the other model's choices, except where this one has made its own.

    The trackers' origins have the same rows, and `similarity` compares theirs with these, as
    (theirs, mine). A curated topic that matches none gets a new id among the retired ones, which a
    refresh gives to it if the merged sketches show it.
    """
    known, their_known = tracker.ids + tracker.retired, their_tracker.ids + their_tracker.retired
    own_seeds = {seed.words: seed.id for seed in mine.seeds}
    ids = {seed.id: own_seeds[seed.words] for seed in theirs.seeds if seed.words in own_seeds}
    is_free = np.outer(~np.isin(their_known, list(ids)), ~np.isin(known, list(ids.values())))
    for column, match in enumerate(match_components(similarity * is_free).tolist()):
        topic = their_known[column]
        if topic in theirs.ids and topic not in ids:
            ids[topic] = known[match] if match >= 0 else tracker.next_id
            if match < 0:
                tracker = tracker.reserve(their_tracker.origins[:, column])
    merged = _merge_words(_merge_topics(mine, theirs, ids), theirs, ids)
    return merged, replace(tracker, pinned=merged.ids)


def _merge_topics(mine: Curation, theirs: Curation, ids: dict[int, int]) -> Curation:
    merged = mine
    for topic in theirs.group(theirs.ids):
        members = [ids[i] for i in theirs.members(topic)]
        name, is_hidden = theirs.names.get(topic), topic in theirs.hidden
        own = mine.members(members[0])
        choices = [
            *([f"the join of ids {list_some(members)}"] if not set(members) <= set(own) else []),
            *([f'the name "{name}"'] if name and name != mine.names.get(own[0]) else []),
            *(["hiding"] if is_hidden and own[0] not in mine.hidden else []),
        ]
        if not choices:
            continue
        what = f"{' and '.join(choices)} for id {own[0]}, from id {topic} of a merged model"
        if any(i in mine.hidden or i in mine.names or len(mine.members(i)) > 1 for i in members):
            merged = merged.with_note(f"left out {what}, since this one has its own choice")
            continue
        for member, own_name in theirs.own_names:
            if member in theirs.members(topic):
                merged = merged.with_name(ids[member], own_name)
        if len(members) > 1:
            merged = merged.with_join(members, name)
        merged = merged.with_hidden(members[0], is_hidden).with_note(f"took {what}")
    return merged


def _merge_words(merged: Curation, theirs: Curation, ids: dict[int, int]) -> Curation:
    keywords = {word for seed in merged.seeds for word in seed.words}
    for seed in theirs.seeds:
        seed, what = (
            replace(seed, id=ids[seed.id]),
            f"a merged model's seed {list_some(seed.words)}",
        )
        if seed in merged.seeds:
            continue
        is_taken = seed.id in (each.id for each in merged.seeds)
        if is_taken or not {*keywords, *merged.stop_words}.isdisjoint(seed.words):
            merged = merged.with_note(f"left out {what}, since this one has its own choice")
        else:
            merged = replace(merged, seeds=(*merged.seeds, seed))
            merged = merged.with_note(f"took {what} for id {seed.id}")
    new = sorted(set(theirs.stop_words) - set(merged.stop_words))
    if refused := [word for word in new if word in keywords]:
        merged = merged.with_note(f"left out a merged model's stop words {list_some(refused)}")
    if taken := [word for word in new if word not in keywords]:
        merged = merged.with_stop_words((*merged.stop_words, *taken))
        merged = merged.with_note(f"took a merged model's stop words {list_some(taken)}")
    return merged
