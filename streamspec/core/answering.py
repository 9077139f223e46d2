"""Answer, a batch at a time, the questions of records that have been learnt already.

A supervised answer must not have seen its target. That is possible after the fact, since learning
only buffers a record: the model before any record follows from the engine and the buffers up to it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from streamspec.core.learner import Learner


class Answerer:
    """Answers runs of consecutive records, from one learner's model.

    If `is_prequential`, the records of a run go into that learner's open buffer after `begin`, and
    no answer has seen its own record or a later one. This class then answers from the model at
    `begin`. A family with a fast state has a subclass, which also uses the earlier records.
    """

    def __init__(self, learner: Learner[Any, Any, Any], is_prequential: bool) -> None:
        self.learner, self.is_prequential = learner, is_prequential
        self.begin()

    def begin(self) -> None:
        """Start a run. It ends at the latest when the learner opens another buffer."""
        self.engine, self.buffers = self.learner.engine, self.learner.buffers
        self.n_seen = self.learner.n_seen

    def answer(self, questions: Any, first: int) -> Sequence[Mapping[str, Any]]:
        """Answer for the run's records from this position on. A call that fails can be redone."""
        engine = self.engine if self.is_prequential else self.learner.engine
        answers: Sequence[Mapping[str, Any]] = engine.snapshot.answer_many(questions)
        return answers
