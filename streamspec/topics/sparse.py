"""Topics as the sparsest vectors in the span of the second moment.

The top k eigenvectors span the topics, however those are correlated. If the topics' words satisfy
an expansion condition, the topics are the sparsest vectors of that span, and l1 programs find them.
"""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from array_api_compat import array_namespace

from streamspec.core.clock import HalfLife
from streamspec.core.events import DEFAULT_FALSE_ALARM_RATE
from streamspec.core.settings import check_choice
from streamspec.core.suggestion import Size
from streamspec.sketches.reservoir import Reservoir
from streamspec.sketches.second_moment import SecondMoment
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.solvers import convex, l1
from streamspec.solvers.device import CPU, device_of, leading_columns, take, to_host
from streamspec.solvers.solution import Solution
from streamspec.storage.codec import stored
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.algorithm import DEFAULT_VOCABULARY, TopicEstimate, TopicState
from streamspec.topics.anchor import find_anchor_topics
from streamspec.topics.answers import TopicDescription
from streamspec.topics.bag_of_words import BagOfWordsAlgorithm
from streamspec.topics.document_sketch import DocumentSketch
from streamspec.topics.estimator import BagOfWordsEstimator
from streamspec.topics.parameters import Topics, mix_moments
from streamspec.topics.predictor import UNIGRAM_SMOOTHING
from streamspec.topics.snapshot import TopicSnapshot, fields_of
from streamspec.topics.state import SketchT
from streamspec.types import Array, Floats

SOLVERS: dict[str, l1.L1Solver] = {"admm": l1.least_l1, "cvxpy": convex.least_l1}
L1_WORDS_PER_TOPIC, MIN_L1_WORDS = 100, 2000
"""The l1 programs see only this many words: those of the highest leverage."""
MAX_NEGATIVE_SHARE = 0.02
MIN_Z_SCORE, MIN_SUPPORT_Z_SCORE = 2.0, 4.0
"""Above these an entry stays in its topic, and counts in the expansion condition."""


@stored("sparse_state")
@dataclass(frozen=True)
class SparseState(TopicState[SketchT]):
    """The state of a model whose topics are sparse."""

    expansion_margin: int | None = None


PlainSparseState: TypeAlias = SparseState[DocumentSketch[ThirdMoment]]
SparseStateT = TypeVar("SparseStateT", bound=SparseState[DocumentSketch[Any]])


