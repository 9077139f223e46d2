"""Recognise repeated passages in a window of the latest documents, as the stream goes."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import compress, count
from typing import Self

import numpy as np
from scipy.sparse import csr_array, hstack, vstack

from streamspec.core.tokens import MIN_SHARED_SUPPORT, format_token
from streamspec.kernels import passages as kernels
from streamspec.sketches import fingerprints
from streamspec.sketches.counts import csr_arrays
from streamspec.sketches.reindexing import Reindexing
from streamspec.storage.codec import stored
from streamspec.text.function_words import listed
from streamspec.text.shapes import is_term, is_word
from streamspec.topics.passages import Passage, PassageFilter
from streamspec.topics.records import DocumentTable
from streamspec.types import Floats, Integers, Mask, Sparse, Token

MIN_WINDOW_ENTRIES, ENTRIES_PER_PASSAGE, MAX_WINDOW_ENTRIES = 20_000, 5000, 250_000
"""The window grows with each passage, since a stream that has many will have rare ones."""
MAX_DOCUMENT_WORDS = 500
"""A document with more distinct words stays out of the window, since no passage outweighs it."""
MIN_WEIGHT = 0.1
"""A document leaves the window once it has decayed to this."""
SEARCH_SHARE = 1 / 3
"""A search is due when this share of the window's weight has come since the last, or sooner
if that found anything."""
MAX_ROUNDS = 4
MAX_PHRASE_WORDS = 3
"""A passage of no more content words may name a subject, so each search tests it again."""
MAX_PASSAGE_ENTRIES = 20_000
WORDS_PER_OMISSION = 4
"""A member may lack one of a passage's words for so many of its content words."""


@stored("document_window")
@dataclass(frozen=True)
class DocumentWindow:
    """The latest documents with all their tokens, oldest first."""

    tokens: tuple[Token, ...] = ()
    rows: Sparse = field(default_factory=lambda: csr_array((0, 0), dtype=np.float32))
    weights: Floats = field(default_factory=lambda: np.zeros(0))

    def append(self, table: DocumentTable, weights: Floats, capacity: int) -> "DocumentWindow":
        """Add documents, and drop the oldest beyond a capacity in entries."""
        sizes = np.concatenate([np.diff(self.rows.indptr), np.diff(table.counts.indptr)])
        weights = np.concatenate([self.weights, weights])
        is_kept = (np.cumsum(sizes[::-1])[::-1] <= capacity) & (weights > MIN_WEIGHT)
        old_tokens, old = _select(list(self.tokens), self.rows, is_kept[: len(self.weights)])
        new_tokens, new = _select(table.tokens, table.counts, is_kept[len(self.weights) :])
        if not old_tokens:
            return DocumentWindow(tuple(new_tokens), new, weights[is_kept])
        columns = defaultdict(count(len(old_tokens)).__next__, zip(old_tokens, count()))
        targets = np.fromiter(map(columns.__getitem__, new_tokens), np.intp, len(new_tokens))
        old = Reindexing(np.arange(old.shape[1]), len(columns)).columns(old)
        rows = vstack([old, Reindexing(targets, len(columns)).columns(new)], format="csr")
        return DocumentWindow(tuple(columns), rows, weights[is_kept])


@stored("passage_sketch")
@dataclass(frozen=True)
class PassageSketch:
    """The passages that a stream repeats, and the documents in which to look for more."""

    known: tuple[Passage, ...] = ()  # each was found in documents stripped of those before it
    window: DocumentWindow = field(default_factory=DocumentWindow)
    unsearched: float = 0.0  # the weight that has entered the window since the last search

    def update(
        self, table: DocumentTable, weights: Floats, rng: np.random.Generator
    ) -> tuple[Self, DocumentTable]:
        """Add a batch. Also return it without its passages."""
        capacity = _window_capacity(len(self.known))
        rows = _subsample(table.counts, weights, capacity, rng)
        window = self.window.append(
            table._replace(counts=table.counts[rows]), weights[rows], capacity
        )
        known, unsearched = self.known, self.unsearched + float(weights[rows].sum())
        total = float(window.weights.sum())
        if unsearched > SEARCH_SHARE * total:
            latest = DocumentTable(list(window.tokens), window.rows)
            known, new = search(latest, known)
            if new:  # the batch's own documents are counted below
                earlier = window.weights.copy()
                earlier[len(earlier) - len(rows) :] = 0
                new = _count(known + new, latest, earlier)[0][len(known) :]
            known, unsearched = _make_room(known, new), SEARCH_SHARE * total if new else 0.0
        if known:
            known, table = _count(known, table, weights)
        return replace(self, known=known, window=window, unsearched=unsearched), table

    def decay(self, factor: float) -> "PassageSketch":
        """Multiply every weight by a factor."""
        known = tuple(replace(each, documents=each.documents * factor) for each in self.known)
        window = replace(self.window, weights=self.window.weights * factor)
        return PassageSketch(known, window, self.unsearched * factor)

    def merge(self, other: "PassageSketch") -> "PassageSketch":
        """Add another shard's passages and documents."""
        mine, added = {each.words: each for each in self.known}, []
        for each in other.known:
            if same := mine.get(each.words):
                mine[each.words] = replace(same, documents=same.documents + each.documents)
            else:
                added.append(each)
        old, new = tuple(mine.values()), tuple(added)
        known = _make_room(_drop_superseded(old, new) + _drop_superseded(new, old), ())
        theirs, capacity = other.window, _window_capacity(len(known))
        table = DocumentTable(list(theirs.tokens), theirs.rows)
        window = self.window.append(table, theirs.weights, capacity)
        unsearched = self.unsearched + float(theirs.weights.sum())
        return PassageSketch(known, window, unsearched)


