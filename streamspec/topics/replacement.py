"""Give a new subject a topic of its own, in place of the least used topic of a decaying model.

Real text has many sets of topics of about one quality, so a new solve differs from the last even
if the stream has not changed. A mature model therefore changes one topic at a time, by one test.
The latest documents are taken out of the topics' counts, and split in two. The topics and a
candidate learn the first half. The candidate is admitted if the second half is clearly better
predicted without the least used topic than without the candidate.

A candidate starts from the documents of a word that is rising, which is an anchor of its subject.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from streamspec.sketches.counts import column_sums, row_sums, with_values
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers import em
from streamspec.solvers.device import CPU, to_host
from streamspec.solvers.inference import TopicPrior
from streamspec.topics.matching import compare_topics
from streamspec.topics.parameters import Topics
from streamspec.types import Floats, Integers, Mask, float32

WINDOW_HALF_LIVES = 0.25
"""The documents of the test are those younger than this."""
LATEST_SHARE = 0.25
"""This last part of them tells whether a topic that leaves is still in use."""
STANDARD_ERRORS = 1.5
"""This may be lenient, since a stream without change has no rising words, and so no candidates."""
MAX_DECLINE = 3.0
"""What a topic would be missed for is scaled up to its usual share, by this factor at most."""
MAX_REJECTIONS = 3
"""The search ends after so many, which bounds its cost."""
MIN_LOG_LIKELIHOOD_RATIO = 12.0
"""For a rising word. Chance gives it to about one word in a million."""


class _Fit(NamedTuple):
    """Topics that have learnt some of the latest documents on top of the earlier counts."""

    topics: Topics
    earlier: Floats  # (words, topics)
    columns: Integers  # each topic's column in the model, or -1 if it is new

    def find_least_used(self) -> tuple[int, float]:
        """Find the least used old topic, and the factor by which its share has lately declined.

        A flood on one subject crowds out the others for a while, so their whole weights count too.
        """
        recent = np.maximum(self.topics.token_counts - em.column_sums(self.earlier), 1e-9)
        recent, usual = recent / recent.sum(), self.topics.weights
        topic = int((recent + usual)[:-1].argmin())
        # The least of many shares is often half its usual size by chance, which is no decline.
        return topic, float(np.clip(usual[topic] / recent[topic] - 1, 1, MAX_DECLINE))

    def learn(self, documents: Reservoir) -> "_Fit":
        """Take a step of EM, in which the earlier counts are fixed."""
        counts = self.earlier + self.topics.expect_word_counts(documents)
        return self._replace(topics=Topics.from_counts(counts, self.topics.prior))

    def append(self, counts: Floats) -> "_Fit":
        """Add a topic with these counts. The others restart from their past, if they have one.

        They would otherwise hold on to what they have absorbed of the new topic's subject.
        """
        current = self.topics.word_topic * float32(self.topics.token_counts)
        topics = Topics.from_counts(self.earlier + 0.01 * current, self.topics.prior)
        prior = TopicPrior(np.median(topics.alpha, keepdims=True))
        topics = topics.append(Topics.from_counts(counts[:, None], prior))
        return _Fit(topics, np.pad(self.earlier, ((0, 0), (0, 1))), np.append(self.columns, -1))

    def remove(self, topic: int) -> "_Fit":
        """Drop a topic with its tokens."""
        kept = np.delete(np.arange(len(self.topics)), topic)
        return _Fit(self.topics.take(kept), self.earlier[:, kept], self.columns[kept])

    def join(self, topic: int, latest: Reservoir) -> "_Fit":
        """Drop a topic, and add it to the most similar old one as far as it is still in use.

        Its documents would otherwise go to the smallest topic, which is the new one.
        """
        topics = self.topics
        tokens = em.column_sums(topics.expect_word_counts(latest))
        activity = np.float32(min(tokens[topic] / (tokens.sum() * topics.weights[topic] + 1e-9), 1))
        similarity = compare_topics(topics, topics.word_topic[:, [topic]])[:-1, 0]
        similarity[topic] = -1
        counts, earlier = topics.word_topic * float32(topics.token_counts), self.earlier.copy()
        for each in (counts, earlier):
            each[:, similarity.argmax()] += activity * each[:, topic]
        return _Fit(Topics.from_counts(counts, topics.prior), earlier, self.columns).remove(topic)


def replace_topics(
    topics: Topics, sample: Reservoir, totals: Floats, k: int, rng: np.random.Generator
) -> Topics:
    """Return at most k topics, after every change that passes the test. It runs on the CPU."""
    sample = sample.to(CPU)
    is_recent = sample.weights > 0.5**WINDOW_HALF_LIVES
    latest, earlier = (_pool_copies(sample, part) for part in (is_recent, ~is_recent))
    rows, weights = latest.rows, latest.weights
    is_rising = find_rising_words(latest, earlier, totals)
    if not is_rising.any() or len(topics) > k:
        return topics
    # The words that the window lacks are pooled in one last row, which saves most of the work.
    is_used = np.bincount(rows.indices, minlength=rows.shape[1]) > 0
    rows = Reindexing.drop_and_compact(is_used).columns(rows)
    rows.resize(rows.shape[0], rows.shape[1] + 1)
    counts = to_host(topics.word_topic) * float32(topics.token_counts)
    pooled = np.vstack([counts[is_used], float32(~is_used) @ counts])

    window, anchors = Reservoir(rows, weights), np.flatnonzero(is_rising[is_used])
    fit = _search(Topics.from_counts(pooled, topics.prior), window, anchors, k, rng)
    if fit.columns.min() >= 0:
        return topics
    learnt = fit.learn(window).topics
    counts = counts[:, fit.columns] * (fit.columns >= 0)
    counts[is_used] = learnt.word_topic[:-1] * learnt.token_counts
    return Topics.from_counts(counts, learnt.prior).to(topics.device)


def find_rising_words(window: Reservoir, earlier: Reservoir, totals: Floats) -> Mask:
    """Mark the words that are in more of the latest documents than a binomial law allows."""
    recent = np.bincount(window.rows.indices, minlength=len(totals))
    total = recent + np.bincount(earlier.rows.indices, minlength=len(totals))
    share = recent.sum() / max(total.sum(), 1)
    # The sample lacks a word's past if that was background, but the stream's totals do not.
    total = np.maximum(total, recent * totals / (column_sums(window.weights, window.rows) + 1e-30))
    expected = total * share
    ratios = rel_entr(recent, expected) + rel_entr(total - recent, total - expected)
    is_rising: Mask = (recent > expected) & (ratios > MIN_LOG_LIKELIHOOD_RATIO)
    return is_rising


def _pool_copies(sample: Reservoir, chosen: Mask) -> Reservoir:
    """Select documents, and make one of all the copies of each, since they are one observation."""
    rows = np.flatnonzero(chosen)
    hashes = (sample.rows @ np.cos(np.arange(1, sample.rows.shape[1] + 1) ** 2.0))[rows]
    _, first, groups = np.unique(hashes, return_index=True, return_inverse=True)
    order = np.argsort(first)
    weights = np.bincount(groups, sample.unbiased_weights[rows], len(first)).astype(float)
    return Reservoir(sample.rows[rows[first[order]]], weights[order])


def _search(
    topics: Topics, window: Reservoir, anchors: Integers, k: int, rng: np.random.Generator
) -> _Fit:
    """Test a candidate for each anchor, from the one that the topics explain worst."""
    is_held_out = rng.permutation(len(window.weights)) % 2 == 0
    train, held_out = (
        Reservoir(window.rows[part], window.weights[part]) for part in (~is_held_out, is_held_out)
    )
    fit = _forget(topics, train, held_out)
    last = slice(int(len(window.weights) * (1 - LATEST_SHARE)), None)
    latest = Reservoir(window.rows[last], window.weights[last])
    uses = train.rows[:, anchors]
    members = (with_values(uses, np.ones(uses.nnz, np.float32)).T * train.weights).tocsr()
    n_uses, n_tokens = column_sums(train.weights, uses), members @ row_sums(train.rows)
    is_untried, n_rejected = n_uses > 0, 0
    while is_untried.any() and n_rejected < MAX_REJECTIONS:
        explained = n_tokens * fit.topics.word_topic[anchors].max(axis=1)
        best = np.where(is_untried, rel_entr(n_uses, explained + 1e-9), -np.inf).argmax()
        start = float32(members[[best]].toarray()[0] @ train.rows)
        is_untried &= start[anchors] < n_uses / 2  # the others are words of the same subject
        pool = fit.append(start).learn(train).learn(train)
        without = pool.remove(-1).topics
        least_used, decline = pool.find_least_used()
        if len(fit.topics) < k and _predicts_better(pool.topics, without, held_out):
            fit = pool
        elif len(fit.topics) == k and _predicts_better(
            pool.remove(least_used).topics, without, held_out, decline
        ):
            fit = pool.join(least_used, latest)
        else:
            n_rejected += 1
    return fit


def _forget(topics: Topics, train: Reservoir, held_out: Reservoir) -> _Fit:
    """Take the held-out documents out of the topics, and tell the others from the earlier ones."""
    counts = topics.word_topic * float32(topics.token_counts)
    learnt = topics.expect_word_counts(train)
    rest = counts - learnt - topics.expect_word_counts(held_out)
    # An older model shared out these tokens when they came, so only each word's total is exact.
    earlier = em.rescale_rows(np.maximum(rest, 1e-6 * counts), np.maximum(rest.sum(axis=1), 0))
    return _Fit(Topics.from_counts(earlier + learnt, topics.prior), earlier, np.arange(len(topics)))


def _predicts_better(new: Topics, old: Topics, held_out: Reservoir, loss_factor: float = 1) -> bool:
    """Run a paired test of the log-likelihood per token, in which each document counts once."""
    gains = new.score_completion(held_out) - old.score_completion(held_out)
    gains /= np.maximum(row_sums(held_out.rows), 1)
    gains[gains < 0] *= loss_factor
    return bool(gains.sum() > STANDARD_ERRORS * np.linalg.norm(gains))
