"""Solving in another thread changes when the model is there, and never what it is."""

from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from threading import current_thread

import numpy as np
import pytest
from planted import World, assert_same, feed, fit
from river.feature_extraction import BagOfWords
from sklearn.feature_extraction import DictVectorizer

import streamspec
from streamspec.pipeline.export import preview
from streamspec.pipeline.worker import MAX_PENDING, running_steps_with
from streamspec.topics.anchor import AnchorAlgorithm


class Reluctant(Future):
    """A solve that takes for ever, unless someone waits for it."""

    def __init__(self, work):
        super().__init__()
        self.work = work

    def result(self):
        if not self.done():
            self.set_result(self.work())
        return super().result()


@pytest.mark.parametrize("half_life", [None, 200, timedelta(seconds=150)])
@pytest.mark.parametrize("slow", [False, True])
def test_the_model_is_the_same_to_the_last_bit(kind, world, half_life, slow, tmp_path):
    documents, plain, aside = world.documents(1300), *(kind(4, half_life=half_life) for _ in "ab")
    with (
        ThreadPoolExecutor(1) as pool,
        running_steps_with(aside, Reluctant if slow else pool.submit),
    ):
        for t, document in enumerate(documents):
            plain.learn_one(document, t)
            aside.learn_one(document, t)
            if t == 1030:  # during a solve
                plain.save(tmp_path / "plain")
                aside.save(tmp_path / "aside")
    assert_same(plain.snapshot(), aside.snapshot())
    saved = (fit(streamspec.load(tmp_path / name), []).snapshot() for name in ("plain", "aside"))
    assert_same(*saved)


def test_learning_and_predicting_go_on_during_a_solve_within_a_bound(world, monkeypatch):
    monkeypatch.setattr("streamspec.topics.block.BLOCK_DOCUMENTS", 50)
    model, solves = fit(streamspec.AnchorTopics(4), world.documents(1000)), []
    with running_steps_with(model, lambda work: solves.append(Reluctant(work)) or solves[-1]):
        feed(model, world.documents(24 + 50 * (MAX_PENDING - 1) + 49))
        assert model.predict_one(world.documents(1)[0]) in model.snapshot().ids
        assert len(model._learner.runner.pending) == MAX_PENDING
        feed(model, world.documents(1))
        assert [solve.done() for solve in solves] == [True] + [False] * MAX_PENDING


def test_a_solve_that_crashes_is_raised_and_not_saved_over(world, tmp_path):
    model = streamspec.AnchorTopics(4)
    crashing = running_steps_with(model, lambda _: Reluctant(lambda: 1 / 0))
    with pytest.raises(ZeroDivisionError), crashing:
        feed(model, world.documents(70))
    with pytest.raises(ZeroDivisionError):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_preview_is_solved_on_a_copy(kind, world):
    documents = world.documents(1000)
    model, untouched = (feed(kind(4), documents) for _ in "ab")
    ahead = preview(model)
    assert_same(fit(model, []).snapshot(), fit(untouched, []).snapshot())
    assert_same(ahead, model.snapshot())


def test_a_preview_gives_out_no_id_of_its_own(kind):
    world = World(4)
    model = feed(kind(4), world.documents(256, [1, 1, 1, 0], 0) + world.documents(700))
    ahead = preview(model)
    assert (ahead.ids, ahead.n_seen) == (model.snapshot().ids, 956)
    assert len(ahead.ids) == 3 < len(fit(model, []).snapshot().ids)


def test_a_pipeline_learns_in_the_background(world, monkeypatch):
    monkeypatch.setattr("streamspec.topics.block.BLOCK_DOCUMENTS", 100)
    texts = [" ".join(document) for document in world.documents(1300)]
    plain, aside = (streamspec.AnchorTopics(4) for _ in "ab")
    threads, update = set(), AnchorAlgorithm.update
    feed(BagOfWords() | plain, texts)
    monkeypatch.setattr(
        AnchorAlgorithm, "update", lambda *given: threads.add(current_thread()) or update(*given)
    )
    with streamspec.in_background(aside):
        feed(BagOfWords() | aside, texts)
    assert_same(plain.snapshot(), aside.snapshot())
    assert [thread.is_alive() for thread in threads] == [False]
    with pytest.raises(TypeError, match="not a Pipeline"):
        streamspec.in_background(BagOfWords() | aside).__enter__()


@pytest.mark.parametrize("half_life", [None, 200, timedelta(seconds=150)])
@pytest.mark.parametrize("limit", ["BLOCK_DOCUMENTS", "MOST_ENTRIES"])
def test_batches_are_cut_where_single_records_would_be(world, half_life, limit, monkeypatch):
    monkeypatch.setattr(f"streamspec.topics.block.{limit}", 40 if "DOC" in limit else 900)
    documents, times = world.documents(500), np.arange(500.0)
    documents[100:103] = [{}] * 3
    single, batched = (streamspec.AnchorTopics(4, half_life=half_life) for _ in "ab")
    for document, t in zip(documents, times, strict=True):
        single.learn_one(document, t)
    matrix = (vectorizer := DictVectorizer()).fit_transform(documents)
    with streamspec.in_background(batched):
        for part in np.split(np.arange(500), [1, 1, 63, 64, 310]):
            batched.learn_many(matrix[part], times[part], vectorizer.feature_names_)
    assert_same(fit(single, []).snapshot(), fit(batched, []).snapshot())
    assert single.snapshot().history.ends.tolist() == batched.snapshot().history.ends.tolist()


def test_an_interrupt_while_handing_over_counts_no_block_twice(world):
    model, documents = streamspec.AnchorTopics(4), world.documents(65)

    def interrupted(work):
        work()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), running_steps_with(model, interrupted):
        feed(model, documents)
    assert fit(model, documents[64:])._state.corpus.documents == model.n_seen == 65


def test_the_thread_is_waited_for_after_an_error(world):
    model = streamspec.AnchorTopics(4)
    with pytest.raises(streamspec.BadRecord), streamspec.in_background(model):
        feed(model, [*world.documents(64), {"w0": -1}])
    assert model.snapshot().ready
