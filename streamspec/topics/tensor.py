"""Topics from the third moment."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from streamspec.core.algorithm import Context
from streamspec.core.clock import HalfLife
from streamspec.core.settings import check_choice
from streamspec.core.suggestion import Size
from streamspec.errors import Unsolvable
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.inference import Prior
from streamspec.solvers.priors import DIRICHLET, InverseGaussian, Stable
from streamspec.solvers.unmixing import Moments, unmix
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.base import DEFAULT_VOCABULARY, BagOfWordsAlgorithm, TopicModel
from streamspec.topics.core import Estimate
from streamspec.topics.corpus import Corpus
from streamspec.topics.snapshot import MixedSnapshot, TopicSnapshot
from streamspec.topics.state import TopicState
from streamspec.topics.topics import Topics

PRIORS = {
    "dirichlet": DIRICHLET,
    "single": DIRICHLET,
    "stable": Stable(),
    "inverse_gaussian": InverseGaussian(),
}
STARTS = 3
MISFIT = 1.05


@dataclass(frozen=True, kw_only=True)
class TensorAlgorithm(BagOfWordsAlgorithm):
    prior: str
    prior_parameter: float | None

    max_topics = 150  # the sketch grows with the cube
    auto_k = 40
    _third_moment = True

    @property
    def _prior_is_fixed(self) -> bool:
        return self.prior_parameter is not None

    def _defies_em(self, corpus: Corpus, parameter: float | None) -> bool:
        family = PRIORS[self.prior]  # a parameter at its limit shows that no law of it fits
        return family is not DIRICHLET and parameter not in family.limits and self._fits(corpus)

    def _solve(
        self,
        state: TopicState[Corpus],
        context: Context,
        k: int,
        device: Device,
        rng: np.random.Generator,
    ) -> Estimate:
        corpus = state.corpus
        triples, totals, single = corpus.triples, corpus.pairs.totals, self.prior == "single"
        if not isinstance(triples, ThirdMoment) or not triples.weight:
            raise Unsolvable("the third moment needs documents of three words or more")
        family, given = PRIORS[self.prior], 0.0 if single else self.prior_parameter
        moments = Moments(*map(device.put, triples.moments()))
        solution = unmix(moments, device.put(rng.standard_normal((STARTS, k))), given, family)
        coordinates, weights, parameter, skew = solution.value
        shapes, weights = np.maximum(triples.basis @ to_host(coordinates), 0), to_host(weights)
        counts = shapes * (weights * totals.sum() / (shapes.sum(axis=0) + 1e-200))
        concentration = family.concentration(parameter)
        prior = Prior(weights if single else weights * max(concentration, 0.01 * k), single)
        least, most = sorted(map(family.skew, family.limits))
        remark = ""
        if not least / MISFIT <= skew <= most * MISFIT:
            side = "more" if skew > most else "less"
            remark = f"; the moments are {side} skewed than the {self.prior} prior allows"
        elif len(weights) < 3 and given is None:
            assumed = f"{family.symbol} is taken as {parameter:g}"
            remark = f"; {assumed}, since learning it takes three topics"
        elif given is None and not self._fits(corpus):
            remark = f"; {family.symbol} is only rough, since the data holds more topics"
        residuals, findings = {"power": solution.residual}, {"prior_parameter": parameter}
        return Estimate(Topics.of(counts, prior), residuals, remark, concentration, findings)

    def publish(self, state: TopicState[Corpus], n_seen: int, reason: str) -> TopicSnapshot:
        plain = super().publish(state, n_seen, reason)
        if PRIORS[self.prior] is DIRICHLET:
            return plain
        concentration = PRIORS[self.prior].concentration(plain.prior_parameter or 0)
        return MixedSnapshot.extending(plain, concentration=concentration)


class TensorTopics(TopicModel):
    """Topics by whitening and the tensor power method. They need no anchor words.

    Parameters
    ----------
    prior
        "dirichlet": each document mixes topics. "single": each has one topic. "stable" and
        "inverse_gaussian": mixes with heavier tails than a Dirichlet law's.
    prior_parameter
        The Dirichlet α0, which is the sum of its weights, the stable γ or the inverse Gaussian θ:
        the larger, the more evenly documents mix.
        By default it is learnt from the moments, which takes three topics or more.

    The other parameters are those of `AnchorTopics`.
    """

    def __init__(
        self,
        n_topics: Size = 20,
        prior: str = "dirichlet",
        prior_parameter: float | None = None,
        *,
        max_vocabulary: int = DEFAULT_VOCABULARY,
        filter_words: bool = True,
        tokenizer: Tokenizer | None = None,
        half_life: HalfLife = None,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        check_choice("prior", prior, PRIORS)
        if prior_parameter is not None:
            if prior == "single":
                raise ValueError("the single-topic prior has no prior_parameter")
            most = PRIORS[prior].limits[1]
            if not (isinstance(prior_parameter, Real) and 0 < prior_parameter <= most):
                raise ValueError(
                    f"prior_parameter must be above 0 and at most {most:g}, not {prior_parameter!r}"
                )
        algorithm = TensorAlgorithm(
            size=n_topics,
            prior=prior,
            prior_parameter=prior_parameter,
            max_vocabulary=max_vocabulary,
            filter_words=filter_words,
            tokenizer=tokenizer,
            half_life=half_life,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.prior = prior
        self.prior_parameter = prior_parameter
