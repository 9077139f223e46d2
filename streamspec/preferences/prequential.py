"""Answer a run of votes or ratings in one batch, each from the records before it."""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamspec.core.answering import Answerer
from streamspec.core.tokens import swap_number_and_digits
from streamspec.kernels import prequential
from streamspec.kernels.online import Records
from streamspec.preferences.buffer import PreferenceBuffer
from streamspec.preferences.live import LiveModel, LiveRankings, LiveRatings
from streamspec.preferences.predictor import describe_rating
from streamspec.preferences.records import PAIR_FIELDS, as_name, as_user, names_sides
from streamspec.preferences.voters import Voters
from streamspec.types import Integers, Token

Question = Mapping[str, Any]


class Run(NamedTuple):
    """The records of some questions, or none if those are not learnt."""

    records: Records
    n_users: Integers  # (n_questions,): how many had come before each question
    n_items: Integers


class LiveAnswers(LiveModel[Any, Any]):
    """A live model that can answer the records which it is about to learn.

    All of a buffer's users and items have rows as soon as any of it is read. Rows are given in the
    order of arrival, so those that a question may know are the first so many.
    """

    def __init__(self, state: Any, max_items: int, room: tuple[int, int]) -> None:
        super().__init__(state, max_items, room)
        self._n_known_users, self._n_known_items = len(self.users), len(self.items)

    def answer(
        self,
        questions: Sequence[Question],
        buffers: Sequence[PreferenceBuffer],
        start: int,
        stop: int,
    ) -> list[Any]:
        """Learn the last buffer up to `start`. Then answer, while learning on up to `stop`."""
        earlier = self._read_records(buffers, start)
        if earlier[0]:
            self._learn(earlier)
        records = self._read_buffer(buffers[-1], stop)
        return self._answer_run(questions, self._take_run(records, len(questions)))

    @abc.abstractmethod
    def _answer_run(self, questions: Sequence[Question], run: Run) -> list[Any]:
        """Answer each question, and then learn its record."""

    def _learn(self, records: Records) -> None:
        self._take_run(records, 0)
        super()._learn(records)  # type: ignore[safe-super]

    def _take_run(self, records: Records, n_questions: int) -> Run:
        """Count the users and items that are known before each record, and after them all."""
        users, starts, items, *rest = map(np.asarray, records)
        arrays, steps = self.arrays, np.arange(n_questions).clip(max=len(users))
        n_users = np.maximum.accumulate(np.append(self._n_known_users, arrays.user_rows[users] + 1))
        n_items = np.maximum.accumulate(np.append(self._n_known_items, arrays.item_rows[items] + 1))
        self._n_known_users, self._n_known_items = n_users[-1], n_items[-1]
        n_named = self.predictor_class.width * (starts[steps] - starts[0])
        return Run((users, starts, items, *rest), n_users[steps], n_items[n_named])  # type: ignore[arg-type]

    def _find_users(self, questions: Sequence[Question], run: Run) -> Integers:
        names = [x.get("user") for x in questions]
        return _find_rows(self.users, names, as_user, run.n_users, -1)

    def _find_items(self, names: list[Any], n_known: Integers) -> Integers:
        return _find_rows(self.rows, names, as_name, n_known, self.predictor.unknown_row)


class RatingAnswers(LiveAnswers, LiveRatings):
    """Answers questions that each name a user and an item."""

    def _answer_run(self, questions: Sequence[Question], run: Run) -> list[Any]:
        items = self._find_items([x["item"] for x in questions], run.n_items)
        cells, n = np.column_stack([self._find_users(questions, run), items]), len(questions)
        ratings, known = np.empty(n), np.empty(n, bool)
        mixes = np.empty((n, len(self.model)), np.float32)
        prequential.trace_ratings(run.records, *self._all_arrays, cells, (ratings, mixes, known))
        subjects = list(map(describe_rating, ratings.tolist()))
        for i in np.flatnonzero(items == self.predictor.unknown_row).tolist():
            subjects[i]["unknown"] = [questions[i]["item"]]
        return self.predictor.add_users(subjects, mixes, known.tolist())  # type: ignore[no-any-return]


