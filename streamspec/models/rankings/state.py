"""The state of an estimator of taste groups, and its public face."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamspec.models.identity import Identity, matched, quiet_ones
from streamspec.models.rankings.electorate import Electorate
from streamspec.models.rankings.model import Model
from streamspec.models.rankings.upgrading import upgrade
from streamspec.sketches.renumbering import Renumbering
from streamspec.solvers.factors import WIDTH
from streamspec.storage.codec import stored
from streamspec.types import Floats, float32


@stored("taste_state")
@dataclass(frozen=True)
class TasteState:
    electorate: Electorate
    model: Any
    identity: Identity = field(default_factory=Identity)

    def __post_init__(self) -> None:
        if self.electorate.item_users is None:
            electorate, move = upgrade(self.electorate)
            model, identity = self.model.renumbered(move), self.identity.renumbered(move)
            vars(self).update(electorate=electorate, model=model, identity=identity)

    def over(self, electorate: Electorate, move: Renumbering) -> "TasteState":
        """The same groups, over sketches that have grown."""
        model = self.model.renumbered(move).following(electorate.tally)
        return TasteState(electorate, model, self.identity.renumbered(move))

    def succeeded_by(self, model: Model, places: int, fading: bool) -> "TasteState":
        """Under a half-life a quiet group is too faint to find. It keeps its place if it can."""
        old, was, now = self.model, self._signatures(self.model), self._signatures(model)
        continued = matched(likeness := now.T @ was)
        if fading and len(spared := quiet_ones(old.weights, likeness, places - len(model))):
            model, continued = model.sparing(old.taken(spared)), np.append(continued, spared)
        evidence = float(self.electorate.tally.counts.sum()) if fading else None
        identity = self.identity.following(self._signatures(model), continued, evidence)
        return TasteState(self.electorate, model, identity)

    def snapshot(self, kind: Any, n_seen: int, reason: str) -> Any:
        items, tally = self.electorate.items, self.electorate.tally
        model = self.model.taken(self.identity.order)
        return kind(
            ids=tuple(sorted(self.identity.ids)),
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
