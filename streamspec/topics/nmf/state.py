"""The state of an NMF, and its public face."""

from dataclasses import dataclass, field

import numpy as np

from streamspec.core.tracking import ComponentTracker
from streamspec.solvers.nmf import Belief, Objective
from streamspec.storage.codec import stored
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.nmf.parts import Parts
from streamspec.topics.nmf.rows import Rows
from streamspec.topics.nmf.snapshot import NmfSnapshot
from streamspec.topics.publishing import anchors_of
from streamspec.topics.sharing import rare_words


@stored("nmf_state", tracker="identity")
@dataclass(frozen=True)
class NmfState:
    corpus: Rows = field(default_factory=Rows)
    parts: Parts = field(default_factory=Parts)
    tracker: ComponentTracker = field(default_factory=ComponentTracker)

    def snapshot(
        self, n_seen: int, reason: str, objective: Objective, tokenizer: Tokenizer | None
    ) -> NmfSnapshot:
        parts, vocabulary = self.parts.take(self.tracker.order), self.corpus.vocabulary
        size, topics = vocabulary.size if len(parts) else 0, parts.topics
        ignored = self.corpus.ignored[:size]
        scales = parts.components.sum(axis=0) + 1e-100
        mean, covariance, noise = Belief.of(parts.sums, parts.components, objective).rescaled(
            scales
        )
        spread = np.sqrt(np.abs(np.diag(covariance)))
        anchor_rows, solid_angles = anchors_of(self.corpus.extremes, topics.shapes * topics.weights)
        return NmfSnapshot(
            ids=tuple(sorted(self.tracker.ids)),
            weights=topics.weights,
            n_seen=n_seen,
            reason=reason,
            words=vocabulary.words[:size],
            topic_word=np.ascontiguousarray(topics.shapes.T[:, :size]),
            topic_correlation=np.clip(covariance / np.outer(spread, spread), -1, 1),
            prior_parameter=None,
            tokenizer=tokenizer,
            single=False,
            background=ignored,
            rare=rare_words(vocabulary)[:size],
            anchor_rows=anchor_rows,
            solid_angles=solid_angles,
            missing=objective.missing,
            l1=objective.l1 / scales,
            l2=objective.l2 / scales**2,
            mean=mean,
            covariance=covariance,
            noise=noise[:size],
        )
