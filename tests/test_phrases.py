import random
from string import ascii_lowercase

import numpy as np
import pytest
from planted import assert_same, feed, fit

import streamspec
from streamspec.topics import phrases

BANK = [f"fee{letter}" for letter in ascii_lowercase]
SPACE = [f"orbit{letter}" for letter in ascii_lowercase]


def write(n, bank="credit card", space="solar panel", seed=0):
    rng, texts = random.Random(seed), []
    for i in range(n):
        words, phrase = (BANK, bank) if i % 2 else (SPACE, space)
        terms = [*rng.sample(words, 8), phrase, "of the", "and it"]
        rng.shuffle(terms)
        texts.append(" ".join(terms).capitalize() + ".")
    return texts


def new_model(kind=streamspec.AnchorTopics, **settings):
    return kind(2, tokenizer=streamspec.Tokenizer(), **settings)


def test_phrases_enter_the_labels_and_not_the_topics(bag_kind):
    texts = write(300)
    model = fit(new_model(bag_kind), texts)
    snapshot, bank = model.snapshot(), model.predict_one("feea feeb")
    assert set(snapshot.phrases) == {("credit", "card"), ("solar", "panel")}
    assert "credit card" in snapshot.labels()[bank].split(", ")
    assert "credit card" in next(e.label for e in model.events if e.id == bank)
    counted = fit(new_model(bag_kind), map(model.tokenizer, texts)).snapshot()
    assert not counted.phrases
    assert np.array_equal(counted.topic_word, snapshot.topic_word)
    model.add_stop_words(["card"])
    assert "card" not in f"{model.snapshot().labels()} {model.snapshot().phrases}"


@pytest.mark.parametrize("between", [", ", ". ", " 42 ", " the ", " bob@example.org ", " x "])
def test_words_with_anything_between_them_are_no_phrase(between):
    model = fit(new_model(), write(200, bank=f"credit{between}card", space="Солнечная батарея"))
    assert model.snapshot().phrases == (("солнечная", "батарея"),)


@pytest.mark.parametrize("half_life", [None, 400])
def test_one_by_one_in_batches_and_after_a_restart_give_the_same(half_life, tmp_path, monkeypatch):
    monkeypatch.setattr(phrases, "FULL_RATE_TEXTS", 100)
    texts = write(700)
    texts[400] = {"feea": 2, "feeb": 1}
    feed(new_model(half_life=half_life), texts[:333]).save(tmp_path / "model")
    one, many = (
        fit(streamspec.load(tmp_path / "model"), texts[333:]),
        new_model(half_life=half_life),
    )
    for start in range(0, 700, 150):
        many.learn_many(texts[start : start + 150])
    many.refresh()
    assert_same(one.snapshot(), many.snapshot())
    assert_same(one._state.phrases, many._state.phrases)
    assert len(one.snapshot().phrases) == 2


def test_a_run_finds_them_and_a_merge_adds_the_counts():
    shards = [new_model(), new_model()]
    for shard, phrase in zip(shards, ("credit card", "direct debit"), strict=True):
        streamspec.learn(shard, write(200, bank=phrase))
    shards[0].merge(shards[1])
    shards[0].refresh()
    assert set(map(" ".join, shards[0].snapshot().phrases)) == {
        "credit card",
        "direct debit",
        "solar panel",
    }


def test_an_old_phrase_fades():
    model = fit(new_model(half_life=100), write(200) + write(600, bank="card credit", seed=1))
    assert set(map(" ".join, model.snapshot().phrases)) == {"card credit", "solar panel"}


def test_a_phrase_needs_five_distinct_documents(tmp_path):
    secret = "Please tell Mallory Smith that the loan payment and the branch statement are late, {}"
    copies = [secret.format(name) for name in ("Ann", "Bob", "Cy", "Di", "Eve", "Flo")] * 5
    model = fit(new_model(), [*write(200), *copies, *write(8, bank="jane doe", seed=1)])
    model.snapshot().save(tmp_path / "shared")
    assert len(model.snapshot().phrases) == 2
    assert not any(name in (tmp_path / "shared").read_bytes() for name in (b"mallory", b"jane"))
    assert ("jane", "doe") in fit(model, write(8, bank="jane doe", seed=2)).snapshot().phrases


def test_the_counts_are_bounded_and_admit_a_late_phrase(monkeypatch):
    monkeypatch.setattr(phrases, "CAPACITY", 200)
    monkeypatch.setattr("streamspec.sketches.vocabulary.MIN_CANDIDATES", 200)
    rng, model = random.Random(0), new_model()
    noise = [" ".join("".join(rng.choices("abcdefgh", k=6)) for _ in range(8)) for _ in range(900)]
    model.learn_many(noise + write(400))
    model.refresh()
    assert len(model._state.phrases.counts.tokens) <= 400
    assert ("credit", "card") in model.snapshot().phrases


def test_the_subsample_thins_out_evenly():
    is_sampled = phrases.is_sampled(np.arange(1_000_000))
    assert is_sampled[: phrases.FULL_RATE_TEXTS].all()
    for phase in range(4):  # sources that take turns are sampled alike
        assert is_sampled[500_000 + phase :: 4].mean() == pytest.approx(phrases.MIN_RATE, rel=0.05)
