"""How a new set of topics takes over from the old."""

from dataclasses import replace

import numpy as np

from streamspec.models.identity import partners
from streamspec.models.topics.topics import Topics
from streamspec.types import Integers

INHERITED, LONG_ENOUGH = 0.5, 40
"""Shorter documents inherit less, because every further round of EM overfits them."""


def head_start(old: Topics, new: Topics, blur: float, mean_length: float) -> Topics:
    """A start for EM, which is slow to leave a zero: `blur` of the unigram is mixed in.

    A topic that has been found again also inherits from its polished self.
    """
    shapes = new.blurred(blur).shapes
    alpha, continued = new.alpha.copy(), partners(old.signatures, new.signatures)
    found, was = continued >= 0, continued[continued >= 0]
    inherited = INHERITED * min(1, mean_length / LONG_ENOUGH)
    shapes[:, found] += inherited * (old.shapes[:, was] - shapes[:, found])
    alpha[found] = old.alpha[was]
    return replace(new, shapes=shapes, alpha=alpha)


def succeed(old: Topics, new: Topics, places: int, fading: bool) -> tuple[Topics, Integers]:
    """The next topics, and for each the column of the old one that it continues, or -1.

    Under a half-life a quiet topic is too faint in the sketches to be found well, or at all. It
    keeps the words it had, and its place until the new topics need them all.
    """
    continued = partners(old.signatures, new.signatures)
    if not fading or not len(old):
        return new, continued
    shapes = new.shapes.copy()
    resting = (continued >= 0) & new.quiet
    shapes[:, resting] = old.shapes[:, continued[resting]]
    lost = np.setdiff1d(np.flatnonzero(old.quiet), continued)
    spared = lost[np.argsort(-old.mass[lost], kind="stable")][: places - len(new)]
    return replace(new, shapes=shapes).joined(old.taken(spared)), np.append(continued, spared)
