"""Raw text gives readable topics."""

import base64
import binascii

import numpy as np
import pytest
from planted import feed, fit
from river.feature_extraction import BagOfWords

from streamspec import AnchorTopics, Tokenizer

LANGUAGES = {
    "en": (
        "the of and to in is it that was for don't with they we have",
        ["war army soldier battle die rifle", "computer order website research page microsoft"],
    ),
    "de": (
        "der die das und für über war nicht ist mit sich können den von",
        ["regierung wahl partei kanzler gesetz minister", "spiel trainer tor sieg saison verein"],
    ),
    "fr": (
        "le la les de des et à été être une dans l'on pour qui",
        ["cuisine fromage recette beurre four sauce", "train gare billet voyage quai retard"],
    ),
    "ru": (
        "и не на что он как это по но она который из",
        ["поезд вокзал билет вагон рельсы станция", "повесть автор роман глава поэт страница"],
    ),
}


def prose(language, n, rng):
    """Half function words, a tenth numbers, and the rest on one of two subjects."""
    function_words, subjects = LANGUAGES[language]
    for i in range(n):
        words = [*rng.choice(function_words.split(), 15), *rng.choice(subjects[i % 2].split(), 12)]
        yield " ".join([*words, *rng.choice(["1993", "42", "3rd", "0x1f"], 3)]).capitalize()


def shown(snapshot):
    return {frozenset(words) for words in snapshot.top_words(6).values()}


def subjects(*languages):
    return {frozenset(line.split()) for each in languages for line in LANGUAGES[each][1]}


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("split", [Tokenizer(), BagOfWords().transform_one], ids=["own", "river"])
def test_only_content_words_are_shown(bag_kind, language, split):
    texts = prose(language, 500, np.random.default_rng(0))
    snapshot = fit(bag_kind(5), map(split, texts)).snapshot()
    assert shown(snapshot) == subjects(language)
    content = set().union(*subjects(language))
    assert {word for words in snapshot.top_words(100).values() for word in words} == content


def test_a_second_language_that_comes_late_and_rarely():
    rng, model = np.random.default_rng(0), AnchorTopics(6, tokenizer=Tokenizer())
    fit(model, [*prose("de", 4000, rng), *prose("ru", 200, rng)])
    assert shown(model.snapshot()) == subjects("de", "ru")


def test_shards_in_different_languages_merge():
    rng = np.random.default_rng(0)
    a, b = (feed(AnchorTopics(6, tokenizer=Tokenizer()), prose(x, 500, rng)) for x in ("en", "fr"))
    a.merge(b)
    assert shown(fit(a, []).snapshot()) == subjects("en", "fr")


@pytest.mark.parametrize("split", [Tokenizer(), BagOfWords().transform_one], ids=["own", "river"])
def test_attachments_do_not_become_a_topic(split):
    rng = np.random.default_rng(0)
    texts, lines = list(prose("en", 1000, rng)), [rng.bytes(45) for _ in range(150)]
    for i in range(0, 1000, 25):
        texts[i] = "".join(
            binascii.b2a_uu(line, backtick=True).decode() for line in lines[i // 25 :]
        )
    assert shown(fit(AnchorTopics(3), map(split, texts)).snapshot()) == subjects("en")


def test_filtering_can_be_turned_off():
    texts = prose("en", 300, np.random.default_rng(0))
    snapshot = fit(AnchorTopics(2, filter_words=False), map(Tokenizer(), texts)).snapshot()
    assert all("the" in words for words in snapshot.top_words(30).values())


def test_function_words_do_not_sway_a_prediction():
    model = fit(AnchorTopics(2, tokenizer=Tokenizer()), prose("en", 300, np.random.default_rng(0)))
    assert model.transform_one("The army of the and it") == model.transform_one({"army": 1})


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("Don't e-mail Anna's café, 42 times!", "don e-mail anna café times"),
        ("ＦＵＬＬ ﬁne cafe\u0301", "full fine café"),
        ("covid-19 on win32 at 3pm H5N1 ___", "covid-19 on win32 at h5n1"),
        ("see www.example.org or ann@example.org (https://example.org/a) today", "see or today"),
        ('<p class="x">fish &amp;amp; chips</p><script>if (a < b) run()</script>', "fish chips"),
        ("if cost < price and gain > loss", "if cost price and gain loss"),
        ("data " + base64.b64encode(bytes(range(200))).decode(), "data"),
        ("apples,oranges,bananas,cherries,damsons", "apples oranges bananas cherries damsons"),
        ("josé@example.org “https://example.org/a” hy\u00adphen", "hyphen"),
        ("an unclosed &lt;script&gt; tag", "an unclosed tag"),
        pytest.param("hi &#" + "1" * 5000 + ";", "hi", id="endless entity"),
        pytest.param("ok" + "\u0301\u0316" * 500_000, "ok", id="pile of accents"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("经济发展的问题", "经济 济发 发展 问题"),
        ("東京のコンピューター", "東京 コンピューター"),
    ],
)
def test_tokens(text, tokens):
    assert Tokenizer()(text) == dict.fromkeys(tokens.split(), 1)


def test_tokenizer_settings():
    tokenizer = Tokenizer(lowercase=False, min_length=4, stop_words=("TICKET",))
    assert tokenizer("Ticket: Apple apple apple pie") == {"Apple": 1, "apple": 2}
    with pytest.raises(TypeError, match="stop_words"):
        Tokenizer(stop_words="english")
