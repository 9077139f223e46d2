"""Find passages that documents repeat, and subtract them from the documents' counts.

A passage is a vector of word counts. The documents that contain it are its members, and what is
left of a member without it is its rest. No decision depends on how the words are numbered.
"""

from typing import TypeAlias

import numpy as np

from streamspec.kernels.compiling import kernel
from streamspec.kernels.sparse import Csr
from streamspec.types import Array

Window: TypeAlias = tuple[Csr, Csr, Array]
"""Counts by document, the same by word, and each word's kind, (n_words,) int8."""
PassageIndex: TypeAlias = tuple[Csr, Csr, Array]
"""Counts by passage, the same by word, and how many of its words a member needs, int32."""

OTHER, FUNCTION_WORD, CONTENT_WORD = 0, 1, 2

MAX_COPIES = 20
"""Of a passage in one document, as when a reply quotes the messages before it."""
MIN_MEMBERS = 6
MIN_CORE_SHARE, MIN_MEMBER_SHARE = 0.8, 0.95
"""See `grow_passage`."""
MIN_EVIDENCE = 19.99
"""The members times the content words beyond the first. It is no whole number, or the rounding of
a sum, which depends on the words' order, would break ties."""
MIN_REST_WORDS = 4
"""If most members have fewer words left, they are versions of one text, which is their subject."""
MAX_RECURRENCE = 0.1
"""The most that the members of any passage may have in common. See `measure_recurrence`."""
MAX_CONTRASTED_SHARE = 0.7
"""If a passage's words are in more of the window, as in a flood, little is left to compare with.
Its members must then be diverse in themselves: at most `MAX_RECURRENCE` is put down to chance."""


@kernel
def subtract_passages(documents: Csr, targets: Array, index: PassageIndex, found: Array) -> None:
    """Subtract from each document, in place, the passages that it contains, in their order.

    `targets`, (n_tokens,) int32, has each token's column in `index`, or -1. Each row of `found`,
    which is full of -1, gets the numbers of the first passages of a document. A document of which
    nothing would be left stays whole.
    """
    starts, tokens, values = documents
    (passage_starts, words, counts), (word_starts, passages, _), min_words = index
    left = np.zeros(len(word_starts) - 1, np.float32)
    hits = np.zeros(len(min_words), np.int32)
    for row in range(len(starts) - 1):
        hits[:] = 0
        for j in range(starts[row], starts[row + 1]):
            word = targets[tokens[j]]
            if word >= 0:
                left[word] = values[j]
                for i in range(word_starts[word], word_starts[word + 1]):
                    hits[passages[i]] += 1
        n_found = 0
        for passage in range(len(hits)):
            if hits[passage] < min_words[passage]:
                continue
            entries = range(passage_starts[passage], passage_starts[passage + 1])
            for n_copies in range(MAX_COPIES):
                n_present = 0
                for i in entries:
                    n_present += left[words[i]] > 0
                if n_present < min_words[passage]:
                    break
                for i in entries:
                    left[words[i]] = max(left[words[i]] - counts[i], 0)
                if not n_copies and n_found < found.shape[1]:
                    found[row, n_found] = passage
                    n_found += 1
        has_rest = False
        for j in range(starts[row], starts[row + 1]):
            has_rest |= targets[tokens[j]] < 0 or left[targets[tokens[j]]] > 0
        for j in range(starts[row], starts[row + 1]):
            word = targets[tokens[j]]
            if word >= 0:
                values[j], left[word] = left[word] if has_rest else values[j], 0


