"""The NMF estimator."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from river import base

from streamspec.core.algorithm import Proposal
from streamspec.core.clock import HalfLife, Time, limit_decay
from streamspec.core.estimator import Estimator
from streamspec.core.history import Mixtures
from streamspec.core.progress import Fold
from streamspec.core.settings import check_choice, check_size
from streamspec.core.suggestion import Size, Suggestion
from streamspec.core.tracking import partners
from streamspec.errors import Unsolvable
from streamspec.sketches.reservoir import Reservoir
from streamspec.solvers.device import choose
from streamspec.solvers.nmf import Objective
from streamspec.solvers.solution import Solution
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.base import DEFAULT_VOCABULARY, check_words
from streamspec.topics.block import Block, Capacity
from streamspec.topics.choosing import automatic, room_in, suggestion, with_more_judges
from streamspec.topics.core import DOCUMENTS_TO_RETIRE
from streamspec.topics.corpus import SMALLEST_SAMPLE
from streamspec.topics.nmf import records
from streamspec.topics.nmf.fitting import Polisher, by_anchors, implied
from streamspec.topics.nmf.parts import Parts
from streamspec.topics.nmf.rows import Plan, Rows
from streamspec.topics.nmf.snapshot import NmfSnapshot
from streamspec.topics.nmf.state import NmfState
from streamspec.topics.succession import followed, named, succeed
from streamspec.types import Floats, Integers, Token

MOST_COMPONENTS, MOST_WITH_GAPS = 300, 40
TOO_FEW = "no features have occurred together yet, more than by chance"
MISSING = (None, "nan", "absent")
MARGIN = 0.02
"""A fresh start must lower the loss by this share to replace the polished current components."""


class OnlineNMF(Estimator[NmfState, NmfSnapshot], base.Transformer):
    """Non-negative rows as sums of a few non-negative parts, by least squares.

    Parameters
    ----------
    n_components
        There are fewer if the rows' rank is lower, or they are counts and the rest is their noise.
    l1, l2
        Penalties on both factors. The objective is the mean of ½‖x - Vu‖² + p(u), plus p(V),
        where p is l1 times the sum plus l2 times half the sum of squares.
    missing
        None: an absent feature is 0, and None or NaN is an error. "nan": those two are gaps.
        "absent": so is each absent feature, as in a table of ratings.

    The other parameters are those of `AnchorTopics`.

    Examples
    --------
    >>> import random, streamspec
    >>> rng, model = random.Random(0), streamspec.OnlineNMF(n_components=2)
    >>> for _ in range(200):
    ...     bread, cake = rng.random(), rng.random()
    ...     model.learn_one({"flour": 5 * bread + 2 * cake, "yeast": bread, "sugar": 2 * cake})
    >>> model.refresh().reason
    'the data supports 2 of 2 components'
    >>> round(model.complete_one({"flour": None, "yeast": 0.5, "sugar": 1})["flour"], 1)
    3.5
    """

    family = "topics"
    ordered = False
    _size, _auto = "n_components", MOST_WITH_GAPS
    _capacity = Capacity()
    _block: Block

    def __init__(
        self,
        n_components: Size = 20,
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        missing: str | None = None,
        max_vocabulary: int = DEFAULT_VOCABULARY,
        filter_words: bool = True,
        tokenizer: Tokenizer | None = None,
        half_life: HalfLife = None,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        check_choice("missing", missing, MISSING)
        check_size("n_components", n_components, MOST_WITH_GAPS if missing else MOST_COMPONENTS)
        check_words(max_vocabulary, n_components, tokenizer)
        for name, penalty in (("l1", l1), ("l2", l2)):
            if not (isinstance(penalty, Real) and 0 <= penalty <= 1e24):
                raise ValueError(f"{name} must be a number from 0 to 1e24, not {penalty!r}")
        if not polish and (missing or l1 or l2):
            raise ValueError(
                "missing, l1 and l2 need polish=True: the moments know nothing of them"
            )
        if missing and tokenizer:
            raise ValueError("a text has no gaps: give missing or tokenizer, not both")
        super().__init__(seed, half_life, refresh_every, polish, device)
        self.n_components = n_components
        self.l1 = l1
        self.l2 = l2
        self.missing = missing
        self.max_vocabulary = max_vocabulary
        self.filter_words = filter_words
        self.tokenizer = tokenizer
        self._block, self._state = Block(), NmfState()

    def learn_one(self, x: Any, t: Time | None = None) -> None:
        """Learn from `{feature: value}`, or from text if the model has a tokenizer."""
        row = records.read_one(x, self.tokenizer, self.missing)
        timestamp = self._timestamp(t)
        self._block.append(*row)
        self._count(timestamp, self._block.is_full(self._capacity))

    def learn_many(self, X: Any, t: Any = None, words: Sequence[Token] | None = None) -> None:
        """`learn_one` for each row of a frame or matrix; if any row is bad, for none."""
        table = records.read_many(X, words, self.tokenizer, self.missing)
        self._count_rows(self._timestamps(t, table.counts.shape[0]), table, self._capacity)

    def transform_one(self, x: Any, t: Time | None = None) -> dict[Any, float]:
        """Each component's amount in the row, as `{"topic_7": 31.5, ...}`; `{}` until ready."""
        return self._current().transform_one(x)

    def predict_one(self, x: Any, t: Time | None = None) -> int | None:
        """The id of the row's largest component; None until ready."""
        return self._current().predict_one(x)

    def transform_many(self, X: Any, words: Sequence[Token] | None = None) -> Any:
        """`transform_one` for each row: a frame for a frame, an array for a matrix."""
        return self._current().transform_many(X, words)

    def complete_one(self, x: Mapping[Token, Any]) -> dict[Token, Any]:
        """The row with a value in each gap."""
        return self._current().complete_one(x)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {"n_components": 3}

    # The life cycle's hooks

    def _folded(
        self, block: Block, decay: float, weights: Floats, rng: np.random.Generator
    ) -> NmfState:
        state = self._state
        decay = limit_decay(decay, state.corpus.documents)
        rows, move, lesson = state.corpus.decay(decay).update(
            block.table(), weights, self._plan, self._pinned, rng
        )
        parts = state.parts.decay(decay).reindex(move)
        tracker = state.tracker.reindex(move)
        if self.polish and len(parts) and lesson.weights.any():
            parts = parts.taught(lesson, self._objective, bool(self.half_life))
            tracker = followed(tracker, parts.topics, self._evidence(rows), decay)
        return NmfState(rows, parts, tracker)

    def _propose(self, provisional: bool, rng: np.random.Generator) -> Proposal[NmfState]:
        rows, old = self._state.corpus, self._state.parts
        if not (rank := rows.n_corners(self._plan)):
            raise Unsolvable(TOO_FEW)
        if self.n_components == "auto":
            is_young = self._state.tracker.is_maturing(self._evidence(rows))
            return automatic(self, old.topics, is_young, provisional, rng)
        if rank < len(old) and rows.documents < DOCUMENTS_TO_RETIRE * len(old) and self.half_life:
            raise Unsolvable("too few recent rows to replace the current components")
        device = choose(self.device, rows.vocabulary.size * self._k)
        topics, residuals, *_ = by_anchors(rows, rank, self._k, device)
        if self.polish and rows.sample.rows.nnz:
            polisher = Polisher(rows.sample, self._objective, provisional, device, rng)
            fit = self._polish(topics.shapes.astype(np.float64), polisher)
            parts, residuals["polish"] = fit.value, fit.residual
        elif self.missing or self.l1 or self.l2:
            raise Unsolvable("too few rows")
        else:
            origins = self._state.tracker if self.half_life else None
            topics, _ = succeed(old.topics, topics, self._k, origins)
            parts = implied(topics, rows)
        if not len(parts) or not np.isfinite(parts.components).all():
            raise Unsolvable("no component is left: the penalties are too heavy for these values")
        topics = parts.topics
        continued = partners(old.topics.signatures, topics.signatures)
        peaks = np.maximum(topics.weights, np.append(old.peaks, 0)[continued])
        parts = replace(parts, peaks=peaks)
        tracker = named(self._state.tracker, topics, continued, self._evidence(rows))
        reason = f"the data supports {len(parts)} of {self._k} components"
        reason += rows.rank.remark(len(parts), self._k, "components")
        reason += "; the function words of prose are left out" * bool(rows.ignored.any())
        retires = tracker.retires_any_of(self._state.tracker)
        return Proposal(NmfState(rows, parts, tracker), reason, residuals, retires)

    def _judge(self, proposed: NmfState) -> tuple[Floats, Floats]:
        """More components always fit a whole row better, so they cannot judge fewer."""
        judges, current = self._state.corpus.judges, self._state.parts
        if not 0 < len(current) <= len(proposed.parts) or not len(judges.weights):
            return np.zeros(0), np.zeros(0)
        objective = self._objective
        old, new = (
            parts.embedded(judges, objective).losses + objective.penalties(parts.components).sum()
            for parts in (current, proposed.parts)
        )
        return (old - new) / (np.abs([old, new]).mean() + 1e-300), judges.unbiased_weights

    def _measure(self, block: Block, records: Integers) -> Mixtures:
        corpus, parts = self._state.corpus, self._state.parts
        rows = block.over(corpus.vocabulary.words, ~corpus.ignored, records)
        everything = Reservoir(rows, np.ones(len(records)))
        amounts = parts.embedded(everything, self._objective).embeddings * parts.components.sum(0)
        totals = amounts.sum(axis=1)
        return Mixtures(amounts / (totals[:, None] + 1e-300), (totals > 0) * 1.0)

    def _merged(self, other: NmfState, rng: np.random.Generator) -> NmfState:
        state = self._state
        rows, move = state.corpus.merge(other.corpus, self._plan, self._pinned, rng)
        return NmfState(rows, state.parts.reindex(move), state.tracker.reindex(move))

    def _publish(self, reason: str) -> NmfSnapshot:
        return self._state.snapshot(self.n_seen, reason, self._objective, self.tokenizer)

    @property
    def _most(self) -> int:
        limit = MOST_WITH_GAPS if self.missing else MOST_COMPONENTS
        return min(room_in(self._state.corpus.pairs, self._k), limit, self.max_vocabulary)

    def _sized(self, k: int) -> Self:
        new = super()._sized(k)
        new._recount(new._state.corpus)
        return new

    def _prepare_refresh(self) -> Fold | None:
        last = super()._prepare_refresh()
        self._recount(self._state.corpus.with_rank(self._plan, self._random(5)))
        return last

    def _recount(self, rows: Rows) -> None:
        self._state = replace(self._state, corpus=rows.recounted(self._plan, self._random(4)))

    def _suggest(self, rng: np.random.Generator) -> Suggestion:
        rows, is_auto = self._state.corpus, self.n_components == "auto"
        if not rows.n_corners(self._plan):
            raise Unsolvable(TOO_FEW)
        tester, held = self.twin(), with_more_judges(rows)
        tester._state = replace(self._state, corpus=held)
        most, in_use = self._k if is_auto else self._most, len(self._state.parts) * is_auto
        return suggestion(
            rows.pairs,
            rows.rank,
            rows.extremes,
            most,
            in_use,
            lambda k: held and tester._sized(k)._trial(rng),
        )

    # Internals

    def _trial(self, rng: np.random.Generator) -> tuple[int, float]:
        """Scored by a Gaussian likelihood, whose noise has the freedom that the parts leave."""
        rows, k, objective = self._state.corpus, self._k, self._objective
        device = choose(self.device, rows.vocabulary.size * k)
        start = by_anchors(rows, rows.n_corners(self._plan), k, device).topics.shapes.astype(
            np.float64
        )
        polisher = Polisher(rows.sample, objective, True, device, rng)
        parts = polisher.roughly(start)
        loss = rows.judges.unbiased_weights @ parts.embedded(rows.judges, objective).losses
        freedom = max(rows.vocabulary.size - len(parts), 0.5)
        return len(parts), -float(np.log(max(loss, 1e-300) / freedom**2)) / 2

    def _polish(self, anchored: Floats, polisher: Polisher) -> Solution[Parts]:
        """Race the anchors' start against the current components, of which the quiet ones rest."""
        rows, old = self._state.corpus, self._state.parts
        counted = None if self.missing else rows.counted_rank()
        k = min(polisher.rank(self._k), counted or self._k)
        start = anchored[:, :k]
        fresh = polisher.polished(start, np.zeros(start.shape[1], bool), k)
        resting = old.quiet & bool(self.half_life)
        if not len(old) or len(old) - resting.sum() > k:
            return fresh
        kept = polisher.polished(old.components, resting, k)
        # Any place that is freed would fit some noise, which is no reason to evict its holder.
        margin = MARGIN + 2 * resting.sum() / max(rows.vocabulary.size - k, 4)
        return fresh if fresh.residual < (1 - margin) * kept.residual else kept

    @property
    def _objective(self) -> Objective:
        return Objective(float(self.l1), float(self.l2), self.missing)

    @property
    def _plan(self) -> Plan:
        k, filtering = self._k, self.filter_words and not self.missing
        row_cost = k * k // 8 if self.missing else k
        sampled = SMALLEST_SAMPLE * self.polish
        return Plan(k, int(self.max_vocabulary), filtering, sampled, row_cost)

    def _evidence(self, rows: Rows) -> float | None:
        return rows.documents if self.half_life else None

    def _pinned(self) -> Integers:
        return self._state.parts.topics.top_rows(self.max_vocabulary // 2)
