"""Endless made-up streams of each family, as JSON lines, for the soak and for the workers.

New words, users and ids keep coming, so a model that did not bound them would grow. Each record
also has one of a few tags, which the sketches count exactly. A lost record and a doubled one
therefore show even if they leave the total right.
"""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

N_TAGS, N_GROUPS, N_OWN_WORDS, TEXT_LENGTH, RECORDS_PER_USER = 37, 4, 200, 12, 25


def spell(number: int) -> str:
    """Make a word of letters alone, which no tokenizer takes for a number or an id."""
    return "".join(
        ("ka", "lo", "mi", "nu", "pe", "ra", "so", "tu", "vi", "ze")[int(d)] for d in str(number)
    )


TAGS = np.array([f"tag{spell(n)}" for n in range(N_TAGS)], object)
WORDS = np.array([f"w{spell(n)}" for n in range(N_GROUPS * N_OWN_WORDS)], object)
TASTES = np.random.default_rng(0).normal(size=(N_GROUPS, N_TAGS))


def draw_users(rng, start, n):
    """Draw from a window of users that moves on with the stream."""
    return np.arange(start, start + n) // RECORDS_PER_USER + rng.integers(500, size=n)


def draw_texts(rng, start, n):
    tags = TAGS[rng.integers(N_TAGS, size=n)]
    first_words = N_OWN_WORDS * rng.integers(N_GROUPS, size=(n, 1))
    words = WORDS[first_words + rng.integers(N_OWN_WORDS, size=(n, TEXT_LENGTH))]
    rows = zip(tags, words.tolist(), draw_users(rng, start, n).tolist(), strict=True)
    return [f'{{"text": "{" ".join(w)} {tag} n{spell(new)}"}}' for tag, w, new in rows], tags


def draw_votes(rng, start, n):
    users, left = draw_users(rng, start, n), rng.integers(N_TAGS, size=n)
    right = (left + rng.integers(1, N_TAGS, n)) % N_TAGS
    margins = TASTES[users % N_GROUPS, left] - TASTES[users % N_GROUPS, right]
    has_won = margins + rng.logistic(scale=0.3, size=n) > 0
    winners, losers = TAGS[np.where(has_won, [left, right], [right, left])]
    rows = zip(users.tolist(), winners, losers, strict=True)
    lines = [f'{{"user": "u{u}", "winner": "{a}", "loser": "{b}"}}' for u, a, b in rows]
    return lines, [*winners, *losers]


def draw_ratings(rng, start, n):
    users, items = draw_users(rng, start, n), rng.integers(N_TAGS, size=n)
    stars = np.clip(3 + TASTES[users % N_GROUPS, items] + rng.normal(0, 0.4, n), 1, 5).round()
    rows = zip(users.tolist(), TAGS[items], stars.tolist(), strict=True)
    return [f'{{"user": "u{u}", "item": "{i}", "rating": {y}}}' for u, i, y in rows], TAGS[items]


def draw_rows(rng, start, n):
    x, tags = rng.normal(size=(n, 3)), TAGS[rng.integers(8, size=n)]
    y = (x * TASTES[rng.integers(N_GROUPS, size=n), :3]).sum(axis=1) + rng.normal(0, 0.1, n)
    rows = zip(np.c_[x, y].round(4).tolist(), tags, strict=True)
    lines = [
        f'{{"a": {a}, "b": {b}, "c": {c}, "tag": "{t}", "y": {y}}}' for (a, b, c, y), t in rows
    ]
    return lines, tags


def count_words(state):
    return zip(state.corpus.vocabulary.tokens, state.corpus.vocabulary.support, strict=True)


def count_items(state):
    return zip(state.sketch.items.tokens, state.sketch.totals.counts, strict=False)


def count_values(state):
    vocabulary = state.full_sketch.vocabulary
    counts = zip(vocabulary.tokens, vocabulary.support, strict=True)
    return ((token[-1], n) for token, n in counts if isinstance(token, tuple))


class Family(NamedTuple):
    draw: Callable
    count_tokens: Callable
    options: tuple[str, ...] = ()


FAMILIES = {
    "topics": Family(draw_texts, count_words),
    "rankings": Family(draw_votes, count_items),
    "ratings": Family(draw_ratings, count_items),
    "experts": Family(draw_rows, count_values, ("--target", "y")),
}


class Stream:
    """Draws a family's records, and remembers what a model of them all must have counted."""

    def __init__(self, family: str, seed: int = 0) -> None:
        self._family, self._rng = FAMILIES[family], np.random.default_rng(seed)
        self.command = ["learn", family, "-k", str(N_GROUPS), *self._family.options]
        self.n_drawn, self.tags = 0, Counter()

    def draw(self, n: int) -> list[str]:
        lines, tags = self._family.draw(self._rng, self.n_drawn, n)
        self.n_drawn += n
        self.tags.update(tags)
        return lines

    def count_errors(self, model) -> int:
        """Count by how much a model is off: in its total, and in each tag."""
        model._learner.flush()
        counted = dict(self._family.count_tokens(model._learner.engine.state))
        errors = [abs(counted.get(tag, 0) - n) for tag, n in self.tags.items()]
        return round(abs(model.n_seen - self.n_drawn) + sum(errors))
