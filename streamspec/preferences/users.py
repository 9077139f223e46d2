"""Find users' entries, both in the table and in the blocks that still wait."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from streamspec.preferences.block import Block
from streamspec.preferences.snapshot import Taste, TasteSnapshot, known_as
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.voters import LONGEST_BALLOT, Voters

Published = TypeVar("Published", bound=TasteSnapshot[Any])


def taste_of(
    user: Any, snapshot: TasteSnapshot[Any], voters: Voters, blocks: Iterable[Block]
) -> Taste:
    blocks = list(blocks)
    user = known_as(user, voters.index, *(block.users for block in blocks))
    row = voters.index.get(user)
    ballot = voters.ballots.run(*((0, 0) if row is None else (row, row + 1)))
    parts = [(ballot.items, ballot.values, ballot.weights)]
    for block in blocks:
        if user in block.users:
            items, values, weights = block.entries_of(user, snapshot.width, LONGEST_BALLOT)
            rows = snapshot.exact_rows_of(items).reshape(-1, snapshot.width)
            parts.append((rows, values, weights))
    return snapshot.taste_from(*map(np.concatenate, zip(*parts, strict=True)))


def with_everyone(snapshot: Published, voters: Voters, blocks: Iterable[Block]) -> Published:
    rng = np.random.default_rng(0)  # it only shuffles each user's entries
    for block in blocks:
        items, users, ballots, _ = block.table(snapshot.width, np.ones(len(block.owners)), rng)
        rows, size = snapshot.exact_rows_of(items.tokens), len(snapshot.items)
        known = ballots.run(0, len(users)).reindex(
            Reindexing(np.where(rows < size, rows, -1), size)
        )
        voters = voters.merge(Voters(users, known), len(voters.users) + len(users), True, rng)[0]
    return snapshot.with_users(voters.users, voters.ballots)
