"""Solving in another thread changes when the model is there, and never what it is."""

from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta

import pytest
from planted import World, assert_same, feed, fit

import streamspec
from streamspec.models.backlog import MOST_BLOCKS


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
    with ThreadPoolExecutor(1) as pool, aside.solving_with(Reluctant if slow else pool.submit):
        for t, document in enumerate(documents):
            plain.learn_one(document, t)
            aside.learn_one(document, t)
            if t == 1030:  # during a solve
                plain.save(tmp_path / "plain")
                aside.save(tmp_path / "aside")
    aside.settle()
    assert_same(plain.snapshot(), aside.snapshot())
    saved = (fit(streamspec.load(tmp_path / name), []).snapshot() for name in ("plain", "aside"))
    assert_same(*saved)


def test_learning_and_predicting_go_on_during_a_solve_within_a_bound(world, monkeypatch):
    monkeypatch.setattr("streamspec.models.topics.block.BLOCK_DOCUMENTS", 50)
    model, solves = fit(streamspec.AnchorTopics(4), world.documents(1000)), []
    with model.solving_with(lambda work: solves.append(Reluctant(work)) or solves[-1]):
        feed(model, world.documents(24 + 50 * MOST_BLOCKS + 49))
        assert model.predict_one(world.documents(1)[0]) in model.snapshot().ids
        assert not model.settle(wait=False)
        feed(model, world.documents(1))
        assert [solve.done() for solve in solves] == [True]


def test_a_solve_that_crashes_is_raised_and_not_saved_over(world, tmp_path):
    model = streamspec.AnchorTopics(4)
    with model.solving_with(lambda _: Reluctant(lambda: 1 / 0)):
        feed(model, world.documents(70))
    with pytest.raises(ZeroDivisionError):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_preview_is_solved_on_a_copy(kind, world):
    documents = world.documents(1000)
    model, untouched = (feed(kind(4), documents) for _ in "ab")
    preview = model.preview()
    assert_same(fit(model, []).snapshot(), fit(untouched, []).snapshot())
    assert_same(preview, model.snapshot())


def test_a_preview_gives_out_no_id_of_its_own(kind):
    world = World(4)
    model = feed(kind(4), world.documents(256, [1, 1, 1, 0], 0) + world.documents(700))
    preview = model.preview()
    assert (preview.ids, preview.n_seen) == (model.snapshot().ids, 956)
    assert len(preview.ids) == 3 < len(fit(model, []).snapshot().ids)
