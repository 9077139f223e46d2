"""Turn weighted records into repeated ones, within a bound.

The weight of an entry in a user's history is its decay, and the moments need distinct entries. So
a record of weight n enters the histories as n copies. The tallies take the weight itself.
"""

from typing import NamedTuple

import numpy as np

from streamspec.core.tokens import MIN_SHARED_SUPPORT
from streamspec.sketches.voters import LONGEST_BALLOT
from streamspec.types import Floats, Integers

ANONYMOUS = -1
MOST_ADDED = 1_000_000
"""Entries that the copies may add to one buffer."""


class Repeats(NamedTuple):
    records: Integers  # the record behind each copy, in ascending order
    weights: Floats  # of each copy


def repeat_records(owners: Integers, lengths: Integers, weights: Floats) -> Repeats:
    """Copy records with these users, numbers of entries and weights.

    A user's copies are cut to the length of a history, in proportion. Each copy of an anonymous
    record is a user of its own, and together they have the record's whole weight.

    >>> repeats = repeat_records(np.array([0, 0, -1]), np.array([1, 1, 3]), np.array([2, 0.5, 2.5]))
    >>> repeats.records.tolist(), repeats.weights.tolist()
    ([0, 0, 1, 2, 2], [1.0, 1.0, 0.5, 1.25, 1.25])
    """
    if (weights == 1).all():
        return Repeats(np.arange(len(weights)), weights)
    is_named = owners != ANONYMOUS
    users = np.unique(owners, return_inverse=True)[1]
    room = np.maximum(np.bincount(users, lengths), LONGEST_BALLOT)
    shrinkage = room / np.maximum(np.bincount(users, lengths * weights), room)
    weights = np.where(is_named, weights * shrinkage[users], weights)
    # A lone anonymous entry has no history. Its copies matter only to the count of an item's users.
    most = np.where(lengths > 1, LONGEST_BALLOT, MIN_SHARED_SUPPORT)
    wanted = np.where(is_named, np.ceil(weights), np.minimum(np.floor(weights), most))
    added = np.maximum(wanted - 1, 0) * (lengths > 0)
    copies = 1 + (added * min(MOST_ADDED / max(added @ lengths, 1), 1)).astype(np.int64)
    shares = np.where(is_named, np.minimum(weights / copies, 1), weights / copies)
    return Repeats(np.arange(len(weights)).repeat(copies), shares.repeat(copies))
