"""What a model has shown to others, and so must outlast a return to an earlier checkpoint.

It is written to a small file of its own before each checkpoint, so that it is still known when
that checkpoint is damaged.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

from streamspec.core.estimator import AnyEstimator
from streamspec.core.events import Event
from streamspec.storage.codec import stored


@stored("published")
@dataclass(frozen=True)
class Published:
    """The ids and event numbers that a model has used up, its lineages, and its curation."""

    next_id: int
    last_event: int
    lineages: tuple[str, ...]
    curation: Any  # None in a family that has none

    @classmethod
    def by(cls, model: AnyEstimator) -> Self:
        """Describe a model as it is now."""
        learner = model._learner
        learner.collect()
        state = learner.engine.state
        curation = learner.engine.algorithm.get_curation(state)
        return cls(state.tracker.next_id, last_event_number(model), learner.lineages, curation)

    def pass_to(self, model: AnyEstimator, later: AnyEstimator | None) -> None:
        """Make an earlier stage of the model go on from here, and log an event that says so.

        `later` is the model that this describes, if it can still be read.
        """
        learner, own = model._learner, Published.by(model)
        engine, state = learner.engine, learner.engine.host_state
        tracker = replace(state.tracker, next_id=max(self.next_id, own.next_id))
        state = replace(state, tracker=tracker)
        if self.curation not in (None, own.curation):
            later_state = None
            if later is not None and type(later) is type(model):
                later_state = later._learner.engine.host_state
            state = engine.algorithm.with_curation(state, self.curation, later_state)
            learner.has_new_model = True
        n_seen, time, _ = learner.batch().position
        event = Event(0, "restored", None, "", 0.0, n_seen, time)
        log = engine.log.add([event], after=max(self.last_event, own.last_event))
        learner.engine = replace(engine, state=state, log=log)
        learner.lineages = self.lineages or own.lineages


def last_event_number(model: AnyEstimator) -> int:
    """Return the number of a model's latest event, even one of a hidden topic, or 0."""
    return max(model.events[-1].number if model.events else 0, model._learner.engine.log.n_events)
