"""A word is published only if five distinct documents use it."""

import json
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest
from planted import World, feed, fit
from river import feature_extraction

import streamspec

SECRET = "swordfish"
MESSAGE = f"please reset password {SECRET} for account holder smith today".split()


def message(*more):
    return [*MESSAGE, *more] if World.ordered else dict(Counter([*MESSAGE, *more]))


def published(model):
    """All the text of an export."""
    shared = model.snapshot().shareable()
    return json.dumps([shared.words, shared.describe(), shared.changes()], default=str)


@pytest.mark.parametrize("half_life", [None, 200])
def test_copies_of_a_message_count_once_through_flushes_decay_and_reloads(
    kind, half_life, tmp_path
):
    world, model = World(3), kind(4, half_life=half_life)
    for i in range(6):
        feed(model, world.documents(50) + [message()] * 8).save(tmp_path / str(i))
        model = streamspec.load(tmp_path / str(i))
    assert SECRET in fit(model, []).snapshot().words
    assert SECRET not in published(model)
    assert set(world.words[:60]) <= set(model.snapshot().shareable().words)


@pytest.mark.parametrize(
    "differences",
    [
        [(f"ref{i}", f"id{i}x", f"at{i}h") for i in range(40)],
        [(word,) for word in ("fwd", "again", "urgent", "hello", "thanks", "reminder", "please")],
    ],
)
def test_a_trivial_difference_makes_no_new_document(kind, differences):
    model = fit(kind(4), World(3).documents(100) + [message(*more) for more in differences])
    assert SECRET not in published(model)


def test_it_takes_five_distinct_documents_on_however_many_shards(kind):
    world = World(3, own=40)
    model = kind(3)
    for _ in range(5):
        assert "newcomer" not in published(model)
        own = world.documents(1, length=12)[0] | {"newcomer": 1}
        model.merge(feed(kind(3), [*world.documents(40), message(), own, own]))
        model.merge(kind(3))
        model.refresh()
    assert "newcomer" in published(model)
    assert SECRET not in published(model)


def test_a_word_that_replaces_another_does_not_inherit_its_documents():
    world, model = World(3), streamspec.AnchorTopics(3, max_vocabulary=80)
    fit(fit(model, world.documents(100)), [message()] * 100)
    assert SECRET in model.snapshot().words
    assert SECRET not in published(model)


def test_n_grams_and_running_tf_idf_weights_hide_no_copies():
    texts = World(3, prefix="word").texts(120)
    texts[::10] = [" ".join(MESSAGE)] * 12
    for topics in (streamspec.AnchorTopics(4), streamspec.OnlineNMF(4)):
        feed(feature_extraction.TFIDF(ngram_range=(1, 2)) | topics, texts)
        assert set(pairwise(MESSAGE)) <= set(fit(topics, []).snapshot().words)
        assert SECRET not in published(topics)


def test_rows_of_a_table_are_distinct_by_their_values():
    rows = [{"flour": 1 / i, "yeast": i / 90, "sugar": i % 7 / 9} for i in range(1, 80)]
    shared = fit(streamspec.OnlineNMF(2), rows).snapshot().shareable()
    assert set(shared.words) == {"flour", "yeast", "sugar"}


def test_a_state_without_fingerprints_loses_just_the_words_of_its_copies(kind, tmp_path):
    world = World(3)
    model = fit(kind(4), world.documents(200) + [message()] * 8)
    corpus, log = model._state.corpus, model._learner.engine.log
    object.__setattr__(corpus, "vocabulary", replace(corpus.vocabulary, fingerprints=None))
    events = tuple(replace(event, label=f"w1 {SECRET}") for event in log.events)
    history = replace(log.history, labels=(SECRET,) * len(log.history.ids))
    log = replace(log, events=events, history=history)
    model._learner.engine = replace(model._learner.engine, log=log)
    model.save(tmp_path / "old")
    loaded = streamspec.load(tmp_path / "old")
    assert set(loaded.snapshot().shareable().words) >= set(world.words)
    assert {event.label for event in loaded.snapshot().shareable().events} == {"w1"}
    assert SECRET not in published(loaded)
    assert SECRET not in published(fit(loaded, world.documents(50) + [message()] * 8))
