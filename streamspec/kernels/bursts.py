"""Index the latest documents, and test whether those like a new one are unusually recent.

While a stream does not change, the documents of any group are spread evenly over the window. So
of a group's c documents, the number among the latest share q of the window is binomial(c, q).
A new document belongs to several groups: one for each of its words, one for its topic, and a few
of its nearest neighbours. Its score is the largest -log p of any group and any q.
"""

from typing import TypeAlias

import numpy as np

from streamspec.kernels.compiling import kernel
from streamspec.types import Array

DOCUMENT = np.dtype(
    [
        ("position", np.int64),  # in the stream, counted from 1
        ("thread", np.int64),  # the position of the first of the documents that it repeats
        ("time", np.float64),
        ("elapsed", np.float64),  # the sum of `evidence` over the documents before it
        ("start", np.int32),  # of its entries: first its topic, and then its words
        ("n_uncounted", np.int32),  # in its thread so far, or -1 once that is a flood
        ("weight", np.float32),  # 1, or 0 for a repeat
        ("evidence", np.float32),  # the same, or 0 if a known incident explains it
        ("baseline", np.float32),  # what it adds to the usual rates of its words
        ("score", np.float32),  # negative if it was not tested
    ]
)
WORD = np.dtype(
    [
        ("start", np.int32),  # of its postings, which are the documents that have it
        ("size", np.int32),
        ("baseline", np.float32),  # summed over those
        ("older", np.float32),  # the same for the documents that have left the window, decayed
        ("key", np.uint32),  # a hash, which orders words whatever their numbers
        ("mark", np.int32),  # one more than the last document that has it
        ("topic", np.int32),  # the word that stands for its main topic, or NO_TOPIC
        ("vote", np.float32),  # for that topic; a topic's own word tallies a document's votes here
        ("role", np.int32),
    ]
)
N_COUNTERS = 7
N_DOCUMENTS, N_POSTINGS, GROUP_SIZE, GROUP_WORD, MATCHES, HAS_ALARM, IS_FULL = range(N_COUNTERS)
"""The counters: two sizes, and what the last document showed."""
CONTENT, BACKGROUND, PASSAGE = range(3)
"""Roles. Only content is tested, and the words of a footer do not even make a text a copy."""
NO_TOPIC = 0
"""The word of the documents that have no topic. Its `older` counts all that have left."""

Index: TypeAlias = tuple[Array, Array, Array, Array, Array, Array]
"""Documents (with one spare), their entries, words, their postings, the counters, and the factor
that discounts each document's similarities for its length."""
Workspace: TypeAlias = tuple[Array, Array, Array, Array]
"""Zeros and spare integers for each document, log(n + 1) for each count, and the best group."""
Rows: TypeAlias = tuple[Array, Array, Array, Array, Array]
"""CSR starts, columns and values, each column's word or -1, and each row's time."""

MAX_DOCUMENT_WORDS = 256
"""A word's place in its document must fit the last byte of a sort key."""
MIN_BASELINE_DOCUMENTS = 200
MIN_GROUP_EVIDENCE, MAX_GROUP_SIZE = 5.0, 128
MIN_SPAN = 32
"""Documents that are closer together, such as the parts of one message, are no more surprising."""
MIN_RISE = 2.0
"""The least ratio to the usual rate that is worth an alert, however significant."""
NEIGHBOURHOODS = (10, 20, 40, 80, 160)
_N_BINS = 256
MAX_POSTINGS_SEARCHED = 1500
"""Neighbours are found by a document's rarest words, until they have so many postings."""
THREAD_DOCUMENTS = 1024
"""A document can repeat only one of so many before it."""
COPY_OVERLAP, COPIES_IN_FLOOD = 0.9, 50
"""A copy shares this much of the information of both texts. Copies count as one document until
there are so many, and from then on each counts."""
QUOTE_OVERLAP, QUOTE_NATS, QUOTES_IN_FLOOD = 0.5, 60.0, 200
"""The same for a reply, which shares this much of the shorter text, and so many nats."""


