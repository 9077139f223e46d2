"""The latest documents of a stream, as sets of words with an inverted index."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count, repeat
from typing import NamedTuple, Self, cast
from zlib import crc32

import numpy as np
from scipy.sparse import csr_array

from streamspec.core.alerts import WordRoles
from streamspec.core.clock import MAX_STEP
from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.kernels import bursts
from streamspec.sketches import fingerprints
from streamspec.storage.codec import ByFields, stored
from streamspec.types import Array, Floats, Integers, Mask, Sparse, Token, float32

MAX_DOCUMENTS, MAX_ENTRIES = 16_384, 524_288
KEPT_SHARE = 0.75
"""A window that is full keeps this part of its documents."""
OLDER_DECAY, MIN_OLDER_COUNT = 0.92, 1.5
"""The others stay in their words' baselines, which so reach back about four windows."""
MAX_WORD_LENGTH = 100
TIME_WINDOW = 5
"""A document's time is checked against the median of so many, which end with it."""
TOPIC_PREFIX = "\0topic"
"""A document's topic is indexed as one more word, (TOPIC_PREFIX, id)."""


@stored("signature")
@dataclass(frozen=True)
class Signature:
    """A document matches if the weights of those words that it has add up to the cut."""

    tokens: tuple[Token, ...]
    weights: tuple[int, ...]
    cut: int


class Alarm(NamedTuple):
    """A group of documents that are more recent than chance allows."""

    documents: Integers
    topic: int | None  # if they are that topic's


def topic_token(topic: int) -> Token:
    """Return the word under which a topic's documents are indexed."""
    return TOPIC_PREFIX, topic


@stored("window")
@dataclass(frozen=True, eq=False)
class SavedWindow(ByFields):
    """What a `Window` is built from. The records of `kernels.bursts` are stored by column."""

    tokens: tuple[Token, ...] = (topic_token(-1),)
    words: tuple[Array, ...] = ()
    entries: Integers = field(default_factory=lambda: np.zeros(0, np.int32))
    documents: tuple[Array, ...] = ()


