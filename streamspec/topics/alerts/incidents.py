"""Describe an incident: its words, its documents, the rate to expect, and when it is over."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import ceil, log
from typing import NamedTuple

import numpy as np

from streamspec.kernels.bursts import MAX_GROUP_SIZE, MIN_RISE, MIN_SPAN, rise_score
from streamspec.storage.codec import stored
from streamspec.topics.alerts.window import Signature, Window, topic_token
from streamspec.topics.labels import LABEL_WORDS
from streamspec.types import Integers, Mask, Token

SIGNATURE_WORDS, WEIGHT_UNITS = 32, 64
"""A signature's weights are whole numbers, with so many units to a nat."""
CUT_TOLERANCE = 0.8
"""The words were chosen for the documents at hand, so the best cut would miss later ones. The
lowest cut is taken that keeps this much of the best score."""
N_EXAMPLES = 5
N_RESULTS, LABEL_TOLERANCE = (4, 6, 8), 0.95
"""A label is tried as a search, and its precision is averaged over these numbers of results. A word
joins the label if it keeps this much of the best precision."""
SEARCHED_SPANS = 12
"""The search covers so many times the incident's own length."""
END_NATS = log(1000)
HOUR, DAY, WEEK = 3600, 86_400, 604_800
RHYTHM_PERIODS = 2
"""A rise is a rhythm if it came at this time on so many days before, or in so many weeks."""
COMPARED_WORDS, MIN_SHARED_WORDS = 10, 1 / 3
"""Two incidents are on one subject if they have this share of so many top words in common."""


@stored("incident")
@dataclass
class IncidentState:
    """A subject whose documents are coming faster than usual. Positions count records from 1."""

    words: tuple[Token, ...]  # the most distinctive first
    topic: int | None  # if it is that topic as a whole which has risen
    signature: Signature
    usual_share: float  # of the documents before `since`, that which matched the signature
    since: int
    since_time: float
    observed: int  # matching documents from `since` on
    last: int  # the position of the latest
    last_time: float
    examples: tuple[int, ...]
    rhythm_share: float = 0.0  # the share to expect at this time of day or week
    alerted_at: int | None = None  # None while it is too weak, unclear, or part of a rhythm
    label: tuple[Token, ...] = ()  # those of the words that its alert showed
    first_count: int = 0  # `observed` at the alarm
    fitted_count: int = 0  # `observed` when the signature was last fitted
    evidence_of_end: float = 0.0  # in nats, as of `last`
    peak: int = 0  # the position of the latest document that left no such evidence
    peak_time: float = 0.0
    duration: float = 0.0  # in which a long gap between its documents counts as a short one
    end: int = 0  # the position at which it is over, unless another document matches

    def __post_init__(self) -> None:
        if not self.end:
            self.peak, self.peak_time = self.last, self.last_time
            self._set_end()

    @property
    def share(self) -> float:
        """The incident's share of the stream, from its first document to its latest."""
        return self.observed / (self.last - self.since + 1)

    @property
    def expected(self) -> float:
        """The number of matching documents that would have been usual in that time."""
        return max(self.usual_share, self.rhythm_share) * (self.last - self.since + 1)

    def add(self, position: int, time: float) -> None:
        """Count a matching document.

        The end is Page's CUSUM test of the usual share against one half way to the incident's.
        """
        for_miss, for_match = self._log_ratios()
        evidence = self.evidence_of_end + (position - self.last - 1) * for_miss + for_match
        self.evidence_of_end = max(evidence, 0.0)
        self.observed, self.last, self.last_time = self.observed + 1, position, time
        if evidence <= 0:
            self.peak, self.peak_time = position, time
        self._set_end()

    def is_significant(self, threshold: float) -> bool:
        """Say whether the incident is clearly more than is usual, also at its time of the week."""
        span = float(self.last - self.since + 1)
        score = rise_score(float(self.observed), span, self.expected / span)
        return self.observed > MIN_RISE * self.expected and score > threshold

    def continues(self, old: "IncidentState") -> bool:
        """Say whether this is a fit of the incident that was announced, and has not drifted off."""
        n_kept = len(set(old.label) & set(self.words[:COMPARED_WORDS]))
        has_words = self.topic is not None or 3 * n_kept >= len(old.label)
        return has_words and 2 * self.observed >= old.observed

    def is_like(self, other: "IncidentState") -> bool:
        """Say whether two incidents are on one subject."""
        mine, theirs = (set(each.words[:COMPARED_WORDS]) for each in (self, other))
        return len(mine & theirs) > MIN_SHARED_WORDS * min(len(mine), len(theirs))

    def _set_end(self) -> None:
        self.end = self.last + ceil((END_NATS - self.evidence_of_end) / self._log_ratios()[0])

    def _log_ratios(self) -> tuple[float, float]:
        """Return the evidence of the end from a document that misses, and one that matches."""
        usual = min(self.usual_share, 0.9)
        raised = (usual + min(max(self.share, MIN_RISE * usual), 1)) / 2
        return log((1 - usual) / (1 - raised)), log(usual / raised)


