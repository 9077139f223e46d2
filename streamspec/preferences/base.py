"""What the estimators for votes and for ratings share. Each adds its records and its fitting."""

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from streamspec.core.algorithm import Proposal
from streamspec.core.batches import read_all
from streamspec.core.clock import limit_decay
from streamspec.core.estimator import Estimator
from streamspec.core.history import Mixtures
from streamspec.core.settings import check_integer
from streamspec.core.suggestion import Suggestion, by_search, gains, ladder
from streamspec.core.tracking import quiet_remark
from streamspec.core.trend import RECENT, trend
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


class TasteEstimator(Estimator[TasteState, Published], Generic[Published]):
    _longest_wait = 2**21  # a refresh reads every active user's entries
    _auto = 20
    _snapshot: ClassVar[type[TasteSnapshot[Any]]]
    _entry: ClassVar[str]
    _blocks_a_stream: ClassVar[int]
    """A fold rewrites the table of users, so a block waits until it is this part of the stream."""
    _block: Block
    _asked: tuple[Any, Any, Taste] | None = None  # the last user looked up

    def __init__(self, plan: Plan, model: Model, moments: BallotMoments, **life_cycle: Any) -> None:
        check_integer("max_users", plan.max_users, 1, 10_000_000)
        check_integer("max_items", plan.max_items, 2, 1_000_000)
        super().__init__(**life_cycle)
        self.max_users, self.max_items = plan.max_users, plan.max_items
        self._plan, self._block = Plan(*map(int, plan)), Block()
        self._state = TasteState(Electorate.empty(self._snapshot.width, moments), model)

    def memberships(self, user: Any) -> dict[int, float]:
        """A user's share in each group, by id; `{}` until ready. A stranger's are the weights."""
        return self._current().memberships(self._taste(user))

    def rank(self, user: Any, items: Iterable[Any] | None = None, x: Any = None) -> list[Any]:
        """The items, or else every item, with those that the user will like most first."""
        return self._current().rank(self._taste(user), items)

    def snapshot(self) -> Published:
        """The current model, with a profile of each active user."""
        snapshot = super().snapshot()
        return users.with_everyone(snapshot, self._state.electorate.voters, self._blocks())

    def answer(self, x: Mapping[str, Any]) -> dict[str, Any]:
        return super().answer({**x, "user": self._taste(x.get("user"))})

    def __getstate__(self) -> Any:
        return super().__getstate__() | {"_asked": None}

    @abc.abstractmethod
    def _fit(self, evidence: Evidence, rng: np.random.Generator) -> Fitted:
        """The groups, or one group and the reason."""

    def _solve(
        self, moments: BallotMoments, k: int, device: Device, rng: np.random.Generator
    ) -> Estimate:
        return by_tensor(moments, k, device, rng)

    # For the families' learn and predict methods

    def _learn(self, record: records.Entries, timestamp: float | None) -> None:
        block = self._block
        block.append(record)
        is_large = len(block.owners) * self._blocks_a_stream > self._progress.n_seen
        self._count(timestamp, is_large or len(block.values) >= BLOCK_ENTRIES)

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
            taste = users.taste_of(question[0], snapshot, voters, self._blocks())
            asked = self._asked = (snapshot, question, taste)
        return asked[2]

    # The life cycle's hooks

    def _folded(
        self, block: Block, decay: float, weights: Floats, rng: np.random.Generator
    ) -> TasteState:
        electorate = self._state.electorate
        decay = limit_decay(decay, float(electorate.items.frequency.sum()))
        table = block.table(self._snapshot.width, weights, rng)
        return self._state.over(*electorate.decay(decay).update(table, self._plan, rng))

    def _propose(self, provisional: bool, rng: np.random.Generator) -> Proposal[TasteState]:
        state, fading = self._state, self.half_life is not None
        if not state.electorate.tally.counts.any():
            raise Unsolvable(f"there are no {self._entry}s yet")
        evidence = self._evidence(rng)
        is_full = fading and self.polish and len(state.model) == self._k < MOST_GROUPS
        survivors = self._without_an_ended_group(rng) if is_full else None
        model, is_personal, residuals, remark = survivors or self._fit(evidence, rng)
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

    def _judge(self, proposed: TasteState) -> tuple[Floats, Floats]:
        if not len(self._state.model):
            return np.zeros(0), np.zeros(0)
        quiz = self._state.electorate.panel().judges().quiz()
        models = (proposed.model, self._state.model)
        new, old = (model.fits(model.profiles(quiz.shown), quiz.hidden) for model in models)
        asked = quiz.by_tester(np.ones(len(new)))
        weights = quiz.influence * np.sqrt(asked)
        if self.half_life:  # the earlier ones may belong to a group that has ended
            weights *= quiz.influence > RECENT[1] * quiz.influence.max(initial=0)
        return quiz.by_tester(new - old) / np.maximum(asked, 1e-9), weights

    def _measure(self, block: Block, records: Integers) -> Mixtures:
        """A record has the mix that its user shows in this block, and each user counts once."""
        words = self._state.electorate.items.words
        index = dict(zip(words, range(len(words)), strict=True))
        move = Reindexing(np.array([index.get(item, -1) for item in block.items]), len(words))
        ballots, whose = block.ballots_of(records, self._snapshot.width)
        model, mixes = self._state.model, np.ones((len(ballots), 1), np.float32)
        if len(model) > 1:
            mixes = np.asarray(model.profiles(ballots.reindex(move)).mixes, np.float32)
        return Mixtures(mixes[whose], block.n_users_of(records) / np.bincount(whose)[whose])

    def _merged(self, other: TasteState, rng: np.random.Generator) -> TasteState:
        return self._state.over(*self._state.electorate.merge(other.electorate, self._plan, rng))

    def _publish(self, reason: str) -> Published:
        published: Published = self._state.snapshot(self._snapshot, self.n_seen, reason)
        return published

    @property
    def _most(self) -> int:
        return min(frame_rank(self._k), MOST_GROUPS)

    def _suggest(self, rng: np.random.Generator) -> Suggestion:
        if not self._state.electorate.tally.counts.any():
            raise Unsolvable(f"there are no {self._entry}s yet")
        most = self._k if getattr(self, self._size) == "auto" else self._most
        roomy = self._sized(most)
        found = len(roomy._fit(evidence := roomy._evidence(rng), rng).model)
        second = evidence.moments.second
        spectrum = second.centred(len(second.values))[0].clip(0).tolist() if second.mass else []
        scores = gains(self._sized(k)._trial(rng) for k in ladder(max(found, evidence.k), found))
        return Suggestion(
            found, by_search(found, most, "groups"), most, tuple(spectrum), scores=scores
        )

    # Internals

    def _without_an_ended_group(self, rng: np.random.Generator) -> Fitted | None:
        """While one group gives way to another the sample holds one too many, and a solve would
        blend two. So solve with a place to spare, and drop a group if its users are leaving."""
        roomy = self._sized(self._k + 1)
        if (evidence := roomy._evidence(rng)).k <= self._k:
            return None
        fitted, panel = roomy._fit(evidence, rng), evidence.panel.at_most(TEST_ENTRIES * 5)
        if len(model := fitted.model) <= self._k:
            return None
        trends = [trend(each, panel.influence) for each in model.profiles(panel.ballots).mixes.T]
        others = np.delete(np.arange(len(model)), np.argmin(trends))
        return fitted._replace(model=model.take(others)) if min(trends) < 1 else None

    def _trial(self, rng: np.random.Generator) -> tuple[int, float] | None:
        evidence = self._evidence(rng)
        learners, held = evidence.panel.split()
        if not (quiz := held.quiz()).is_telling:
            return None
        model = self._fit(evidence._replace(panel=learners), rng).model
        fits = model.fits(model.profiles(quiz.shown), quiz.hidden)
        return len(model), float(np.average(fits, weights=quiz.weights))

    def _blocks(self) -> Iterator[Block]:
        yield from (step.block for step in self._backlog.steps)
        yield self._block

    def _evidence(self, rng: np.random.Generator) -> Evidence:
        electorate = self._state.electorate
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