@kernel
def scan_documents(
    index: Index,
    workspace: Workspace,
    rows: Rows,
    first_position: int,
    signatures: Array,
    threshold: float,
) -> int:
    """Add rows until one scores above the threshold, matches a signature or fills the window.

    `signatures` is (incidents, terms, 2): words with their weights, the last of which is the least
    sum that matches. The result is the number of rows that were added.
    """
    documents, entries, _, _, counters, _ = index
    similarity, found, logs, _ = workspace
    starts, _, _, _, times = rows
    n_rows = len(starts) - 1
    for row in range(n_rows):
        d = counters[N_DOCUMENTS]
        document = documents[d]
        document.position, document.time = first_position + row, times[row]
        _read_words(index, d, rows, row)
        _assign_topic(index, d)
        n_found, top, source = _find_similar(index, workspace, d)
        _weigh_repeat(index, logs, d, source)
        bursts, surges = _match_signatures(index, d, signatures)
        counters[MATCHES] = bursts | surges
        # A topic is broad, so that its surge must not hide a new story among its documents.
        document.evidence = 0 if bursts else document.weight
        document.score = -1
        if document.evidence and d >= MIN_BASELINE_DOCUMENTS:
            document.score = _score(index, workspace, d, n_found, top, surges == 0)
        for other in found[:n_found]:
            similarity[other] = 0
        _post(index, d)
        counters[N_DOCUMENTS] += 1
        counters[HAS_ALARM] = document.score > threshold
        has_room = documents[d + 1].start + MAX_DOCUMENT_WORDS < len(entries)
        counters[IS_FULL] = not has_room or d + 2 == len(documents)
        if counters[MATCHES] or counters[HAS_ALARM] or counters[IS_FULL]:
            return row + 1
    return n_rows


@kernel
def rebuild_index(index: Index, assigns_topics: bool) -> None:
    """Derive the postings and the sums from the documents and their entries."""
    documents, _, words, _, counters, _ = index
    for word in words:
        word.size = word.baseline = word.mark = 0
    counters[N_POSTINGS] = documents[0].elapsed = 0
    for d in range(counters[N_DOCUMENTS]):
        if assigns_topics:
            _assign_topic(index, d)
        _post(index, d)


@kernel
def rise_score(recent: float, total: float, share: float) -> float:
    """Return about -log P(X >= recent) for X ~ binomial(total, share), by Stirling's formula."""
    earlier = total - recent
    if recent <= total * share:
        return 0.0
    score = recent * np.log(recent / (total * share))
    if earlier > 1e-3:
        score += earlier * np.log(earlier / (total * (1 - share)))
        score += 0.5 * np.log(1 + 2 * np.pi * recent * earlier / total)
    return float(score)


@kernel
def _read_words(index: Index, d: int, rows: Rows, row: int) -> None:
    """Write a row's distinct words as the entries of document d, the rarest first."""
    documents, entries, words, _, _, _ = index
    starts, columns, values, word_of_column, _ = rows
    found, n = np.empty(starts[row + 1] - starts[row], np.int32), 0
    for j in range(starts[row], starts[row + 1]):
        w = word_of_column[columns[j]]
        if w >= 0 and values[j] > 0 and words[w].mark != d + 1:
            words[w].mark, found[n] = d + 1, w
            n += 1
    keys = np.empty(n, np.int64)
    if n > MAX_DOCUMENT_WORDS:  # chosen by their hashes, so that every copy keeps the same ones
        for i in range(n):
            keys[i], words[found[i]].mark = words[found[i]].key, 0
        found, n = found[np.argsort(keys)], MAX_DOCUMENT_WORDS
    for i in range(n):
        word = words[found[i]]
        keys[i], word.mark = np.int64(word.size) << 40 | np.int64(word.key) << 8 | i, d + 1
    keys[:n].sort()
    first = documents[d].start + 1
    for i in range(n):
        entries[first + i] = found[keys[i] & 255]
    documents[d + 1].start = first + n


@kernel
def _assign_topic(index: Index, d: int) -> None:
    """Let a document's words vote for its topic, which becomes its first entry."""
    documents, entries, words, _, _, _ = index
    first, end = documents[d].start, documents[d + 1].start
    best = NO_TOPIC
    for j in range(first + 1, end):
        word = words[entries[j]]
        words[word.topic].vote += word.vote
        if words[word.topic].vote > words[best].vote:
            best = word.topic
    for j in range(first + 1, end):
        words[words[entries[j]].topic].vote = 0
    entries[first] = best


