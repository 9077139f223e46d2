"""A few words on each topic. Refreshes ask for them, so they are quick to find."""

from collections.abc import Sequence

import numpy as np

from streamspec.core.tokens import format_token
from streamspec.text.shapes import is_word
from streamspec.types import Floats, Mask, Token

RELEVANCE = 0.6
"""λ of Sievert and Shirley, "LDAvis": 1 ranks words by probability, 0 by lift."""
SHOWN, CANDIDATES = 6, 24


def least_to_describe(topic_word: Floats, overall: Floats) -> Floats:
    """The probability that each word must have in a topic to be a description of it.

    A topic has to use the word about as much as the stream does, and clearly more if every other
    topic does so too, as with a greeting or a signature.
    """
    is_everywhere = (topic_word.min(axis=0, initial=np.inf) > 0.75 * overall) & (
        len(topic_word) > 1
    )
    least: Floats = np.where(is_everywhere, 1.25 * overall, 0.9 * overall)
    return least


def labels_of(
    words: Sequence[Token], topic_word: Floats, weights: Floats, hidden: Mask
) -> list[str]:
    """Codes such as "win32" appear only where they are most of the candidates."""
    overall = weights.astype(np.float32) @ topic_word
    scales, found = 1 / (overall + np.float32(1e-30)) ** (1 - RELEVANCE), []
    usual = np.where(hidden, np.inf, least_to_describe(topic_word, overall) + np.float32(1e-30))
    for chances in topic_word:
        rows = np.flatnonzero(chances >= usual)
        merits = chances[rows] * scales[rows]
        best = np.flatnonzero(merits >= np.sort(merits)[-CANDIDATES:].min(initial=np.inf))
        order = best[np.argsort(-merits[best], kind="stable")[:CANDIDATES]]
        tokens = [words[row] for row in rows[order].tolist()]
        plain = list(filter(is_word, tokens))
        found.append(
            " ".join(map(format_token, (plain if 2 * len(plain) > len(tokens) else tokens)[:SHOWN]))
        )
    return found
