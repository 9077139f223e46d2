"""Topics from the first three moments, by whitening and the tensor power method.

Whitened by the covariance, the topics are the vertices of a simplex, which the power method finds
in the third central moment. That moment's size also gives the parameter of the prior.
"""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace

from streamspec.core.clock import HalfLife
from streamspec.core.events import DEFAULT_FALSE_ALARM_RATE
from streamspec.core.settings import check_choice
from streamspec.core.suggestion import Size
from streamspec.errors import Unsolvable
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.solvers.device import to_host
from streamspec.solvers.inference import TopicPrior
from streamspec.solvers.priors import DIRICHLET, InverseGaussian, Stable
from streamspec.solvers.unmixing import Moments, unmix
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.algorithm import DEFAULT_VOCABULARY, TopicEstimate, TopicState
from streamspec.topics.anchor import find_anchor_topics
from streamspec.topics.bag_of_words import BagOfWordsAlgorithm
from streamspec.topics.document_sketch import DocumentSketch
from streamspec.topics.estimator import BagOfWordsEstimator
from streamspec.topics.parameters import MIN_CONCENTRATION, Topics
from streamspec.topics.snapshot import NonDirichletSnapshot, TopicSnapshot, fields_of

PRIORS = {
    "dirichlet": DIRICHLET,
    "single": DIRICHLET,  # in the limit of α0 = 0
    "stable": Stable(),
    "inverse_gaussian": InverseGaussian(),
}
SKEW_TOLERANCE = 1.05

TensorState: TypeAlias = TopicState[DocumentSketch[ThirdMoment]]


@dataclass(frozen=True, kw_only=True)
class TensorAlgorithm(BagOfWordsAlgorithm[TensorState]):
    """The algorithm of `TensorTopics`."""

    prior: str
    prior_parameter: float | None

    max_topics = 150  # the sketch grows with the cube
    auto_k = 40
    has_third_moment = True

    def check_settings(self) -> None:
        """Raise an error that names the first bad setting."""
        check_choice("prior", self.prior, PRIORS)
        given, limit = self.prior_parameter, PRIORS[self.prior].limits[1]
        if given is not None and self.prior == "single":
            raise ValueError("the single-topic prior has no prior_parameter")
        if given is not None and not (isinstance(given, Real) and 0 < given <= limit):
            raise ValueError(
                f"prior_parameter must be above 0 and at most {limit:g}, not {given!r}"
            )
        super().check_settings()

    def initial_state(self) -> TensorState:
        """Return the state before any document."""
        return TopicState(DocumentSketch(triples=ThirdMoment()))

    def solve(
        self, state: TensorState, k: int, rng: np.random.Generator
    ) -> TopicEstimate[TensorState]:
        """Find up to k topics, and the prior's parameter unless it is given."""
        triples, n_tokens = state.corpus.triples, state.corpus.pairs.totals.sum()
        if not triples.weight:
            raise Unsolvable("the third moment needs documents of three words or more")
        family, is_single = PRIORS[self.prior], self.prior == "single"
        xp, device = array_namespace(triples.basis), state.corpus.pairs.device
        moments = Moments(*map(device.put, triples.moments()))
        probe = device.put(rng.standard_normal((1, k)))
        solution = unmix(moments, probe, 0.0 if is_single else self.prior_parameter, family)
        coordinates, weights, parameter, skew = solution.value

        word_topic, weights = xp.maximum(triples.basis @ coordinates, 0.0), to_host(weights)
        counts = word_topic * (
            device.put(weights * n_tokens) / (xp.sum(word_topic, axis=0) + 1e-200)
        )
        concentration = family.concentration(parameter)
        alpha = weights if is_single else weights * max(concentration, MIN_CONCENTRATION)
        topics = Topics.from_counts(counts, TopicPrior(alpha, is_single))
        solved = replace(state, topics=topics, prior_parameter=parameter)
        remark = self._remark_on_prior(solved, skew)
        return TopicEstimate(solved, {"power": solution.residual}, remark, concentration)

    def solve_for_trial(self, corpus: DocumentSketch[Any]) -> Topics:
        """Solve by anchor words, which is by far the quickest."""
        return find_anchor_topics(corpus, self.k)[0]

    @property
    def has_fixed_prior(self) -> bool:
        """Whether the user has given the prior's parameter."""
        return self.prior_parameter is not None

    def is_em_biased(self, state: TensorState) -> bool:
        """Say whether the data fits a prior that is not Dirichlet."""
        family = PRIORS[self.prior]
        fits_family = state.prior_parameter not in family.limits
        return family is not DIRICHLET and fits_family and state.corpus.rank.is_at_most(self.k)

    def publish(self, state: TensorState, n_seen: int, reason: str) -> TopicSnapshot:
        """Return the topics and their prior as a snapshot."""
        family, parameter = PRIORS[self.prior], state.prior_parameter
        snapshot = replace(super().publish(state, n_seen, reason), prior_parameter=parameter)
        if family is DIRICHLET:
            return snapshot
        concentration = family.concentration(parameter or 0)
        return NonDirichletSnapshot(**fields_of(snapshot), concentration=concentration)

    def _remark_on_prior(self, solved: TensorState, skew: float) -> str:
        family = PRIORS[self.prior]
        min_skew, max_skew = sorted(map(family.skew, family.limits))
        if not min_skew / SKEW_TOLERANCE <= skew <= max_skew * SKEW_TOLERANCE:
            side = "more" if skew > max_skew else "less"
            return f"the moments are {side} skewed than the {self.prior} prior allows"
        if self.has_fixed_prior or self.prior == "single":
            return ""
        if len(solved.topics) < 3:
            assumed = f"{family.symbol} is taken as {solved.prior_parameter:g}"
            return f"{assumed}, since learning it takes three topics"
        if not solved.corpus.rank.is_at_most(self.k):
            return f"{family.symbol} is only rough, since the data holds more topics"
        return ""


