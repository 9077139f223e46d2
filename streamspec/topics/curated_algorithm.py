"""The steps by which a curation reaches a topic model's solves, merges and snapshots.

Names, joins and hidden topics change only what is shown. Stop words stay in the sketches, and are
erased from the copy that a step works on, so that they can be brought back.
"""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from streamspec.core.algorithm import Algorithm, Context, Proposal
from streamspec.core.events import Event
from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers.inference import TopicPrior
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.buffer import DocumentBuffer
from streamspec.topics.curation.choices import Curation, Edit
from streamspec.topics.curation.editing import apply_edit
from streamspec.topics.curation.merging import merge_curation
from streamspec.topics.curation.view import curate_events
from streamspec.topics.matching import compare_topics
from streamspec.topics.parameters import Topics
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.topics.state import BaseTopicState
from streamspec.types import Floats, Mask

MIN_KNOWN_SHARE = 0.9
"""With less of its words in a vocabulary, what is left of a topic could match another one."""

CuratedT = TypeVar("CuratedT", bound=BaseTopicState[Any, Any])
ShownT = TypeVar("ShownT", bound=TopicSnapshot)


@dataclass(frozen=True, kw_only=True)
class CuratedAlgorithm(Algorithm[CuratedT, DocumentBuffer, ShownT]):
    """The part of any topic model's algorithm that follows the user's choices."""

    tokenizer: Tokenizer | None = None

    def edit(self, state: CuratedT, edit: Edit, rng: np.random.Generator) -> CuratedT:
        """Return the state after an edit, or raise `ValueError`."""
        tracker = state.tracker
        curation = apply_edit(edit, state.curation, tracker, self.tokenizer)
        if len(curation.seeds) > len(state.curation.seeds):
            self.check_seeds(curation)
            tracker = tracker.reserve(np.zeros(len(tracker.origins), np.float32))
        state = replace(state, curation=curation, tracker=replace(tracker, pinned=curation.ids))
        if edit.action != "seed":
            return state
        return self.restore(self.keep_seeds(self.restrict(state), rng), state)

    def get_curation(self, state: CuratedT) -> Curation:
        """Return the user's choices."""
        return state.curation

    def with_curation(
        self, state: CuratedT, curation: Curation, later: CuratedT | None
    ) -> CuratedT:
        """Take the choices of a later state, whose ids mean the same topics.

        A curated topic that was born since joins the retired ones. So if the stream brings it
        again, and the later state says what it was, it gets its id and its name back.
        """
        tracker = state.tracker
        missing = [i for i in curation.ids if i not in tracker.ids + tracker.retired]
        origins = np.zeros((len(tracker.origins), len(missing)), tracker.origins.dtype)
        if later is not None and origins.size:
            whole, known = later.tracker.origins, self.align(later, state).tracker.origins
            is_known = (known**2).sum(axis=0) >= MIN_KNOWN_SHARE * (whole**2).sum(axis=0)
            for column, topic in enumerate(later.tracker.ids + later.tracker.retired):
                if topic in missing and is_known[column]:
                    origins[:, missing.index(topic)] = known[:, column]
        tracker = replace(
            tracker,
            origins=np.hstack([tracker.origins, origins]),
            retired=(*tracker.retired, *missing),
            pinned=curation.ids,
        )
        return replace(state, curation=curation, tracker=tracker)

    def check_seeds(self, curation: Curation) -> None:
        """Raise `ValueError` unless this model can have these seeded topics."""
        raise ValueError("only the anchor, tensor, sparse and embedding topic models take seeds")

    def keep_seeds(self, state: CuratedT, rng: np.random.Generator) -> CuratedT:
        """Between solves, give a topic to each seed that lacks one."""
        return state

    def add_seeds(
        self, state: CuratedT, proposal: Proposal[CuratedT], rng: np.random.Generator
    ) -> Proposal[CuratedT]:
        """Put the seeded topics among those that a solve has found."""
        return proposal

    def mark_kept(self, state: CuratedT) -> Mask:
        """Mark the words of the vocabulary that are not stop words."""
        return ~state.curation.mark_stop_words(state.corpus.vocabulary.words)

    def restrict(self, state: CuratedT) -> CuratedT:
        """Erase the stop words from the sketch and from the topics."""
        if not state.curation.stop_words:
            return state
        erasure = Reindexing.drop_in_place(self.mark_kept(state))
        return replace(
            state,
            corpus=state.corpus.erase(erasure),
            topics=state.topics.reindex(erasure),
            tracker=state.tracker.reindex(erasure),
            curation=replace(state.curation, stop_words=()),  # so that none is erased twice
        )

    def restore(self, restricted: CuratedT, whole: CuratedT) -> CuratedT:
        """Give the sketch with the stop words back to a state that came from `restrict`."""
        if not whole.curation.stop_words:
            return restricted
        return replace(restricted, corpus=whole.corpus, curation=whole.curation)

    def propose_curated(
        self, state: CuratedT, context: Context, rng: np.random.Generator
    ) -> Proposal[CuratedT]:
        """Solve without the stop words, and with the seeds."""
        restricted = self.restrict(state)
        if restricted is not state:  # the rank and the anchors depend on the words
            restricted = self.prepare(restricted, context)
        proposal = self.add_seeds(restricted, self.propose(restricted, context, rng), rng)
        solved = replace(proposal.state, curation=state.curation)
        return replace(proposal, state=self.restore(solved, state))

    def merge_curated(self, state: CuratedT, other: CuratedT, rng: np.random.Generator) -> CuratedT:
        """Merge the sketches, and carry the other model's choices over by its topics' words."""
        merged = self.merge(state, other, rng)
        if other.curation == Curation():
            return merged
        other = self.align(other, merged)
        similarity = self.compare_components(other, merged)
        curation, tracker = merge_curation(
            state.curation, merged.tracker, other.curation, other.tracker, similarity
        )
        if curation.seeds:
            self.check_seeds(curation)
        return replace(merged, curation=curation, tracker=tracker)

    def align(self, other: CuratedT, merged: CuratedT) -> CuratedT:
        """Give another model's topics and origins the rows of the merged vocabulary."""
        rows = {word: row for row, word in enumerate(merged.corpus.vocabulary.words)}
        targets = np.array([rows.get(word, -1) for word in other.corpus.vocabulary.words], np.intp)
        move = Reindexing(targets, len(rows))
        return replace(
            other, topics=other.topics.reindex(move), tracker=other.tracker.reindex(move)
        )

    def compare_components(self, other: CuratedT, merged: CuratedT) -> Floats:
        """Return the similarities of two models' current and retired topics, (other, merged)."""
        theirs, mine = _list_known_topics(other), _list_known_topics(merged)
        if not (theirs.size and mine.size):
            return np.zeros((theirs.shape[1], mine.shape[1]))
        topics = Topics.from_counts(theirs, TopicPrior(np.ones(theirs.shape[1])))
        return compare_topics(topics, mine)

    def take_notes(self, state: CuratedT) -> tuple[CuratedT, tuple[str, ...]]:
        """Take out of the state what the event log is to say of changes to the curation."""
        curation = state.curation
        return replace(state, curation=replace(curation, notes=())), curation.notes

    def present(self, state: CuratedT, snapshot: ShownT) -> ShownT:
        """Apply the names, joins and hidden topics to a snapshot."""
        return snapshot.curated(state.curation)

    def present_events(self, state: CuratedT, events: tuple[Event, ...]) -> tuple[Event, ...]:
        """Apply the same to the log's events."""
        if state.curation == Curation():
            return events
        return curate_events(events, state.curation, state.tracker.ids)


def _list_known_topics(state: BaseTopicState[Any, Any]) -> Floats:
    """Return the current topics, and then the retired ones' origins, as (words, topics)."""
    known = state.tracker.origins**2
    if state.tracker.ids:
        known[:, : len(state.topics)] = state.topics.as_distributions().word_topic
    distributions: Floats = known / (known.sum(axis=0) + np.float32(1e-30))
    return distributions
