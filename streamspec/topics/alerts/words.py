"""Relate words to the current topics, for the monitor and for its alerts."""

from collections.abc import Sequence
from itertools import combinations, compress

import numpy as np

from streamspec.core.alerts import WordRoles
from streamspec.core.tokens import format_token
from streamspec.topics.curation.choices import Curation
from streamspec.topics.parameters import Topics
from streamspec.topics.sketch import WordSketch
from streamspec.types import Floats, Integers, Token

MAX_VOTING_WORDS = 5000


def describe_words(
    corpus: WordSketch, topics: Topics, ids: Sequence[int], curation: Curation
) -> WordRoles:
    """List the words to ignore, and if there are ids, give each top word to its main topic."""
    words, background, votes = corpus.vocabulary.words, corpus.list_background(), {}
    is_stopped = curation.mark_stop_words(words)
    stopped = dict.fromkeys((*compress(words, is_stopped.tolist()), *curation.stop_words))
    background += stopped
    if ids:
        rows = np.unique(topics.top_rows(MAX_VOTING_WORDS))
        rows = rows[~is_stopped[rows]]
        shares = _split_words(topics, rows)
        best = zip(rows, shares.argmax(axis=1), shares.max(axis=1).tolist(), strict=True)
        votes = {words[row]: (ids[column], share) for row, column, share in best if share}
    passages: dict[Token, float] = {}
    for passage in corpus.passages:
        for word in passage.words:
            passages[word] = passages.get(word, 0) + passage.documents / (corpus.documents + 1e-9)
    return WordRoles(votes, background, passages)


def find_nearest(label: str, corpus: WordSketch, topics: Topics, ids: Sequence[int]) -> int | None:
    """Return the id of the topic that has most of a label's words, or None if none has any."""
    if not ids:
        return None
    words, parts = corpus.vocabulary.words, label.split(" ")
    # A token may be a phrase, and one that is not a string is known by its spelling.
    phrases = {" ".join(parts[i:j]) for i, j in combinations(range(len(parts) + 1), 2)}
    spellings = words if set(map(type, words)) == {str} else map(format_token, words)
    rows = np.flatnonzero(np.fromiter(map(phrases.__contains__, spellings), bool))
    votes = _split_words(topics, rows).sum(axis=0)
    return ids[int(votes.argmax())] if votes.any() else None


def _split_words(topics: Topics, rows: Integers) -> Floats:
    """Return P(topic | word), (rows, topics), or zeros for a word that no topic has."""
    joint = topics.word_topic[rows] * topics.weights
    shares: Floats = joint / (joint.sum(axis=1, keepdims=True) + 1e-300)
    return shares