@kernel
def _post(index: Index, d: int) -> None:
    """Append a document to its words' postings. A full list moves to twice the space."""
    documents, entries, words, postings, counters, scales = index
    scales[d] = 1 / np.sqrt(documents[d + 1].start - documents[d].start + 1)
    for j in range(documents[d].start, documents[d + 1].start):
        word = words[entries[j]]
        if word.size & (word.size - 1) == 0:
            start = counters[N_POSTINGS]
            for i in range(word.size):
                postings[start + i] = postings[word.start + i]
            word.start = start
            counters[N_POSTINGS] += max(2 * word.size, 1)
        postings[word.start + word.size] = d
        word.size += 1
        word.baseline += documents[d].baseline
    documents[d + 1].elapsed = documents[d].elapsed + documents[d].evidence


@kernel
def _find_similar(index: Index, workspace: Workspace, d: int) -> tuple[int, float, int]:
    """List the documents that share a rare word with d, and sum their idf.

    The result is their number, the highest similarity, and the closest recent document or -1.
    """
    documents, entries, words, postings, _, scales = index
    similarity, found, logs, _ = workspace
    n_found = n_searched = 0
    for j in range(documents[d].start + 1, documents[d + 1].start):
        word = words[entries[j]]
        if word.role == PASSAGE:
            continue
        if n_searched and n_searched + word.size > MAX_POSTINGS_SEARCHED:
            break
        n_searched += word.size
        idf = logs[d + 1] - logs[word.size]
        for other in postings[word.start : word.start + word.size]:
            found[n_found] = other
            n_found += similarity[other] == 0
            similarity[other] += idf
    top, closest, source = 1e-9, 0.0, -1
    for other in found[:n_found]:
        similarity[other] *= scales[other]
        top = max(top, similarity[other])
        if similarity[other] > closest and other >= d - THREAD_DOCUMENTS:
            source, closest = other, similarity[other]
    return n_found, top, source


@kernel
def _weigh_repeat(index: Index, logs: Array, d: int, source: int) -> None:
    """Give a document no weight if it copies or quotes the source."""
    documents, entries, words, _, _, _ = index
    document = documents[d]
    document.thread, document.n_uncounted = document.position, 0
    document.weight = document.baseline = 1
    if source < 0:
        return
    mine = theirs = shared = 0.0
    for j in range(document.start + 1, documents[d + 1].start):
        mine += _information(words[entries[j]], d, logs)
    for j in range(documents[source].start + 1, documents[source + 1].start):
        nats = _information(words[entries[j]], d, logs)
        theirs += nats
        shared += nats * (words[entries[j]].mark == d + 1)
    if shared >= COPY_OVERLAP * max(mine, theirs):
        flood_size = COPIES_IN_FLOOD
    elif shared >= max(QUOTE_OVERLAP * min(mine, theirs), QUOTE_NATS):
        flood_size = QUOTES_IN_FLOOD
    else:
        return
    document.thread, latest = documents[source].thread, d - 1
    while documents[latest].thread != document.thread:
        latest -= 1
    document.n_uncounted = documents[latest].n_uncounted + 1
    if documents[latest].n_uncounted < 0:
        document.n_uncounted = -1
    elif document.n_uncounted < flood_size:
        document.weight = document.baseline = 0
    else:  # the baseline makes up for the others, or a text that always trickles in would burst
        document.baseline, document.n_uncounted = document.n_uncounted, -1


@kernel
def _information(word: Array, d: int, logs: Array) -> float:
    """Return the nats of a word. A thread counts too little to make its own words common."""
    return 0.0 if word.role == PASSAGE else float(logs[d + 1] - logs[min(int(word.baseline), d)])


