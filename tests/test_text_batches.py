"""Many texts at once have exactly the counts of each one alone."""

import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from string import ascii_lowercase

import pytest
from planted import assert_same, fit
from running import texts

from streamspec import AnchorTopics, BadRecord, Tokenizer
from streamspec.text import pieces

SPACES = [c for c in map(chr, range(sys.maxunicode + 1)) if c.isspace()]
PLAIN = """a ab Ab orbit eightlet nineletter e-mail win32 -- 42 www. WWW. ww. http:// :// a@b
    quot; amp; nbsp; lt; gt; GT; &amp; &#10; &#160; &#xd800; <b> </p> <script> </script>
    C++ ++ c# F# .net .NET asp 5G 2fa 401k 3rd $5m 2.5"""
LETTERS = "é É e\u0301 ß İ ı Σ ΑΣ ſ \u212a ﬁ Ａ ＠ ² ½ ٣ ’ 经 济发展 的 の コン ー 집 € हिन्दी 🙂"
RUNS = [c * n for c in "a-7" for n in (7, 8, 13, 27, 29, 30, 39, 40, 41, 101)]
ASCII = [*map(chr, range(128)), *PLAIN.split(), *RUNS]
UNSEEN = "\ud800\udbff\udc00\udfff\u00ad\u200b\u200c\ufeff\uff9e\u00a8"
FOREIGN = [*LETTERS.split(), *UNSEEN, "\u0301" * 31, *SPACES]
TOKENIZERS = [
    Tokenizer(),
    Tokenizer(lowercase=False, min_length=1),
    Tokenizer(lowercase=False, min_length=3, stop_words=("ORBIT", "e-mail", "济发展")),
]


def nasty(n, seed):
    rng = random.Random(seed)
    for _ in range(n):
        parts = rng.choice([ASCII, ASCII[128:], ASCII + FOREIGN, FOREIGN])
        chunks = ("".join(rng.choices(parts, k=rng.randrange(7))) for _ in range(rng.randrange(9)))
        yield " ".join(chunks)


def counted(tokenizer, batch):
    tokens, counts = tokenizer.count_many(batch)
    assert len(set(tokens)) == len(tokens) == counts.shape[1] == len(set(counts.indices))
    rows = zip(counts.indptr, counts.indptr[1:], strict=False)
    return [{tokens[counts.indices[i]]: counts.data[i] for i in range(*row)} for row in rows]


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize("min_compiled_length", [0, 10**9])
def test_nasty_texts(tokenizer, min_compiled_length, monkeypatch):
    monkeypatch.setattr("streamspec.text.tokenizer._MIN_COMPILED_LENGTH", min_compiled_length)
    batch = list(nasty(4000, seed=0))
    assert counted(tokenizer, batch) == list(map(tokenizer, batch))


@pytest.mark.parametrize("batch", [[], [""], ["", " ", "42"], ["a"], ["ab-"], ["a b c d"], ["é"]])
def test_next_to_nothing(batch):
    assert counted(TOKENIZERS[1], batch) == list(map(TOKENIZERS[1], batch))


def test_more_distinct_words_than_were_expected():
    batch = [" ".join(map("".join, product(ascii_lowercase, repeat=3)))] * 2
    assert counted(Tokenizer(), batch[:1]) == [Tokenizer()(batch[0])]
    assert counted(Tokenizer(), batch) == list(map(Tokenizer(), batch))


def test_pieces_with_one_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(pieces, "_MULTIPLIER", 0)
    batch = [*nasty(200, seed=1), "aaaaaaaaaa aaaaaaaaab baaaaaaaaa \0é é \0\0é"]
    assert counted(Tokenizer(), batch) == list(map(Tokenizer(), batch))


def test_threads_share_a_tokenizer_and_leave_it_as_it_was():
    tokenizer, batches = TOKENIZERS[2], [list(nasty(300, seed)) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(counted, [tokenizer] * 4, batches))
    assert found == [list(map(tokenizer, batch)) for batch in batches]
    assert pickle.loads(pickle.dumps(tokenizer)) == tokenizer


def test_a_batch_of_texts_gives_the_model_of_a_loop(bag_kind):
    documents = [*texts(300), *nasty(50, seed=2)]
    model = bag_kind(3, tokenizer=Tokenizer())
    model.learn_many(documents[:100])
    model.learn_many([Tokenizer()(documents[100]), *documents[101:110]])
    with pytest.raises(BadRecord, match="row 1: a document is a text"):
        model.learn_many([documents[110], 7])
    model.learn_many(documents[110:])
    documents[100] = Tokenizer()(documents[100])  # counts have no phrases
    expected = fit(bag_kind(3, tokenizer=Tokenizer()), documents)
    assert_same(fit(model, []).snapshot(), expected.snapshot())


def test_a_subclass_keeps_its_own_way_of_counting():
    class Shouting(Tokenizer):
        def __call__(self, text):
            return {word.upper(): n for word, n in super().__call__(text).items()}

    (model := AnchorTopics(3, tokenizer=Shouting())).learn_many(texts(100))
    assert {word.isupper() for word in fit(model, []).snapshot().words} == {True}


def test_a_text_that_is_predicted_and_then_learnt_is_counted_once(bag_kind, monkeypatch):
    rng, count, calls = random.Random(0), Tokenizer.__call__, []
    subjects = ["rocket", "orbit", "launch", "moon"], ["goal", "team", "match", "coach"]
    texts = [" ".join(rng.choices(subjects[i % 2], k=rng.randrange(5, 150))) for i in range(100)]
    asked, unasked = (bag_kind(2, tokenizer=Tokenizer(), seed=0) for _ in range(2))
    unasked.learn_many(texts)
    monkeypatch.setattr(Tokenizer, "__call__", lambda *given: calls.append(1) or count(*given))
    for text in texts:
        asked.transform_one(text)
        asked.learn_one(text)
    assert len(calls) == len(texts)
    for model in (asked, unasked):
        model.refresh()
    assert_same(asked.snapshot(), unasked.snapshot())
