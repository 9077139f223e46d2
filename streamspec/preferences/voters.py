"""Infer the tastes of the users of a run of votes, each from their votes before that one.

An inference reads a user's whole history, so one for each vote would take quadratic time. Within a
batch a taste is therefore used again until the history has grown by `MAX_GROWTH`, which bounds the
work for a vote however long the history is. A lone question is always answered from every vote.
"""

from typing import NamedTuple

import numpy as np

from streamspec.kernels.online import Records, ScoreArrays
from streamspec.preferences.buffer import repeat_records
from streamspec.preferences.deviations import Deviations, infer_deviations
from streamspec.preferences.model import UserProfiles
from streamspec.preferences.predictor import Taste, VotePredictor
from streamspec.sketches.active_users import MAX_HISTORY_LENGTH
from streamspec.sketches.counts import concatenate_ranges
from streamspec.sketches.user_histories import VOTE_WIDTH, UserHistories
from streamspec.solvers.factors import VECTOR_SIZE
from streamspec.types import Array, Floats, Integers, Mask, float32

MAX_GROWTH = 1 / 8
_USER_SHIFT = 32


class Tastes(NamedTuple):
    """What is known of the user of each of n questions."""

    profiles: UserProfiles
    known: Mask
    deviations: Deviations


class Voters:
    """The votes since the last flush, and the latest taste that was inferred for each user.

    Users and items are rows of a live model, whose predictor this shares.
    """

    tastes: Tastes
    """The result of `infer`."""

    def __init__(self, flushed: UserHistories, predictor: VotePredictor, n_users: int) -> None:
        self._flushed, self._predictor = flushed, predictor
        # The users of the votes since the flush, and then the columns of a history.
        self._log: list[Array] = [np.zeros(0, np.int64), *UserHistories.empty(VOTE_WIDTH).columns]
        self._n_before = np.zeros(1, np.int64)  # each record of the last run, and after it
        # The last row is for no user. A level of 0 is that of an empty history.
        self._levels = np.zeros(n_users + 1, np.int64)
        self._mixes = np.zeros((n_users + 1, len(predictor.model)), np.float32)
        self._factors = np.zeros((n_users + 1, VECTOR_SIZE), np.float32)
        self._deviations: dict[int, tuple[Integers, Floats]] = {}

    def add(self, records: Records, arrays: ScoreArrays) -> None:
        """Log a run of records, apart from anonymous votes and those on items without a row."""
        numbers, starts, items, values, weights, has_sides = records
        lengths = np.diff(starts)
        copies, weights = repeat_records(numbers, lengths, weights)
        entries = concatenate_ranges(starts[copies] - starts[0], lengths[copies])
        owners, weights = copies.repeat(lengths[copies]), weights.repeat(lengths[copies])
        users, pairs = arrays.user_rows[numbers[owners]], items.reshape(-1, VOTE_WIDTH)[entries]
        pairs = arrays.item_rows[pairs].astype(np.int32)
        is_kept = (users >= 0) & (pairs >= 0).all(axis=1)
        new = users, pairs, values[entries], float32(weights), has_sides[owners]
        n_earlier = np.searchsorted(owners[is_kept], np.arange(len(numbers) + 1))
        self._n_before = self._n_before[-1] + n_earlier
        start, stop = self._n_before[[0, -1]]
        if stop > len(self._log[0]):
            self._log = [np.resize(column, (2 * stop, *column.shape[1:])) for column in self._log]
        for column, more in zip(self._log, new, strict=True):
            column[start:stop] = more[is_kept]

    def infer(self, users: Integers) -> None:
        """Set `tastes`, for the user of each record of the last run, or else after that run."""
        votes, starts, lengths = self._find_votes(users)
        indptr = self._flushed.indptr
        rows = np.where(users < 0, len(indptr), users)
        n_flushed = indptr.take(rows + 1, mode="clip") - indptr.take(rows, mode="clip")
        levels = _find_levels(n_flushed + lengths)
        is_new = (levels != self._levels[users]) | ((len(users) == 1) & (levels > 0))
        keys = users[is_new] << _USER_SHIFT | levels[is_new]
        _, firsts, sources = np.unique(keys, return_index=True, return_inverse=True)
        chosen = np.flatnonzero(is_new)[firsts]  # ordered by user, and then by level

        n_logged = np.minimum(lengths, MAX_HISTORY_LENGTH)
        log_starts = self._flushed.n_entries + starts + lengths - n_logged
        range_starts = np.column_stack([indptr.take(rows, mode="clip"), log_starts])[chosen]
        range_lengths = np.column_stack([n_flushed, n_logged])[chosen]
        entries = concatenate_ranges(range_starts.ravel(), range_lengths.ravel())
        logged = UserHistories.from_entries(*(column[votes] for column in self._log[1:]))
        histories = self._flushed.gather(
            entries, range_lengths.sum(axis=1), np.zeros(len(chosen)), logged
        )

        mixes, factors = self._mixes[users], self._factors[users]
        mixes[levels == 0] = self._predictor.stranger.profile.mixes
        own = [self._deviations.get(user) for user in users.tolist()] if self._deviations else []
        if len(chosen):
            model, histories = self._predictor.model, histories.normalize_weights()[0]
            profiles = model.infer_profiles(histories)
            mixes[is_new], factors[is_new] = profiles.mixes[sources], profiles.factors[sources]
            latest = chosen[np.diff(users[chosen], append=-1) != 0]
            self._levels[users[latest]] = levels[latest]
            self._mixes[users[latest]], self._factors[users[latest]] = (
                mixes[latest],
                factors[latest],
            )
            if model.deviation_scale:
                cells = infer_deviations(model, profiles, histories).split(len(chosen))
                own = own or [None] * len(users)
                for i, source in zip(
                    np.flatnonzero(is_new).tolist(), sources.tolist(), strict=True
                ):
                    own[i] = self._deviations[int(users[i])] = cells[source]
        self.tastes = Tastes(UserProfiles(mixes, factors), levels > 0, Deviations.join(own))

    def take_taste(self, i: int) -> Taste:
        """Return one of the `tastes`."""
        profiles, known, deviations = self.tastes
        profile = UserProfiles(profiles.mixes[i : i + 1], profiles.factors[i : i + 1])
        return Taste(profile, bool(known[i]), self._predictor.model, deviations.take_user(i))

    def _find_votes(self, users: Integers) -> tuple[Integers, Integers, Integers]:
        """Return these users' logged votes, by user, and the range that each question may see."""
        is_asked = np.zeros(len(self._levels), bool)
        is_asked[users] = True
        votes = np.flatnonzero(is_asked[self._log[0][: self._n_before[-1]]])
        keys = np.sort(self._log[0][votes] << _USER_SHIFT | votes)
        n_before = self._n_before.take(np.arange(len(users)), mode="clip")
        starts, stops = (np.searchsorted(keys, users << _USER_SHIFT | n) for n in (0, n_before))
        return keys & (1 << _USER_SHIFT) - 1, starts, stops - starts


def _find_levels(lengths: Integers) -> Integers:
    """Give each length of a history a level, which rises whenever it has grown too much.

    >>> _find_levels(np.array([0, 1, 2, 100, 105, 120])).tolist()
    [0, 1, 6, 40, 40, 41]
    """
    capped = lengths.clip(1, MAX_HISTORY_LENGTH)  # beyond which new votes replace old ones
    steps = np.log(capped) / np.log1p(MAX_GROWTH) + (lengths - capped) / (MAX_GROWTH * capped)
    return np.where(lengths > 0, steps.astype(np.int64) + 1, 0)
