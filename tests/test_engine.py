"""The engine is pure, so a step that fails or runs twice does no harm."""

import copy
import pickle

import numpy as np
import pytest
from planted import assert_same, feed, fit

import streamspec
from streamspec.core.algorithm import Context, Proposal, Stream


def algorithm_of(model):
    return model._learner.engine.algorithm


def test_a_step_changes_neither_the_engine_nor_the_batch(kind, world):
    learner = feed(kind(4, half_life=500), world.documents(300))._learner
    engine, batch = learner.engine, learner.batch()
    before = pickle.dumps((engine, batch))
    first, second = (engine.refresh(batch, False)[0] for _ in range(2))
    assert engine.flush(batch).n_seen == first.n_seen == 300 > engine.n_seen
    assert pickle.dumps((engine, batch)) == before
    assert_same(first.snapshot, second.snapshot)


def test_a_refresh_that_raises_loses_no_record_and_is_not_retried(world, monkeypatch):
    documents, model = world.documents(100), streamspec.AnchorTopics(4)
    with monkeypatch.context() as patch:
        patch.setattr(type(algorithm_of(model)), "propose", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            feed(model, documents)
        feed(model, documents[model.n_seen :])
    assert model.n_unsolved == 100
    assert fit(model, []).snapshot().history.sizes.sum() == model.n_seen == 100


def test_a_copy_learns_by_itself(kind, world):
    documents = world.documents(200)
    model = feed(kind(4), documents[:100])
    before = pickle.dumps(model)
    other = fit(copy.copy(model), documents[100:])
    assert pickle.dumps(model) == before
    assert_same(other.snapshot(), fit(kind(4), documents).snapshot())


def test_a_setting_changes_only_in_a_clone(world):
    model = fit(streamspec.AnchorTopics(4), world.documents(300))
    with pytest.raises(AttributeError, match="n_topics cannot be changed"):
        model.n_topics = 2
    smaller = model.clone({"n_topics": 2}, include_attributes=True)
    assert (smaller.n_seen, len(fit(smaller, []).snapshot().ids)) == (300, 2)
    assert (model.n_topics, len(fit(model, []).snapshot().ids)) == (4, 4)


def test_random_streams_differ_by_purpose_seed_and_position():
    contexts = [Context(entropy, n_seen) for entropy in (0, 1) for n_seen in (5, 6)]
    draws = [context.rng(stream).random() for context in contexts for stream in Stream]
    assert len(set(draws)) == len(draws)
    assert Context(0, 5, is_provisional=True).rng(Stream.FLUSH).random() == draws[0]


@pytest.mark.parametrize(
    ("mean", "n_records", "retires_ids", "replaces_provisional", "rejection"),
    [
        (-1.0, 100, False, False, "worse"),
        (-1.0, 10, False, False, ""),
        (-0.01, 100, False, False, ""),
        (-0.01, 100, True, False, "retire ids"),
        (-0.01, 100, True, True, ""),
        (0.01, 100, True, False, ""),
    ],
)
def test_the_acceptance_test(
    monkeypatch, mean, n_records, retires_ids, replaces_provisional, rejection
):
    algorithm = algorithm_of(streamspec.AnchorTopics(4))
    gains = mean + np.resize([-0.5, 0.5], n_records)
    monkeypatch.setattr(type(algorithm), "validate", lambda *_: (gains, np.ones(n_records)))
    context = Context(0, 0, replaces_provisional=replaces_provisional)
    reason = algorithm.test_proposal(None, Proposal(None, "", {}, retires_ids), context)
    assert rejection in reason
    assert bool(reason) == bool(rejection)
