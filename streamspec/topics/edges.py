"""The edges among a set of topics, or why the data does not give them."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import hadamard

from streamspec.sketches.rate_moments import LOTS, RateMoments
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.network import Network, fit_networks
from streamspec.solvers.unmixing import Moments
from streamspec.storage.codec import stored
from streamspec.topics import mixing
from streamspec.topics.corpus import Corpus
from streamspec.types import Floats

LEAST_WEIGHT = 0.1
"""Errors in the topics themselves can pass for lighter edges."""
STANDARD_ERRORS = 4.0
CLEAR_OF_NOISE = 2.0
"""The weakest topic's eigenvalue must be this many times the noise, or its words are too rough."""
LEAST_DISPERSION = 1.2
LEAST_SQUARE = 0.96
"""No multiplier of mean 1 has a mean square below 1; the rest is for errors in the topics."""
MOST_DEPENDENCE = 0.05
"""Of standardised third cumulants: what errors in the topics can leave off the diagonal."""
FREAK = 6.0
"""A lot is left out if it is this many times further from the median than is usual."""

TOO_EVEN = "the documents' lengths vary less than a network's would, so the topics compete"
TOO_FEW = "there are too few documents to tell the topics apart well"


@stored("edges")
@dataclass(frozen=True)
class Edges:
    weights: Floats = field(default_factory=lambda: np.zeros((0, 0)))  # a child in each row
    errors: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    withheld: str = "there are no topics yet"


def find_edges(corpus: Corpus, shapes: Floats, device: Device) -> Edges:
    """Among the first topics; any beyond those that the moments hold have gone quiet."""
    rates, k = corpus.triples, min(shapes.shape[1], corpus.pairs.supported_rank())
    assert isinstance(rates, RateMoments)
    if rates.dispersion < LEAST_DISPERSION:
        return Edges(withheld=TOO_EVEN)
    if corpus.pairs.supported_rank() > k:
        return Edges(withheld=f"the data holds more than {k} topics, and the rest would link these")
    if k < 3:
        return Edges(withheld="it takes three topics to tell a network from varying lengths")
    if corpus.pairs.supported_rank(CLEAR_OF_NOISE) < k:
        return Edges(withheld=TOO_FEW)
    to_topics = mixing.in_topics(corpus.pairs, shapes[:, :k])
    samples = _samples(rates, to_topics[:, : rates.basis.shape[1]])
    if np.linalg.eigvalsh(samples.central().second).min() <= 0:
        return Edges(withheld=TOO_FEW)
    networks = fit_networks(Moments(*map(device.put, samples))).value
    return _judged(Network(*map(to_host, networks)), samples)


def _samples(rates: RateMoments, to_topics: Floats) -> Moments:
    """The whole stream's moments, and then those of halves, which differ from it by one error."""
    lots = [lot.mapped(lot.basis, to_topics.T) for lot in rates.lots]
    members = (hadamard(LOTS) > 0) * _are_alike([lot.moments().third for lot in lots])
    members /= (members @ [lot.weight for lot in lots] + 1e-300)[:, None]
    sums = ([getattr(lot, name) for lot in lots] for name in Moments._fields)
    return Moments(*(np.tensordot(members, part, 1) for part in sums))


def _are_alike(cubes: list[Floats]) -> Floats:
    """1 for each lot, but 0 for one in which a freak document outweighs all the others."""
    distances = np.linalg.norm((cubes - np.median(cubes, axis=0)).reshape(len(cubes), -1), axis=1)
    alike: Floats = 1.0 * (distances <= FREAK * np.median(distances))
    return alike


def _judged(networks: Network, samples: Moments) -> Edges:
    whole, errors = Network(*(part[0] for part in networks)), Network(*map(_error, networks))
    sizes, doubts = np.abs(whole.weights), STANDARD_ERRORS * errors.weights
    kept = sizes > np.maximum(LEAST_WEIGHT, doubts)
    # In a network a parent that runs high makes a document longer, and shifts its mix.
    by_token, by_pair = samples.first, samples.second.sum(axis=1)
    shift = by_pair / by_pair.sum(axis=1)[:, None] - by_token / by_token.sum(axis=1)[:, None]
    is_tied = (np.abs(shift[0]) > STANDARD_ERRORS * _error(shift)).any()
    objections = {
        "the lengths are unrelated to the mix, so the topics compete": kept.any() and not is_tied,
        TOO_EVEN: whole.square + 2 * errors.square < LEAST_SQUARE,
        "no linear network fits the third moments": not _is_diagonal(whole, errors),
        "the moments do not show which way the links run": (sizes[~kept] > 2 * LEAST_WEIGHT).any(),
        "the topics are independent, as far as the data shows": not kept.any(),
    }
    if withheld := next((reason for reason, holds in objections.items() if holds), ""):
        return Edges(withheld=withheld)
    return Edges(whole.weights * kept, errors.weights * kept, "")


def _is_diagonal(whole: Network, errors: Network) -> bool:
    """Within error or next to it, both entry by entry and in all."""
    allowed = MOST_DEPENDENCE + STANDARD_ERRORS * errors.dependence
    rest, noise, skew = map(np.linalg.norm, (whole.dependence, errors.dependence, whole.skews))
    freedom = math.comb(len(whole.skews) + 2, 3) - len(whole.skews) - 2
    in_all = max((1.3 + 2 / math.sqrt(freedom)) * noise, MOST_DEPENDENCE * skew)
    return bool(rest < in_all and (np.abs(whole.dependence) < allowed).all())


def _error(by_sample: Floats) -> Floats:
    error: Floats = np.sqrt(np.mean((by_sample[1:] - by_sample[0]) ** 2, axis=0))
    return error