@kernel
def _match_signatures(index: Index, d: int, signatures: Array) -> tuple[int, int]:
    """Return a bit for each signature that a document matches: those of words, and its topic's."""
    documents, entries, words, _, _, _ = index
    topic, bursts, surges = entries[documents[d].start], 0, 0
    for i, terms in enumerate(signatures):
        total = 0
        for j in range(len(terms) - 1):
            if words[terms[j, 0]].mark == d + 1 or terms[j, 0] == topic:
                total += terms[j, 1]
        if total >= terms[-1, 1] and terms[0, 0] == topic:
            surges |= 1 << i
        elif total >= terms[-1, 1]:
            bursts |= 1 << i
    return bursts, surges


@kernel
def _score(
    index: Index, workspace: Workspace, d: int, n_found: int, top: float, tests_topic: bool
) -> float:
    """Test a document's groups, and leave the recent part of the best one in the workspace.

    Its topic, its words and its neighbourhoods each get a third of the chance of a false alarm.
    """
    documents, entries, words, postings, counters, _ = index
    similarity, found, logs, group = workspace
    first, end = documents[d].start, documents[d + 1].start
    best = 0.0
    for j in range(first if tests_topic and entries[first] != NO_TOPIC else first + 1, end):
        word = words[entries[j]]
        if word.size + 1 < MIN_GROUP_EVIDENCE or word.role != CONTENT:
            continue
        members = postings[word.start : word.start + word.size]
        n_older = 0 if j == first else words[NO_TOPIC].older
        score, n = _test_group(documents, d, members, word.baseline + word.older, n_older)
        score -= 0 if j == first else logs[end - first - 2]
        if score > best:
            best, counters[GROUP_SIZE], counters[GROUP_WORD] = score, n, entries[j]
            group[:n] = members[len(members) - n :]
    nearest, floors = _find_nearest(similarity, found[:n_found], top)
    n_members = len(nearest)
    for floor in floors:  # each neighbourhood is a part of the one before
        n_before, n_members, baseline = n_members, 0, 0.0
        for other in nearest[:n_before]:
            if similarity[other] >= floor:
                nearest[n_members] = other
                n_members += 1
                baseline += documents[other].baseline
        score, n = _test_group(documents, d, nearest[:n_members], baseline, 0.0)
        score -= np.log(len(NEIGHBOURHOODS))
        if score > best:
            best, counters[GROUP_SIZE], counters[GROUP_WORD] = score, n, -1
            group[:n] = nearest[n_members - n : n_members]
    return best


@kernel
def _find_nearest(similarity: Array, found: Array, top: float) -> tuple[Array, Array]:
    """Return the largest neighbourhood, oldest first, and the least similarity within each.

    A histogram is far quicker than a sort, and does not break ties in favour of recent documents.
    """
    counts, floors = np.zeros(_N_BINS, np.int32), np.empty(len(NEIGHBOURHOODS), np.float32)
    scale = np.float32((_N_BINS - 1) / top)
    for other in found:
        counts[np.uint32(similarity[other] * scale)] += 1
    level, n = _N_BINS, 0
    for i, size in enumerate(NEIGHBOURHOODS):
        while level > 0 and n + counts[level - 1] <= size:
            level -= 1
            n += counts[level]
        floors[-1 - i] = level / scale
    nearest, n = np.empty(len(found), found.dtype), 0
    for other in found:
        nearest[n] = other
        n += similarity[other] >= floors[0]
    nearest[:n].sort()
    return nearest[:n], floors


@kernel
def _test_group(
    documents: Array, d: int, members: Array, total: float, n_older: float
) -> tuple[float, int]:
    """Return the best score of a group's latest members, and how many of them give it."""
    now, best, best_size, recent = documents[d].elapsed, 0.0, 0, 0.0
    for size in range(1, min(len(members), MAX_GROUP_SIZE) + 1):
        member = documents[members[len(members) - size]]
        recent += member.evidence
        share = max(now - member.elapsed + 1, MIN_SPAN) / (now + 1 + n_older)
        if recent + documents[d].evidence < MIN_GROUP_EVIDENCE:
            continue
        if recent > MIN_RISE * share * total:
            score = rise_score(recent, total, share)
            if score > best:
                best, best_size = score, size
        elif recent < share * total:  # whatever happened earlier is not going on now
            break
    return best, best_size
