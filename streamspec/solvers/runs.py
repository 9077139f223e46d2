"""The E-step for tokens in order, where each draw of a topic lasts for a run of them.

This is the forward-backward algorithm. The hidden state of a token is its topic, and whether it
is the first of its run.
"""

from dataclasses import dataclass

import numpy as np

from streamspec.kernels.sequences import infer_topic_runs
from streamspec.kernels.simd import aligned_zeros, widen, width_of
from streamspec.solvers.inference import Documents, TopicExpectation, TopicPrior
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats


@stored("runs")
@dataclass(frozen=True)
class RunLengths:
    """The distribution of the number of tokens for which a topic lasts.

    By default every run has two tokens, and the first starts with the document.

    Attributes
    ----------
    second : float
        The probability that a run has a second token.
    later : float
        The probability of each token after the second.
    aligned : bool
        Whether a document starts at the start of a run, and not anywhere in one.
    """

    second: float = 1.0
    later: float = 0.0
    aligned: bool = True

    @property
    def start_share(self) -> float:
        """The share of tokens that start a run."""
        return (1 - self.later) / (1 - self.later + self.second)

    def break_ratio(self, lag: Array) -> Array:
        """Return the probability of a new run within `lag` tokens, over that within one."""
        later = min(self.later, 1 - 1e-9)
        return 1 + self.second * (1 - later ** (lag - 1)) / (1 - later)

    def expect(
        self,
        documents: Documents,
        word_topic: Floats,
        prior: TopicPrior,
        steps: int,
        usage: Floats | None = None,
    ) -> TopicExpectation:
        """Do as `inference.expect`, with usage counted in runs.

        Each entry of a document is one token. Its count is 1, or 0 if its word is unknown.
        """
        k = word_topic.shape[1]
        usage = widen(np.ones((len(documents.weights), k)) if usage is None else usage)
        wide = widen(word_topic)
        word_counts = aligned_zeros(wide.shape)
        self.expect_in_place(documents, wide, widen(prior.alpha), steps, usage, word_counts)
        return TopicExpectation(usage[:, :k], word_counts[:, :k])

    def expect_in_place(
        self,
        documents: Documents,
        word_topic: Floats,
        alpha: Floats,
        steps: int,
        usage: Floats,
        word_counts: Floats,
    ) -> Floats:
        """Update the widened `usage`, and add to `word_counts` unless that has no rows.

        The result is each document's log-likelihood before the last step.
        """
        first = 1 if self.aligned else self.start_share
        law = np.array([self.second, self.later, first], np.float32)
        longest = int(np.diff(documents.starts).max(initial=0))
        scratch = (
            np.empty((2 * longest, word_topic.shape[1]), np.float32),
            np.empty(longest, np.float32),
        )
        scores = np.zeros(len(documents.weights))
        results = (usage, word_counts, scores)
        width = width_of(word_topic)
        infer_topic_runs(documents[:], word_topic, alpha, law, steps, scratch, results, width)
        return scores
