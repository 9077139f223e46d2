"""Join the groups of a model of votes that are not worth telling apart."""

from dataclasses import replace

import numpy as np

from streamspec.preferences import polishing
from streamspec.preferences.mixture import Mixture, log_likelihoods
from streamspec.preferences.panel import Panel, Quiz
from streamspec.types import Floats

PAIRS = 4000
ALIKE, NEGLIGIBLE = 0.05, 1e-3
"""Groups are one if their chances differ by less than the first; one below the second is none."""
LEAST_GAIN, LEAST_SHARE = 0.002, 0.15
"""A further group must add the first to a vote's log-probability, and the second times what each
of the others has added."""
TRUSTS = (0.25, 0.5, 0.75, 1.0, 1.4, 2.0)


def distinct(model: Mixture, panel: Panel) -> Mixture:
    """Join groups that vote alike, as those do that were only shown different items."""
    while len(model) > 1:
        gaps = _gaps(model, panel)
        is_needless = np.isfinite(gaps) & ((gaps < ALIKE) | (model.weights < NEGLIGIBLE))
        if not is_needless.any():
            break
        model = _joined(model, np.where(is_needless, gaps, np.inf))
    return model


def fewest(model: Mixture, panel: Panel, quiz: Quiz) -> Mixture:
    """The fewest groups that predict the testers about as well as any number.

    Lists scatter around even one order in patterns, which pass for more groups in the moments.
    """
    if not (model.dependence and quiz.is_telling):
        return model
    models = [model]
    while len(model) > 1:
        model = polishing.improved(_joined(model, _gaps(model, panel)), panel, 4).model
        models.insert(0, model)
    fits = [_fits(model, quiz) for model in models]
    means = [float(np.average(each, weights=quiz.weights)) for each in fits]

    def is_enough(n: int) -> bool:
        needed = max(LEAST_GAIN, LEAST_SHARE * (means[n] - means[0]) / max(n, 1))
        return not any(
            means[more] - means[n] > needed * (more - n) and quiz.bears_out(fits[more] - fits[n])
            for more in range(n + 1, len(models))
        )

    return models[next(filter(is_enough, range(len(models))))]


def _gaps(model: Mixture, panel: Panel) -> Floats:
    """The mean difference between two groups' chances; infinite from a group to itself."""
    left, right = panel.at_most(PAIRS).ballots.items.T
    chances = np.tanh((model.scores[left] - model.scores[right]) / 2).T / 2
    gaps = np.array([np.abs(chances - group).mean(axis=1) for group in chances])
    np.fill_diagonal(gaps, np.inf)
    return gaps


def _joined(model: Mixture, gaps: Floats) -> Mixture:
    """With the two groups made one that are nearest by Ward's measure."""
    costs = gaps**2 / np.add.outer(1 / model.weights, 1 / model.weights)
    kept, dropped = divmod(int(costs.argmin()), len(model))
    scores, weights, pair = model.scores.copy(), model.weights.copy(), [kept, dropped]
    scores[:, kept] = scores[:, pair] @ weights[pair] / weights[pair].sum()
    weights[kept] = weights[pair].sum()
    return replace(model, scores=scores, weights=weights).take(
        np.delete(range(len(model)), dropped)
    )


def _fits(model: Mixture, quiz: Quiz) -> Floats:
    """Of each hidden vote, at about the best trust."""
    single, by_groups, _ = model.terms(
        model.profiles(quiz.shown).each(quiz.hidden), quiz.hidden.items
    )
    tried = (log_likelihoods(single + trust * by_groups, quiz.hidden.values) for trust in TRUSTS)
    return max(tried, key=lambda each: float(quiz.weights @ each))
