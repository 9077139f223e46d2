"""What the snapshots of votes and of ratings share: the leaderboard, the groups and the users."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar, Generic, Self

import numpy as np

from streamspec.core.events import Event
from streamspec.core.registry import Scale
from streamspec.core.settings import check_integer
from streamspec.core.snapshot import Snapshot
from streamspec.core.tokens import format_token, normalize_name, swap_number_and_digits
from streamspec.preferences.answers import GroupDescription, PreferenceDescription
from streamspec.preferences.deviations import Deviations
from streamspec.preferences.leaderboard import (
    BoardColumns,
    Standing,
    describe_standing,
    list_standings,
    rank_items,
)
from streamspec.preferences.model import PreferenceModelT, UserProfiles
from streamspec.preferences.movement import ScoreHistory
from streamspec.preferences.overall import ScoreErrors
from streamspec.preferences.predictor import DEFAULT_LIST_LENGTH, Predictor, Taste
from streamspec.preferences.records import as_user, normalize_token
from streamspec.sketches.reindexing import Reindexing
from streamspec.sketches.user_histories import RATING_WIDTH
from streamspec.types import Floats, Mask, Token

FAVOURITE_PRIOR_COUNT = 50
LABEL_LENGTH, LABEL_SEPARATOR = 4, " > "


@dataclass(frozen=True, eq=False, repr=False)
class PreferenceSnapshot(Snapshot, Generic[PreferenceModelT]):
    """The leaderboard and the taste groups at one point in the stream."""

    _predictor_class: ClassVar[type[Predictor[Any]]]

    items: tuple[Token, ...]
    counts: Floats  # (n_items,)
    rare: Mask  # (n_items,): named by too few users to be shared
    model: PreferenceModelT
    users: tuple[Token, ...]
    user_mixes: Floats  # (n_users, k)
    user_factors: Floats  # (n_users, VECTOR_SIZE)
    shares_users: bool
    has_normal_names: bool = field(default=False, kw_only=True)  # an older file's are as they came
    names: tuple[str, ...] = field(default=(), kw_only=True)
    errors: ScoreErrors | None = field(default=None, kw_only=True)  # an older file has none
    score_history: ScoreHistory = field(default_factory=ScoreHistory, kw_only=True)
    user_slopes: Floats | None = field(default=None, kw_only=True)  # (n_users,), for ratings
    user_deviations: Deviations = field(default_factory=Deviations, kw_only=True)
    """For ratings, it has a cell for every item that a user has rated."""

    def leaderboard(self, n: int | None = None, scale: Scale = None) -> list[Standing]:
        """List the items in their overall order, with how sure that is.

        It is the order that `rank` gives for an unknown user. No one user can move it far.

        Parameters
        ----------
        n : int, optional
            The largest number of rows. By default every item has one.
        scale : {None, "elo"}
            With "elo", vote scores are 1000 + 400 / ln 10 times the log-odds.

        Returns
        -------
        list of Standing
            The best first. ``pandas.DataFrame`` takes the list as it is.
        """
        if n is not None:
            check_integer("n", n, 0)
        board = self._board._replace(scores=self._rescale(self._board.scores, scale))
        items = [self.items[row] for row in board.rows[:n].tolist()]
        return list_standings(board, items, list(map(self._name, items)), self.counts[board.rows])

    def name_of(self, item: Any) -> str:
        """Return an item's display name.

        Parameters
        ----------
        item : str, int or tuple
            The item.

        Returns
        -------
        str
            The name that its records last gave it, or else the item as text.
        """
        return self._predictor.name_item(item)

    @property
    def scores(self) -> Floats:
        """Each group's score for each item, (n_groups, n_items), in the order of `ids`."""
        return self.model.scores.T.copy()

    @property
    def dispersions(self) -> Floats:
        """How widely each group's entries scatter around its scores, in the order of `ids`."""
        return self.model.dispersions.copy()

    @property
    def orders(self) -> list[list[Token]]:
        """For each group, in the order of `ids`, the items with the best first."""
        return [self._list_best(scores, None) for scores in self.scores]

    def favourites(self, n: int = DEFAULT_LIST_LENGTH) -> dict[int, list[Token]]:
        """List the items that each group likes most beyond the other groups.

        Parameters
        ----------
        n : int
            The largest number of items for a group.

        Returns
        -------
        dict
            A list of items for each id. An item with few entries is discounted.
        """
        scores = self.scores
        confidence = np.sqrt(self.counts / (self.counts + FAVOURITE_PRIOR_COUNT))
        excess = (scores - self.weights @ scores) * confidence
        return {
            group: self._list_best(row, min(n, int(np.sum(row > 1e-9))))
            for group, row in zip(self.ids, excess, strict=True)
        }

    def labels(self) -> dict[int, str]:
        """Return each group's best few items, by id. Only those that are safe to share appear."""
        shared = self.shareable()
        return {
            group: LABEL_SEPARATOR.join(map(self._name, shared._list_best(scores, LABEL_LENGTH)))
            for group, scores in zip(self.ids, shared.scores, strict=True)
        }

    def knows(self, user: Any) -> bool:
        """Say whether the snapshot has a profile of a user.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of `taste`.

        Returns
        -------
        bool
            If False, predictions for the user are those for the whole population.
        """
        return self._find_taste(user).known

    def memberships(self, user: Any) -> dict[int, float]:
        """Return a user's share in each group.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of `taste`.

        Returns
        -------
        dict
            The shares, by id. Those of an unknown user are the `weights`.
        """
        return self._predictor.memberships(self._find_taste(user))

    def rank(self, user: Any, items: Iterable[Any] | None = None) -> list[Any]:
        """Sort items by how much a user will like them.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of `taste`.
        items : iterable, optional
            By default every item. An unknown item is taken to be average.

        Returns
        -------
        list
            The items as they were given, the best first.
        """
        return self._predictor.rank(self._find_taste(user), items)

    def recommend(
        self, user: Any, n: int | None = DEFAULT_LIST_LENGTH, exclude: Iterable[Any] = ()
    ) -> list[Token]:
        """List the items that a user will like most, but for those that they have rated.

        Parameters
        ----------
        user : str, int, tuple, Taste or None
            The user's name, or a result of `taste`.
        n : int or None, default 10
            The largest number of items to give.
        exclude : iterable, optional
            More items to leave out. A vote on an item does not leave it out.

        Returns
        -------
        list
            The items, the best first.
        """
        return self._predictor.recommend(self._find_taste(user), n, exclude)

    def taste(self, history: Iterable[Any]) -> Taste:
        """Infer the taste of someone who is known only by their history.

        Parameters
        ----------
        history : iterable
            Votes as `(x, y)`, or ratings as `(item, rating)`.

        Returns
        -------
        Taste
            An object to pass in place of a user.

        Raises
        ------
        BadRecord
            If a record is bad, or there are more than 20,000 votes or ratings.
        """
        return self._predictor.read_history(history)

    def sharing_users(self) -> Self:
        """Allow the users' names and profiles to be saved.

        Returns
        -------
        RankingSnapshot or RatingSnapshot
            A copy whose `save` keeps the active users. The file is then personal data.
        """
        return replace(self, shares_users=True)

    def shareable(self) -> Self:
        """Return this snapshot without its rare items, and without its users unless asked."""
        is_kept, users = ~self.rare, slice(None if self.shares_users else 0)
        items, reason = tuple(compress(self.items, is_kept)), self.reason
        if self.items and not items:
            reason += "; no item is shared, since none has enough users"

        # A label may date from when the stream had one user, or name an item since evicted.
        safe_items = set(items)
        spellings = (*map(format_token, items), *compress(self.names, is_kept))
        safe_names = set(LABEL_SEPARATOR.join(spellings).split(LABEL_SEPARATOR))

        def redact(label: str) -> str:
            names = label.split(LABEL_SEPARATOR)
            return LABEL_SEPARATOR.join(n for n in names if {n, normalize_name(n)} & safe_names)

        def redact_event(event: Event) -> Event:
            if event.item is None:
                return replace(event, label=redact(event.label))
            return event if event.item in safe_items else replace(event, item=None, label="")

        compaction = Reindexing.drop_and_compact(is_kept)
        deviations = self.user_deviations if self.shares_users else Deviations()
        return replace(
            self,
            reason=reason,
            history=replace(self.history, labels=tuple(map(redact, self.history.labels))),
            events=tuple(map(redact_event, self.events)),
            items=items,
            counts=self.counts[is_kept],
            rare=self.rare[is_kept],
            names=tuple(compress(self.names, is_kept)),
            model=self.model.reindex(compaction),
            errors=self.errors and self.errors.reindex(compaction),
            score_history=self.score_history.keep_items(safe_items),
            user_deviations=deviations.drop_items(compaction),
            users=self.users[users],
            user_mixes=self.user_mixes[users].copy(),
            user_factors=self.user_factors[users].copy(),
            user_slopes=None if self.user_slopes is None else self.user_slopes[users].copy(),
        )

    def describe(self, n: int = DEFAULT_LIST_LENGTH) -> PreferenceDescription:
        """Summarise the model as JSON data: the best n items overall, and then for each group."""
        scores, favourites, groups = self.scores, self.favourites(n), []
        for row in np.argsort(-self.weights, kind="stable"):
            group = GroupDescription(
                id=self.ids[row],
                weight=float(self.weights[row]),
                dispersion=float(self.model.dispersions[row]),
                best=self._list_best(scores[row], n),
                favourites=favourites[self.ids[row]],
            )
            if self.names:
                group["best_names"] = list(map(self._name, group["best"]))
                group["favourite_names"] = list(map(self._name, group["favourites"]))
            groups.append(group)
        return {
            "n_seen": self.n_seen,
            "ready": self.ready,
            "reason": self.reason,
            "n_items": len(self.items),
            "leaderboard": list(map(describe_standing, self.leaderboard(n))),
            **self.model.describe(),  # type: ignore[typeddict-item]
            "groups": groups,
        }

    def portable(self) -> dict[str, Any]:
        """Return the summary, and all that a program without streamspec needs to predict."""
        by_user = map(self.user_deviations.take_user, range(len(self.users)))
        factors = self.user_factors
        if self._predictor.width == RATING_WIDTH:
            slopes = np.zeros(len(factors)) if self.user_slopes is None else self.user_slopes
            factors = np.column_stack([factors, slopes])
        return {
            "family": self.family,
            **self.describe(),
            "leaderboard": list(map(describe_standing, self.leaderboard())),
            "score_history": self.score_history.portable(),
            "ids": self.ids,
            "weights": self.weights,
            "dispersions": self.dispersions,
            "items": self.items,
            "scores": self.scores,
            **self.model.portable(),
            "stranger_factors": np.zeros(factors.shape[1]),
            "users": self.users,
            "user_mixes": self.user_mixes,
            "user_factors": factors,
            "user_deviations": [[own.items, own.values] for own in by_user],
        }

    def with_users(
        self, users: tuple[Token, ...], profiles: UserProfiles, deviations: Deviations
    ) -> Self:
        """Return this snapshot with the profiles of these users."""
        mixes, factors, slopes = profiles
        return replace(
            self,
            users=users,
            user_mixes=mixes,
            user_factors=factors,
            user_slopes=slopes,
            user_deviations=deviations,
        )

    def _rescale(self, scores: Floats, scale: str | None) -> Floats:
        """Put scores on the scale that a leaderboard is asked for."""
        raise NotImplementedError

    def _name(self, item: Token) -> str:
        return self._predictor.names.get(item) or format_token(item)

    def _list_best(self, scores: Floats, n: int | None) -> list[Token]:
        return [self.items[row] for row in np.argsort(-scores, kind="stable")[:n].tolist()]

    def _read_asker(self, x: Mapping[str, Any]) -> Taste:
        """Return the taste of the user, or of the history, that a question is about."""
        return self.taste(x["history"]) if "history" in x else self._find_taste(x.get("user"))

    def _find_taste(self, user: Any) -> Taste:
        if isinstance(user, Taste):
            return self._predictor.adopt(user)
        user, rows = as_user(user), self._user_rows
        row = rows[user] if user in rows else rows.get(swap_number_and_digits(user))
        if row is None:
            return self._predictor.stranger
        columns = (self.user_mixes, self.user_factors, self.user_slopes)
        profile = UserProfiles(*(column[row][None] for column in columns if column is not None))
        own = self.user_deviations.take_user(row)
        rated = own.items if self._predictor.width == RATING_WIDTH else own.items[:0]
        return Taste(profile, True, self._predictor.model, own, rated)

    @cached_property
    def _board(self) -> BoardColumns:
        errors = self.errors or ScoreErrors.from_counts(self.model, self.counts)
        keys = self._predictor.measure_overall(np.arange(len(self.items)))
        return rank_items(self.model.board_scores, errors, keys)

    @cached_property
    def _predictor(self) -> Predictor[PreferenceModelT]:
        if self.has_normal_names:
            rows = {item: row for row, item in enumerate(self.items)}
        else:  # the commonest spelling wins
            by_count = np.argsort(self.counts, kind="stable").tolist()
            rows = {normalize_token(self.items[row]): row for row in by_count}
        padding = Reindexing(np.arange(len(self.items)), len(self.items) + 1)
        model, counts = self.model.reindex(padding), padding.rows(self.counts)
        names = dict(zip(self.items, self.names, strict=False))
        return self._predictor_class(model, self.ids, self.items, rows, counts, names)

    @cached_property
    def _user_rows(self) -> dict[Token, int]:
        users = self.users if self.has_normal_names else map(normalize_token, self.users)
        return {user: row for row, user in enumerate(users)}