class TensorTopics(BagOfWordsEstimator[TensorState, TopicSnapshot]):
    """Topics by whitening and the tensor power method. They need no anchor words.

    Parameters
    ----------
    n_topics : int or "auto", default 20
        The most topics to find, up to 150. There are fewer while the data supports fewer. With
        "auto", each refresh takes the number that `suggest_k` gives, up to 40.
    prior : {"dirichlet", "single", "stable", "inverse_gaussian"}, default "dirichlet"
        How documents mix topics. Under "single" each has just one. The last two have heavier tails
        than a Dirichlet distribution.
    prior_parameter : float, optional
        The Dirichlet α0, which is the sum of its weights, the stable γ or the inverse Gaussian θ.
        The larger it is, the more evenly documents mix. By default it is learnt from the moments,
        which takes three topics or more.
    max_vocabulary : int, default 30000
        The most words to keep. Frequent new words replace the rarest.
    filter_words : bool, default True
        Whether to leave out repeated passages, such as footers, and in natural language function
        words, numbers and codes.
    tokenizer : Tokenizer, optional
        With one, the model also takes raw text, and so do its snapshots and saved files.
    sample_size : int, optional
        The capacity of the sample that EM refines on, in entries. A document takes one for each
        of its distinct words, and a few for itself. By default it depends on the model's size.
    half_life : float or timedelta, optional
        After so many records, or so much event time, a record counts half. By default none decays.
    false_alarm_rate : float, default 5e-5
        Under a half-life, the alerts per record that a stream without change may raise. A higher
        rate announces a burst sooner. With 0 there are no alerts.
    refresh_every : int, optional
        The number of records between solves. By default it grows up to 65,536, and is at most a
        half-life.
    polish : bool, default True
        Whether EM refines each solve on a bounded sample of the documents, and takes an online
        step at each flush. Where a prior other than the Dirichlet fits, EM moves a solve only
        within its sampling error, and the online step updates only the weights.

        With False the topics come from the moments alone, and change only at a refresh. No sample
        or validation set is kept, so every solve is adopted untested, and `suggest_k` has only the
        spectrum. Documents still wait in the buffer until it is flushed, and each word keeps hashes
        of up to five documents.
    device : {"auto", "cpu", "cuda"}, default "auto"
        Where the state is kept and solved. "auto" takes a GPU, if there is one, for a large model.
    seed : int or None, default 0
        The same seed, records and refreshes give the same model. None draws one.

    Attributes
    ----------
    n_seen : int
        The number of records that have been learnt.
    events : tuple of Event
        The latest alerts, and changes among the topics.

    References
    ----------
    Anandkumar, Foster, Hsu, Kakade and Liu, "A Spectral Algorithm for Latent Dirichlet Allocation".

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.TensorTopics(n_topics=2, prior="single")
    >>> model.learn_many([{"rocket": 3, "orbit": 2}, {"goal": 2, "team": 3}] * 50)
    >>> sorted(model.snapshot().top_words(2)[model.predict_one({"goal": 1})])
    ['goal', 'team']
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
        sample_size: int | None = None,
        half_life: HalfLife = None,
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
        refresh_every: int | None = None,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        algorithm = TensorAlgorithm(
            size=n_topics,
            prior=prior,
            prior_parameter=prior_parameter,
            max_vocabulary=max_vocabulary,
            filter_words=filter_words,
            tokenizer=tokenizer,
            sample_size=sample_size,
            half_life=half_life,
            false_alarm_rate=false_alarm_rate,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.n_topics = n_topics
        self.prior = prior
        self.prior_parameter = prior_parameter