class Window:
    """The latest documents, numbered from 0, oldest first. `kernels.bursts` tests each new one.

    No result depends on how the words are numbered, which differs between batches and records.
    """

    def __init__(self, saved: SavedWindow, half_life: float, keys: Array | None = None) -> None:
        self._half_life = half_life
        self.tokens = list(saved.tokens)
        self._number_of = dict(zip(self.tokens, count()))
        self._words = np.zeros(2 * len(self.tokens) + 1024, bursts.WORD)
        known = self._words[: len(self.tokens)]
        for name, column in zip(_WORD_COLUMNS, saved.words, strict=False):
            known[name] = column
        known["key"] = _hash(self.tokens) if keys is None else keys
        self._documents = np.zeros(MAX_DOCUMENTS + 1, bursts.DOCUMENT)
        n_documents = len(saved.documents[0]) if saved.documents else 0
        for name, column in zip(_DOCUMENT_COLUMNS, saved.documents, strict=False):
            self._documents[name][:n_documents] = column
        self._documents["start"][n_documents] = len(saved.entries)
        # Pages that are never written take no memory.
        self._entries = np.empty(MAX_ENTRIES, np.int32)
        self._entries[: len(saved.entries)] = saved.entries
        # Lists that double take less than four times their entries. 16 bits number a document.
        self._postings = np.empty(4 * MAX_ENTRIES, np.uint16)
        self._counters = np.array([n_documents] + [0] * (bursts.N_COUNTERS - 1))
        self._workspace = (
            np.zeros(MAX_DOCUMENTS, np.float32),
            np.zeros(MAX_DOCUMENTS + 1, np.uint16),
            _LOGS,
            np.zeros(bursts.MAX_GROUP_SIZE, np.uint16),
        )
        self._scales = np.zeros(MAX_DOCUMENTS, np.float32)
        self._gather_index()
        self._signatures = np.zeros((0, 1, 2), np.int32)
        if n_documents:
            bursts.rebuild_index(self._index, False)

    def __len__(self) -> int:
        return int(self._counters[bursts.N_DOCUMENTS])

    @property
    def documents(self) -> Array:
        """The documents' records, which `kernels.bursts.DOCUMENT` describes."""
        return self._documents[: len(self)]

    @property
    def outcome(self) -> list[int]:
        """What the latest document showed: `MATCHES`, `HAS_ALARM` and `IS_FULL` of the kernels."""
        outcome: list[int] = self._counters[bursts.MATCHES :].tolist()
        return outcome

    def time_of(self, document: int) -> float:
        """Return a document's time, or if that is far from those before it, their median."""
        times = self._documents["time"][max(document + 1 - TIME_WINDOW, 0) : document + 1]
        own, median = float(times[-1]), float(np.sort(times)[(len(times) - 1) // 2])
        return own if abs(own - median) <= MAX_STEP * self._half_life else median

    def to_saved(self) -> SavedWindow:
        """Return all that the window holds."""
        return self._select(0)[0]

    def compact(self) -> Self:
        """Return the window without unused words, and if it is full, its oldest documents."""
        first = int((1 - KEPT_SHARE) * len(self)) + 1 if self._counters[bursts.IS_FULL] else 0
        saved, keys = self._select(first)
        return type(self)(saved, self._half_life, keys)

    def number(self, tokens: Sequence[Token]) -> list[int]:
        """Return the number of each of some distinct words, or -1 for one that is too long."""
        numbers = list(map(self._number_of.get, tokens, repeat(-1)))
        if -1 in numbers:
            self._add_words([t for t, number in zip(tokens, numbers, strict=True) if number < 0])
            numbers = list(map(self._number_of.get, tokens, repeat(-1)))
        return numbers

    def watch(self, signatures: Sequence[Signature]) -> None:
        """Have `scan` match each document with these signatures, and test only the others."""
        width = max((len(signature.tokens) for signature in signatures), default=0)
        table = np.zeros((len(signatures), width + 1, 2), np.int32)
        for terms, each in zip(table, signatures, strict=True):
            terms[: len(each.tokens)] = np.transpose([self.number(each.tokens), each.weights])
            terms[-1, 1] = each.cut
        self._signatures = table

    def set_topics(self, roles: WordRoles) -> None:
        """Give every document its topic under a new model."""
        # A word of a passage is still content if the stream mostly has it elsewhere.
        passages = [
            token
            for token, share in roles.passages.items()
            if 2 * share * len(self) >= len(self.find_documents(token))
        ]
        topics = [self.number([topic_token(topic)])[0] for topic, _ in roles.votes.values()]
        self._assign("topic", list(roles.votes), topics)
        self._assign("vote", list(roles.votes), [share for _, share in roles.votes.values()])
        kinds = [bursts.BACKGROUND] * len(roles.background) + [bursts.PASSAGE] * len(passages)
        role_of = dict(zip([*roles.background, *passages], kinds, strict=True))
        self._assign("role", list(role_of), list(role_of.values()))
        self._words["vote"][self._words["role"] != bursts.CONTENT] = 0
        bursts.rebuild_index(self._index, True)

    def scan(self, rows: bursts.Rows, first_position: int, threshold: float) -> int:
        """Add rows until one raises an alarm, matches or fills the window. Return how many."""
        return bursts.scan_documents(
            self._index, self._workspace, rows, first_position, self._signatures, threshold
        )

    def last_alarm(self) -> Alarm:
        """Return the latest document's best group."""
        last = len(self) - 1
        *_, best_group = self._workspace
        group = best_group[: self._counters[bursts.GROUP_SIZE]].astype(np.intp)
        group = np.append(group[self._documents["evidence"][group] > 0], last)
        word = self._counters[bursts.GROUP_WORD]
        is_topic = word == self._entries[self._documents[last]["start"]]
        return Alarm(group, cast(tuple[str, int], self.tokens[word])[1] if is_topic else None)

    def explain(self, documents: Integers) -> None:
        """Stop these documents from being evidence of a rise. They stay in the baselines."""
        self._documents["evidence"][documents] = 0
        elapsed = np.cumsum(self.documents["evidence"], dtype=np.float64)
        self._documents["elapsed"][1 : len(self) + 1] = elapsed

    def scale_baseline(self, documents: Integers, factor: float) -> None:
        """Multiply these documents' part in the usual rates of their words."""
        self._documents["baseline"][documents] *= factor
        bursts.rebuild_index(self._index, False)

    def sum_weights(self, tokens: Sequence[Token], weights: Sequence[int]) -> Integers:
        """Add up, for each document, the weights of those of these words that it has."""
        sums = np.zeros(len(self), np.intp)
        for token, weight in zip(tokens, weights, strict=True):
            sums[self.find_documents(token)] += weight
        return sums

    def keep_content(self, signature: Signature) -> Signature:
        """Take from a signature the words that have turned out to say nothing of a subject."""
        words = self.number(signature.tokens)
        weights = np.where(self._words["role"][words] == bursts.CONTENT, signature.weights, 0)
        return replace(signature, weights=tuple(weights.tolist()))

    def match(self, signature: Signature) -> Mask:
        """Mark the documents that match a signature."""
        return self.sum_weights(signature.tokens, signature.weights) >= signature.cut

    def count_words(self, documents: Integers) -> tuple[Integers, Floats, Floats]:
        """Return these documents' words, with their weights among these and overall rates.

        The words are in the order of their hashes, and the background is left out.
        """
        rows, words = self._select_rows(documents)
        inside = self._documents["weight"][documents].astype(np.float64) @ rows
        found = self._words[words]
        size = self.documents["weight"].sum(dtype=float) + self._words["older"][bursts.NO_TOPIC]
        rates = np.maximum(found["baseline"] + found["older"], 1, dtype=float) / size
        is_content = found["role"] == bursts.CONTENT
        return words[is_content], inside[is_content], rates[is_content]

    def is_shareable(self, token: Token) -> bool:
        """Say whether enough distinct documents have a word for it to be safe to publish."""
        documents = self.find_documents(token)
        # One document of each thread, since copies would crowd out the others.
        _, firsts = np.unique(self._documents["thread"][documents], return_index=True)
        for n in (MIN_SHARED_SUPPORT, 5 * MIN_SHARED_SUPPORT):  # the fewest are usually enough
            if len(firsts) >= MIN_SHARED_SUPPORT and self._are_distinct(
                documents[firsts[-n:]], token
            ):
                return True
        return False

    def _are_distinct(self, documents: Integers, token: Token) -> bool:
        """Say whether the documents, which have this word, are enough to make it safe."""
        rows, words = self._select_rows(documents)
        tokens = list(map(self.tokens.__getitem__, words.tolist()))
        table = fingerprints.collect(rows, tokens, MIN_SHARED_SUPPORT)
        return bool(table[tokens.index(token), -1])

    def _assign(self, name: str, tokens: Sequence[Token], values: Sequence[float]) -> None:
        """Set a field of these words, and clear it for all others."""
        words = np.array(self.number(tokens), np.intp)
        self._words[name] = 0
        self._words[name][words[words >= 0]] = np.array(values)[words >= 0]

    def _gather_index(self) -> None:
        arrays = self._documents, self._entries, self._words, self._postings
        self._index = (*arrays, self._counters, self._scales)
        self._keys = self._words["key"]

    def find_documents(self, token: Token) -> Integers:
        """Return the documents that have a word, oldest first."""
        if token not in self._number_of:
            return np.zeros(0, np.intp)
        word = self._words[self._number_of[token]]
        return self._postings[word["start"] : word["start"] + word["size"]].astype(np.intp)

    def _select_rows(self, documents: Integers) -> tuple[Sparse, Integers]:
        """Return some documents as rows of ones, and the word of each column."""
        firsts, ends = (self._documents["start"][documents + i] for i in (0, 1))
        parts = [self._entries[first + 1 : end] for first, end in zip(firsts, ends, strict=True)]
        entries = np.concatenate(parts)
        keys = self._words["key"][entries].astype(np.int64) << 31 | entries
        keys, columns = np.unique(keys, return_inverse=True)
        starts = np.append(0, np.cumsum(ends - firsts - 1))
        ones, shape = np.ones(len(entries), np.float32), (len(documents), len(keys))
        return csr_array((ones, columns, starts), shape), keys & (1 << 31) - 1

    def _add_words(self, tokens: list[Token]) -> None:
        tokens = [token for token in tokens if len(str(token)) <= MAX_WORD_LENGTH]
        start, end = len(self.tokens), len(self.tokens) + len(tokens)
        if end > len(self._words):
            self._words = np.concatenate([self._words, np.zeros(end, bursts.WORD)])
            self._gather_index()
        self._keys[start:end] = _hash(tokens)
        self.tokens += tokens
        self._number_of.update(zip(tokens, count(start)))

    def _count_words_before(self, end: int) -> Floats:
        """Sum the baselines of each word's oldest documents. A topic's do not outlast them."""
        starts, baselines = self._documents["start"][: end + 1], self.documents["baseline"][:end]
        entries = self._entries[: starts[-1]].copy()
        entries[starts[:-1]] = bursts.NO_TOPIC
        counts = np.bincount(entries, np.repeat(baselines, np.diff(starts)), len(self.tokens))
        counts[bursts.NO_TOPIC] = self._documents["elapsed"][end]
        return float32(counts)

    def _select(self, first: int) -> tuple[SavedWindow, Array]:
        """Return the documents from `first` on with the words in use, and those words' hashes."""
        documents, words = self.documents[first:].copy(), self._words[: len(self.tokens)].copy()
        if first:
            words["older"] = OLDER_DECAY * words["older"] + self._count_words_before(first)
        entries = self._entries[slice(*self._documents["start"][[first, len(self)]])]
        documents["start"] -= self._documents["start"][first]
        is_used = (words["vote"] > 0) | (words["role"] != bursts.CONTENT)
        is_used |= words["older"] >= MIN_OLDER_COUNT
        is_used[words["topic"]] = is_used[entries] = is_used[bursts.NO_TOPIC] = True
        numbers = np.cumsum(is_used, dtype=np.int32) - 1
        words["topic"] = numbers[words["topic"]]
        saved = SavedWindow(
            tuple(compress(self.tokens, is_used.tolist())),
            tuple(words[name][is_used] for name in _WORD_COLUMNS),
            numbers[entries],
            tuple(np.ascontiguousarray(documents[name]) for name in _DOCUMENT_COLUMNS),
        )
        return saved, words["key"][is_used]


def _hash(tokens: Iterable[Token]) -> list[int]:
    return list(map(crc32, map(str.encode, map(repr, tokens))))


_WORD_COLUMNS = ("older", "topic", "vote", "role")
_DOCUMENT_COLUMNS = (
    "position",
    "thread",
    "time",
    "start",
    "n_uncounted",
    "weight",
    "evidence",
    "baseline",
    "score",
)
_LOGS = np.log1p(np.arange(MAX_DOCUMENTS + 2), dtype=np.float32)
