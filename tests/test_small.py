"""A small sample gets the topics that were asked for, unless it shows that there are fewer."""

from collections import Counter
from datetime import timedelta
from itertools import pairwise

import numpy as np
import pytest
from planted import World, feed, fit
from scipy.sparse import csr_array

import streamspec
from streamspec.solvers.spherical import cluster


def tickets(n, seed=0):
    """Short documents on ten subjects of three kinds each, and each document's subject."""
    rng, subjects = np.random.default_rng(seed), np.arange(n) % 10
    documents = []
    for subject in subjects:
        words = [f"s{subject}w{i}" for i in rng.zipf(1.7, 2) % 12]
        words += [f"s{subject}k{rng.integers(3)}", *(f"c{i}" for i in rng.integers(120, size=3))]
        documents.append(words if World.ordered else dict(Counter(words)))
    return documents, subjects


def purity(model, documents, subjects):
    """The share of documents that have the commonest subject of their topic."""
    found = np.array([model.predict_one(document) for document in documents])
    return sum(np.bincount(subjects[found == i]).max() for i in set(found)) / len(found)


def with_bigrams(document, rng):
    words = rng.permutation(list(Counter(document).elements())).tolist()
    return document | Counter(pairwise(words))


@pytest.mark.parametrize("n", [100, 300])
def test_short_documents_get_the_topics_asked_for(kind, n):
    documents, subjects = tickets(n)
    model = fit(kind(10), documents)
    assert len(model.snapshot().ids) == 10
    assert purity(model, documents, subjects) > 0.75


def test_the_reason_says_when_the_evidence_is_thin_and_what_would_help():
    thin = fit(streamspec.AnchorTopics(10), tickets(100)[0]).snapshot().reason
    assert thin.startswith("the data supports 10 of 10 topics, but the evidence is thin")
    assert "more documents or fewer topics" in thin
    few = fit(streamspec.AnchorTopics(10), tickets(32)[0]).snapshot().reason
    assert few.startswith("the data supports 6 of 10 topics, but the evidence is thin")
    assert "more documents" in few
    ample = fit(streamspec.AnchorTopics(10), tickets(1000)[0]).snapshot().reason
    assert ample == "the data supports 10 of 10 topics"


@pytest.mark.parametrize(("n", "own", "length"), [(60, 20, 10), (150, 200, 40), (600, 100, 8)])
@pytest.mark.parametrize("seed", range(3))
def test_three_planted_topics_give_three_of_fifty(n, own, length, seed):
    world, model = World(3, own, own, seed), streamspec.AnchorTopics(50, refresh_every=n)
    feed(model, world.documents(n, concentration=0.3, length=length))
    assert model.snapshot().reason == "the data supports 3 of 50 topics"


def test_every_method_finds_three_of_many(kind):
    world = World(3)
    assert len(fit(kind(30), world.documents(200)).snapshot().ids) == 3


def test_n_grams_neither_hide_topics_nor_invent_them(bag_kind):
    rng, (documents, subjects) = np.random.default_rng(0), tickets(200)
    documents = [with_bigrams(document, rng) for document in documents]
    model = fit(bag_kind(10), documents)
    assert len(model.snapshot().ids) == 10
    assert purity(model, documents, subjects) > 0.7
    planted = [with_bigrams(document, rng) for document in World(3).documents(200, length=15)]
    assert len(fit(bag_kind(20), planted).snapshot().ids) == 3


def test_one_frequent_template_does_not_pass_for_the_only_other_topic():
    reply = dict.fromkeys(["office", "closed", "until", "monday", "ticket", "received"], 1)
    model = fit(streamspec.AnchorTopics(8), tickets(200)[0] + [reply] * 30)
    assert len(model.snapshot().ids) == 8


def test_topics_come_without_a_call_of_refresh_and_keep_their_ids_through_one():
    documents, subjects = tickets(300)
    assert len(feed(streamspec.AnchorTopics(20), documents[:150]).snapshot().ids) == 20
    model = feed(streamspec.AnchorTopics(10), documents)
    assert purity(model, documents, subjects) > 0.75
    ids = fit(model, []).snapshot().ids
    assert fit(model, []).snapshot().ids == ids


def test_a_slow_queue_under_a_half_life_has_its_topics(bag_kind):
    documents, subjects = tickets(600)
    model = bag_kind(10, half_life=timedelta(days=3))
    for i, document in enumerate(documents):
        model.learn_one(document, t=i * 86_400 / 60)
    assert len(model.snapshot().ids) == 10
    assert purity(model, documents, subjects) > 0.75


def test_auto_goes_by_the_amount_of_text_where_that_cannot_tell():
    model = fit(streamspec.AnchorTopics("auto"), tickets(80)[0])
    assert len(model.snapshot().ids) == 4
    assert 8 <= len(fit(model, tickets(420, 1)[0]).snapshot().ids) <= 12


def test_without_a_polish_a_small_sample_has_topics_too():
    assert len(fit(streamspec.AnchorTopics(10, polish=False), tickets(200)[0]).snapshot().ids) == 10


def test_spherical_k_means_splits_a_joined_cluster_and_joins_a_split_one():
    rng, subjects = np.random.default_rng(0), np.arange(90) % 3
    rows = np.repeat(np.eye(3), 6, axis=1)[subjects] * rng.random((90, 18))
    rows = csr_array(rows / np.linalg.norm(rows, axis=1, keepdims=True), dtype=np.float32)
    start = np.eye(3)[np.where(subjects < 2, 0, 1 + np.arange(90) % 2)]
    found = cluster(rows, start, 8, rng).value.argmax(axis=1)
    assert len(set(found)) == len(set(zip(found, subjects, strict=True))) == 3