@kernel
def find_seeds(window: Window, is_seed: Array, tally: Array, companions: Array) -> None:
    """Mark the words that may be in a passage, by estimating its evidence from a few documents.

    `tally`, (n_words,) uint8, and `companions`, (n_words + 1,) int32, are scratch space.
    """
    (starts, words, _), (word_starts, documents, _), kinds = window
    for seed in range(len(kinds)):
        n_users = word_starts[seed + 1] - word_starts[seed]
        if kinds[seed] != CONTENT_WORD or n_users < MIN_MEMBERS:
            continue
        for i in range(len(tally)):
            tally[i] = 0
        n = 0
        for i in range(MIN_MEMBERS):
            row = documents[word_starts[seed] + i * n_users // MIN_MEMBERS]
            for j in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                word = np.uint32(words[j])
                tally[word] += 1
                companions[np.uint64(n)] = word  # without a branch, which would be unpredictable
                n += tally[word] == MIN_MEMBERS // 2
        strength = 0.0
        for i in range(n):
            other = companions[i]
            n_both = tally[other] * n_users / MIN_MEMBERS
            share = min(n_both / (word_starts[other + 1] - word_starts[other]), 1.0)
            if kinds[other] == CONTENT_WORD and other != seed and share > 0.5:
                strength += share * share * tally[other] / MIN_MEMBERS
        is_seed[seed] = strength * n_users > MIN_EVIDENCE


@kernel
def grow_passage(window: Window, seed: int) -> tuple[Array, Array]:
    """Return the members and the counts, (n_words,), of the passage that a word may be part of.

    The seed may also be content, or in another passage. So the core is the content words that go
    with it nearly as often as any does, and the members are its documents with most of the core.
    The passage is what nearly all of them have in common.
    """
    (starts, words, values), (word_starts, documents, _), kinds = window
    users = documents[word_starts[seed] : word_starts[seed + 1]]
    tally, most, n_core = _tally(window, users), 1, 0
    for word in range(len(kinds)):
        is_common = word_starts[word + 1] - word_starts[word] > 2 * len(users)
        tally[word] *= kinds[word] == CONTENT_WORD
        most = max(most, 0 if is_common or word == seed else tally[word])
    for word in range(len(kinds)):
        tally[word] = tally[word] >= MIN_CORE_SHARE * most
        n_core += tally[word]
    members, n_members = np.zeros(len(users), np.int32), 0
    for row in users:
        n_present = 0
        for j in range(starts[row], starts[row + 1]):
            n_present += tally[words[j]]
        members[n_members] = row
        n_members += n_present >= MIN_CORE_SHARE * n_core
    members = members[:n_members]
    tally, passage = _tally(window, members), np.zeros(len(kinds), np.float32)
    for row in members:
        for j in range(starts[row], starts[row + 1]):
            word, count = words[j], np.ceil(values[j])
            if tally[word] >= MIN_MEMBER_SHARE * n_members and not 0 < passage[word] < count:
                passage[word] = count
    return members, passage


@kernel
def measure_recurrence(
    window: Window, members: Array, passage: Array
) -> tuple[float, float, float, int]:
    """Measure how much likelier a word of a member's rest is in another member than anywhere.

    Return that excess probability, its standard error, and the mean size of a rest, all without
    function words; and the number of rests with `MIN_REST_WORDS` that other documents use too.
    """
    (starts, words, values), (word_starts, _, _), kinds = window
    in_members, in_rests = _tally(window, members), np.zeros(len(kinds), np.int32)
    for row in members:
        for j in range(starts[row], starts[row + 1]):
            in_rests[words[j]] += values[j] > passage[words[j]]
    n, n_documents = len(members), len(starts) - 1
    excess, sizes = np.zeros(n, np.float32), np.zeros(n, np.float32)
    total, total_excess, by_chance, n_long = 1e-9, 0.0, 0.0, 0
    for i, row in enumerate(members):
        n_shared = inside = anywhere = 0
        for j in range(starts[row], starts[row + 1]):
            word = words[j]
            if values[j] > passage[word]:
                n_outside = word_starts[word + 1] - word_starts[word] - in_members[word]
                n_shared += n_outside + in_rests[word] > 1
                if kinds[word] != FUNCTION_WORD:
                    inside += in_rests[word] - 1
                    anywhere += in_rests[word] - 1 + n_outside
                    sizes[i] += 1
        excess[i] = inside / (n - 1) - anywhere / (n_documents - 1)
        by_chance += anywhere / (n_documents - 1)
        total, total_excess = total + sizes[i], total_excess + excess[i]
        n_long += n_shared >= MIN_REST_WORDS
    recurrence, variance = total_excess / total, 1 / (n * n)
    for i in range(n):
        deviation = excess[i] - recurrence * sizes[i]
        variance += deviation * deviation
    n_words = n_users = 0
    for word in range(len(kinds)):
        if passage[word] and kinds[word] == CONTENT_WORD:
            n_words, n_users = n_words + 1, n_users + word_starts[word + 1] - word_starts[word]
    if n_users > MAX_CONTRASTED_SHARE * n_words * n_documents:
        recurrence += max(by_chance / total - MAX_RECURRENCE, 0)
    # Each pair of members counts for both, which doubles the error of a plain mean.
    return recurrence, 2 * np.sqrt(variance) / total, total / n, n_long


@kernel
def measure_strength(window: Window, members: Array, passage: Array) -> float:
    """Count a passage's content words, each by the squared share of its documents that it explains.

    A word that members use a varying number of times, as they do a topic's, counts for little.
    """
    (starts, words, values), (word_starts, _, _), kinds = window
    n_explained, strength = np.zeros(len(kinds), np.int32), 0.0
    for row in members:
        for j in range(starts[row], starts[row + 1]):
            word = words[j]
            if kinds[word] == CONTENT_WORD and values[j] <= passage[word]:
                # The odd numbers up to 2n - 1 add up to n².
                n_users = word_starts[word + 1] - word_starts[word]
                strength += (2 * n_explained[word] + 1) / (n_users * n_users)
                n_explained[word] += 1
    return strength


@kernel
def _tally(window: Window, rows: Array) -> Array:
    """Count, for each word, how many of these documents have it."""
    (starts, words, _), _, kinds = window
    tally = np.zeros(len(kinds), np.int32)
    for row in rows:
        for j in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            tally[np.uint32(words[j])] += 1
    return tally
