"""Topics that drive each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType

import numpy as np

from streamspec.core.algorithm import Context, Proposal
from streamspec.sketches.rate_moments import RateMoments
from streamspec.solvers.device import choose
from streamspec.storage.codec import stored
from streamspec.topics.answers import EdgeSummary, TopicDescription
from streamspec.topics.corpus import Corpus
from streamspec.topics.edges import Edges, find_edges
from streamspec.topics.sparse import SparseAlgorithm, SparseSnapshot, SparseState, SparseTopics
from streamspec.topics.state import TopicState


@stored("network_state")
@dataclass(frozen=True)
class NetworkState(SparseState):
    edges: Edges = field(default_factory=Edges)


@stored("network_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class NetworkSnapshot(SparseSnapshot):
    links: tuple[tuple[int, int, float, float], ...]
    """Each edge's parent, child, weight and standard error, the heaviest first."""
    edges_withheld: str
    """Why there are no edges; empty if there are some."""

    @property
    def edges(self) -> Mapping[tuple[int, int], float]:
        """For each (parent id, child id), the child's tokens that a token of the parent brings."""
        return MappingProxyType({link[:2]: link[2] for link in self.links})

    @property
    def edge_errors(self) -> Mapping[tuple[int, int], float]:
        return MappingProxyType({link[:2]: link[3] for link in self.links})

    def describe(self, n: int = 10) -> TopicDescription:
        edges = [
            EdgeSummary(parent=parent, child=child, weight=weight, error=error)
            for parent, child, weight, error in self.links
        ]
        return {**super().describe(n), "edges": edges, "edges_withheld": self.edges_withheld}


@dataclass(frozen=True, kw_only=True)
class NetworkAlgorithm(SparseAlgorithm):
    max_topics = 50  # there are sixteen third moments to keep and solve
    _third_moment = True

    def initial_state(self) -> NetworkState:
        return NetworkState(Corpus(triples=RateMoments()))

    def propose(
        self, state: TopicState[Corpus], context: Context, rng: np.random.Generator
    ) -> Proposal[TopicState[Corpus]]:
        proposal = super().propose(state, context, rng)
        state = proposal.state
        assert isinstance(state, NetworkState)
        shapes = state.topics.shapes
        edges = find_edges(state.corpus, shapes, choose(self.device, shapes.size))
        if not edges.withheld and (state.expansion_margin or 0) < 0:
            edges = Edges(
                withheld="topics that are not identified would show links that are not there"
            )
        reason = proposal.reason + f"; no edges, since {edges.withheld}" * bool(edges.withheld)
        return replace(proposal, state=replace(state, edges=edges), reason=reason)

    def publish(self, state: TopicState[Corpus], n_seen: int, reason: str) -> NetworkSnapshot:
        assert isinstance(state, NetworkState)
        edges, ids = state.edges, state.tracker.ids
        links = [
            (ids[j], ids[i], float(edges.weights[i, j]), float(edges.errors[i, j]))
            for i, j in np.argwhere(edges.weights)
        ]
        heaviest = tuple(sorted(links, key=lambda link: -abs(link[2])))
        plain = super().publish(state, n_seen, reason)
        return NetworkSnapshot.extending(plain, links=heaviest, edges_withheld=edges.withheld)


class NetworkTopics(SparseTopics):
    """The topics of `SparseTopics`, and a directed linear network among them.

    A topic's expected tokens in a document are a weighted sum of its parents', plus a skewed part
    of its own. Lengths may also vary for unrelated reasons. Where the data does not fit that, as
    most real text does not, the snapshot's `edges` are empty and `edges_withheld` says why.

    The parameters are those of `SparseTopics`.
    """

    _algorithm_class = NetworkAlgorithm
