"""The E-step for tokens in order, where each draw of a topic lasts for a run of them."""

from dataclasses import dataclass

import numpy as np

from streamspec.kernels.compiling import kernel
from streamspec.solvers.inference import Documents, Expectation, Prior
from streamspec.solvers.inference_kernels import OWN_TOKEN
from streamspec.solvers.simd import Width, aligned_zeros, load, store, total, widen, width_of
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
        _forward_backward(
            tuple(documents), topics, alpha, law, steps, scratch, results, width_of(topics)
        )
        return scores


@kernel
def _forward_backward(
    documents: tuple[Array, ...],
    topics: Array,
    prior: Array,
    law: Array,
    steps: int,
    scratch: tuple[Array, Array],
    results: tuple[Array, Array, Array],
    width: Width,
) -> None:
    """Each topic has two hidden states: at the start of a run, and further on."""
    (starts, words, counts, weights), (forward, scales) = documents, scratch
    (usage, credit, scores), one = results, np.float32(1)
    second, later, opening, alpha = law[0], law[1], law[2], load(prior, 0, width)
    for d in range(len(weights)):
        first, n, used = starts[d], starts[d + 1] - starts[d], load(usage, d, width)
        for step in range(steps):
            is_last, mix = step == steps - 1, used * used / (used + OWN_TOKEN) + alpha
            mix = mix * (one / total(mix))
            new, old = mix * opening, mix * (one - opening)
            for t in range(n):
                if counts[first + t]:
                    row = load(topics, words[first + t], width)
                    new, old = new * row, old * row
                scale = scales[t] = one / (total(new + old) + np.float32(1e-30))
                new, old = new * scale, old * scale
                store(forward, 2 * t, new)
                store(forward, 2 * t + 1, old)
                ended = total(new * (one - second) + old * (one - later))
                new, old = mix * ended, new * second + old * later
                if is_last:
                    scores[d] -= np.log(scale)
            used = alpha * 0.0
            after_new = after_old = used + 1.0
            for t in range(n - 1, -1, -1):
                new = load(forward, 2 * t, width) * after_new
                old = load(forward, 2 * t + 1, width) * after_old
                used = used + new if t else used + new + old
                if counts[first + t]:
                    word = words[first + t]
                    row = load(topics, word, width)
                    after_new, after_old = after_new * row, after_old * row
                    if is_last and len(credit):
                        store(credit, word, load(credit, word, width) + (new + old) * weights[d])
                drawn, kept = total(mix * after_new) * scales[t], after_old * scales[t]
                after_new = kept * second + drawn * (one - second)
                after_old = kept * later + drawn * (one - later)
        store(usage, d, used)
