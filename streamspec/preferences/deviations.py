"""Each user's own deviation on each item, beyond what the groups and the factors predict."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np

from streamspec.preferences.holdout import UserSample
from streamspec.preferences.model import PreferenceModelT, UserProfiles
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import N_RECORD_LABELS, UserHistories
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers

DEVIATION_SCALES = (0.25, 0.5, 1.0, 2.0, 4.0)
"""The prior standard deviations that are tried, in the model's `unit`."""
CALIBRATION_ENTRIES = 40_000
GAIN_STANDARD_ERRORS = 2.0
_ITEM_BITS = 32


@stored("user_items")
@dataclass(frozen=True)
class Deviations:
    """A sparse table of users by items. A cell may be present with a deviation of zero."""

    codes: Integers = field(default_factory=lambda: np.zeros(0, np.int64))  # ascending
    values: Floats = field(default_factory=lambda: np.zeros(0, np.float32))

    @property
    def items(self) -> Integers:
        """The item of each cell."""
        return self.codes & (1 << _ITEM_BITS) - 1

    def look_up(self, users: Integers | int, items: Integers) -> Floats:
        """Return the deviations of these users on these items."""
        codes = _encode(users, items)
        if not len(self.codes):
            return np.zeros(codes.shape, np.float32)
        cells = np.searchsorted(self.codes, codes).clip(max=len(self.codes) - 1)
        return np.where(self.codes[cells] == codes, self.values[cells], 0)

    def take_user(self, user: int) -> "Deviations":
        """Return one user's cells, as those of user 0."""
        start, stop = np.searchsorted(self.codes, [user << _ITEM_BITS, user + 1 << _ITEM_BITS])
        return Deviations(self.codes[start:stop] - (user << _ITEM_BITS), self.values[start:stop])

    def split(self, n_users: int) -> list[tuple[Integers, Floats]]:
        """Return each user's items and deviations."""
        items, starts = self.items, np.searchsorted(self.codes, _encode(np.arange(n_users + 1), 0))
        return [(items[a:b], self.values[a:b]) for a, b in pairwise(starts.tolist())]

    @classmethod
    def join(cls, rows: Sequence[tuple[Integers, Floats] | None]) -> "Deviations":
        """Do the reverse of `split`. None is a user without any."""
        users = [user for user, row in enumerate(rows) if row]
        if not users:
            return cls()
        items, values = zip(*filter(None, rows), strict=True)
        owners = np.repeat(users, list(map(len, items)))
        return cls(_encode(owners, np.concatenate(items)), np.concatenate(values))

    def add_cells(self, users: Integers | int, items: Integers) -> "Deviations":
        """Make sure that these cells are present."""
        codes = np.sort(np.append(self.codes, _encode(users, items)))
        codes = codes[np.diff(codes, prepend=-1) > 0]
        values = np.zeros(len(codes), np.float32)
        values[np.searchsorted(codes, self.codes)] = self.values
        return Deviations(codes, values)

    def drop_items(self, compaction: Reindexing) -> Self:
        """Follow a renumbering that keeps the order of the items which stay."""
        items = compaction.targets[self.items]
        codes = self.codes - self.items + items
        return replace(self, codes=codes[items >= 0], values=self.values[items >= 0])


def infer_deviations(
    model: PreferenceModelT, profiles: UserProfiles, histories: UserHistories
) -> Deviations:
    """Find the posterior mode of the deviations, from histories whose heaviest entry weighs 1."""
    if not model.deviation_scale:
        return Deviations()
    codes = _encode(histories.owners[:, None], histories.items)
    codes, cells = np.unique(codes.ravel(), return_inverse=True)
    by_cell = replace(histories, items=cells.astype(np.int32).reshape(-1, histories.width))
    predictions = model.predict_entries(profiles, histories)
    return Deviations(codes, model.fit_deviations(by_cell, predictions, len(codes)))


def calibrate_deviations(model: PreferenceModelT, users: UserSample) -> PreferenceModelT:
    """Choose the prior's scale by how well it predicts a third of each user's records.

    Records are held out whole, since the votes from one list would give each other away. The scale
    is zero unless the gain is clear.
    """
    users = users.subsample(CALIBRATION_ENTRIES)
    is_held_out = users.histories.record_labels % 3 == 1
    observed = users.histories.filter_entries(~is_held_out)
    held_out = users.histories.filter_entries(is_held_out)
    profiles, owners = model.infer_profiles(observed), held_out.owners
    predictions = model.predict_entries(profiles, held_out)
    baseline = model.score_predictions(predictions, held_out.values)
    weights = held_out.weights * users.weights[owners]
    signs = np.array([1, -1])[: held_out.width]

    best_scale, best_gains = 0.0, np.zeros(held_out.n_entries)
    for scale in DEVIATION_SCALES:
        deviations = infer_deviations(replace(model, deviation_scale=scale), profiles, observed)
        shifts = deviations.look_up(owners[:, None], held_out.items) @ signs
        gains = weights * (
            model.score_predictions(predictions + shifts, held_out.values) - baseline
        )
        if gains.sum() <= best_gains.sum():
            break
        best_scale, best_gains = scale, gains

    records = np.unique(owners * N_RECORD_LABELS + held_out.record_labels, return_inverse=True)[1]
    by_record = np.bincount(records, best_gains)
    is_clear = by_record.sum() > GAIN_STANDARD_ERRORS * np.linalg.norm(by_record)
    return replace(model, deviation_scale=best_scale if is_clear else 0.0)


def _encode(users: Integers | int, items: Integers | int) -> Integers:
    return np.asarray(users, np.int64) << _ITEM_BITS | items
