"""What the estimators for votes and for ratings share. Each adds its records and its fitting."""

import abc
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from streamspec.core.algorithm import Algorithm, Context, Proposal
from streamspec.core.batches import read_all
from streamspec.core.clock import limit_decay
from streamspec.core.estimator import Estimator
from streamspec.core.history import Mixtures
from streamspec.core.schedule import Schedule
from streamspec.core.settings import check_integer
from streamspec.core.suggestion import Suggestion, candidate_ks, explain_search, gains_by_k
from streamspec.core.tracking import RECENT_WEIGHTS, quiet_remark, trend
from streamspec.errors import Unsolvable
from streamspec.preferences import records, users
from streamspec.preferences.block import Block
from streamspec.preferences.electorate import Electorate, Plan
from streamspec.preferences.model import Model
from streamspec.preferences.moments import BallotMoments
from streamspec.preferences.panel import TEST_ENTRIES, Panel
from streamspec.preferences.snapshot import Taste, TasteSnapshot
from streamspec.preferences.spectral import Estimate, by_tensor
from streamspec.preferences.state import TasteState
from streamspec.sketches.low_rank import frame_rank
from streamspec.sketches.reindexing import Reindexing
from streamspec.solvers.device import Device, choose
from streamspec.types import Floats, Integers

DEFAULT_USERS, DEFAULT_ITEMS = 100_000, 50_000
MOST_GROUPS = 64
BLOCK_ENTRIES = 262_144
USERS_TO_RETIRE = 10
"""Recent users a group that it takes before a smaller model may replace the current one."""

Published = TypeVar("Published", bound=TasteSnapshot[Any])


class Fitted(NamedTuple):
    model: Model
    is_personal: bool  # whether it predicts by more than what all users share
    residuals: dict[str, float]
    remark: str = ""


class Evidence(NamedTuple):
    """What a refresh works from."""

    electorate: Electorate
    moments: BallotMoments
    panel: Panel
    k: int  # how many groups the second moment shows
    estimate: Estimate | None  # if the moments show several groups


