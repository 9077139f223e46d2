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
from streamspec.pipeline.threads import MAX_PENDING, running_steps_with
from streamspec.topics.anchor import AnchorAlgorithm


class LazyFuture(Future):
    """A step that runs only when someone waits for it."""

    def __init__(self, work):
        super().__init__()
        self.work = work

    def result(self):
        if not self.done():
            self.set_result(self.work())
        return super().result()


@pytest.mark.parametrize("half_life", [None, 200, timedelta(seconds=150)])
def test_the_model_is_the_same_to_the_last_bit(kind, world, half_life, tmp_path):
    models = {name: kind(4, half_life=half_life) for name in ("plain", "threaded", "slow")}
    with (
        ThreadPoolExecutor(1) as pool,
        running_steps_with(models["threaded"], pool.submit),
        running_steps_with(models["slow"], LazyFuture),
    ):
        for t, document in enumerate(world.documents(1300)):
            for name, model in models.items():
                model.learn_one(document, t)
                if t == 1030:  # during a solve
                    model.save(tmp_path / name)
    saved = {name: fit(streamspec.load(tmp_path / name), []) for name in models}
    for name in ("threaded", "slow"):
        assert_same(models["plain"].snapshot(), models[name].snapshot())
        assert_same(saved["plain"].snapshot(), saved[name].snapshot())


def test_learning_and_predicting_go_on_during_a_solve_within_a_bound(world, monkeypatch):
    monkeypatch.setattr("streamspec.topics.buffer.MAX_BUFFER_DOCUMENTS", 50)
    model, solves = fit(streamspec.AnchorTopics(4), world.documents(1000)), []

    def submit(work):
        solves.append(LazyFuture(work))
        return solves[-1]

    with running_steps_with(model, submit):
        feed(model, world.documents(24 + 50 * (MAX_PENDING - 1) + 49))
        assert model.predict_one(world.documents(1)[0]) in model.snapshot().ids
        assert len(model._learner.runner.pending) == MAX_PENDING
        feed(model, world.documents(1))
        assert [solve.done() for solve in solves] == [True] + [False] * MAX_PENDING


def test_the_bound_holds_within_one_call_of_learn_many(world):
    model, steps, n_pending = streamspec.AnchorTopics(4, refresh_every=50), [], []

    def submit(work):
        n_pending.append(sum(not step.done() for step in steps))
        steps.append(LazyFuture(work))
        return steps[-1]

    with running_steps_with(model, submit):
        model.learn_many(world.matrix(400), words=world.words)
    assert (len(steps), max(n_pending)) == (8, MAX_PENDING)


def test_the_error_of_a_block_is_not_hidden_by_that_of_a_step(world, tmp_path):
    model = streamspec.AnchorTopics(4)
    crashing = running_steps_with(model, lambda _: LazyFuture(lambda: 1 / 0))
    with pytest.raises(streamspec.BadRecord), crashing:
        feed(model, [*world.documents(64), {"w0": -1}])
    with pytest.raises(ZeroDivisionError):
        model.save(tmp_path / "model")


def test_a_model_goes_on_without_the_thread_after_a_block_that_raised(world):
    documents, model = world.documents(300), streamspec.AnchorTopics(4)
    with pytest.raises(streamspec.BadRecord), running_steps_with(model, LazyFuture):
        feed(model, [*documents[:64], {"w0": -1}])
    assert not model.snapshot().ready  # the refresh at 64 was not waited for
    expected = feed(streamspec.AnchorTopics(4), documents).snapshot()
    assert_same(feed(model, documents[64:]).snapshot(), expected)


def test_a_run_inside_a_background_block_gives_the_same_model(world):
    documents, model = world.documents(300), streamspec.AnchorTopics(4)
    with streamspec.in_background(model):
        feed(model, documents[:70])
        streamspec.learn(model, documents[70:200])
        feed(model, documents[200:])
    expected = feed(fit(streamspec.AnchorTopics(4), documents[:200]), documents[200:])
    assert_same(model.snapshot(), expected.snapshot())


def test_a_solve_that_crashes_is_raised_and_not_saved_over(world, tmp_path):
    model = streamspec.AnchorTopics(4)
    crashing = running_steps_with(model, lambda _: LazyFuture(lambda: 1 / 0))
    with pytest.raises(ZeroDivisionError), crashing:
        feed(model, world.documents(70))
    with pytest.raises(ZeroDivisionError):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_preview_is_solved_on_a_copy(kind, world):
    documents = world.documents(1000)
    model, untouched = (feed(kind(4), documents) for _ in range(2))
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
    monkeypatch.setattr("streamspec.topics.buffer.MAX_BUFFER_DOCUMENTS", 100)
    texts = [" ".join(document) for document in world.documents(1300)]
    plain, threaded = (streamspec.AnchorTopics(4) for _ in range(2))
    threads, update = set(), AnchorAlgorithm.update
    feed(BagOfWords() | plain, texts)

    def update_and_note_thread(*arguments):
        threads.add(current_thread())
        return update(*arguments)

    monkeypatch.setattr(AnchorAlgorithm, "update", update_and_note_thread)
    with streamspec.in_background(threaded):
        feed(BagOfWords() | threaded, texts)
    assert_same(plain.snapshot(), threaded.snapshot())
    assert [thread.is_alive() for thread in threads] == [False]
    with pytest.raises(TypeError, match="not a Pipeline"):
        streamspec.in_background(BagOfWords() | threaded).__enter__()


@pytest.mark.parametrize("half_life", [None, 200, timedelta(seconds=150)])
@pytest.mark.parametrize("limit", ["MAX_BUFFER_DOCUMENTS", "MAX_BUFFER_ENTRIES"])
def test_batches_are_cut_where_single_records_would_be(world, half_life, limit, monkeypatch):
    monkeypatch.setattr(f"streamspec.topics.buffer.{limit}", 40 if "DOC" in limit else 900)
    documents, times = world.documents(500), np.arange(500.0)
    documents[100:103] = [{}] * 3
    single, batched = (streamspec.AnchorTopics(4, half_life=half_life) for _ in range(2))
    for document, t in zip(documents, times, strict=True):
        single.learn_one(document, t)
    matrix = (vectorizer := DictVectorizer()).fit_transform(documents)
    with streamspec.in_background(batched):
        for part in np.split(np.arange(500), [1, 1, 63, 64, 310]):
            batched.learn_many(matrix[part], times[part], vectorizer.feature_names_)
    assert_same(fit(single, []).snapshot(), fit(batched, []).snapshot())
    assert single.snapshot().history.ends.tolist() == batched.snapshot().history.ends.tolist()


def test_an_interrupt_while_handing_over_counts_no_buffer_twice(world):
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
