"""Choose the words that describe each topic.

Words are ranked by relevance, P(word | topic) / P(word)^(1 - λ), after Sievert and Shirley,
"LDAvis: A Method for Visualizing and Interpreting Topics".
"""

from collections.abc import Container, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from streamspec.core.tokens import format_token
from streamspec.text.shapes import is_word
from streamspec.types import Floats, Integers, Mask, Token

Phrase: TypeAlias = tuple[str, str]

RELEVANCE = 0.6
"""The default λ. With 1 words are ranked by probability, and with 0 by lift."""
LABEL_WORDS, LABEL_CANDIDATES = 6, 24


def description_thresholds(topic_word: Floats, overall: Floats) -> Floats:
    """Return the probability that each word must have in a topic to be a description of it.

    A topic has to use the word about as much as the stream does, and clearly more if every other
    topic does so too, as with a greeting or a signature.
    """
    is_everywhere = topic_word.min(axis=0, initial=np.inf) > 0.75 * overall
    is_everywhere &= len(topic_word) > 1
    thresholds: Floats = np.where(is_everywhere, 1.25 * overall, 0.9 * overall)
    return thresholds


def find_top_words(
    words: Sequence[Token],
    topic_word: Floats,
    overall: Floats,
    background: Mask,
    rare: Mask,
    n: int,
    relevance: float,
) -> list[list[Token]]:
    """List each topic's n most relevant words.

    Codes such as "win32" appear only in a topic that is mostly codes. Rare words come after the
    others, and last come those that the topic uses too little.
    """
    thresholds = description_thresholds(topic_word, overall)
    is_wordlike = np.fromiter(map(is_word, words), bool, len(words))
    top_words = []
    for probabilities in topic_word * ~background:
        is_mostly_words = probabilities[is_wordlike].sum() > probabilities.sum() / 2
        rows = np.flatnonzero((probabilities > 0) & (is_wordlike | ~is_mostly_words))
        scores = probabilities[rows] / overall[rows] ** (1 - relevance)
        keys = np.log(scores, dtype=float) - 1e4 * rare[rows]
        keys -= 2e4 * (probabilities[rows] < thresholds[rows])
        top_words.append([words[row] for row in rows[_largest(keys, n)]])
    return top_words


def label_topics(
    words: Sequence[Token],
    topic_word: Floats,
    overall: Floats,
    hidden: Mask,
    phrases: Sequence[Phrase],
) -> list[str]:
    """Join a few top words for each topic. Refreshes need these, so few words are examined.

    Codes such as "win32" appear only where they are most of the candidates. A word comes with
    its phrase if the other word is a candidate too. If there are phrases, terms have commas.
    """
    scales = 1 / (overall + np.float32(1e-30)) ** (1 - RELEVANCE)
    thresholds = description_thresholds(topic_word, overall) + np.float32(1e-30)
    thresholds = np.where(hidden, np.inf, thresholds)
    labels, by_word = [], index_phrases(phrases)
    for probabilities in topic_word:
        rows = np.flatnonzero(probabilities >= thresholds)
        best = _largest(probabilities[rows] * scales[rows], LABEL_CANDIDATES)
        candidates = [words[row] for row in rows[best].tolist()]
        wordlike = list(filter(is_word, candidates))
        shown = wordlike if 2 * len(wordlike) > len(candidates) else candidates
        labels.append(join_terms(shown, by_word, LABEL_WORDS))
    return labels


def index_phrases(phrases: Sequence[Phrase]) -> dict[Token, list[Phrase]]:
    """List each word's phrases, in their order."""
    by_word: dict[Token, list[Phrase]] = {}
    for phrase in phrases:
        for word in phrase:
            by_word.setdefault(word, []).append(phrase)
    return by_word


def join_terms(words: Sequence[Token], phrases: Mapping[Token, list[Phrase]], n: int) -> str:
    """Write about n of the words, each with the first of its phrases that the others allow.

    >>> join_terms(["card", "fee", "pin", "credit"], index_phrases([("credit", "card")]), 3)
    'credit card, fee'
    """
    unused, terms = dict.fromkeys(words), []
    while unused and len(words) - len(unused) < n:
        word = next(iter(unused))
        options = (each for each in phrases.get(word, ()) if unused.keys() >= set(each))
        term: tuple[Token, ...] = next(options, (word,))
        for part in term:
            del unused[part]
        terms.append(" ".join(map(format_token, term)))
    return (", " if phrases else " ").join(terms)


def split_label(label: str) -> list[str]:
    """List the words of a label."""
    return label.replace(", ", " ").split(" ")


def remove_words(label: str, words: Container[str]) -> str:
    """Take some words out of a label.

    >>> remove_words("card lost pin", {"lost"}), remove_words("lost card, pin, help", {"help"})
    ('card pin', 'lost card, pin')
    """
    terms = (" ".join(w for w in term.split(" ") if w not in words) for term in label.split(", "))
    return ", ".join(filter(None, terms))


def _largest(values: Floats, n: int) -> Integers:
    """Return the positions of the n largest values, descending, with ties in their own order."""
    best = np.flatnonzero(values >= np.sort(values)[-n:].min(initial=np.inf))
    return best[np.argsort(-values[best], kind="stable")[:n]]
