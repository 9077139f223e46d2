"""The arithmetic of a partition's position, which needs no broker."""

import json
import random

import pytest

import streamspec
from streamspec.records.source import Record
from streamspec_connectors.kafka.cursor import Cursor
from streamspec_connectors.kafka.offset_set import OffsetSet
from streamspec_connectors.kafka.rejections import update_rejections


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    monkeypatch.setattr("streamspec_connectors.kafka.offset_set.PAGE_BOUNDS", 2)


def members(offsets):
    bounds = [bound for page in offsets.pages for bound in page]
    return [
        n for start, stop in zip(bounds[::2], bounds[1::2], strict=True) for n in range(start, stop)
    ]


def cursor_at(offset, **more):
    return Cursor("t", 0, {"offset": offset, "topic_id": "id"} | more)


def test_an_offset_set_agrees_with_a_plain_one_and_never_changes():
    rng, offsets, plain = random.Random(0), OffsetSet(), set()
    for _ in range(3000):
        start, earlier, before = rng.randrange(80), offsets, sorted(plain)
        span = range(start, start + rng.randrange(-1, 12))
        assert offsets.count(span.start, span.stop) == len(plain.intersection(span))
        assert offsets.first_from(start) == min((n for n in plain if n >= start), default=None)
        if (action := rng.random()) < 0.8:
            offsets, plain = offsets.add(start), plain | {start}
        elif action < 0.97:
            offsets, plain = offsets.remove(span.start, span.stop), plain.difference(span)
        else:
            offsets = offsets.repaginate()
        assert (members(offsets), members(earlier)) == (sorted(plain), before)


@pytest.mark.parametrize("seed", range(10))
def test_a_record_is_learnt_once_or_listed_however_runs_end_and_positions_are_left_out(seed):
    rng, stored, learnt = random.Random(seed), {"offset": 0, "topic_id": "id"}, []
    for _ in range(40):
        cursor = Cursor("t", 0, stored, replay=rng.random() < 0.7)
        for _ in range(rng.randrange(25)):
            offset = cursor.next_wanted()
            cursor.advance(offset, 0)
            if rng.random() < 0.6:
                stored = update_rejections(stored, cursor.position(), Record(f"t/0@{offset}", ""))
            else:
                learnt.append(offset)
        stored = json.loads(json.dumps(update_rejections(stored, cursor.position(), None)))
        listed = members(OffsetSet(stored.get("rejected", [])))
        assert sorted(learnt + listed) == list(range(stored["offset"]))


def test_a_recreated_topic_inherits_no_rejected_offsets():
    stored = {"offset": 9, "topic_id": "old", "rejected": [[3, 4]]}
    assert "rejected" not in update_rejections(stored, cursor_at(5).position(), None)


def test_markers_of_a_later_leader_are_no_truncation_and_their_offsets_are_read_again():
    cursor = cursor_at(12, epoch=0, gap=2)
    cursor.reconcile(beginning=0, end=20, epoch_end=10, skip_lost=False)
    assert cursor.next_wanted() == 10
    with pytest.raises(streamspec.BadSource, match="offsets 9 to 9 were read"):
        cursor.reconcile(beginning=0, end=20, epoch_end=9, skip_lost=False)


def test_a_log_that_lacks_the_stored_epoch_is_a_truncation():
    with pytest.raises(streamspec.BadSource, match="in leader epoch 2"):
        cursor_at(12, epoch=2).reconcile(beginning=0, end=20, epoch_end=-1, skip_lost=False)
    cursor = cursor_at(12, epoch=2)
    cursor.leader_epoch = 3  # whose log has only the epochs 1 and 3
    with pytest.raises(streamspec.BadSource, match="in leader epoch 2"):
        cursor.has_new_leader(offset=12, epoch=1, skip_lost=False)


def test_without_an_epoch_only_a_shorter_partition_shows_a_truncation():
    with pytest.raises(streamspec.BadSource, match="offsets 7 to 11 were read"):
        cursor_at(12).reconcile(beginning=0, end=7, epoch_end=None, skip_lost=False)