class Fit(NamedTuple):
    """An incident, and which of the window's documents match it, before its start and since."""

    incident: IncidentState
    matches: Mask
    members: Integers


def fit_incident(window: Window, group: Integers, topic: int | None) -> Fit:
    """Find what sets a group of recent documents apart, and count those that are like them."""
    documents, first = window.documents, int(group[0])
    words, weights = _find_distinctive_words(window, group)
    tokens = words
    if topic is not None:
        tokens, weights = (topic_token(topic),), (1,)
    sums = window.sum_weights(tokens, weights)
    signature = Signature(tokens, weights, _choose_cut(window, sums, first))
    matches = sums >= signature.cut
    members = (
        _extend_back(window, np.flatnonzero(matches), first) if matches[first:].any() else group
    )
    first = int(members[0])
    incident = IncidentState(
        words=words,
        topic=topic,
        signature=signature,
        usual_share=float((matches[:first].sum() + 0.5) / (first + 1)),
        since=int(documents["position"][members[0]]),
        since_time=window.time_of(int(members[0])),
        observed=len(members),
        last=int(documents["position"][members[-1]]),
        last_time=window.time_of(int(members[-1])),
        examples=_choose_examples(window, members, words),
        first_count=len(members),
        fitted_count=len(members),
    )
    return Fit(incident, matches, members)


def choose_label(window: Window, incident: IncidentState) -> tuple[tuple[Token, ...], float]:
    """Return a label of words that are safe to share, and its precision as a search."""
    first = int(np.searchsorted(window.documents["position"], incident.since))
    oldest = max(len(window) - SEARCHED_SPANS * max(len(window) - first, MIN_SPAN), 0)
    counts, best = np.zeros(len(window), np.intp), 0.0
    # Row c counts the documents that have c of the label's words: the earlier, and the incident's.
    table = np.zeros((LABEL_WORDS + 1, 2), np.intp)
    table[0] = first - oldest, len(window) - first
    label: list[Token] = []
    for word in incident.words:
        documents, trial = window.find_documents(word), table.copy()
        documents = documents[documents >= oldest]
        periods = (documents >= first).astype(np.intp)
        np.add.at(trial, (counts[documents], periods), -1)
        np.add.at(trial, (counts[documents] + 1, periods), 1)
        n_earlier, n_recent = np.vstack([[0, 0], trial[::-1].cumsum(axis=0)]).T
        precision = np.mean(np.interp(N_RESULTS, n_earlier + n_recent, n_recent) / N_RESULTS)
        if precision >= LABEL_TOLERANCE * best and window.is_shareable(word):
            label.append(word)
            counts[documents] += 1
            table, best = trial, max(best, float(precision))
        if len(label) == LABEL_WORDS:
            break
    return tuple(label), best


