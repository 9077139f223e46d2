"""Recognise repeated passages in a window of the latest documents, as the stream goes.

A passage is a set of words that occur together, the same number of times, in documents that are
otherwise about all sorts of things. Function words help to match it, but are no
evidence for it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Self

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT, format_token
from streamspec.kernels import passages as kernels
from streamspec.sketches import fingerprints
from streamspec.sketches.counts import csr_arrays
from streamspec.storage.codec import stored
from streamspec.text.function_words import listed
from streamspec.text.shapes import is_term, is_word
from streamspec.topics.passages import WORDS_PER_OMISSION, Passage, PassageFilter
from streamspec.topics.records import DocumentTable
from streamspec.topics.window import DocumentWindow
from streamspec.types import Floats, Integers, Mask, Sparse, Token

MIN_WINDOW_ENTRIES, ENTRIES_PER_PASSAGE, MAX_WINDOW_ENTRIES = 20_000, 5000, 250_000
"""The window grows with each passage, since a stream that has many will have rare ones."""
SEARCH_SHARE = 1 / 3
"""A search is due when this share of the window's weight has come since the last."""
SURGE_FACTOR, SURGE_SHARE = 5.0, 0.12
"""It is due at once if words at this many times their earlier rate make this share of what has
come, since a new footer would otherwise pull the topics in the meantime."""
MAX_ROUNDS = 4
PAIRS_PER_REST_WORD = 2.5
"""See `_limit_recurrence`."""
MAX_PHRASE_WORDS = 3
"""A passage of no more content words may name a subject, so each search tests it again."""
MAX_PASSAGE_ENTRIES = 20_000


@stored("passage_sketch")
@dataclass(frozen=True)
class PassageSketch:
    """The passages that a stream repeats, and the documents in which to look for more."""

    known: tuple[Passage, ...] = ()  # each was found in documents stripped of those before it
    window: DocumentWindow = field(default_factory=DocumentWindow)
    n_unsearched: int = 0  # the last so many of the window's documents

    def update(
        self, table: DocumentTable, weights: Floats, rng: np.random.Generator
    ) -> tuple[Self, DocumentTable]:
        """Add a batch. Also return it without its passages."""
        known, capacity = self.known, _window_capacity(len(self.known))
        batch = DocumentWindow.sample(table, weights, capacity, rng)
        window = self.window.append(batch, capacity)
        n_unsearched = min(self.n_unsearched + len(batch), len(window))
        if _is_search_due(window, n_unsearched):
            latest = window.to_table()
            known, new = search(latest, known)
            if new:  # the batch's own documents are counted below
                earlier = window.weights.copy()
                earlier[len(window) - len(batch) :] = 0
                new = _count(known + new, latest, earlier)[0][len(known) :]
            known = _mark_public(_make_room(known, new), latest)
            n_unsearched = len(window) if new else 0  # where there is one, there may be more
        if known:
            known, table = _count(known, table, weights)
        return replace(self, known=known, window=window, n_unsearched=n_unsearched), table

    def decay(self, factor: float) -> "PassageSketch":
        """Multiply every weight by a factor."""
        known = tuple(replace(each, documents=each.documents * factor) for each in self.known)
        window = replace(self.window, weights=self.window.weights * factor)
        return replace(self, known=known, window=window)

    def merge(self, other: "PassageSketch") -> "PassageSketch":
        """Add another shard's passages and documents."""
        mine, added = {each.words: each for each in self.known}, []
        for each in other.known:
            if same := mine.get(each.words):
                documents, is_public = (
                    same.documents + each.documents,
                    same.is_public | each.is_public,
                )
                mine[each.words] = replace(same, documents=documents, is_public=is_public)
            else:
                added.append(each)
        old, new = tuple(mine.values()), tuple(added)
        known = _make_room(_drop_superseded(old, new) + _drop_superseded(new, old), ())
        window = self.window.append(other.window, _window_capacity(len(known)))
        return PassageSketch(known, window, self.n_unsearched + len(other.window))


def _is_search_due(window: DocumentWindow, n_unsearched: int) -> bool:
    n_searched, rows = len(window) - n_unsearched, window.rows
    if window.weights[n_searched:].sum() > SEARCH_SHARE * window.weights.sum():
        return True
    parts = np.split(rows.indices, [rows.indptr[n_searched]])
    earlier, later = (np.bincount(part, minlength=rows.shape[1]) for part in parts)
    is_surging = later * n_searched > SURGE_FACTOR * earlier * n_unsearched
    return bool(
        later[is_surging & (later >= kernels.MIN_MEMBERS)].sum() > SURGE_SHARE * later.sum()
    )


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