def search(
    table: DocumentTable, known: tuple[Passage, ...]
) -> tuple[tuple[Passage, ...], tuple[Passage, ...]]:
    """Return the known passages that these documents do not speak against, and new ones.

    Each round takes passages that share no document, the largest first, and subtracts them. Only
    whole passages are subtracted here. So if one has gained a word by chance, it is found again
    without that word.
    """
    tokens, rests = table.tokens, table.counts
    kinds = _classify(tokens, rests)
    if known:
        rests, found = _find_whole(known, table)
        known = tuple(compress(known, ~_find_subjects(tokens, rests, kinds, known, found)))
    new: tuple[Passage, ...] = ()
    for _ in range(MAX_ROUNDS):
        taken = _take_disjoint(tokens, rests, kinds)
        if not taken:
            break
        known, new = _drop_superseded(known, taken), _drop_superseded(new, taken) + taken
        rests = _find_whole(known + new, table)[0]
    return known, new


def _find_whole(passages: tuple[Passage, ...], table: DocumentTable) -> tuple[Sparse, Integers]:
    return PassageFilter(replace(each, min_words=len(each.words)) for each in passages).find(table)


def _drop_superseded(old: tuple[Passage, ...], new: tuple[Passage, ...]) -> tuple[Passage, ...]:
    """Drop each old passage of which a new one is the greater part."""
    parts = [set(each.words) for each in new]

    def is_superseded(words: set[Token]) -> bool:
        return any(3 * len(part) >= 2 * len(words) and part <= words for part in parts)

    return tuple(each for each in old if not is_superseded(set(each.words)))


def _count(
    passages: tuple[Passage, ...], table: DocumentTable, weights: Floats
) -> tuple[tuple[Passage, ...], DocumentTable]:
    """Add weighted documents to the passages' counts, and strip them."""
    rests, found = PassageFilter(passages).find(table)
    uses = np.bincount(found.ravel() + 1, weights.repeat(found.shape[1]), len(passages) + 1)[1:]
    pairs = zip(passages, uses.tolist(), strict=True)
    counted = tuple(replace(each, documents=each.documents + n) for each, n in pairs)
    return counted, table._replace(counts=rests)


def _take_disjoint(tokens: list[Token], rows: Sparse, kinds: Integers) -> tuple[Passage, ...]:
    """Find passages of which no two are in one document."""
    window, scores = _index(rows, kinds), np.zeros(len(tokens), np.int64)
    kernels.score_seeds(window, scores)
    passages, is_taken = [], np.zeros(rows.shape[0], bool)
    for seed in sorted(
        np.flatnonzero(scores).tolist(), key=lambda i: (-scores[i], repr(tokens[i]))
    ):
        members, counts = kernels.grow_passage(window, seed)
        if is_taken[members].any() or not _is_shareable(tokens, rows[members], counts):
            continue
        is_taken[members] = True
        columns = sorted(
            np.flatnonzero(counts), key=lambda i: (format_token(tokens[i]), repr(tokens[i]))
        )
        n_optional = np.count_nonzero(kinds[columns] == kernels.CONTENT_WORD) // WORDS_PER_OMISSION
        words, whole_counts = tuple(tokens[i] for i in columns), tuple(map(int, counts[columns]))
        passages.append(Passage(words, whole_counts, len(words) - int(n_optional), 0.0))
    return tuple(passages)


