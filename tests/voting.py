"""Streams of votes and ratings whose true taste groups are known, and scores against them."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import kendalltau

from streamspec import MixedRankings, RatingRanker


class PlantedGroups:
    """Planted groups: k Mallows orders of the items 0, 1, 2, ..., and users who mix them."""

    def __init__(self, k=3, items=20, dispersions=0.3, seed=0):
        self.k, self.n_items, self.rng = k, items, np.random.default_rng(seed)
        self.places = np.array([self.rng.permutation(items) for _ in range(k)])
        steps = np.arange(1, items + 1)
        sums = steps / (1 - np.broadcast_to(dispersions, k)[:, None] ** steps)
        # The probability that a vote follows the order, by group and by the gap between the ranks.
        self.agreement = np.diff(sums, prepend=sums[:, :1] - 0.5)
        self.mixes = {}

    def table(self, users, each=40, shares=None, concentration=0.5, interleaved=True):
        """Draw the columns user, left, right and outcome. Concentration 0 gives pure users."""
        rng, users = self.rng, range(users) if isinstance(users, int) else users
        authors, groups = self._draw_groups(users, each, shares, concentration, interleaved)
        left = rng.integers(self.n_items, size=len(authors))
        right = (left + rng.integers(1, self.n_items, len(authors))) % self.n_items
        gaps = self.places[groups, right] - self.places[groups, left]
        won = (rng.random(len(authors)) < self.agreement[groups, abs(gaps)]) == (gaps > 0)
        return authors, left.tolist(), right.tolist(), won.tolist()

    def votes(self, *args, **kwargs):
        rows = zip(*self.table(*args, **kwargs), strict=True)
        return [({"user": user, "left": a, "right": b}, won) for user, a, b, won in rows]

    def ratings(self, users, each=12, shares=None, noise=0.5, interleaved=True):
        """Draw ratings: that of the user's one group, from 1 to 5, plus their offset and noise."""
        users = range(users) if isinstance(users, int) else users
        authors, groups = self._draw_groups(users, each, shares, 0, interleaved)
        items = self.rng.integers(self.n_items, size=len(authors))
        offsets = dict(zip(users, self.rng.normal(0, 0.3, len(users)), strict=True))
        values = self.stars[groups, items] + self.rng.normal([offsets[u] for u in authors], noise)
        return list(zip(authors, items.tolist(), values.tolist(), strict=True))

    @property
    def stars(self):
        """The rating that each group gives each item."""
        return 5 - 4 * self.places / (self.n_items - 1)

    def match(self, snapshot):
        """Match each true order to a found one, and return the Kendall distances and the ids."""
        orders = [{item: place for place, item in enumerate(order)} for order in snapshot.orders]
        found = np.array([[order.get(i, 0) for i in range(self.n_items)] for order in orders])
        taus = np.array([[kendalltau(a, b).statistic for b in found] for a in self.places])
        distances = (1 - np.nan_to_num(taus)) / 2
        errors, ids = np.full(self.k, 0.5), [None] * self.k
        for group, row in zip(*linear_sum_assignment(distances), strict=True):
            errors[group], ids[group] = distances[group, row], snapshot.ids[row]
        return errors, ids

    def error(self, model):
        return self.match(model.snapshot())[0].mean()

    def ids(self, model):
        return self.match(model.snapshot())[1]

    def _draw_groups(self, users, each, shares, concentration, interleaved):
        """Draw each user's mix, and return the user and the group of each entry."""
        shares = np.ones(self.k) if shares is None else np.array(shares, float)
        shares /= shares.sum()
        if concentration:
            mixes = self.rng.dirichlet(shares * concentration, len(users))
        else:
            mixes = self.rng.multinomial(1, shares, len(users))
        self.mixes |= dict(zip(users, mixes, strict=True))
        counts = self.rng.multinomial(each, mixes).ravel()
        groups = np.tile(np.arange(self.k), len(users)).repeat(counts)
        order = self.rng.permutation(len(groups)) if interleaved else np.arange(len(groups))
        return [users[i] for i in (order // each).tolist()], groups[order]


def feed(model, stream):
    for record in stream:
        model.learn_one(*record)
    return model


def fit(model, stream):
    feed(model, stream).refresh()
    return model


class PreferenceVariant:
    """Votes under either method, or ratings, behind one interface."""

    def __init__(self, name):
        self.name, self.rates = name, name == "ratings"

    def new(self, k=3, **settings):
        return (
            RatingRanker(k, **settings) if self.rates else MixedRankings(k, self.name, **settings)
        )

    def stream(self, crowd, users, each=None, shares=None, interleaved=True):
        if self.rates:
            return crowd.ratings(users, each or 12, shares, interleaved=interleaved)
        return crowd.votes(users, each or 30, shares, 0.2, interleaved)

    def record(self, user, liked, other):
        return (
            (user, liked, 6)
            if self.rates
            else ({"user": user, "left": liked, "right": other}, True)
        )

    def predict(self, model, user, item, other):
        if self.rates:
            return model.predict_one(user, item)
        return model.predict_proba_one({"user": user, "left": item, "right": other})[True]

    def batch(self, stream):
        rows = [{"user": r[0], "item": r[1]} if self.rates else r[0] for r in stream]
        return rows, [record[-1] for record in stream]

    def renamed(self, stream, name, users_only=False):
        """Apply a function to the names in a stream."""
        item = (lambda same: same) if users_only else name
        if self.rates:
            return [(name(user), item(i), y) for user, i, y in stream]
        return [
            ({k: (name if k == "user" else item)(v) for k, v in x.items()}, y) for x, y in stream
        ]