def _take_disjoint(tokens: Sequence[Token], rows: Sparse, kinds: Integers) -> tuple[Passage, ...]:
    """Find passages of which no two are in one document."""
    window, n = _index(rows, kinds), len(tokens)
    is_seed = np.zeros(n, bool)
    kernels.find_seeds(window, is_seed, np.empty(n, np.uint8), np.empty(n + 1, np.int32))
    candidates = []
    for seed in np.flatnonzero(is_seed).tolist():
        members, counts = kernels.grow_passage(window, seed)
        if _is_passage(window, members, counts):
            candidates.append((-len(members) * np.count_nonzero(counts), repr(tokens[seed]), seed))
    passages, is_taken = [], np.zeros(rows.shape[0], bool)
    for _, _, seed in sorted(candidates):
        members, counts = kernels.grow_passage(window, seed)
        if not is_taken[members].any():
            is_taken[members] = True
            passages.append(_to_passage(tokens, counts, kinds))
    return tuple(passages)


def _is_passage(window: kernels.Window, members: Integers, counts: Floats) -> bool:
    """Say whether, without these counts, the members are clearly about all sorts of things."""
    strength = kernels.measure_strength(window, members, counts)
    if len(members) < kernels.MIN_MEMBERS or (strength - 1) * len(members) < kernels.MIN_EVIDENCE:
        return False
    recurrence, error, rest_size, n_long = kernels.measure_recurrence(window, members, counts)
    return 2 * n_long > len(members) and recurrence + error < _limit_recurrence(strength, rest_size)


def _limit_recurrence(n_words: float, rest_size: float) -> float:
    """Return how much the members of a passage of so many content words may have in common.

    The limit grows with the pairs of words that the passage adds to a document. The members of a
    long disclaimer may lean towards some subjects, but those of "black friday" may not.
    """
    n_pairs = n_words * (n_words - 1) / 2
    return kernels.MAX_RECURRENCE * n_pairs / (n_pairs + PAIRS_PER_REST_WORD * rest_size + 1e-9)


def _to_passage(tokens: Sequence[Token], counts: Floats, kinds: Integers) -> Passage:
    columns = np.flatnonzero(counts).tolist()
    columns.sort(key=lambda i: (format_token(tokens[i]), repr(tokens[i])))
    n_content = int(np.count_nonzero(kinds[columns] == kernels.CONTENT_WORD))
    words, whole_counts = tuple(tokens[i] for i in columns), tuple(map(int, counts[columns]))
    return Passage(words, whole_counts, len(words) - n_content // WORDS_PER_OMISSION)


def _find_subjects(
    tokens: Sequence[Token],
    rests: Sparse,
    kinds: Integers,
    known: tuple[Passage, ...],
    found: Integers,
) -> Mask:
    """Mark the short passages whose members have proved related, as other subjects came along."""
    rows, places = np.nonzero(found >= 0)
    numbers, nothing = found[rows, places], np.zeros(len(tokens), np.float32)
    content = set(compress(tokens, (kinds == kernels.CONTENT_WORD).tolist()))
    window, is_subject = _index(rests, kinds), np.zeros(len(known), bool)
    for number in np.flatnonzero(np.bincount(numbers) >= kernels.MIN_MEMBERS):
        n_words = len(content.intersection(known[number].words))
        if n_words <= MAX_PHRASE_WORDS:
            members = rows[numbers == number].astype(np.int32)
            recurrence, error, size, _ = kernels.measure_recurrence(window, members, nothing)
            is_subject[number] = recurrence - 2 * error > _limit_recurrence(n_words, size)
    return is_subject


def _mark_public(passages: tuple[Passage, ...], table: DocumentTable) -> tuple[Passage, ...]:
    """Mark the passages of which every word is in enough distinct documents to be shared."""
    if all(each.is_public for each in passages):
        return passages
    is_common = fingerprints.collect(table.counts, table.tokens, MIN_SHARED_SUPPORT)[:, -1] > 0
    common = set(compress(table.tokens, is_common.tolist()))
    return tuple(replace(p, is_public=p.is_public or common.issuperset(p.words)) for p in passages)


def _classify(tokens: Sequence[Token], rows: Sparse) -> Integers:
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


def _make_room(old: tuple[Passage, ...], new: tuple[Passage, ...]) -> tuple[Passage, ...]:
    """Append new passages, and forget the least used of the old beyond the capacity."""
    passages = old + new
    order = np.argsort([-each.documents for each in old] + [-np.inf] * len(new), kind="stable")
    sizes = np.array([len(each.words) for each in passages], np.intp)
    kept = order[np.cumsum(sizes[order]) <= MAX_PASSAGE_ENTRIES]
    return tuple(passages[i] for i in np.sort(kept))
