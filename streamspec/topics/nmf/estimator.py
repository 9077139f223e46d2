"""The NMF estimator."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from river import base

from streamspec.core.algorithm import Algorithm, Context, Proposal, Stream
from streamspec.core.clock import HalfLife, Time, limit_decay
from streamspec.core.estimator import Estimator
from streamspec.core.history import Mixtures
from streamspec.core.settings import check_choice, check_size
from streamspec.core.suggestion import Size, Suggestion
from streamspec.core.tracking import match_signatures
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


@dataclass(frozen=True, kw_only=True)
class NmfAlgorithm(Algorithm[NmfState, Block, NmfSnapshot]):
    l1: float
    l2: float
    missing: str | None
    max_vocabulary: int
    filter_words: bool
    tokenizer: Tokenizer | None

    auto_k = MOST_WITH_GAPS

    def initial_state(self) -> NmfState:
        return NmfState()

    def new_buffer(self, previous: Block | None = None) -> Block:
        return Block()

    def resize(self, state: NmfState, k: int, context: Context) -> tuple[Self, NmfState]:
        algorithm = replace(self, size=k)
        corpus = state.corpus.recounted(algorithm._plan, context.rng(Stream.RECOUNT))
        return algorithm, replace(state, corpus=corpus)

    def prepare(self, state: NmfState, context: Context) -> NmfState:
        corpus = state.corpus.with_rank(self._plan, context.rng(Stream.RANK))
        return replace(state, corpus=corpus.recounted(self._plan, context.rng(Stream.RECOUNT)))

    def update(
        self, state: NmfState, block: Block, decay: float, weights: Floats, rng: np.random.Generator
    ) -> NmfState:
        decay = limit_decay(decay, state.corpus.documents)
        rows, move, lesson = state.corpus.decay(decay).update(
            block.table(), weights, self._plan, lambda: self._pinned(state), rng
        )
        parts = state.parts.decay(decay).reindex(move)
        tracker = state.tracker.reindex(move)
        if self.polish and len(parts) and lesson.weights.any():
            parts = parts.taught(lesson, self._objective, bool(self.half_life))
            tracker = followed(tracker, parts.topics, self._evidence(rows), decay)
        return NmfState(rows, parts, tracker)

    def propose(
        self, state: NmfState, context: Context, rng: np.random.Generator
    ) -> Proposal[NmfState]:
        rows, old = state.corpus, state.parts
        if not (rank := rows.n_corners(self._plan)):
            raise Unsolvable(TOO_FEW)
        if self.size == "auto":
            is_young = state.tracker.is_maturing(self._evidence(rows))
            return automatic(self, state, context, old.topics, is_young, rng)
        if rank < len(old) and rows.documents < DOCUMENTS_TO_RETIRE * len(old) and self.half_life:
            raise Unsolvable("too few recent rows to replace the current components")
        device = choose(self.device, rows.vocabulary.size * self.k)
        topics, residuals, *_ = by_anchors(rows, rank, self.k, device)
        if self.polish and rows.sample.rows.nnz:
            polisher = Polisher(rows.sample, self._objective, context.is_provisional, device, rng)
            fit = self._polish(state, topics.shapes.astype(np.float64), polisher)
            parts, residuals["polish"] = fit.value, fit.residual
        elif self.missing or self.l1 or self.l2:
            raise Unsolvable("too few rows")
        else:
            origins = state.tracker if self.half_life else None
            topics, _ = succeed(old.topics, topics, self.k, origins)
            parts = implied(topics, rows)
        if not len(parts) or not np.isfinite(parts.components).all():
            raise Unsolvable("no component is left: the penalties are too heavy for these values")
        topics = parts.topics
        continued = match_signatures(old.topics.signatures, topics.signatures)
        peaks = np.maximum(topics.weights, np.append(old.peaks, 0)[continued])
        parts = replace(parts, peaks=peaks)
        tracker = named(state.tracker, topics, continued, self._evidence(rows))
        reason = f"the data supports {len(parts)} of {self.k} components"
        reason += rows.rank.remark(len(parts), self.k, "components")
        reason += "; the function words of prose are left out" * bool(rows.ignored.any())
        retires = tracker.retires_any_of(state.tracker)
        return Proposal(NmfState(rows, parts, tracker), reason, residuals, retires)

    def validate(self, state: NmfState, proposed: NmfState) -> tuple[Floats, Floats]:
        """More components always fit a whole row better, so they cannot judge fewer."""
        judges, current = state.corpus.judges, state.parts
        if not 0 < len(current) <= len(proposed.parts) or not len(judges.weights):
            return np.zeros(0), np.zeros(0)
        objective = self._objective
        old, new = (
            parts.embedded(judges, objective).losses + objective.penalties(parts.components).sum()
            for parts in (current, proposed.parts)
        )
        return (old - new) / (np.abs([old, new]).mean() + 1e-300), judges.unbiased_weights

    def infer_mixtures(self, state: NmfState, block: Block, records: Integers) -> Mixtures:
        corpus, parts = state.corpus, state.parts
        rows = block.over(corpus.vocabulary.words, ~corpus.ignored, records)
        everything = Reservoir(rows, np.ones(len(records)))
        amounts = parts.embedded(everything, self._objective).embeddings * parts.components.sum(0)
        totals = amounts.sum(axis=1)
        return Mixtures(amounts / (totals[:, None] + 1e-300), (totals > 0) * 1.0)

    def merge(self, state: NmfState, other: NmfState, rng: np.random.Generator) -> NmfState:
        rows, move = state.corpus.merge(other.corpus, self._plan, lambda: self._pinned(state), rng)
        return NmfState(rows, state.parts.reindex(move), state.tracker.reindex(move))

    def publish(self, state: NmfState, n_seen: int, reason: str) -> NmfSnapshot:
        return state.snapshot(n_seen, reason, self._objective, self.tokenizer)

    def max_k(self, state: NmfState) -> int:
        limit = MOST_WITH_GAPS if self.missing else MOST_COMPONENTS
        return min(room_in(state.corpus.pairs, self.k), limit, self.max_vocabulary)

    def suggest_k(self, state: NmfState, context: Context, rng: np.random.Generator) -> Suggestion:
        rows, is_auto = state.corpus, self.size == "auto"
        if not rows.n_corners(self._plan):
            raise Unsolvable(TOO_FEW)
        held = with_more_judges(rows)

        def trial(k: int) -> tuple[int, float] | None:
            if not held:
                return None
            algorithm, resized = self.resize(replace(state, corpus=held), k, context)
            return algorithm._trial(resized, rng)

        most, in_use = self.k if is_auto else self.max_k(state), len(state.parts) * is_auto
        return suggestion(
            rows.pairs,
            rows.rank,
            rows.extremes,
            most,
            in_use,
            trial,
        )

    # Internals

    def _trial(self, state: NmfState, rng: np.random.Generator) -> tuple[int, float]:
        """Scored by a Gaussian likelihood, whose noise has the freedom that the parts leave."""
        rows, k, objective = state.corpus, self.k, self._objective
        device = choose(self.device, rows.vocabulary.size * k)
        start = by_anchors(rows, rows.n_corners(self._plan), k, device).topics.shapes.astype(
            np.float64
        )
        polisher = Polisher(rows.sample, objective, True, device, rng)
        parts = polisher.roughly(start)
        loss = rows.judges.unbiased_weights @ parts.embedded(rows.judges, objective).losses
        freedom = max(rows.vocabulary.size - len(parts), 0.5)
        return len(parts), -float(np.log(max(loss, 1e-300) / freedom**2)) / 2

    def _polish(self, state: NmfState, anchored: Floats, polisher: Polisher) -> Solution[Parts]:
        """Race the anchors' start against the current components, of which the quiet ones rest."""
        rows, old = state.corpus, state.parts
        counted = None if self.missing else rows.counted_rank()
        k = min(polisher.rank(self.k), counted or self.k)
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
        k, filtering = self.k, self.filter_words and not self.missing
        row_cost = k * k // 8 if self.missing else k
        sampled = SMALLEST_SAMPLE * self.polish
        return Plan(k, int(self.max_vocabulary), filtering, sampled, row_cost)

    def _evidence(self, rows: Rows) -> float | None:
        return rows.documents if self.half_life else None

    def _pinned(self, state: NmfState) -> Integers:
        return state.parts.topics.top_rows(self.max_vocabulary // 2)


class OnlineNMF(Estimator[NmfState, Block, NmfSnapshot], base.Transformer):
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
    _size_setting = "n_components"
    _capacity = Capacity()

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
        algorithm = NmfAlgorithm(
            size=n_components,
            l1=l1,
            l2=l2,
            missing=missing,
            max_vocabulary=max_vocabulary,
            filter_words=filter_words,
            tokenizer=tokenizer,
            half_life=half_life,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.n_components = n_components
        self.l1 = l1
        self.l2 = l2
        self.missing = missing
        self.max_vocabulary = max_vocabulary
        self.filter_words = filter_words
        self.tokenizer = tokenizer

    def learn_one(self, x: Any, t: Time | None = None) -> None:
        """Learn from `{feature: value}`, or from text if the model has a tokenizer."""
        row = records.read_one(x, self.tokenizer, self.missing)
        timestamp = self._timestamp(t)
        self._learner.buffer.append(*row)
        self._learner.count(timestamp, self._learner.buffer.is_full(self._capacity))

    def learn_many(self, X: Any, t: Any = None, words: Sequence[Token] | None = None) -> None:
        """`learn_one` for each row of a frame or matrix; if any row is bad, for none."""
        table = records.read_many(X, words, self.tokenizer, self.missing)
        self._learner.extend(table, self._timestamps(t, table.counts.shape[0]), self._capacity)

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