@dataclass(frozen=True, kw_only=True)
class TasteAlgorithm(Algorithm[TasteState, Block, Published]):
    max_users: int
    max_items: int

    _snapshot: ClassVar[type[TasteSnapshot[Any]]]
    _entry: ClassVar[str]

    @property
    def schedule(self) -> Schedule:
        return Schedule(max_interval=2**21)  # a refresh reads every active user's entries

    @property
    def _plan(self) -> Plan:
        return Plan(self.k, int(self.max_users), int(self.max_items))

    def new_buffer(self, previous: Block | None = None) -> Block:
        return Block()

    @abc.abstractmethod
    def _fit(self, state: TasteState, evidence: Evidence, rng: np.random.Generator) -> Fitted:
        """The groups, or one group and the reason."""

    def _solve(
        self, moments: BallotMoments, k: int, device: Device, rng: np.random.Generator
    ) -> Estimate:
        return by_tensor(moments, k, device, rng)

    # The life cycle's hooks

    def update(
        self,
        state: TasteState,
        block: Block,
        decay: float,
        weights: Floats,
        rng: np.random.Generator,
    ) -> TasteState:
        electorate = state.electorate
        decay = limit_decay(decay, float(electorate.items.frequency.sum()))
        table = block.table(self._snapshot.width, weights, rng)
        return state.over(*electorate.decay(decay).update(table, self._plan, rng))

    def propose(
        self, state: TasteState, context: Context, rng: np.random.Generator
    ) -> Proposal[TasteState]:
        fading = self.half_life is not None
        if not state.electorate.tally.counts.any():
            raise Unsolvable(f"there are no {self._entry}s yet")
        evidence = self._evidence(state, rng)
        is_full = fading and self.polish and len(state.model) == self.k < MOST_GROUPS
        survivors = self._without_an_ended_group(state, rng) if is_full else None
        model, is_personal, residuals, remark = survivors or self._fit(state, evidence, rng)
        if not all(np.isfinite(part).all() for part in (model.scores, model.weights)):
            raise Unsolvable("the solver gave numbers that are not finite")
        k, recent = len(state.model), evidence.panel.influence.sum()
        if fading and len(model) < k and recent < USERS_TO_RETIRE * k:
            raise Unsolvable("too few recent users to replace the current groups")
        if len(model) == 1 < self._plan.n_groups:
            remark = f": {self._why_one_group(evidence, is_personal)}{remark}"
        reason = f"the data supports {len(model)} of {self._plan.n_groups} groups{remark}"
        residuals |= evidence.estimate.residuals if evidence.estimate else {}
        new = state.succeeded_by(model, self._plan.n_groups, fading)
        reason += quiet_remark(len(new.model) - len(model))
        return Proposal(new, reason, residuals, new.tracker.retires_any_of(state.tracker))

    def validate(self, state: TasteState, proposed: TasteState) -> tuple[Floats, Floats]:
        if not len(state.model):
            return np.zeros(0), np.zeros(0)
        quiz = state.electorate.panel().judges().quiz()
        models = (proposed.model, state.model)
        new, old = (model.fits(model.profiles(quiz.shown), quiz.hidden) for model in models)
        asked = quiz.by_tester(np.ones(len(new)))
        weights = quiz.influence * np.sqrt(asked)
        if self.half_life:  # the earlier ones may belong to a group that has ended
            weights *= quiz.influence > RECENT_WEIGHTS[1] * quiz.influence.max(initial=0)
        return quiz.by_tester(new - old) / np.maximum(asked, 1e-9), weights

    def infer_mixtures(self, state: TasteState, block: Block, records: Integers) -> Mixtures:
        """A record has the mix that its user shows in this block, and each user counts once."""
        words = state.electorate.items.words
        index = dict(zip(words, range(len(words)), strict=True))
        move = Reindexing(np.array([index.get(item, -1) for item in block.items]), len(words))
        ballots, whose = block.ballots_of(records, self._snapshot.width)
        model, mixes = state.model, np.ones((len(ballots), 1), np.float32)
        if len(model) > 1:
            mixes = np.asarray(model.profiles(ballots.reindex(move)).mixes, np.float32)
        return Mixtures(mixes[whose], block.n_users_of(records) / np.bincount(whose)[whose])

    def merge(self, state: TasteState, other: TasteState, rng: np.random.Generator) -> TasteState:
        return state.over(*state.electorate.merge(other.electorate, self._plan, rng))

    def publish(self, state: TasteState, n_seen: int, reason: str) -> Published:
        published: Published = state.snapshot(self._snapshot, n_seen, reason)
        return published

    def max_k(self, state: TasteState) -> int:
        return min(frame_rank(self.k), MOST_GROUPS)

    def suggest_k(
        self, state: TasteState, context: Context, rng: np.random.Generator
    ) -> Suggestion:
        if not state.electorate.tally.counts.any():
            raise Unsolvable(f"there are no {self._entry}s yet")
        most = self.k if self.size == "auto" else self.max_k(state)
        roomy = replace(self, size=most)
        found = len(roomy._fit(state, evidence := roomy._evidence(state, rng), rng).model)
        second = evidence.moments.second
        spectrum = second.centred(len(second.values))[0].clip(0).tolist() if second.mass else []
        scores = gains_by_k(
            replace(self, size=k)._trial(state, rng)
            for k in candidate_ks(max(found, evidence.k), found)
        )
        return Suggestion(
            found, explain_search(found, most, "groups"), most, tuple(spectrum), scores=scores
        )

    # Internals

    def _without_an_ended_group(self, state: TasteState, rng: np.random.Generator) -> Fitted | None:
        """While one group gives way to another the sample holds one too many, and a solve would
        blend two. So solve with a place to spare, and drop a group if its users are leaving."""
        roomy = replace(self, size=self.k + 1)
        if (evidence := roomy._evidence(state, rng)).k <= self.k:
            return None
        fitted, panel = roomy._fit(state, evidence, rng), evidence.panel.at_most(TEST_ENTRIES * 5)
        if len(model := fitted.model) <= self.k:
            return None
        trends = [trend(each, panel.influence) for each in model.profiles(panel.ballots).mixes.T]
        others = np.delete(np.arange(len(model)), np.argmin(trends))
        return fitted._replace(model=model.take(others)) if min(trends) < 1 else None

    def _trial(self, state: TasteState, rng: np.random.Generator) -> tuple[int, float] | None:
        evidence = self._evidence(state, rng)
        learners, held = evidence.panel.split()
        if not (quiz := held.quiz()).is_telling:
            return None
        model = self._fit(state, evidence._replace(panel=learners), rng).model
        fits = model.fits(model.profiles(quiz.shown), quiz.hidden)
        return len(model), float(np.average(fits, weights=quiz.weights))

    def _evidence(self, state: TasteState, rng: np.random.Generator) -> Evidence:
        electorate = state.electorate
        moments, panel = electorate.moments(self._plan, rng), electorate.panel()
        if not len(panel.ballots.values):  # every sampled entry went with its items
            moments = moments.emptied()
        k = min(self._plan.n_groups, moments.second.supported_rank() + 1)
        device = choose(self.device, electorate.items.size * k)
        estimate = self._solve(moments, k, device, rng) if k > 1 and moments.is_solvable else None
        return Evidence(electorate, moments, panel, k, estimate)

    def _why_one_group(self, evidence: Evidence, is_personal: bool) -> str:
        if not evidence.moments.second.mass and not evidence.electorate.voters.users:
            return f"the {self._entry}s name no user, and a taste takes several by one user"
        if not evidence.moments.second.mass:
            return f"each user has just one {self._entry}, and a taste takes several"
        if not evidence.moments.is_solvable:
            return f"no user has the three {self._entry}s that the tensor method needs"
        return "users differ" + (
            ", but not in groups" if is_personal else " no more than by chance"
        )


