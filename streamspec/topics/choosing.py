"""The number of topics: by a gap in the spectrum, or else by what each adds on held-out text."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streamspec.core.algorithm import Algorithm, Context, Proposal, Stream
from streamspec.core.suggestion import Suggestion, candidate_ks, gains_by_k
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.low_rank import sketch_rank
from streamspec.sketches.second_moment import SecondMoment
from streamspec.topics.rank import Rank
from streamspec.topics.topics import Topics

PRICE = 0.005
"""What a topic must add to the held-out score, since on real text more always add something. It is
less in proportion where all of them together add under half a nat."""
TOLERANCE = 2
"""A number that is in use stays while it is within the price of so many topics of the best."""
GAP, LAST_GAP = 2.0, 1.4
"""Eigenvalues that drop by the first factor end the topics; by the second, if into the noise."""
ENTRIES, HELD_OUT, FEWEST_HELD_OUT = 400_000, 6, 10
USUAL, SMOOTHED_RUNGS = 20, 9


def suggestion(
    pairs: SecondMoment,
    rank: Rank,
    extremes: ExtremePoints,
    most: int,
    in_use: int,
    trial: Callable[[int], tuple[int, float] | None],
) -> Suggestion:
    """`trial` solves for k, and gives how many it found and their held-out score."""
    limit = max(min(most, len(pairs.values)), 1)
    supported, fewest = min(max(rank.clear, rank.fewest, 1), limit), min(rank.fewest, limit)
    clear = 0 if fewest else _last_gap(pairs, rank, supported)
    scores = gains_by_k(map(trial, candidate_ks(supported, clear, in_use)))
    price = PRICE * min(1, 2 * max(scores.values(), default=0))
    net = {k: score - price * k for k, score in _smoothed(scores).items()}
    k = max(net, key=net.__getitem__, default=clear or min(supported, USUAL))
    beyond = scores[k] - scores[clear] if clear in scores else np.inf
    if clear and (clear >= k or beyond <= price * (k - clear + TOLERANCE)):
        k, reason = clear, "the spectrum has a gap there"
    elif fewest <= in_use != k and in_use in net and net[in_use] > net[k] - TOLERANCE * price:
        k, reason = in_use, f"it is in use, and about as good on held-out documents as {k}"
    elif k <= fewest:
        k, reason = fewest, "there is too little text to tell, so this goes by its amount"
    elif not scores:
        reason = "the spectrum has no gap, and no documents could be held out, so this is a guess"
    elif k == most:
        reason = "held-out documents still gain there, so there may be more topics"
    elif k == supported:
        reason = "no more eigenvalues stand clear of the noise yet"
    else:
        reason = f"further topics improve held-out documents by less than {price:.2%} each"
    angles = np.sort(extremes.solid_angles[extremes.wins > 0])[::-1][: len(pairs.values)]
    spectrum, corners = tuple(pairs.values.tolist()), tuple(angles.tolist())
    return Suggestion(k, reason, most, spectrum, rank.noise or pairs.noise, corners, scores)


def room_in(pairs: SecondMoment, k: int) -> int:
    """A model that has just been enlarged still has the sketch of the smaller one."""
    return max(k, min(sketch_rank(k), len(pairs.values)))


def automatic(
    algorithm: Algorithm[Any, Any, Any],
    state: Any,
    context: Context,
    current: Topics,
    is_young: bool,
    rng: np.random.Generator,
) -> Proposal[Any]:
    """A solve for the suggested k. A settled model gives up places only if half are needless."""
    k = algorithm.suggest_k(state, context, context.rng(Stream.SUGGEST)).k
    if not is_young and 2 * k > np.sum(~current.quiet):
        k = max(k, len(current))
    algorithm, state = algorithm.resize(state, k, context)
    proposal = algorithm.propose(state, context, rng)
    return replace(proposal, reason=f"{proposal.reason}; their number is chosen automatically")


def with_more_judges(corpus: Any) -> Any:
    """A smaller sample, part of which judges; or None if there is too little to spare."""
    sample = corpus.sample.thin(ENTRIES)
    held = np.arange(len(sample.weights)) % HELD_OUT == 0
    if held.sum() < FEWEST_HELD_OUT:
        return None
    return replace(corpus, sample=sample.where(~held), judges=sample.where(held))


def _smoothed(scores: dict[int, float]) -> dict[int, float]:
    """Each trial has luck of its own, which is as large as the price of several topics."""
    if len(scores) < SMOOTHED_RUNGS:
        return scores
    logs = np.log(list(scores))
    curve = np.polynomial.Polynomial.fit(logs, list(scores.values()), 3)
    return dict(zip(scores, curve(logs).tolist(), strict=True))


def _last_gap(pairs: SecondMoment, rank: Rank, supported: int) -> int:
    """The first eigenvalue is that of the mean document, and so always stands apart."""
    values = np.append(pairs.values, 0)
    drops = values[:supported] / (values[1 : supported + 1] + 1e-12)
    is_gap = (drops > GAP) & (np.arange(supported) > 0)
    if len(pairs.values) > supported == rank.clear > 1:
        is_gap[-1] |= drops[-1] > LAST_GAP
    elif len(pairs.values) == supported:  # the sketch may have been cut here
        is_gap[-1] = False
    return int(np.flatnonzero(is_gap).max(initial=-1)) + 1