class VoteAnswers(LiveAnswers, LiveRankings):
    """Answers questions that each name a pair, or "items" to rank."""

    def __init__(self, state: Any, max_items: int, room: tuple[int, int]) -> None:
        super().__init__(state, max_items, room)
        self._voters = Voters(state.sketch.active.histories, self.predictor, self.n_user_rows)

    def _take_run(self, records: Records, n_questions: int) -> Run:
        run = super()._take_run(records, n_questions)
        self._voters.add(run.records, self.arrays)
        return run

    def _answer_run(self, questions: Sequence[Question], run: Run) -> list[Any]:
        users = self._find_users(questions, run)
        self._voters.infer(users)
        if any("items" in x for x in questions):
            return [self._answer_one(x, i, run) for i, x in enumerate(questions)]

        has_sides = list(map(names_sides, questions))
        names = [
            x[key] for x, own in zip(questions, has_sides, strict=True) for key in PAIR_FIELDS[own]
        ]
        pairs = self._find_items(names, run.n_items.repeat(2)).reshape(-1, 2)
        scores, bias = np.empty(pairs.shape), float(self.model.position_bias)
        prequential.trace_votes(run.records, self.arrays, bias, self.total_precision, pairs, scores)
        self._follow_overall(run.records)

        # Each question has two items of its own in this model, as they were before its record.
        model = self.flushed.take_items(pairs.ravel()).with_overall(scores.ravel())
        profiles, known, deviations = self._voters.tastes
        log_odds = model.predict_log_odds(profiles, np.arange(pairs.size).reshape(-1, 2))
        log_odds = np.where(known, log_odds, scores[:, 0] - scores[:, 1])
        log_odds += deviations.look_up(np.arange(len(pairs))[:, None], pairs) @ [1.0, -1.0]
        subjects = self.predictor.describe_votes(log_odds + bias * np.array(has_sides))
        for i, side in np.argwhere(pairs == self.predictor.unknown_row).tolist():
            subjects[i].setdefault("unknown", []).append(names[2 * i + side])
        return self.predictor.add_users(subjects, profiles.mixes, known.tolist())  # type: ignore[no-any-return]

    def _answer_one(self, x: Question, i: int, run: Run) -> Any:
        known_rows = _FirstRows(self.rows, run.n_items[i])
        answer = replace(self.predictor, rows=known_rows).answer(self._voters.take_taste(i), x)
        LiveRankings._learn(self, prequential.take_records(run.records, i, i + 1, 2))
        return answer


class PreferenceAnswerer(Answerer):
    """Answers from a live model of its own, which no other reader can move past a record."""

    def __init__(self, learner: Any, is_prequential: bool, live_class: type[LiveAnswers]) -> None:
        super().__init__(learner, is_prequential)
        self._live_class = live_class
        self._live: LiveAnswers | None = None

    def begin(self) -> None:
        """Also note where the run starts in the open buffer."""
        super().begin()
        self._start = len(self.buffers[-1].record_users)

    def answer(self, questions: Sequence[Question], first: int) -> list[Any]:
        """Answer the questions, which have the forms that records give."""
        cached, self._live = self._live, None  # an error may leave it anywhere in the run
        max_items = self.engine.algorithm.max_items  # type: ignore[attr-defined]
        live = self._live_class.of(self.engine.state, self.buffers, max_items, cached)
        start = stop = self._start
        if self.is_prequential:
            start, stop = start + first, start + first + len(questions)
        answers = live.answer(questions, self.buffers, start, stop)
        self._live = live
        return answers


class _FirstRows(Mapping[Token, int]):
    """The part of a numbering that is below a limit."""

    def __init__(self, rows: Mapping[Token, int], limit: int) -> None:
        self._rows, self._limit = rows, int(limit)

    def __getitem__(self, name: Token) -> int:
        if (row := self._rows[name]) >= self._limit:
            raise KeyError(name)
        return row

    def __iter__(self) -> Any:
        return (name for name, row in self._rows.items() if row < self._limit)

    def __len__(self) -> int:
        return self._limit


def _find_rows(
    rows: Mapping[Any, int],
    names: list[Any],
    normalize: Callable[[Any], Any],
    n_known: Integers,
    none: int,
) -> Integers:
    """Find each name among the first `n_known` rows. "21" may mean 21, and the reverse."""
    # Most names are in their normal form already.
    found = np.array([rows.get(name, -1) if type(name) in (str, int) else -1 for name in names])
    for i in np.flatnonzero((found < 0) | (found >= n_known)).tolist():
        name, limit = normalize(names[i]), n_known[i]
        if (row := rows.get(name, limit)) >= limit:
            row = rows.get(swap_number_and_digits(name), limit)
        found[i] = row if row < limit else none
    return found