def _find_subjects(
    tokens: list[Token], rests: Sparse, kinds: Integers, known: tuple[Passage, ...], found: Integers
) -> Mask:
    """Mark the short passages whose members have proved related, as other subjects came along."""
    rows, places = np.nonzero(found >= 0)
    numbers, nothing = found[rows, places], np.zeros(len(tokens), np.float32)
    content = set(compress(tokens, (kinds == kernels.CONTENT_WORD).tolist()))
    window, is_subject = _index(rests, kinds), np.zeros(len(known), bool)
    for number in np.flatnonzero(np.bincount(numbers) >= kernels.MIN_MEMBERS):
        n_words = float(len(content.intersection(known[number].words)))
        if n_words <= MAX_PHRASE_WORDS:
            members = rows[numbers == number].astype(np.int32)
            recurrence, error, size, _ = kernels.measure_recurrence(window, members, nothing)
            is_subject[number] = recurrence - 2 * error > kernels.limit_recurrence(n_words, size)
    return is_subject


def _is_shareable(tokens: list[Token], members: Sparse, passage: Floats) -> bool:
    """Say whether enough documents that are distinct without a passage have every word of it."""
    is_inside = passage > 0
    n_present = np.diff(Reindexing.drop_in_place(is_inside).columns(members).indptr)
    rests = Reindexing.drop_in_place(~is_inside).columns(members)
    tokens, rests = _select(tokens, rests, n_present == is_inside.sum())
    # One more token, which every rest has, collects their fingerprints.
    marked = hstack([rests, csr_array(np.ones((rests.shape[0], 1), np.float32))], format="csr")
    return bool(fingerprints.collect(marked, [*tokens, ""], MIN_SHARED_SUPPORT)[-1, -1])


def _classify(tokens: list[Token], rows: Sparse) -> Integers:
    """Return the kind of each token that is in enough documents, by their main language."""
    frequency = np.bincount(rows.indices, minlength=len(tokens))
    columns = np.flatnonzero(frequency >= kernels.MIN_MEMBERS)
    frequent = [tokens[i] for i in columns.tolist()]
    lists = listed(frequent)
    kinds = np.full(len(tokens), kernels.OTHER, np.int8)
    kinds[columns[np.fromiter(map(_is_plain_word, frequent), bool)]] = kernels.CONTENT_WORD
    kinds[columns[lists[:, np.argmax(frequency[columns] @ lists)]]] = kernels.FUNCTION_WORD
    return kinds


def _is_plain_word(token: Token) -> bool:
    """Leave out terms such as "e17", since events and features that go together are no passage."""
    if isinstance(token, str):
        return token.isalpha() or (is_word(token) and not is_term(token))
    return is_word(token)


def _index(rows: Sparse, kinds: Integers) -> kernels.Window:
    return csr_arrays(rows), csr_arrays(rows.T.tocsr()), kinds


def _window_capacity(n_passages: int) -> int:
    return min(MIN_WINDOW_ENTRIES + ENTRIES_PER_PASSAGE * n_passages, MAX_WINDOW_ENTRIES)


def _subsample(
    counts: Sparse, weights: Floats, capacity: int, rng: np.random.Generator
) -> Integers:
    """Choose random rows of a batch that fit the window, in their order."""
    sizes = np.diff(counts.indptr)
    is_eligible = (sizes > 1) & (sizes <= MAX_DOCUMENT_WORDS) & (weights > MIN_WEIGHT)
    rows = rng.permutation(np.flatnonzero(is_eligible))
    return np.sort(rows[np.cumsum(sizes[rows]) <= capacity])


def _select(tokens: list[Token], rows: Sparse, kept: Mask) -> tuple[list[Token], Sparse]:
    """Select rows, with only the tokens that they use."""
    rows = rows if kept.all() else rows[kept]
    is_used = np.bincount(rows.indices, minlength=len(tokens)) > 0
    return list(compress(tokens, is_used.tolist())), Reindexing.drop_and_compact(is_used).columns(
        rows
    )


def _make_room(old: tuple[Passage, ...], new: tuple[Passage, ...]) -> tuple[Passage, ...]:
    """Append new passages, and forget the least used of the old beyond the capacity."""
    passages = old + new
    order = np.argsort([-each.documents for each in old] + [-np.inf] * len(new), kind="stable")
    sizes = np.array([len(each.words) for each in passages], np.intp)
    return tuple(
        passages[i] for i in np.sort(order[np.cumsum(sizes[order]) <= MAX_PASSAGE_ENTRIES])
    )
