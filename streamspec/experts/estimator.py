"""Regimes from (x, y) samples."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from river import base

from streamspec.core.algorithm import Algorithm, Context, Proposal
from streamspec.core.batches import read_all
from streamspec.core.clock import HalfLife, Time, limit_decay
from streamspec.core.estimator import Estimator
from streamspec.core.history import Mixtures
from streamspec.core.settings import check_choice, check_integer, check_size
from streamspec.core.suggestion import Size, Suggestion, candidate_ks, explain_search, gains_by_k
from streamspec.errors import BadRecord, Unsolvable
from streamspec.experts import records, solving, spectral
from streamspec.experts.block import Block
from streamspec.experts.experts import Experts
from streamspec.experts.follower import Follower
from streamspec.experts.publishing import FEWEST_ROWS, publish, status
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.experts.state import ExpertState
from streamspec.sketches.table import Plan, Table
from streamspec.solvers.convex import cvxpy
from streamspec.solvers.device import choose
from streamspec.solvers.regimes import expect
from streamspec.types import Floats, Integers, Token

METHODS, SOLVERS = ("centred", "nuclear"), ("admm", "cvxpy")
MOST_EXPERTS, MOST_FEATURES, MOST_NAMED = 64, 1000, 4096
TOO_FEW = "there were too few rows to look for experts"
BLOCK_ROWS, BLOCKS_A_STREAM = 2048, 16
"""The experts lag by a block, so one is also full once it is this part of the stream."""


@dataclass(frozen=True, kw_only=True)
class ExpertAlgorithm(Algorithm[ExpertState, Block, ExpertSnapshot]):
    method: str
    solver: str
    max_features: int
    codes: tuple[Token, ...]

    auto_k = 8

    # The life cycle's hooks

    @property
    def _plan(self) -> Plan:
        return Plan(
            int(self.max_features), spectral.aims(self.k, self.method == "nuclear", self.polish)[1]
        )

    def initial_state(self) -> ExpertState:
        return ExpertState()

    def new_buffer(self, previous: Block | None = None) -> Block:
        return (
            Block(named=self.codes, codes=self.codes) if previous is None else previous.successor()
        )

    def max_k(self, state: ExpertState) -> int:
        return MOST_EXPERTS

    def update(
        self,
        state: ExpertState,
        block: Block,
        decay: float,
        weights: Floats,
        rng: np.random.Generator,
    ) -> ExpertState:
        state = state.decay(limit_decay(decay, state.table.gram.weight))
        if not len(weights):
            return state
        entries = block.entries(weights, set(state.table.stats.inherited))
        return state.update(entries, weights, self._plan, self.polish, rng)

    def propose(
        self, state: ExpertState, context: Context, rng: np.random.Generator
    ) -> Proposal[ExpertState]:
        table, fading = state.table, self.half_life is not None
        if context.n_seen < FEWEST_ROWS:
            raise Unsolvable(TOO_FEW)
        if fading and self._room_in(table) < min(len(state.experts), self.k):
            raise Unsolvable("too few recent rows to replace the current experts")
        current = state.mixture if state.mixture and len(state.mixture) <= self.k else None
        mixture, estimates = self._solve(table, current, rng)
        if (
            mixture and context.is_provisional
        ):  # more rows are on their way, and can test it before it is used
            mixture = mixture.on_trial(state.experts)
        new = state.succeeded_by(mixture, self.k, fading)
        reason = status(new, len(mixture) if mixture else 1, self.k)
        # Pruning always loses a little likelihood, and the search has already made it pay.
        return Proposal(new, reason, estimates.residuals, retires_ids=False)

    def validate(self, state: ExpertState, proposed: ExpertState) -> tuple[Floats, Floats]:
        return solving.gains(proposed.table, proposed.experts, state.experts)

    def infer_mixtures(self, state: ExpertState, block: Block, records: Integers) -> Mixtures:
        table, weights = state.table, np.ones(len(block.targets))
        raw = block.entries(weights, set(table.stats.inherited)).raw(table.frame.features)[records]
        claims = expect(state.experts.regimes, table.rows(raw, weights[records]))[0].T
        explained = claims.sum(axis=1)
        return Mixtures(claims / (explained[:, None] + 1e-300), explained)

    def merge(
        self, state: ExpertState, other: ExpertState, rng: np.random.Generator
    ) -> ExpertState:
        return state.merge(other, self._plan, self.polish)

    def publish(self, state: ExpertState, n_seen: int, reason: str) -> ExpertSnapshot:
        return publish(state, n_seen, reason, self._plan.max_features)

    def suggest_k(
        self, state: ExpertState, context: Context, rng: np.random.Generator
    ) -> Suggestion:
        if context.n_seen < FEWEST_ROWS:
            raise Unsolvable(TOO_FEW)
        most = max(self.k, self.auto_k)
        mixture, estimates = replace(self, size=most)._solve(state.table, state.mixture, rng)
        found = len(mixture) if mixture else 1
        learning, held = solving.split(state.table)
        trials = (
            replace(self, size=k)._solve(learning, None, rng)[0]
            for k in candidate_ks(min(found + 1, most), found)
        )
        scores = gains_by_k(
            solving.score(ExpertState(learning, each).experts, held) for each in trials
        )
        return Suggestion(
            found, explain_search(found, most, "experts"), most, estimates.spectrum, scores=scores
        )

    # Internals

    def _room_in(self, table: Table) -> int:
        return max(1, min(self.k, int(table.gram.count / (table.line.dof + 3))))

    def _solve(
        self, table: Table, current: Experts | None, rng: np.random.Generator
    ) -> tuple[Experts | None, spectral.Estimates]:
        solved = spectral.aims(self.k, self.method == "nuclear", self.polish)[0]
        moments, k = table.residual_moments(solved), self._room_in(table)
        solver = self.solver if self.method == "nuclear" else None
        device = choose(self.device, moments.cubes.sums.size)
        estimates = spectral.estimate(moments, table.line, k, solver, device, rng)
        if not self.polish:
            return solving.bare(table, estimates), estimates
        fading = self.half_life is not None
        return solving.polished(table, current, estimates, k, fading, rng), estimates


class SpectralExperts(Estimator[ExpertState, Block, ExpertSnapshot], base.Regressor):
    """The linear laws that a stream of (x, y) mixes, and which one each sample follows.

    A feature is a number, text that spells one, or other text for a category. It may be absent,
    None or NaN. Identifiers, such as e-mail addresses and keys, and constant text are left out.

    Parameters
    ----------
    n_experts
        The most lines to find. There are fewer while the data supports fewer.
    method
        "centred" scales to hundreds of features. "nuclear" regresses under nuclear norms, in at
        most 14 directions.
    solver
        For "nuclear": "admm", or "cvxpy", which is far slower and needs the `convex` extra.
    max_features
        The most features to keep, counting each category. Frequent newcomers replace the rarest.
    categorical
        The names of columns that hold categories, although they look like numbers or identifiers.
    half_life
        How fast the past fades: a number of records, a `timedelta` of event time, or None.
    refresh_every
        Records between solves. By default at doubling counts, and once a half-life.
    polish
        Whether EM improves on the moment estimate, and adds a gate where that pays.
    device
        Where the moments are solved: "auto", "cpu" or "cuda".
    seed
        The same seed, records and refreshes give the same model. None draws one.

    Examples
    --------
    >>> import random, streamspec
    >>> model, rng = streamspec.SpectralExperts(n_experts=3), random.Random(0)
    >>> for _ in range(1000):
    ...     km = rng.uniform(1, 20)
    ...     fare = rng.choice([3 + 2 * km, 10 + 4 * km]) + rng.gauss(0, 0.2)
    ...     model.learn_one({"km": km}, fare)
    >>> model.refresh().reason
    'the data supports 2 of 3 experts'
    >>> sorted(model.snapshot().coefficients.round(1).tolist())
    [[2.0], [4.0]]
    >>> sorted(round(fare) for fare in model.predict_experts_one({"km": 10}).values())
    [23, 50]
    """

    family = "experts"
    _size_setting = "n_experts"

    def __init__(
        self,
        n_experts: Size = 3,
        method: str = "centred",
        *,
        solver: str = "admm",
        max_features: int = 256,
        categorical: Iterable[Token] | None = None,
        half_life: HalfLife = None,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        check_size("n_experts", n_experts, MOST_EXPERTS)
        check_integer("max_features", max_features, 1, MOST_FEATURES)
        check_choice("method", method, METHODS)
        check_choice("solver", solver, SOLVERS)
        if solver == "cvxpy":
            if method != "nuclear":
                raise ValueError("solver='cvxpy' is for method='nuclear'")
            cvxpy()  # a missing extra is an error now, not at the first refresh
        self.n_experts, self.method, self.solver = n_experts, method, solver
        self.max_features = max_features
        codes = () if categorical is None else records.read_names(categorical)
        self.categorical = codes or None
        algorithm = ExpertAlgorithm(
            size=n_experts,
            method=method,
            solver=solver,
            max_features=max_features,
            codes=codes,
            half_life=half_life,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self._follower: Follower | None = None

    def learn_one(self, x: Mapping[Any, Any], y: Any, t: Time | None = None) -> None:
        self._learn(self._read(x, y), self._timestamp(t))

    def learn_many(self, X: Any, y: Any, t: Any = None) -> None:
        """`learn_one` for each row of a frame, an array or a list; if any row is bad, for none."""
        rows = read_all(records.rows_of(X), y, self._read)
        for row, timestamp in zip(rows, self._timestamps(t, len(rows)), strict=True):
            self._learn(row, timestamp)

    def predict_one(self, x: Mapping[Any, Any], t: Time | None = None) -> float:
        """The mean of y: by the gated experts where they beat least squares, and else by that."""
        return self._freshest().predict_one(x)

    def predict_many(self, X: Any) -> Any:
        return self._freshest().predict_many(X)

    def predict_experts_one(self, x: Mapping[Any, Any]) -> dict[int, float]:
        """What each expert predicts, by id; `{}` until ready."""
        return self._freshest().predict_experts_one(x)

    def gate_one(self, x: Mapping[Any, Any]) -> dict[int, float]:
        """The chance of each expert before y is known."""
        return self._current().gate_one(x)

    def predict_interval_one(
        self, x: Mapping[Any, Any], level: float = 0.95
    ) -> tuple[float, float]:
        """y falls between the two with this chance, and below or above equally often."""
        return self._freshest().predict_interval_one(x, level)

    def responsibilities_one(self, x: Mapping[Any, Any], y: float) -> dict[int, float]:
        """The chance that this sample follows each expert."""
        return self._current().responsibilities_one(x, y)

    def log_density_one(self, x: Mapping[Any, Any], y: float) -> float:
        """Of y given x: the lower, the more of an anomaly."""
        return self._freshest().log_density_one(x, y)

    def snapshot(self) -> ExpertSnapshot:
        """The current model, which later learning does not touch."""
        return replace(self._freshest(), n_seen=self.n_seen)

    def _answer(self, x: Any) -> dict[str, Any]:
        return dict(self._freshest().answer(x))

    # For the runner

    @property
    def _columns(self) -> list[Token]:
        """The names that features come from, or will once their text is not constant."""
        features: Any = self._state.table.frame.features
        return list(dict.fromkeys(feature[0] for feature in features))

    def _declare(self, named: Iterable[Token], codes: Iterable[Token]) -> None:
        """Note the columns that the user has asked for, and those of them that hold categories."""
        block = self._learner.buffer
        if not set(named) <= set(block.named) or not set(codes) <= set(block.codes):
            block.named = tuple(dict.fromkeys(block.named + records.read_names(named)))[:MOST_NAMED]
            block.codes = tuple(dict.fromkeys(block.codes + records.read_names(codes)))[:MOST_NAMED]

    def __getstate__(self) -> Any:
        return super().__getstate__() | {"_follower": None}

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield from ({"n_experts": 2, "method": method} for method in METHODS)

    def _freshest(self) -> ExpertSnapshot:
        """Its line has also learnt the rows that wait in the block."""
        published, block, follower = self._current(), self._learner.buffer, self._follower
        if not (published.predicts_as_line and block.targets):
            return published
        if not follower or follower.start is not published or follower.block is not block:
            follower = self._follower = Follower(published, self._state, block)
        return follower.caught_up()

    def _read(self, x: Any, y: Any) -> tuple[tuple[Token, ...], list[float], float]:
        tokens, values = records.read_cells(
            x, self._learner.buffer.codes + self._state.table.stats.codes
        )
        if len(tokens) > self.max_features:
            raise BadRecord(f"{len(tokens):,} features, but max_features is {self.max_features}")
        return tokens, values, records.read_number(y)

    def _learn(self, row: tuple[Any, list[float], float], timestamp: float | None) -> None:
        has_news, size = self._learner.buffer.append(*row), len(self._learner.buffer.targets)
        is_large = size >= BLOCK_ROWS or size * BLOCKS_A_STREAM > self._learner.n_seen
        self._learner.count(timestamp, has_news or is_large)