@stored("sparse_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class SparseSnapshot(TopicSnapshot):
    """The snapshot of a `SparseTopics`.

    Attributes
    ----------
    expansion_margin : int or None
        The words to spare in the expansion condition, which holds from 0 up. It is None for fewer
        than two topics.
    """

    expansion_margin: int | None

    def describe(self, n: int = 10) -> TopicDescription:
        """Return the topics and the expansion margin, as JSON data."""
        return {**super().describe(n), "expansion_margin": self.expansion_margin}


@dataclass(frozen=True, kw_only=True)
class L1Algorithm(BagOfWordsAlgorithm[SparseStateT]):
    """The solver that `SparseTopics` and `NetworkTopics` share."""

    solver: str

    auto_k = 30

    def check_settings(self) -> None:
        """Raise an error that names the first bad setting."""
        check_choice("solver", self.solver, SOLVERS)
        if self.solver == "cvxpy":
            convex.cvxpy()
        super().check_settings()

    def solve(
        self, state: SparseStateT, k: int, rng: np.random.Generator
    ) -> TopicEstimate[SparseStateT]:
        """Find up to k topics, and test the expansion condition on them."""
        pairs, rank = state.corpus.pairs, state.corpus.rank
        # Spare topics are found, so that no place is wasted on a small clique of words.
        basis = leading_columns(pairs.basis, max(k, rank.n_significant))
        xp, put, is_exact = array_namespace(basis), pairs.device.put, rank.is_at_most(self.k)
        found = self._find_sparsest(basis, k, is_exact)
        are_dense = is_exact and _have_negative_parts(found.value, pairs)
        if are_dense:
            is_exact = False
            found = self._find_sparsest(basis, k, is_exact)

        z_scores = _z_scores(found.value, pairs)
        # Noise is cut off only if the model fits, and never so that a word is left in no topic.
        cuts = MIN_Z_SCORE * (is_exact & (to_host(xp.max(z_scores, axis=1)) > MIN_Z_SCORE))
        word_topic = found.value * put(pairs.spread[:, None])
        word_topic = xp.where(z_scores > put(cuts[:, None]), word_topic, 0.0)
        word_topic /= xp.sum(word_topic, axis=0) + 1e-300
        weights = np.maximum(mix_moments(pairs, word_topic)[0], 1e-3 / k)
        topics = Topics.from_heaviest(
            word_topic * put(weights * pairs.totals.sum()), k, pairs.totals
        )

        threshold = -np.inf if are_dense else MIN_SUPPORT_Z_SCORE
        supports = to_host(take(z_scores, np.argsort(-weights)[:k], axis=1) > threshold)
        margin = l1.expansion_margin(supports) if k > 1 else None
        remark = ""
        if are_dense:
            remark = "they are not sparse, and so may be rough"
        elif margin is not None and margin < 0:
            remark = "their words fail the expansion check"
        solved = replace(state, topics=topics, expansion_margin=margin)
        return TopicEstimate(solved, {"l1": found.residual}, remark)

    def solve_for_trial(self, corpus: DocumentSketch[Any]) -> Topics:
        """Solve by anchor words, which is by far the quickest."""
        return find_anchor_topics(corpus, self.k)[0]

    def is_em_biased(self, state: SparseStateT) -> bool:
        """Say whether the model fits. Its topics may be correlated, which EM's prior rules out."""
        return state.corpus.rank.is_at_most(self.k)

    def score(self, topics: Topics, validation: Reservoir) -> Floats:
        """Score with the smoothing of predictions, since a word with a zero may still come."""
        return topics.smooth_with_unigram(UNIGRAM_SMOOTHING).score_completion(validation)

    def publish(self, state: SparseStateT, n_seen: int, reason: str) -> SparseSnapshot:
        """Return the topics and their expansion margin as a snapshot."""
        snapshot = super().publish(state, n_seen, reason)
        return SparseSnapshot(**fields_of(snapshot), expansion_margin=state.expansion_margin)

    def _find_sparsest(self, basis: Array, k: int, is_exact: bool) -> Solution[Array]:
        device, n_words = device_of(basis), max(L1_WORDS_PER_TOPIC * k, MIN_L1_WORDS)
        leverages = to_host(array_namespace(basis).vecdot(basis, basis))
        rows = take(basis, np.argsort(-leverages, kind="stable")[:n_words])
        orthonormal, triangle = np.linalg.qr(to_host(rows))
        on = CPU if self.solver == "cvxpy" else device
        found = l1.sparsest_basis(on.put(orthonormal), SOLVERS[self.solver], is_exact)
        vectors = basis @ device.put(np.linalg.solve(triangle, to_host(found.value)))
        return Solution(vectors, found.status, found.residual)


def _have_negative_parts(vectors: Array, pairs: SecondMoment) -> bool:
    """Say whether some are differences of topics, as the sparsest are if no topic is sparse."""
    xp = array_namespace(vectors)
    negative, whole = (to_host(xp.sum(v**2, axis=0)) for v in (xp.minimum(vectors, 0.0), vectors))
    return bool((negative > MAX_NEGATIVE_SHARE * whole + 4 * pairs.squared_errors(vectors)).any())


def _z_scores(vectors: Array, pairs: SecondMoment) -> Array:
    """Divide the entries by their noise, which the negative ones show, as no true one is so."""
    xp, put = array_namespace(vectors), pairs.device.put
    scales = pairs.spread / np.sqrt(pairs.squares + 1e-300) * (pairs.totals > 0)
    scores = vectors * put(scales[:, None])
    negative = xp.minimum(scores, 0.0)
    n_negative = np.maximum(to_host(xp.count_nonzero(negative, axis=0)), 1)
    noise = -np.sqrt(np.pi / 2) * to_host(xp.sum(negative, axis=0)) / n_negative
    expected = np.sqrt(pairs.squared_errors(vectors) / np.sum(scales[scales > 0] ** -2))
    noise = np.maximum(noise, expected)  # a small vocabulary has too few negative ones to go by
    highest = to_host(xp.max(scores, axis=0))
    scores /= put(np.minimum(noise, highest / (2 * MIN_SUPPORT_Z_SCORE)) + 1e-30)
    return scores


@dataclass(frozen=True, kw_only=True)
class SparseAlgorithm(L1Algorithm[PlainSparseState]):
    """The algorithm of `SparseTopics`."""

    max_topics = 100  # the programs' cost grows with the cube

    def initial_state(self) -> PlainSparseState:
        """Return the state before any document."""
        return SparseState(DocumentSketch(triples=ThirdMoment()))


class SparseTopics(BagOfWordsEstimator[PlainSparseState, TopicSnapshot]):
    """Topics that may be correlated in any way, from the second moment alone.

    It assumes that each topic uses a minority of the words, and needs no anchor words. The
    snapshot's `expansion_margin` says whether the topics' words differ enough to identify them.

    Parameters
    ----------
    n_topics : int or "auto", default 20
        The most topics to find, up to 100. There are fewer while the data supports fewer. With
        "auto", each refresh takes the number that `suggest_k` gives, up to 30.
    solver : {"admm", "cvxpy"}, default "admm"
        For the l1 programs. ADMM solves them in batches. cvxpy is far slower, and needs the
        `convex` extra.
    max_vocabulary : int, default 30000
        The most words to keep. Frequent new words replace the rarest.
    filter_words : bool, default True
        Whether to leave out repeated passages, such as footers, and in natural language function
        words, numbers and codes.
    tokenizer : Tokenizer, optional
        With one, the model also takes raw text, and so do its snapshots and saved files.
    sample_size : int, optional
        The capacity of the sample that EM refines on, in entries. A document takes one for each
        of its distinct words, and a few for itself. By default it depends on the model's size.
    half_life : float or timedelta, optional
        After so many records, or so much event time, a record counts half. By default none decays.
    false_alarm_rate : float, default 5e-5
        Under a half-life, the alerts per record that a stream without change may raise. A higher
        rate announces a burst sooner. With 0 there are no alerts.
    refresh_every : int, optional
        The number of records between solves. By default it grows up to 65,536, and is at most a
        half-life.
    polish : bool, default True
        Whether EM refines each solve on a bounded sample of the documents, and takes an online
        step at each flush. Where the moments show no more than `n_topics`, EM moves a solve only
        within its sampling error, and the online step updates only the weights.

        With False the topics come from the moments alone, and change only at a refresh. No sample
        or validation set is kept, so every solve is adopted untested, and `suggest_k` has only the
        spectrum. Documents still wait in the buffer until it is flushed, and each word keeps hashes
        of up to five documents.
    device : {"auto", "cpu", "cuda"}, default "auto"
        Where the state is kept and solved. "auto" takes a GPU, if there is one, for a large model.
    seed : int or None, default 0
        The same seed, records and refreshes give the same model. None draws one.

    Attributes
    ----------
    n_seen : int
        The number of records that have been learnt.
    events : tuple of Event
        The latest alerts, and changes among the topics.

    References
    ----------
    Anandkumar, Hsu, Javanmard and Kakade, "Learning Linear Bayesian Networks with Latent
    Variables".

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.SparseTopics(n_topics=2)
    >>> model.learn_many([{"rocket": 3, "orbit": 2}, {"goal": 2, "team": 3}] * 50)
    >>> sorted(model.snapshot().top_words(2)[model.predict_one({"goal": 1})])
    ['goal', 'team']
    """

    def __init__(
        self,
        n_topics: Size = 20,
        solver: str = "admm",
        *,
        max_vocabulary: int = DEFAULT_VOCABULARY,
        filter_words: bool = True,
        tokenizer: Tokenizer | None = None,
        sample_size: int | None = None,
        half_life: HalfLife = None,
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        algorithm = SparseAlgorithm(
            size=n_topics,
            solver=solver,
            max_vocabulary=max_vocabulary,
            filter_words=filter_words,
            tokenizer=tokenizer,
            sample_size=sample_size,
            half_life=half_life,
            false_alarm_rate=false_alarm_rate,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.n_topics = n_topics
        self.solver = solver
