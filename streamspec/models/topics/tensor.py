"""Topics from the third moment."""

from numbers import Real

import numpy as np

from streamspec.errors import Unsolvable
from streamspec.models.clock import HalfLife
from streamspec.models.topics.base import DEFAULT_VOCABULARY, Estimate, TopicModel
from streamspec.models.topics.corpus import Corpus
from streamspec.models.topics.topics import Topics
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.dirichlet import MAX_CONCENTRATION, Moments, unmix
from streamspec.solvers.inference import Prior
from streamspec.text.tokenizer import Tokenizer

PRIORS = ("dirichlet", "single")
STARTS = 3
MISFIT_SKEW = 1.05


class TensorTopics(TopicModel):
    """Topics by whitening and the tensor power method. They need no anchor words.

    Parameters
    ----------
    prior
        "dirichlet": each document mixes topics. "single": each has one topic.
    prior_parameter
        The Dirichlet α0, the sum of its weights: the larger, the more evenly documents mix.
        By default it is learnt from the moments, which takes three topics or more.

    The other parameters are those of `AnchorTopics`.
    """

    _max_topics = 150  # the sketch grows with the cube
    _third_moment = True

    def __init__(
        self,
        n_topics: int = 20,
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
        if prior not in PRIORS:
            raise ValueError(f"prior must be one of {PRIORS}, not {prior!r}")
        if prior_parameter is not None:
            if prior == "single":
                raise ValueError("the single-topic prior has no prior_parameter")
            if not (isinstance(prior_parameter, Real) and 0 < prior_parameter <= MAX_CONCENTRATION):
                raise ValueError(
                    f"prior_parameter must be above 0 and at most {MAX_CONCENTRATION:g}, "
                    f"not {prior_parameter!r}"
                )
        super().__init__(
            n_topics,
            max_vocabulary=max_vocabulary,
            filter_words=filter_words,
            tokenizer=tokenizer,
            half_life=half_life,
            refresh_every=refresh_every,
            polish=polish,
            device=device,
            seed=seed,
        )
        self.prior = prior
        self.prior_parameter = prior_parameter

    @property
    def _prior_is_fixed(self) -> bool:
        return self.prior_parameter is not None

    def _solve(self, corpus: Corpus, k: int, device: Device, rng: np.random.Generator) -> Estimate:
        triples, totals, single = corpus.triples, corpus.pairs.totals, self.prior == "single"
        if not triples.weight:
            raise Unsolvable("the third moment needs documents of three words or more")
        moments = Moments(*map(device.put, triples.moments()))
        probes = device.put(rng.standard_normal((STARTS, k)))
        solution = unmix(moments, probes, 0.0 if single else self.prior_parameter)
        coordinates, weights, concentration, skew = solution.value
        shapes, weights = np.maximum(triples.basis @ to_host(coordinates), 0), to_host(weights)
        counts = shapes * (weights * totals.sum() / (shapes.sum(axis=0) + 1e-200))
        prior = Prior(weights if single else weights * max(concentration, 0.01 * k), single)
        remark = ""
        if skew > MISFIT_SKEW:
            remark = f"; the moments are more skewed than the {self.prior} prior allows"
        elif len(weights) < 3 and not single and self.prior_parameter is None:
            remark = f"; α0 is taken as {concentration:g}, since learning it takes three topics"
        residuals = {"power": solution.residual}
        return Estimate(Topics.of(counts, prior), residuals, concentration, remark)