def estimate_rhythm(
    window: Window, fit: Fit, past: Iterable[IncidentState], stream_start: float
) -> float:
    """Return the share that an incident's subject has had at this time on earlier days or weeks.

    The window tells, where it reaches back so far. In a faster stream the past incidents do.
    """
    incident, times = fit.incident, window.documents["time"][: fit.members[0]]
    matches, alike = fit.matches[: len(times)], [old for old in past if old.is_like(incident)]
    start, end = incident.since_time, max(incident.last_time, incident.since_time)

    def share_at(lag: float) -> float | None:
        shares = [
            old.share
            for old in alike
            if old.since_time - HOUR <= end - lag and start - lag <= old.last_time + HOUR
        ]
        for margin in (0, HOUR):  # a rhythm is not punctual, and clocks change for the summer
            is_then = (times >= start - lag - margin) & (times <= end - lag + margin)
            if is_then.any():
                n = matches[is_then].sum()  # which may be low by a standard error
                shares.append(min(float(n + np.sqrt(max(n - 1, 0))) / is_then.sum(), 1.0))
        if not shares and stream_start < start - lag < window.time_of(0):
            return 0.0
        return max(shares, default=None)

    by_period = [0.0]
    for period in (DAY, WEEK):
        shares = (share_at(n * period) for n in range(1, RHYTHM_PERIODS + 1))
        if end - start < period:
            by_period.append(min((each for each in shares if each is not None), default=0.0))
    return max(by_period)


def _find_distinctive_words(
    window: Window, group: Integers
) -> tuple[tuple[Token, ...], tuple[int, ...]]:
    """Return the words that add most to a group's divergence from the stream, and how much."""
    words, inside, rates = window.count_words(group)
    size = max(window.documents["weight"][group].sum(dtype=float), 1)
    # One document is left out, so that a word of only one has no weight.
    share = np.maximum(inside - 1, 1e-9) / size
    units = (WEIGHT_UNITS * share * np.log(share / rates)).astype(int)
    best = np.argsort(-units, kind="stable")[:SIGNATURE_WORDS]
    best = best[units[best] > 0]
    tokens = tuple(window.tokens[word] for word in words[best].tolist())
    return tokens, tuple(units[best].tolist())


def _choose_cut(window: Window, sums: Integers, first: int) -> int:
    """Choose the sum of weights above which documents are most clearly crowded after `first`."""
    weights = window.documents["weight"].astype(np.float64)
    length = int(sums.max()) + 1
    recent, total = (
        np.bincount(sums[start:], weights[start:], length)[::-1].cumsum()[::-1]
        for start in (first, 0)
    )
    cuts = np.unique(sums[first:])
    cuts = cuts[cuts > 0]
    if not len(cuts):
        return 1
    share = recent[0] / total[0]
    scores = np.array([rise_score(recent[cut], total[cut], share) for cut in cuts])
    scores *= np.where(recent[cuts] > MIN_RISE * share * total[cuts], 1, 1e-3)
    return int(cuts[np.argmax(scores >= CUT_TOLERANCE * scores.max())])


def _extend_back(window: Window, matching: Integers, first: int) -> Integers:
    """Return the matching documents from the likeliest start, which is no later than `first`."""
    recent, shares = np.arange(len(matching), 0.0, -1), 1 - matching / len(window)
    latest = int(np.searchsorted(matching, first))
    earlier = window.documents[matching[:latest]]
    is_explained = earlier["evidence"] < earlier["weight"]  # by another incident
    earliest = max(latest - MAX_GROUP_SIZE, *(np.flatnonzero(is_explained) + 1), 0)
    scores = [rise_score(recent[i], recent[0], shares[i]) for i in range(latest, earliest - 1, -1)]
    return matching[latest - int(np.argmax(scores)) :]


def _choose_examples(
    window: Window, members: Integers, words: tuple[Token, ...]
) -> tuple[int, ...]:
    """Return the positions of the most typical of an incident's latest documents."""
    latest = members[-4 * N_EXAMPLES :][::-1]
    sums = window.sum_weights(words, range(len(words), 0, -1))[latest]
    best = latest[np.argsort(-sums * window.documents["weight"][latest], kind="stable")]
    return tuple(sorted(window.documents["position"][best[:N_EXAMPLES]].tolist()))
