"""The moments of some ballots."""

from dataclasses import dataclass, field

import numpy as np

from streamspec.sketches.ballots import Ballots
from streamspec.sketches.low_rank import frame_rank, sketch_rank
from streamspec.sketches.pair_rows import PairRows
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.taste_moment import Batch, TasteMoment
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.storage.codec import stored

CHUNK = 150_000


@stored("ballot_moments")
@dataclass(frozen=True)
class BallotMoments:
    """The second moment leads, and its basis carries the third moment or the pairs' rows."""

    second: TasteMoment = field(default_factory=TasteMoment)
    detail: ThirdMoment | PairRows = field(default_factory=ThirdMoment)

    @property
    def is_solvable(self) -> bool:
        return bool(
            len(self.detail.pairs) if isinstance(self.detail, PairRows) else self.detail.weight
        )

    def decay(self, factor: float) -> "BallotMoments":
        return BallotMoments(self.second.decay(factor), self.detail.decay(factor))

    def reindex(self, move: Reindexing) -> "BallotMoments":
        return BallotMoments(self.second.reindex(move), self.detail.reindex(move))

    def emptied(self) -> "BallotMoments":
        items = Reindexing(np.zeros(0, np.intp), len(self.second.first))
        return BallotMoments(detail=type(self.detail)()).reindex(items)

    def update(self, ballots: Ballots, k: int, rng: np.random.Generator) -> "BallotMoments":
        second, detail = self.second, self.detail
        for chunk in ballots.chunks(CHUNK):
            batch = Batch.of(chunk, len(second.first))
            if not batch.mass.any():
                continue
            second = second.update(batch, sketch_rank(k), rng)
            basis, dual = second.frame(frame_rank(k))
            if isinstance(detail, PairRows):
                detail = detail.rotate(basis, dual).merge(PairRows.of(batch, basis, dual))
            else:
                added = ThirdMoment.of_views(*batch.views(dual), basis)
                detail = detail.rotate(basis, dual).merge(added)
        return BallotMoments(second, detail)

    def merge(self, other: "BallotMoments", k: int) -> "BallotMoments":
        second = self.second.merge(other.second, sketch_rank(k))
        frame = second.frame(frame_rank(k))
        mine, theirs = self.detail.rotate(*frame), other.detail.rotate(*frame)
        return BallotMoments(second, mine.merge(theirs))  # type: ignore[arg-type]
