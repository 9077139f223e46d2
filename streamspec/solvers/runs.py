"""The E-step for tokens in order, where each draw of a topic lasts for a run of them."""

from dataclasses import dataclass

import numpy as np

from streamspec.kernels.sequences import infer_topic_runs
from streamspec.kernels.simd import aligned_zeros, widen, width_of
from streamspec.solvers.inference import Documents, Expectation, Prior
from streamspec.storage.codec import stored
from streamspec.types import Array, Floats


@stored("runs")
@dataclass(frozen=True)
class Runs:
    """The law of a run's length. By default it is two, from a document's first token on."""

    second: float = 1.0  # the chance that a run has a second token
    later: float = 0.0  # and then each further one
    aligned: bool = True  # whether a document starts with a run, or anywhere in one

    @property
    def fresh(self) -> float:
        """The share of tokens that start a run."""
        return (1 - self.later) / (1 - self.later + self.second)

    def breaks(self, lag: Array) -> Array:
        """How many times likelier tokens this far apart are in different runs than neighbours."""
        later = min(self.later, 1 - 1e-9)
        return 1 + self.second * (1 - later ** (lag - 1)) / (1 - later)

    def expect(
        self,
        documents: Documents,
        topics: Floats,
        prior: Prior,
        steps: int,
        usage: Floats | None = None,
    ) -> Expectation:
        """As `inference.expect`, with usage in runs. An entry of count 0 is an unknown token."""
        k = topics.shape[1]
        usage = widen(np.ones((len(documents.weights), k)) if usage is None else usage)
        wide = widen(topics)
        credit = aligned_zeros(wide.shape)
        self.run_kernel(documents, wide, widen(prior.alpha), steps, usage, credit)
        return Expectation(usage[:, :k], credit[:, :k])

    def run_kernel(
        self,
        documents: Documents,
        topics: Floats,
        alpha: Floats,
        steps: int,
        usage: Floats,
        credit: Floats,
    ) -> Floats:
        """On widened arrays. Returns each document's log-likelihood before the last step."""
        law = np.array([self.second, self.later, 1 if self.aligned else self.fresh], np.float32)
        longest = int(np.diff(documents.starts).max(initial=0))
        scratch = (
            np.empty((2 * longest, topics.shape[1]), np.float32),
            np.empty(longest, np.float32),
        )
        scores = np.zeros(len(documents.weights))
        results = (usage, credit, scores)
        width = width_of(topics)
        infer_topic_runs(documents[:], topics, alpha, law, steps, scratch, results, width)
        return scores