class TasteEstimator(Estimator[TasteState, Block, Published]):
    _blocks_a_stream: ClassVar[int]
    """A fold rewrites the table of users, so a block waits until it is this part of the stream."""
    _asked: tuple[Any, Any, Taste] | None = None  # the last user looked up

    def __init__(
        self, algorithm: TasteAlgorithm[Published], refresh_every: int | None, seed: int | None
    ) -> None:
        check_integer("max_users", algorithm.max_users, 1, 10_000_000)
        check_integer("max_items", algorithm.max_items, 2, 1_000_000)
        super().__init__(algorithm, refresh_every, seed)
        self.max_users, self.max_items = algorithm.max_users, algorithm.max_items

    def memberships(self, user: Any) -> dict[int, float]:
        """A user's share in each group, by id; `{}` until ready. A stranger's are the weights."""
        return self._current().memberships(self._taste(user))

    def rank(self, user: Any, items: Iterable[Any] | None = None, x: Any = None) -> list[Any]:
        """The items, or else every item, with those that the user will like most first."""
        return self._current().rank(self._taste(user), items)

    def snapshot(self) -> Published:
        """The current model, with a profile of each active user."""
        snapshot = super().snapshot()
        return users.with_everyone(snapshot, self._state.electorate.voters, self._learner.buffers)

    def _answer(self, x: Mapping[str, Any]) -> dict[str, Any]:
        return super()._answer({**x, "user": self._taste(x.get("user"))})

    def __getstate__(self) -> Any:
        return super().__getstate__() | {"_asked": None}

    # For the families' learn and predict methods

    def _learn(self, record: records.Entries, timestamp: float | None) -> None:
        block = self._learner.buffer
        block.append(record)
        is_large = len(block.owners) * self._blocks_a_stream > self._learner.n_seen
        self._learner.count(timestamp, is_large or len(block.values) >= BLOCK_ENTRIES)

    def _learn_all(
        self, X: Any, y: Any, t: Any, w: Any, read: Callable[..., records.Entries]
    ) -> None:
        checked = read_all(X, y, read, w=w)
        for record, timestamp in zip(checked, self._timestamps(t, len(checked)), strict=True):
            self._learn(record, timestamp)

    def _taste(self, user: Any) -> Taste:
        """From all of the user's entries, so that their latest counts at once."""
        if isinstance(user, Taste):
            return user
        snapshot, question = self._current(), (records.as_user(user), self.n_seen)
        asked = self._asked
        if not asked or asked[0] is not snapshot or asked[1] != question:
            voters = self._state.electorate.voters
            taste = users.taste_of(question[0], snapshot, voters, self._learner.buffers)
            asked = self._asked = (snapshot, question, taste)
        return asked[2]
