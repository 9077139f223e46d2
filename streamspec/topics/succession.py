"""How a new set of topics takes over from the old."""

from dataclasses import replace

import numpy as np

from streamspec.core.tracking import (
    MIN_SIMILARITY,
    ComponentTracker,
    match_components,
    match_signatures,
)
from streamspec.sketches.reservoir import Reservoir
from streamspec.topics.topics import Topics
from streamspec.types import Floats, Integers, Mask, float32

INHERITED, LONG_ENOUGH = 0.5, 40
"""Shorter documents inherit less, because every further round of EM overfits them."""
MAIN_WORDS, LENIENCE = 30, 0.75
"""Even a small topic's main words come in bursts, so their likeness is raised to this power."""
GOES_ON = 0.5
"""A theme goes on while its words come at this part of their usual rates."""
GROWING, SHRINKING = 1 / 2, 1 / 8
"""How fast the evidence that counts as usual follows the stream's, next to the pace of fading."""


def head_start(old: Topics, new: Topics, blur: float, mean_length: float) -> Topics:
    """A start for EM, which is slow to leave a zero: `blur` of the unigram is mixed in.

    A topic that has been found again also inherits from its polished self.
    """
    shapes = new.blurred(blur).shapes
    alpha, continued = new.alpha.copy(), match_signatures(old.signatures, new.signatures)
    found, was = continued >= 0, continued[continued >= 0]
    inherited = INHERITED * min(1, mean_length / LONG_ENOUGH)
    if found.any():  # in whole arrays, since indexing by column is several times slower
        shapes += float32(inherited * found) * (old.shapes.take(continued, axis=1) - shapes)
    alpha[found] = old.alpha[was]
    return replace(new, shapes=shapes, alpha=alpha)


def to_origins(tracker: ComponentTracker, topics: Topics) -> Floats:
    """Each topic's likeness to each id's origin. Under a half-life a topic's rarer words are
    mostly noise, so its main ones may vouch for it."""
    if not tracker.ids:
        return np.zeros((len(topics), 0))
    signatures = topics.signatures
    main = _main_likeness(signatures, tracker.origins) ** LENIENCE
    likeness: Floats = np.maximum(signatures.T @ tracker.origins, main)
    return likeness


def named(
    tracker: ComponentTracker, topics: Topics, continued: Integers, evidence: float | None
) -> ComponentTracker:
    likeness = to_origins(tracker, topics) if evidence else None
    return tracker.assign_ids(topics.signatures, continued, evidence, likeness)


def strays(
    tracker: ComponentTracker,
    topics: Topics,
    evidence: float | None,
    lesson: Reservoir,
    totals: Floats,
) -> Mask:
    """The topics that an online step would cost their ids, although the latest documents show
    that their own themes go on. They are taking in a new one, which a refresh must place."""
    if tracker.is_maturing(evidence):
        return np.zeros(len(topics), bool)
    latest = lesson.weights @ lesson.rows
    rates = (latest / latest.sum()) / (totals / totals.sum() + 1e-12)
    goes_on = np.minimum(rates, 1) @ tracker.origins**2 > GOES_ON
    held: Mask = goes_on & (np.diag(to_origins(tracker, topics)) < MIN_SIMILARITY)
    return held


def followed(
    tracker: ComponentTracker, topics: Topics, evidence: float | None, decay: float
) -> ComponentTracker:
    """After an online step. Under a half-life only a solve takes new origins, or every burst of
    records would hide a drift; and growth that is slower than the fading is no maturing."""
    new = named(tracker, topics, np.arange(len(topics)), evidence and tracker.evidence)
    growth = (evidence or 0) - tracker.evidence
    pace = (1 - decay) * (GROWING if growth > 0 else SHRINKING)
    return replace(new, evidence=tracker.evidence + growth * pace)


def succeed(
    old: Topics, new: Topics, places: int, fading: ComponentTracker | None
) -> tuple[Topics, Integers]:
    """The next topics, and for each the column of the old one that it continues, or -1.

    Under a half-life a quiet topic is too faint in the sketches to be found well, or at all. It
    keeps the words it had, and its place until the new topics need them all. `fading` has the
    old topics' origins, to which one that another theme had dragged away may have come back.
    """
    if not fading or not len(old):
        return new, match_signatures(old.signatures, new.signatures)
    continued = match_components(
        np.maximum(new.signatures.T @ old.signatures, to_origins(fading, new))
    )
    shapes = new.shapes.copy()
    resting = (continued >= 0) & new.quiet
    shapes[:, resting] = old.shapes[:, continued[resting]]
    lost = np.setdiff1d(np.flatnonzero(old.quiet), continued)
    spared = lost[np.argsort(-old.mass[lost], kind="stable")][: places - len(new)]
    return replace(new, shapes=shapes).joined(old.take(spared)), np.append(continued, spared)


def _main_likeness(new: Floats, old: Floats) -> Floats:
    """The cosine of each two signatures, over the main words of either."""
    n = min(MAIN_WORDS, len(new))
    mains = [each >= np.partition(each.T.copy(), -n)[:, -n].clip(1e-9) for each in (new, old)]
    rows = mains[0].any(axis=1) | mains[1].any(axis=1)
    new, old, in_new, in_old = (each[rows].astype(np.float64) for each in (new, old, *mains))

    def over_either(a: Floats, b: Floats) -> Floats:
        return (a * in_new).T @ b + (a * (1 - in_new)).T @ (b * in_old)

    norms = over_either(new**2, np.ones_like(old)) * over_either(np.ones_like(new), old**2)
    likeness: Floats = over_either(new, old) / np.sqrt(norms + 1e-300)
    return likeness
