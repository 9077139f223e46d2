"""The state of an NMF, and its public face."""

from dataclasses import dataclass, field

import numpy as np

from streamspec.models.identity import Identity
from streamspec.models.topics.nmf.parts import Parts
from streamspec.models.topics.nmf.rows import Rows
from streamspec.models.topics.nmf.snapshot import NmfSnapshot
from streamspec.models.topics.publishing import anchors_of
from streamspec.models.topics.sharing import rare_words
from streamspec.solvers.nmf import Belief, Objective
from streamspec.storage.codec import stored
from streamspec.text.tokenizer import Tokenizer


@stored("nmf_state")
@dataclass(frozen=True)
class NmfState:
    corpus: Rows = field(default_factory=Rows)
    parts: Parts = field(default_factory=Parts)
    identity: Identity = field(default_factory=Identity)

    def snapshot(
        self, n_seen: int, reason: str, objective: Objective, tokenizer: Tokenizer | None
    ) -> NmfSnapshot:
        parts, vocabulary = self.parts.taken(self.identity.order), self.corpus.vocabulary
        size, topics = vocabulary.size if len(parts) else 0, parts.topics
        ignored = self.corpus.ignored[:size]
        scales = parts.components.sum(axis=0) + 1e-100
        mean, covariance, noise = Belief.of(parts.sums, parts.components, objective).rescaled(
            scales
        )
        spread = np.sqrt(np.abs(np.diag(covariance)))
        anchor_rows, solid_angles = anchors_of(self.corpus.extremes, topics.shapes * topics.weights)
        return NmfSnapshot(
            ids=tuple(sorted(self.identity.ids)),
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
