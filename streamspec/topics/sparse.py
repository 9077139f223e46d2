"""Topics as the sparsest vectors in the span of the second moment."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from streamspec.core.algorithm import Context
from streamspec.core.clock import HalfLife
from streamspec.core.settings import check_choice
from streamspec.core.suggestion import Size
from streamspec.sketches.second_moment import SecondMoment
from streamspec.solvers import convex, l1
from streamspec.solvers.device import CPU, Device, to_host
from streamspec.solvers.expansion import expansion_margin
from streamspec.solvers.solution import Solution
from streamspec.storage.codec import stored
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics import mixing
from streamspec.topics.answers import TopicDescription
from streamspec.topics.base import DEFAULT_VOCABULARY, BagOfWordsAlgorithm, TopicModel
from streamspec.topics.core import Estimate
from streamspec.topics.corpus import Corpus
from streamspec.topics.predictor import DOUBT
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.topics.state import TopicState
from streamspec.topics.topics import Topics
from streamspec.types import Floats

SOLVERS = {"admm": l1.least_l1, "cvxpy": convex.least_l1}
WORDS_A_TOPIC, FEWEST_WORDS = 100, 2000
"""The l1 programs see only this many words: those that the moment says most about."""
MOST_NEGATIVE = 0.02
KEPT, CERTAIN = 2.0, 4.0
"""Standard errors above which an entry stays in a topic, and counts in the expansion check."""


@stored("sparse_state")
@dataclass(frozen=True)
class SparseState(TopicState[Corpus]):
    expansion_margin: int | None = None


@stored("sparse_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class SparseSnapshot(TopicSnapshot):
    expansion_margin: int | None
    """Words to spare in the expansion condition, which holds from 0 up. None below two topics."""

    def describe(self, n: int = 10) -> TopicDescription:
        return {**super().describe(n), "expansion_margin": self.expansion_margin}


@dataclass(frozen=True, kw_only=True)
class SparseAlgorithm(BagOfWordsAlgorithm):
    solver: str

    max_topics = 100  # the programs' cost grows with the cube
    auto_k = 30

    def initial_state(self) -> SparseState:
        return SparseState(Corpus())

    def _solve(
        self,
        state: TopicState[Corpus],
        context: Context,
        k: int,
        device: Device,
        rng: np.random.Generator,
    ) -> Estimate:
        corpus = state.corpus
        pairs, place = corpus.pairs, CPU if self.solver == "cvxpy" else device
        # Spare topics are found, so that no place is wasted on a small clique of words.
        basis = pairs.basis[:, : max(k, corpus.rank.clear)]
        search = partial(_sparsest, basis, k, SOLVERS[self.solver], place)
        found = search(exact := self._fits(corpus))
        if are_dense := exact and _are_signed(found.value, pairs):
            found = search(exact := False)
        scores = _standard_scores(found.value, pairs)
        cuts = KEPT * (exact & (scores.max(axis=1, keepdims=True) > KEPT))  # no word goes entirely
        shapes = found.value * pairs.spread[:, None] * (scores > cuts)
        shapes /= shapes.sum(axis=0) + 1e-300
        weights = np.maximum(mixing.covariance(pairs, shapes)[0], 1e-3 / k)
        topics = Topics.heaviest(shapes * weights * pairs.totals.sum(), k, pairs.totals)
        supports = scores[:, np.argsort(-weights)[:k]] > (-np.inf if are_dense else CERTAIN)
        margin = expansion_margin(supports) if k > 1 else None
        remark = "; they are not sparse, and so may be rough" * are_dense
        remark = remark or "; their words fail the expansion check" * ((margin or 0) < 0)
        return Estimate(topics, {"l1": found.residual}, remark, None, {"expansion_margin": margin})

    def _defies_em(self, corpus: Corpus, parameter: float | None) -> bool:
        return self._fits(corpus)

    def _scores(self, state: TopicState[Corpus], topics: Topics) -> Floats:
        """As predictions do, allow that a word with a zero may come all the same."""
        return super()._scores(state, topics.blurred(DOUBT))

    def publish(self, state: TopicState[Corpus], n_seen: int, reason: str) -> SparseSnapshot:
        assert isinstance(state, SparseState)
        margin = state.expansion_margin
        return SparseSnapshot.extending(
            super().publish(state, n_seen, reason), expansion_margin=margin
        )


class SparseTopics(TopicModel):
    """Topics that may be correlated in any way, from the second moment alone.

    It assumes that each topic uses a minority of the words, and needs no anchor words. The
    snapshot's `expansion_margin` says whether the topics' words differ enough to identify them.

    Parameters
    ----------
    solver
        For the l1 programs: "admm", which solves them in batches, or "cvxpy", which is far slower.

    The other parameters are those of `AnchorTopics`.
    """

    _algorithm_class = SparseAlgorithm

    def __init__(
        self,
        n_topics: Size = 20,
        solver: str = "admm",
        *,
        max_vocabulary: int = DEFAULT_VOCABULARY,
        filter_words: bool = True,
        tokenizer: Tokenizer | None = None,
        half_life: HalfLife = None,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        check_choice("solver", solver, SOLVERS)
        if solver == "cvxpy":
            convex.cvxpy()
        algorithm = self._algorithm_class(
            size=n_topics,
            solver=solver,
            max_vocabulary=max_vocabulary,
            filter_words=filter_words,
            tokenizer=tokenizer,
            half_life=half_life,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.solver = solver


def _sparsest(
    basis: Floats, k: int, solver: l1.Solver, on: Device, exact: bool
) -> Solution[Floats]:
    n_words = max(WORDS_A_TOPIC * k, FEWEST_WORDS)
    telling = np.argsort(-np.vecdot(basis, basis), kind="stable")[:n_words]
    orthonormal, triangle = np.linalg.qr(basis[telling])
    found = l1.sparsest_basis(on.put(orthonormal), solver, exact)
    vectors = basis @ np.linalg.solve(triangle, to_host(found.value))
    return Solution(vectors, found.status, found.residual)


def _are_signed(vectors: Floats, pairs: SecondMoment) -> bool:
    """Whether some are differences of topics, as the sparsest are where no topic is sparse."""
    negative = np.sum(np.minimum(vectors, 0) ** 2, axis=0)
    allowed = MOST_NEGATIVE * np.sum(vectors**2, axis=0) + 4 * pairs.errors(vectors)
    return bool((negative > allowed).any())


def _standard_scores(vectors: Floats, pairs: SecondMoment) -> Floats:
    """Entries over their noise, which the negative ones show, since no true entry is negative."""
    evening = pairs.spread / np.sqrt(pairs.squares + 1e-300) * (pairs.totals > 0)
    scores: Floats = vectors * evening[:, None]
    negative = np.minimum(scores, 0)
    noise = -np.sqrt(np.pi / 2) * negative.sum(axis=0) / np.maximum((negative < 0).sum(axis=0), 1)
    expected = np.sqrt(pairs.errors(vectors) / np.sum(evening[evening > 0] ** -2))
    noise = np.maximum(noise, expected)  # a small vocabulary has too few negative ones to go by
    scores /= np.minimum(noise, scores.max(axis=0) / (2 * CERTAIN)) + 1e-30
    return scores
