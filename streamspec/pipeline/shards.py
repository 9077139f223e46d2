"""A shard: some of a run's records, sketched apart from its model and merged into it later."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamspec.core.estimator import AnyEstimator
from streamspec.pipeline.ingest import RecordOutcome
from streamspec.records.source import Record

NEVER_REFRESH = 1 << 62
MAX_SEED = 1 << 62


@dataclass(frozen=True)
class ShardTemplate:
    """Makes empty estimators that a model can merge. It holds nothing that the model has learnt."""

    estimator: AnyEstimator
    entropy: tuple[int, ...]  # from which their seeds are drawn

    @classmethod
    def for_model(cls, model: AnyEstimator) -> "ShardTemplate":
        """Take a model's settings. The seeds depend on how many records it has seen."""
        # A shard would refresh and watch for change in vain, since a merge takes only its sketches.
        unused = {
            "refresh_every": NEVER_REFRESH,
            "device": "cpu",
            "false_alarm_rate": 0,
            "follow_drift": False,
        }
        estimator = model.clone(
            {name: unused[name] for name in unused.keys() & model._get_params()}
        )
        return cls(estimator, (model._learner.engine.entropy, model.n_seen))

    def new_sketch(self, *name: int) -> AnyEstimator:
        """Return an empty estimator, whose seed follows from the numbers that name it."""
        seed = np.random.default_rng([*self.entropy, *name]).integers(MAX_SEED)
        return self.estimator.clone({"seed": int(seed)})


@dataclass
class Shard:
    """What a worker has made of some records. A run takes all of it at once, or none."""

    sketch: AnyEstimator
    positions: dict[str, Any] = field(default_factory=dict)
    """Of each stream that it has moved in, just after its last learnt record."""
    outcomes: list[tuple[Record, RecordOutcome]] = field(default_factory=list)
    """Of the rejected records, and of the others until the field options have passed."""

    @property
    def n_records(self) -> int:
        """The number of records that it has learnt or rejected."""
        return self.sketch.n_seen + sum(not outcome.is_learnt for _, outcome in self.outcomes)


def merge_shard(model: AnyEstimator, sketch: AnyEstimator) -> None:
    """Add the sketch of a stream's next records, and let their time pass. It is used up."""
    model._learner.clock.align(sketch._learner.clock, sketch.n_seen, time.time())
    model.merge(sketch)
