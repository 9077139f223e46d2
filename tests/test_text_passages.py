"""Footers and signatures are left out, and subjects that repeat themselves are not."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest
from conftest import kinds
from planted import World, assert_same, assert_sound, feed, fit
from river.feature_extraction import TFIDF, BagOfWords
from test_docs import run_page

import streamspec
from streamspec import AnchorTopics, OnlineNMF, Tokenizer
from streamspec.topics import passage_search
from streamspec.topics.passages import Passage, PassageFilter
from streamspec.topics.records import DocumentTable, read_one

K = 6
PHONE = "Sent from my phone"
LEGAL = "This message is confidential: if you are not its addressee, delete the message unread"
PAPER = "Save paper and ink, and do not print this message"
COMPLAINT = "I was charged twice for one order and want the second payment refunded"
NAMES = [
    "".join(parts) for parts in itertools.product("bdgklmprstvz", "aeiou", ["nko", "lda", "rvi"])
]

counting_kind = kinds(without="PersistentTopics")


@pytest.fixture
def desk():
    """Short tickets, in which two words of the footers are also content."""
    world = World(K, own=30)
    world.words = ["".join(letters) for letters in itertools.product("wxyz", repeat=4)][:200]
    world.words[0], world.words[30] = "phone", "message"
    return world


def tickets(world, n, **options):
    return world.texts(n, concentration=0, length=10, **options)


def sign(texts, footers):
    rng = random.Random(0)
    return [f"{text} {rng.choice(footers)}" for text in texts]


def learn(texts, kind=AnchorTopics, **settings):
    model = kind(K, tokenizer=Tokenizer(), seed=0, **settings)
    model.learn_many(texts)
    model.refresh()
    return model


def found(model):
    return [dict(zip(p.words, p.counts, strict=True)) for p in model.snapshot().passages]


def assert_found(model, *footers):
    assert sorted(map(sorted, map(dict.items, found(model)))) == sorted(
        sorted(Tokenizer()(footer).items()) for footer in footers
    )


def test_footers_change_neither_the_topics_nor_the_predictions(counting_kind, desk):
    texts = tickets(desk, 1500)
    signed = sign(texts, [PHONE, LEGAL, PAPER, ""])
    model = learn(signed, counting_kind)
    assert_found(model, PHONE, LEGAL, PAPER)
    assert desk.error(model) < desk.error(learn(texts, counting_kind)) + 0.05
    np.testing.assert_array_equal(model.transform_many(signed), model.transform_many(texts))
    assert model.transform_one(signed[0] + f" {LEGAL}" * 3) == model.transform_one(texts[0])
    assert [model.predict_one(f"{word} {PHONE} {LEGAL}") for word in ("phone", "message")] == (
        desk.ids(model)[:2]
    )
    assert model.predict_one(PHONE) == desk.ids(model)[0]  # which is all that the text says
    commonest = model.snapshot().describe(2)["passages"]
    assert [each["documents"] for each in commonest] == pytest.approx([375, 375], rel=0.15)


@pytest.mark.parametrize("extractor", [BagOfWords(), BagOfWords(ngram_range=(1, 2)), TFIDF()])
def test_the_features_of_river_lose_their_footers_too(extractor, desk):
    model = extractor.clone() | AnchorTopics(K, seed=0)
    snapshot = feed(model, sign(tickets(desk, 600), [LEGAL, ""]))[-1].snapshot()
    assert "confidential" in snapshot.passages[0].words
    assert not any("confidential" in words for words in snapshot.top_words(20).values())


def test_a_template_and_many_signatures_are_left_out_of_earlier_documents_too(desk):
    names = iter(NAMES)
    signatures = [" ".join(itertools.islice(names, 4)) for _ in range(40)]
    texts = tickets(desk, 2000)
    model = learn(sign([f"Dear support team: {text} Kind regards," for text in texts], signatures))
    assert_found(model, "Dear support team Kind regards", *signatures)
    assert desk.error(model) < desk.error(learn(texts)) + 0.05
    snapshot = model.snapshot()
    assert (snapshot.weights @ snapshot.topic_word)[np.isin(snapshot.words, NAMES)].sum() < 0.01


def test_a_footer_that_begins_in_a_decaying_stream_takes_no_topic(desk):
    model = learn(tickets(desk, 1500), half_life=400)
    ids = desk.ids(model)
    model.learn_many(sign(tickets(desk, 1000), [LEGAL]))
    assert_found(model, LEGAL)
    assert desk.ids(model) == ids
    assert desk.error(model) < 0.5
    assert model.snapshot().passages[0].documents == pytest.approx(400 / np.log(2) * 0.82, rel=0.1)


def test_a_word_that_the_first_documents_share_leaves_the_passage(desk):
    model = learn(sign([f"card {text}" for text in tickets(desk, 64)], [LEGAL]))
    assert_found(model, f"card {LEGAL}")
    model.learn_many(sign(tickets(desk, 300), [LEGAL]))
    assert_found(model, LEGAL)


def test_a_phrase_returns_when_other_subjects_show_that_it_names_one():
    world = World(K, own=200)
    first = tickets(world, 256, shares=[1, *[1e-9] * (K - 1)])
    model = learn([f"direct debit {text}" for text in first])
    assert_found(model, "direct debit")
    model.learn_many(tickets(world, 800, shares=[1e-9, *[1] * (K - 1)]))
    assert_found(model)


def reword(rng):
    days, shops = ["monday", "friday", "sunday"], NAMES[:5]
    greeting, end = rng.choice(["Hi", "Hello"]), rng.choice(["thanks", "regards", "please help"])
    details = f"at {rng.choice(shops)} on {rng.choice(days)}"
    return f"{greeting} {COMPLAINT} {details} {end} {rng.choice(NAMES)}"


@pytest.mark.parametrize("share", [0.1, 0.5, 1])
@pytest.mark.parametrize("write", [lambda rng: COMPLAINT, reword])
def test_a_flood_of_one_complaint_is_a_subject(desk, share, write):
    rng = random.Random(0)
    flood = [write(rng) if rng.random() < share else text for text in tickets(desk, 2000)]
    model = learn(tickets(desk, 300) + flood)
    assert_found(model)
    assert any("charged" in words for words in model.snapshot().top_words().values())


def test_a_flood_loses_its_footer_and_keeps_its_complaint(desk):
    texts = [COMPLAINT if i % 5 == 0 else text for i, text in enumerate(tickets(desk, 1000))]
    assert_found(learn(sign(texts, [LEGAL, PAPER, ""])), LEGAL, PAPER)


@pytest.mark.parametrize(("own", "length", "concentration"), [(3, 30, 0.5), (8, 150, 20)])
def test_topics_of_few_words_are_no_passages(own, length, concentration):
    world = World(K, own=own, common=5)
    world.words = NAMES[: len(world.words)]
    assert_found(learn(world.texts(600, length=length, concentration=concentration)))


@pytest.mark.parametrize(("kind", "names"), [(OnlineNMF, NAMES), (AnchorTopics, None)])
def test_features_and_events_that_go_together_are_components(kind, names):
    rows = np.kron(np.random.default_rng(0).random((600, 18)) < 0.2, np.ones(5))
    model = kind(K, seed=0)
    model.learn_many(rows, words=names[:90] if names else [f"e{i}" for i in range(90)])
    assert_found(model)


def test_without_the_filter_nothing_is_left_out(desk):
    assert_found(learn(sign(tickets(desk, 300), [LEGAL, ""]), filter_words=False))


def test_a_merge_cleans_the_shard_that_had_not_found_a_passage(desk):
    few = [*sign(tickets(desk, 4), [LEGAL]), *tickets(desk, 300)]
    model, other = learn(few), learn(sign(tickets(desk, 600), [LEGAL, PAPER]))
    assert_found(model)
    for shard in (other, learn([]), other):
        model.merge(shard)
    model.refresh()
    assert_found(model, LEGAL, PAPER)
    snapshot = model.snapshot()
    assert_sound(snapshot)
    assert sum(each.documents for each in snapshot.passages) == 1200
    assert snapshot.topic_word[:, snapshot.words.index("confidential")].max() < 1e-4


def test_the_model_depends_neither_on_batches_nor_on_saving(desk, tmp_path):
    texts = sign(sign(tickets(desk, 700), [PHONE, ""] * 9 + [LEGAL]), [PAPER, "", ""])
    documents = [dict(reversed(Tokenizer()(text).items())) for text in texts]
    feed(AnchorTopics(K, tokenizer=Tokenizer(), seed=0, half_life=300), documents[:333]).save(
        tmp_path / "model"
    )
    resumed = fit(streamspec.load(tmp_path / "model"), documents[333:])
    assert_found(resumed, PHONE, LEGAL, PAPER)
    counts = list(map(Tokenizer(), texts))  # which, unlike the texts, have no phrases
    assert_same(resumed.snapshot(), learn(counts, half_life=300).snapshot())


def test_the_passages_are_bounded_and_the_least_used_make_room(desk, monkeypatch):
    monkeypatch.setattr(passage_search, "MAX_PASSAGE_ENTRIES", 22)
    model = learn(sign(tickets(desk, 256), [LEGAL, LEGAL, PHONE, ""]))
    model.learn_many(sign(tickets(desk, 256), [PAPER, ""]))
    model.refresh()
    assert_found(model, LEGAL, PAPER)


def test_exports_predict_alike_and_name_no_word_of_near_copies(desk, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    secret = " ".join([*NAMES, "phone message", *desk.words[60:64]])
    texts = sign(tickets(desk, 800), [PHONE, PAPER, secret, ""])
    model = AnchorTopics(K, tokenizer=Tokenizer(), seed=0)
    streamspec.learn(model, texts, export="export")
    assert_found(model, PHONE, PAPER, secret)
    reader, snapshot = run_page("docs/export-topics.md"), streamspec.load("export")
    for shared in map(str, (reader["model"], (snapshot.passages, snapshot.words))):
        assert "paper" in shared
        assert not any(f"'{name}'" in shared for name in NAMES)
    for text in (*texts[:20], PHONE, f"{desk.words[40]} {PHONE} {PHONE}"):
        shares = model.snapshot().answer(text)["shares"]
        assert snapshot.answer(text)["shares"] == pytest.approx(shares, abs=1e-3)
        assert reader["shares"](model.tokenizer(text)) == pytest.approx(shares, abs=1e-3)


def test_subtraction_agrees_with_a_slow_reference():
    rng = random.Random(0)
    passages = [
        Passage(tuple(rng.sample(NAMES[:10], n)), tuple(rng.choices([1, 1, 2], k=n)), n - n // 4)
        for n in (6, 2, 4, 3, 5)
    ]
    documents = [Counter(rng.choices(NAMES[:12], k=rng.randrange(25))) for _ in range(300)]

    def strip(document):
        rest = document
        for passage in passages:
            while len(rest.keys() & set(passage.words)) >= passage.min_words:
                rest = rest - Counter(dict(zip(passage.words, passage.counts, strict=True)))
        return dict(rest or document)

    fast = PassageFilter(passages)
    table = DocumentTable.of_documents(documents, lambda x: read_one(x, None))
    for rows in (fast.strip(table).rows(), (fast.strip_one(*read_one(x, None)) for x in documents)):
        assert [dict(zip(*row, strict=True)) for row in rows] == list(map(strip, documents))
