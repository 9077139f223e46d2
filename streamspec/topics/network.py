"""Sparse topics, and a linear network among the rates at which a document uses them.

The first three moments of the word rates are mapped to the topics' coordinates, and a network is
fitted to them. Fits to balanced half-samples give the standard errors. The edges are withheld
unless the data passes several tests of the model.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Self

import numpy as np
from scipy.linalg import hadamard

from streamspec.core.algorithm import Context, Proposal
from streamspec.core.clock import HalfLife
from streamspec.core.events import DEFAULT_FALSE_ALARM_RATE
from streamspec.core.suggestion import Size
from streamspec.sketches.rate_moments import N_FOLDS, RateMoments
from streamspec.solvers.device import to_host
from streamspec.solvers.network import LinearNetwork, fit_networks
from streamspec.solvers.unmixing import Moments
from streamspec.storage.codec import stored
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.algorithm import DEFAULT_VOCABULARY
from streamspec.topics.answers import EdgeSummary, TopicDescription
from streamspec.topics.curated_algorithm import CuratedAlgorithm
from streamspec.topics.curation.choices import Curation
from streamspec.topics.document_sketch import DocumentSketch
from streamspec.topics.estimator import BagOfWordsEstimator
from streamspec.topics.parameters import to_topic_coordinates
from streamspec.topics.snapshot import TopicSnapshot, fields_of
from streamspec.topics.sparse import L1Algorithm, SparseSnapshot, SparseState
from streamspec.types import Array, Floats, Mask

MIN_EDGE_WEIGHT = 0.1
"""Errors in the topics themselves can pass for lighter edges."""
STANDARD_ERRORS = 4.0
MIN_SIGNAL_TO_NOISE = 2.0
"""The weakest topic's eigenvalue must be this many times the noise, or its words are too rough."""
MIN_DISPERSION = 1.2
MIN_MULTIPLIER_SQUARE = 0.96
"""No multiplier of mean 1 has a mean square below 1; the rest is for errors in the topics."""
MAX_DEPENDENCE = 0.05
"""What errors in the topics can leave off the diagonal of the standardised third cumulant."""
OUTLIER_DISTANCE = 6.0
"""A fold is left out if it is this many times further from the median than is usual."""

LENGTHS_TOO_EVEN = "the documents' lengths vary less than a network's would, so the topics compete"
TOPICS_TOO_NOISY = "there are too few documents to tell the topics apart well"


@stored("edges")
@dataclass(frozen=True)
class NetworkEdges:
    """The edges among the first topics, or the reason why there are none."""

    weights: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # (child, parent)
    errors: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    withheld: str = "there are no topics yet"


@stored("network_state")
@dataclass(frozen=True)
class NetworkState(SparseState[DocumentSketch[RateMoments]]):
    """The state of a `NetworkTopics`."""

    edges: NetworkEdges = field(default_factory=NetworkEdges)


