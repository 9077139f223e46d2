"""The state of an estimator of taste groups, and its public face."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamspec.core.tracking import ComponentTracker, find_quiet, match_components
from streamspec.preferences.electorate import Electorate
from streamspec.preferences.model import Model
from streamspec.preferences.upgrading import upgrade
from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers.factors import WIDTH
from streamspec.storage.codec import stored
from streamspec.types import Floats, float32


@stored("taste_state", tracker="identity")
@dataclass(frozen=True)
class TasteState:
    electorate: Electorate
    model: Any
    tracker: ComponentTracker = field(default_factory=ComponentTracker)

    def __post_init__(self) -> None:
        if self.electorate.item_users is None:
            electorate, move = upgrade(self.electorate)
            model, tracker = self.model.reindex(move), self.tracker.reindex(move)
            vars(self).update(electorate=electorate, model=model, tracker=tracker)

    def over(self, electorate: Electorate, move: Reindexing) -> "TasteState":
        """The same groups, over sketches that have grown."""
        model = self.model.reindex(move).following(electorate.tally)
        return TasteState(electorate, model, self.tracker.reindex(move))

    def succeeded_by(self, model: Model, places: int, fading: bool) -> "TasteState":
        """Under a half-life a quiet group is too faint to find. It keeps its place if it can."""
        old, was, now = self.model, self._signatures(self.model), self._signatures(model)
        continued = match_components(likeness := now.T @ was)
        if fading and len(spared := find_quiet(old.weights, likeness, places - len(model))):
            model, continued = model.sparing(old.take(spared)), np.append(continued, spared)
        evidence = float(self.electorate.tally.counts.sum()) if fading else None
        tracker = self.tracker.assign_ids(self._signatures(model), continued, evidence)
        return TasteState(self.electorate, model, tracker)

    def snapshot(self, kind: Any, n_seen: int, reason: str) -> Any:
        items, tally = self.electorate.items, self.electorate.tally
        model = self.model.take(self.tracker.order)
        return kind(
            ids=tuple(sorted(self.tracker.ids)),
            weights=model.weights.copy(),
            n_seen=n_seen,
            reason=reason,
            items=items.words,
            counts=tally.counts.copy(),
            rare=self.electorate.rare_items(),
            model=model,
            users=(),
            user_mixes=np.zeros((0, len(model)), np.float32),
            user_factors=np.zeros((0, WIDTH), np.float32),
            shares_users=False,
            has_normal_names=True,
            **kind.extras(tally),
        )

    def _signatures(self, model: Model) -> Floats:
        """Centred scores, in which an item counts as often as it is named."""
        shares = self.electorate.tally.counts / self.electorate.tally.counts.sum()
        signatures = (model.scores - shares @ model.scores) * np.sqrt(shares)[:, None]
        signatures[:, np.linalg.norm(signatures, axis=0) < 1e-9] = 1  # indifference is a taste too
        return float32(signatures / np.linalg.norm(signatures, axis=0))
