"""Bound how far one user can move a score, and measure how far one user's entries are alike.

Both work from each user's terms in the derivatives of the log-likelihood, so they serve votes and
ratings alike. Scores are in log-odds, or in standard deviations of a rating.
"""

from typing import NamedTuple

import numpy as np

from streamspec.types import Floats, Integers, sum_by_index

MAX_SHIFT = 3.0
"""A user may move a score by this, divided by the number of the item's other users. They may always
pull on it as hard as this many votes can, so that an ordinary user is not limited."""
CROWD_SIZE = 10.0
"""A board becomes a crowd's at about this many users of one item."""
PRIOR_DEGREES_OF_FREEDOM = 10
"""An item's own users count as much as the estimate over all items when there are so many."""


class UserTerms(NamedTuple):
    """Each user's terms in the derivatives of the log-likelihood in each score.

    A row of users may stand for several people with the same entries. User 0 pools the people who
    are no longer told apart.
    """

    users: Integers  # (n_cells,)
    items: Integers  # (n_cells,)
    gradient: Floats  # (n_cells,)
    information: Floats  # (n_cells,)
    exposure: Floats  # (n_cells,): the number of ratings, or a quarter of the number of votes
    sizes: Floats  # (n_users,): the number of people
    breadth: Floats | None = None
    """For votes, (n_cells,): the number of opponents, each counted as in `count_users`."""

    def count_users(self) -> Floats:
        """Return what each cell adds to `CrowdSums.n_users`. The pool's cells add nothing."""
        sizes = self.sizes[self.users]
        counts: Floats = (self.users > 0) * sizes * self.exposure / (self.exposure + sizes)
        return counts

    def centre(self, weights: Floats, n_items: int) -> "UserTerms":
        """Remove the gradient that all of an item's users share, such as the prior's."""
        weights = weights[self.users]
        gradient = sum_by_index(self.items, weights * self.gradient, n_items)
        information = sum_by_index(self.items, weights * self.information, n_items)
        steps = gradient / (information + 1e-100)
        return self._replace(gradient=self.gradient - steps[self.items] * self.information)

    def sum_breadth(self, pool: "CrowdSums") -> Floats:
        """Count each item's pairs of a user and an opponent, or for ratings its users."""
        breadth = self.count_users() if self.breadth is None else self.breadth * (self.users > 0)
        return sum_by_index(self.items, breadth, len(pool.n_users)) + pool.n_users


class CrowdSums(NamedTuple):
    """Sums over the people who have entries on each item, each (n_items,)."""

    n_users: Floats  # someone with exposure e counts e / (e + 1), so 4 votes make half a user
    squared_gradients: Floats
    squared_information: Floats


def sum_crowd(terms: UserTerms, weights: Floats, n_items: int) -> CrowdSums:
    """Take those sums over the users whose weight is not zero."""
    sizes, weights = terms.sizes[terms.users], weights[terms.users]
    summands = (
        terms.count_users() * (weights > 0),
        (weights * terms.gradient) ** 2 / sizes,
        (weights * terms.information) ** 2 / sizes,
    )
    return CrowdSums(*(sum_by_index(terms.items, each, n_items) for each in summands))


def measure_crowding(n_users: Floats) -> float:
    """Say how far a board is a crowd's, from 0 for a judge's to 1, given each item's users."""
    cube = max(n_users.max(initial=0) - 1, 0) ** 3
    return float(cube / (cube + CROWD_SIZE**3))


def limit_exposure(own: Floats, total: Floats, crowding: float) -> Floats:
    """Return the share of a user's exposure on an item that counts, given the item's total.

    In a crowd, nobody counts for more than all the others together and one more entry. Otherwise a
    flood of entries would close an interval, or decide an item that few others have seen.
    """
    shares: Floats = np.minimum((total - own + 1) / (crowding * own + 1e-100), 1)
    return shares


def limit_influence(
    terms: UserTerms,
    weights: Floats,
    pool: CrowdSums,
    ridge: float,
    free_pull: float = MAX_SHIFT,
) -> Floats:
    """Return the largest weight, up to 1, at which each user keeps within `MAX_SHIFT`.

    At the optimum, a user has moved a score by their gradient over the information of the other
    users and the prior. So the bound is Huber's on that gradient (Huber, "Robust Estimation of a
    Location Parameter"), and is void for an item with no other users. `weights` are those of the
    last iteration. A gradient of up to `free_pull` is never limited.

    A user who repeats a few pairs is measured against the others' pairs, and not only against
    their number. So one judge of many pairs stands up to a bot.
    """
    n_items, items = len(pool.n_users), terms.items
    own_information, own_count = weights[terms.users] * terms.information, terms.count_users()
    information = sum_by_index(items, own_information, n_items) + ridge
    n_users = sum_by_index(items, own_count, n_items) + pool.n_users
    sizes = terms.sizes[terms.users]
    pulls = np.abs(terms.gradient) / sizes

    cells = np.flatnonzero((pulls > free_pull) & (terms.users > 0))
    items, sizes = items[cells], sizes[cells]
    others_information = np.maximum(information[items] - own_information[cells] / sizes, ridge)
    n_others = np.maximum(n_users[items] - own_count[cells] / sizes, 0)
    if terms.breadth is not None:
        own_breadth = terms.breadth[cells] / sizes
        others_breadth = terms.sum_breadth(pool)[items] - own_breadth
        repeated_share = 1 - terms.breadth[cells] / terms.exposure[cells]
        n_alike = others_breadth / np.maximum(own_breadth, 1)
        n_others = np.maximum(n_others, repeated_share * n_alike)
    strictness = np.minimum(n_others / others_information / MAX_SHIFT, 1 / free_pull)
    excess = np.ones(len(weights))
    np.maximum.at(excess, terms.users[cells], pulls[cells] * strictness)
    return 1 / excess


def estimate_inflation(
    terms: UserTerms, weights: Floats, pool: CrowdSums, dispersion: Floats | float
) -> Floats:
    """Return the variance of each item's gradient, over its information.

    That is `dispersion` if entries are independent, and the result is never less. It is the
    sandwich estimate with users as clusters, corrected for their leverage (Bell and McCaffrey,
    "Bias Reduction in Standard Errors for Linear Regression with Multi-Stage Samples"). Few users
    make that noisy, so it is shrunk towards a model in which users deviate alike on all items.
    """
    n_items, items = len(pool.n_users), terms.items
    own_information = weights[terms.users] * terms.information
    information = sum_by_index(items, own_information, n_items) + 1e-100
    shares = own_information / information[items]
    gradient = weights[terms.users] * terms.centre(weights, n_items).gradient
    gradient /= np.sqrt(np.maximum(1 - shares / terms.sizes[terms.users], 1e-6))

    is_apart = np.arange(len(weights)) > 0
    corrected = terms._replace(gradient=gradient, information=own_information)
    _, sandwich, concentration = np.add(sum_crowd(corrected, 1.0 * is_apart, n_items), pool)
    concentration += 1e-200
    independent = dispersion * information
    variance_between_users = max(np.sum(sandwich - independent) / concentration.sum(), 0)
    modelled = independent + variance_between_users * concentration

    freedom = np.maximum(information**2 / concentration - 1, 0)
    variances = modelled + (sandwich - modelled) * freedom / (freedom + PRIOR_DEGREES_OF_FREEDOM)
    inflation: Floats = np.maximum(variances / information, dispersion)
    return inflation
