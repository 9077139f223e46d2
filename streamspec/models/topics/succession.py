"""How a new set of topics takes over from the old."""

import numpy as np

from streamspec.models.identity import partners
from streamspec.models.topics.topics import Topics
from streamspec.types import Integers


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
    topics = Topics(shapes, new.mass, new.alpha, new.single).joined(old.taken(spared))
    return topics, np.append(continued, spared)
