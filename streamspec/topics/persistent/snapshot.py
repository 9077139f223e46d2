"""Persistent topics at one moment."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from streamspec.core.batches import read_each
from streamspec.solvers.inference import Documents, proportions
from streamspec.solvers.runs import Runs
from streamspec.storage.codec import stored
from streamspec.topics.answers import RunSummary, TopicDescription
from streamspec.topics.persistent import records
from streamspec.topics.predictor import STEPS
from streamspec.topics.records import write_many
from streamspec.topics.snapshot import MixedSnapshot
from streamspec.types import Token


@stored("persistent_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class PersistentSnapshot(MixedSnapshot):
    ordered = True

    runs: Runs
    """How long a topic lasts."""

    def transform_many(self, X: Any, words: Sequence[Token] | None = None) -> Any:
        """`transform_one` for each document: a frame for a series, an array otherwise."""
        mixes = read_each(self._mix, records.documents_of(X))
        return write_many(np.reshape(mixes, (len(mixes), len(self.ids))), self._names, X)

    def warm_up(self) -> None:
        self.answer(self.words)

    def describe(self, n: int = 10) -> TopicDescription:
        runs = RunSummary(second=self.runs.second, later=self.runs.later, aligned=self.runs.aligned)
        return {**super().describe(n), "runs": runs}

    def _mix(self, x: Any) -> list[float]:
        tokens = records.read_one(x)
        if not self.ready:
            return []
        model = self._predictor
        rows = np.fromiter(map(model.rows.get, tokens, repeat(-1)), np.int32, len(tokens))
        starts, known = np.array([0, len(rows)], np.int32), (rows >= 0).astype(np.float32)
        usage = np.zeros((1, model.topics.shape[1]), np.float32)
        if known.any():
            usage[0, : len(self.ids)] = 1
            document, alpha = (
                Documents(starts, rows, known, model.unit_weight),
                model.wide_prior.alpha,
            )
            self.runs.run_kernel(document, model.topics, alpha, STEPS, usage, model.no_credit)
        mix: list[float] = proportions(usage[0, : len(self.ids)], model.prior).tolist()
        return mix
