"""Raw text gives readable topics."""

import base64
import binascii

import numpy as np
import pytest
from planted import World, feed, fit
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
        ("猫が魚を", "猫 魚"),
        ("집 and 물", "집 and 물"),
        ("C++17, (C#) F#. g++/clang .NET", "c++ c# f# g++ clang .net"),
        ("ASP.NET", "asp .net"),
        ("order# issue#12 a+b a++b example.net", "order issue example net"),
        ("5G 2FA, 401k (3D) 4K/1080p mp3 3D-printed", "5g 2fa 401k 3d 4k 1080p mp3 3d-printed"),
        ("5G网络和C++", "5g 网络 络和 c++"),
        ("2nd 11am 1990s $5m €20k 2.5kg 1,200km 10:30h 007x 0x1f", ""),
        ("4111111111111111 12345678a 98765x 12ab34cd 1Z999AA10123456784", ""),
    ],
)
def test_tokens(text, tokens):
    assert Tokenizer()(text) == dict.fromkeys(tokens.split(), 1)


def test_turkish_dotted_capital():
    assert Tokenizer()("İstanbul istanbul İSTANBUL " + "İstanbul".lower()) == {"istanbul": 4}
    assert Tokenizer(lowercase=False, stop_words=("İzmir",))("izmir İzmir İl") == {"İl": 1}


@pytest.mark.parametrize(
    ("language", "nouns"),
    [
        ("en", ["c++ c# .net f# compiler mp3", "5g 2fa 401k 4k phone b2b"]),
        ("ru", ["книга слово имя вопрос голос свет", "дорога машина город улица дом война"]),
        ("de", ["gott mensch mann ordnung zeit dasein", "uhr suche startseite jahr tag mittel"]),
        ("ms", ["bank saham harga pasaran wang dana", "polis mahkamah kes anak rumah jalan"]),
    ],
)
def test_terms_and_common_nouns_are_shown_as_subjects(language, nouns, monkeypatch):
    function_words = LANGUAGES.get(language, ["yang dan untuk dengan ini itu tidak kerana"])[0]
    monkeypatch.setitem(LANGUAGES, language, (function_words, nouns))
    texts = prose(language, 300, np.random.default_rng(0))
    assert shown(fit(AnchorTopics(2, tokenizer=Tokenizer()), texts).snapshot()) == subjects(
        language
    )


def test_tokenizer_settings():
    tokenizer = Tokenizer(lowercase=False, min_length=4, stop_words=("TICKET",))
    assert tokenizer("Ticket: Apple apple apple pie") == {"Apple": 1, "apple": 2}
    with pytest.raises(TypeError, match="stop_words"):
        Tokenizer(stop_words="english")


def test_a_word_of_every_document_describes_no_topic():
    documents = [document | {"regards": 4} for document in World(3).documents(300, length=12)]
    snapshot = fit(AnchorTopics(3), documents).snapshot()
    assert {snapshot.words[row] for row in snapshot.topic_word.argmax(axis=1)} == {"regards"}
    assert "regards" not in f"{snapshot.top_words()} {snapshot.labels()}"
    assert fit(AnchorTopics(1), documents).snapshot().top_words(1) == {0: ["regards"]}
