"""The sample of users that a refresh fits on, and the users and entries that it holds out.

Each user has a fixed split key, which is uniform on [0, 1). The lowest keys are held out:

    validation set      never fitted on; the acceptance test compares two models on it
    calibration set     contains the validation set; the rest of it is fitted on only after it
                        has chosen the number of groups and the blend weights
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from streamspec.sketches.user_histories import HistorySample, UserHistories
from streamspec.types import Floats

VALIDATION_SHARE, MIN_VALIDATION_USERS = 0.04, 20
CALIBRATION_SHARE, MIN_CALIBRATION_USERS = 0.28, 8
TEST_SHARE = 0.2
"""The share of the users on whom `suggest_k` scores each number of groups."""
MAX_HELD_OUT_ENTRIES = 60_000
N_FOLDS = 3


class HeldOutSplit(NamedTuple):
    """The entries of some users, divided into those to infer from and those to predict.

    Both parts have one history for each user in the first fold, and then for each further fold.
    """

    observed: UserHistories
    held_out: UserHistories
    user_weights: Floats  # (n_users,)

    @property
    def history_weights(self) -> Floats:
        """The user's weight, for each history."""
        n_folds = len(self.held_out) // max(len(self.user_weights), 1)
        return np.tile(self.user_weights, n_folds)

    @property
    def entry_weights(self) -> Floats:
        """The weight of each held-out entry, times that of its user."""
        user_weights = self.held_out.repeat_per_entry(self.history_weights)
        weights: Floats = self.held_out.weights * user_weights
        return weights

    @property
    def is_large_enough(self) -> bool:
        """Whether enough users have entries in both parts of a fold for a test to be of use."""
        has_both = (self.observed.lengths > 0) & (self.held_out.lengths > 0)
        return bool(has_both.reshape(N_FOLDS, -1).any(axis=0).sum() >= MIN_CALIBRATION_USERS)

    def sum_by_user(self, per_entry: Floats) -> Floats:
        """Take the weighted sum of a number for each held-out entry, over each user's folds."""
        by_history = self.held_out.sum_by_user(per_entry * self.held_out.weights)
        sums: Floats = by_history.reshape(N_FOLDS, -1).sum(axis=0)
        return sums

    def is_significant(self, gains: Floats, standard_errors: float = 1.0) -> bool:
        """Say whether the total of a gain for each held-out entry is clearly above zero.

        The default suits a gain whose blend weight was fitted to this split: a weight that is two
        standard errors from zero gives a gain of only one.
        """
        totals = self.sum_by_user(gains) * self.user_weights
        error = np.linalg.norm(totals - totals.mean())
        return bool(totals.sum() > standard_errors * error + 1e-9)


@dataclass(frozen=True)
class UserSample:
    """Users, by ascending split key."""

    histories: UserHistories  # the heaviest entry of each weighs 1
    weights: Floats  # (n_users,): for the sampling, the decay and the cap on a user's weight
    split_keys: Floats  # (n_users,)

    @classmethod
    def from_reservoir(cls, sample: HistorySample, limits: Floats) -> Self:
        """Sort and weigh the users of a priority sample, none above their limit."""
        # The high bits of the users' keys have chosen the sample, so the low bits split it.
        split_keys = sample.rows.keys * 2.0**26 % 1
        weights = sample.unbiased_weights
        weights = weights / max(weights.max(initial=0), 1)
        weights *= np.minimum(sample.rows.cap_factors(), limits)
        order = np.argsort(split_keys, kind="stable")
        return cls(sample.rows.take(order), weights[order], split_keys[order])

    def __len__(self) -> int:
        return len(self.split_keys)

    def split_validation(self) -> tuple["UserSample", "UserSample"]:
        """Return the training users and the validation set, which is empty if it would be tiny."""
        return self._split_off_first(VALIDATION_SHARE, MIN_VALIDATION_USERS)

    def split_calibration(self) -> tuple["UserSample", "UserSample"]:
        """Return the training users and the calibration set, which is empty if it would be tiny."""
        return self._split_off_first(CALIBRATION_SHARE, MIN_CALIBRATION_USERS)

    def split_test(self) -> tuple["UserSample", "UserSample"]:
        """Return the users for a whole fit, with its calibration, and a test set of the others."""
        start = int(np.searchsorted(self.split_keys, 1 - TEST_SHARE))
        test = self._view(start, len(self)).subsample(MAX_HELD_OUT_ENTRIES)
        return self._view(0, len(self) - len(test)), test

    def subsample(self, max_entries: int) -> "UserSample":
        """Keep the last users, as many as have at most this number of entries."""
        indptr = self.histories.indptr
        return self._view(int(np.searchsorted(indptr, indptr[-1] - max_entries)), len(self))

    def hold_out_items(self) -> HeldOutSplit:
        """Hold out each user's entries on a third of the items, for each third in turn.

        No observed entry shares an item with a held-out one. Votes that a user has made from one
        list, or from ratings, would otherwise give each other away.
        """
        histories = self.histories
        # A multiplicative hash of the item, whose multiplier differs from user to user.
        multipliers = histories.repeat_per_entry(self.split_keys * 2**10 % 1)
        folds = (multipliers[:, None] * (histories.items + 17) % 1 * N_FOLDS).astype(np.int8)
        observed, held_out = [], []
        for fold in range(N_FOLDS):
            has_first, has_last = folds[:, 0] == fold, folds[:, -1] == fold
            observed.append(histories.filter_entries(~has_first & ~has_last))
            held_out.append(histories.filter_entries(has_first & has_last))
        join = UserHistories.concatenate
        return HeldOutSplit(reduce(join, observed), reduce(join, held_out), self.weights)

    def hold_out_half(self) -> HeldOutSplit:
        """Hold out every other entry, in one fold. This is enough for independent entries."""
        is_even = np.arange(self.histories.n_entries) % 2 == 0
        observed = self.histories.filter_entries(is_even)
        return HeldOutSplit(observed, self.histories.filter_entries(~is_even), self.weights)

    def _split_off_first(self, share: float, min_users: int) -> tuple["UserSample", "UserSample"]:
        n_within_limit = np.searchsorted(self.histories.indptr, MAX_HELD_OUT_ENTRIES)
        n_held_out = int(min(np.searchsorted(self.split_keys, share), n_within_limit))
        if n_held_out < min_users:
            n_held_out = 0
        return self._view(n_held_out, len(self)), self._view(0, n_held_out)

    def _view(self, start: int, stop: int) -> "UserSample":
        histories = self.histories.view(start, stop)
        return UserSample(histories, self.weights[start:stop], self.split_keys[start:stop])