@stored("network_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class NetworkSnapshot(SparseSnapshot):
    """The snapshot of a `NetworkTopics`.

    Attributes
    ----------
    links : tuple of (int, int, float, float)
        Each edge's parent, child, weight and standard error, the heaviest first.
    edges_withheld : str
        Why there are no edges, or empty if there are some.
    """

    links: tuple[tuple[int, int, float, float], ...]
    edges_withheld: str

    @property
    def edges(self) -> Mapping[tuple[int, int], float]:
        """For each (parent id, child id), the child's tokens that a token of the parent brings."""
        weights = {(parent, child): weight for parent, child, weight, _ in self.links}
        return MappingProxyType(weights)

    @property
    def edge_errors(self) -> Mapping[tuple[int, int], float]:
        """The standard errors of `edges`."""
        return MappingProxyType({(parent, child): error for parent, child, _, error in self.links})

    def describe(self, n: int = 10) -> TopicDescription:
        """Return the topics and the edges, as JSON data."""
        edges = [
            EdgeSummary(parent=parent, child=child, weight=weight, error=error)
            for parent, child, weight, error in self.links
        ]
        return {**super().describe(n), "edges": edges, "edges_withheld": self.edges_withheld}

    def _regroup(self, groups: dict[int, list[int]]) -> Self:
        """Keep the edges between single topics. Those of a join could form a cycle."""
        single = {i for i, members in groups.items() if [self.ids[j] for j in members] == [i]}
        links = tuple(link for link in self.links if single.issuperset(link[:2]))
        withheld = self.edges_withheld or ("" if links else "their topics are joined or hidden")
        return replace(super()._regroup(groups), links=links, edges_withheld=withheld)


@dataclass(frozen=True, kw_only=True)
class NetworkAlgorithm(L1Algorithm[NetworkState]):
    """The algorithm of `NetworkTopics`."""

    max_topics = 50  # there is a third moment to keep and solve for each fold
    has_third_moment = True

    def initial_state(self) -> NetworkState:
        """Return the state before any document."""
        return NetworkState(DocumentSketch(triples=RateMoments()))

    def check_seeds(self, curation: Curation) -> None:
        """Refuse any, since the edges hold only for the topics that the moments give."""
        CuratedAlgorithm.check_seeds(self, curation)

    def propose(
        self, state: NetworkState, context: Context, rng: np.random.Generator
    ) -> Proposal[NetworkState]:
        """Find the topics as `SparseTopics` does, and then their edges."""
        proposal = super().propose(state, context, rng)
        if self.size == "auto":  # then it is this method's own result, for the suggested k
            return proposal
        state, word_topic = proposal.state, proposal.state.topics.word_topic
        edges = find_edges(state.corpus, word_topic)
        if not edges.withheld and (state.expansion_margin or 0) < 0:
            unidentified = "topics that are not identified would show links that are not there"
            edges = NetworkEdges(withheld=unidentified)
        reason = proposal.reason
        if edges.withheld:
            reason += f"; no edges, since {edges.withheld}"
        return replace(proposal, state=replace(state, edges=edges), reason=reason)

    def publish(self, state: NetworkState, n_seen: int, reason: str) -> NetworkSnapshot:
        """Return the topics and their edges as a snapshot."""
        edges, ids = state.edges, state.tracker.ids
        links = [
            (ids[j], ids[i], float(edges.weights[i, j]), float(edges.errors[i, j]))
            for i, j in np.argwhere(edges.weights)
        ]
        links.sort(key=lambda link: -abs(link[2]))
        fields = fields_of(super().publish(state, n_seen, reason))
        return NetworkSnapshot(**fields, links=tuple(links), edges_withheld=edges.withheld)


def find_edges(corpus: DocumentSketch[RateMoments], word_topic: Array) -> NetworkEdges:
    """Fit the network. Any topics beyond the moments' rank have gone quiet, and are left out."""
    pairs, rates = corpus.pairs, corpus.triples
    k = min(word_topic.shape[1], pairs.supported_rank())
    if rates.dispersion < MIN_DISPERSION:
        return NetworkEdges(withheld=LENGTHS_TOO_EVEN)
    if pairs.supported_rank() > k:
        hidden = f"the data holds more than {k} topics, and the rest would link these"
        return NetworkEdges(withheld=hidden)
    if k < 3:
        return NetworkEdges(withheld="it takes three topics to tell a network from varying lengths")
    if pairs.supported_rank(MIN_SIGNAL_TO_NOISE) < k:
        return NetworkEdges(withheld=TOPICS_TOO_NOISY)
    to_topics = to_topic_coordinates(pairs, word_topic[:, :k])
    samples = _half_sample_moments(rates, to_topics[:, : rates.basis.shape[1]])
    if np.linalg.eigvalsh(samples.central().second).min() <= 0:
        return NetworkEdges(withheld=TOPICS_TOO_NOISY)
    networks = fit_networks(Moments(*map(pairs.device.put, samples))).value
    return _select_edges(LinearNetwork(*map(to_host, networks)), samples)


def _half_sample_moments(rates: RateMoments, to_topics: Floats) -> Moments:
    """Stack the whole stream's moments, and those of halves that each differ by one error."""
    folds = [fold.transform(fold.basis, to_topics.T) for fold in rates.folds]
    is_typical = _are_typical([fold.moments().third for fold in folds])
    members = 1.0 * ((hadamard(N_FOLDS) > 0) & is_typical)
    members /= (members @ [fold.weight for fold in folds] + 1e-300)[:, None]
    sums = ([getattr(fold, name) for fold in folds] for name in Moments._fields)
    return Moments(*(np.tensordot(members, part, 1) for part in sums))


def _are_typical(cubes: list[Floats]) -> Mask:
    """Mark each fold but those in which one outlying document outweighs all the others."""
    distances = np.linalg.norm((cubes - np.median(cubes, axis=0)).reshape(len(cubes), -1), axis=1)
    is_typical: Mask = distances <= OUTLIER_DISTANCE * np.median(distances)
    return is_typical


def _select_edges(networks: LinearNetwork, samples: Moments) -> NetworkEdges:
    """Keep the significant edges of the whole stream's network, if the model passes its tests."""
    whole = LinearNetwork(*(part[0] for part in networks))
    errors = LinearNetwork(*map(_standard_error, networks))
    sizes = np.abs(whole.weights)
    is_edge = sizes > np.maximum(MIN_EDGE_WEIGHT, STANDARD_ERRORS * errors.weights)
    if is_edge.any() and not _mix_depends_on_length(samples):
        withheld = "the lengths are unrelated to the mix, so the topics compete"
    elif whole.square + 2 * errors.square < MIN_MULTIPLIER_SQUARE:
        withheld = LENGTHS_TOO_EVEN
    elif not _is_diagonal(whole, errors):
        withheld = "no linear network fits the third moments"
    elif (sizes[~is_edge] > 2 * MIN_EDGE_WEIGHT).any():
        withheld = "the moments do not show which way the links run"
    elif not is_edge.any():
        withheld = "the topics are independent, as far as the data shows"
    else:
        return NetworkEdges(whole.weights * is_edge, errors.weights * is_edge, "")
    return NetworkEdges(withheld=withheld)


def _mix_depends_on_length(samples: Moments) -> bool:
    """Test for what a network implies: a high parent lengthens a document, and shifts its mix."""
    by_token, by_pair = samples.first, samples.second.sum(axis=1)
    shift = by_pair / by_pair.sum(axis=1)[:, None] - by_token / by_token.sum(axis=1)[:, None]
    return bool((np.abs(shift[0]) > STANDARD_ERRORS * _standard_error(shift)).any())


def _is_diagonal(whole: LinearNetwork, errors: LinearNetwork) -> bool:
    """Test that the residuals' third cumulant is diagonal, both entry by entry and in norm."""
    allowed = MAX_DEPENDENCE + STANDARD_ERRORS * errors.dependence
    rest, noise, skew = map(np.linalg.norm, (whole.dependence, errors.dependence, whole.skews))
    freedom = math.comb(len(whole.skews) + 2, 3) - len(whole.skews) - 2
    allowed_norm = max((1.3 + 2 / math.sqrt(freedom)) * noise, MAX_DEPENDENCE * skew)
    return bool(rest < allowed_norm and (np.abs(whole.dependence) < allowed).all())


def _standard_error(by_sample: Floats) -> Floats:
    error: Floats = np.sqrt(np.mean((by_sample[1:] - by_sample[0]) ** 2, axis=0))
    return error


class NetworkTopics(BagOfWordsEstimator[NetworkState, TopicSnapshot]):
    """The topics of `SparseTopics`, and a directed linear network among them.

    A topic's expected tokens in a document are a weighted sum of its parents', plus a skewed part
    of its own. Lengths may also vary for unrelated reasons. Where the data does not fit that, as
    most real text does not, the snapshot's `edges` are empty and `edges_withheld` says why.

    Parameters
    ----------
    n_topics : int or "auto", default 20
        The most topics to find, up to 50. There are fewer while the data supports fewer. With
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
        The edges come from the moments either way.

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

    Shimizu et al., "DirectLiNGAM: A Direct Method for Learning a Linear Non-Gaussian Structural
    Equation Model".

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.NetworkTopics(n_topics=2)
    >>> model.learn_many([{"rocket": 3, "orbit": 2}, {"goal": 2, "team": 3}] * 50)
    >>> model.snapshot().edges_withheld
    "the documents' lengths vary less than a network's would, so the topics compete"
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
        algorithm = NetworkAlgorithm(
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
