"""Topics from anchor words."""

from dataclasses import dataclass

import numpy as np

from streamspec.core.algorithm import Context
from streamspec.core.clock import HalfLife
from streamspec.core.suggestion import Size
from streamspec.solvers.device import Device
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.base import DEFAULT_VOCABULARY, BagOfWordsAlgorithm, TopicModel
from streamspec.topics.core import Estimate
from streamspec.topics.corpus import Corpus
from streamspec.topics.state import TopicState


@dataclass(frozen=True, kw_only=True)
class AnchorAlgorithm(BagOfWordsAlgorithm):
    def _solve(
        self,
        state: TopicState[Corpus],
        context: Context,
        k: int,
        device: Device,
        rng: np.random.Generator,
    ) -> Estimate:
        corpus = state.corpus
        return self._by_anchors(corpus, k, device)


class AnchorTopics(TopicModel):
    """Topics from a stream of documents, in one pass and bounded memory. The default model.

    It assumes that each topic has a word that the others hardly use. Random projections of the
    word co-occurrence sketch find those anchors, and every other word is a mix of them. After
    Arora et al., "A Practical Algorithm for Topic Modeling with Provable Guarantees".

    Parameters
    ----------
    n_topics
        The most topics to find. There are fewer while the data supports fewer. With "auto",
        each refresh takes the number that `suggest_k` gives.
    max_vocabulary
        The most words to keep. Frequent newcomers replace the rarest.
    filter_words
        In natural language, keep function words, numbers and debris from shaping the topics.
    tokenizer
        With one, the model also takes raw text, and so do its snapshots and saved files.
    half_life
        How fast the past fades: a number of records, a `timedelta` of event time, or None.
    refresh_every
        Records between solves. By default ever more, up to 65,536, and at most a half-life.
    polish
        Whether EM improves the moment estimate. Without it no document is stored past a fold.
    device
        "auto", "cpu" or "cuda".
    seed
        The same seed, records and refreshes give the same model. None draws one.

    Examples
    --------
    >>> import itertools, streamspec
    >>> from river import feature_extraction
    >>> themes = ["rocket orbit launch shuttle moon", "goal team season coach match"]
    >>> topics = streamspec.AnchorTopics(n_topics=2)
    >>> model = feature_extraction.BagOfWords() | topics
    >>> for theme in themes:
    ...     for words in itertools.permutations(theme.split(), 4):
    ...         model.learn_one(" ".join(words))
    >>> topics.refresh().reason
    'the data supports 2 of 2 topics'
    >>> sorted(topics.snapshot().top_words(5)[model.predict_one("The shuttle reached orbit")])
    ['launch', 'moon', 'orbit', 'rocket', 'shuttle']
    """

    def __init__(
        self,
        n_topics: Size = 20,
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
        algorithm = AnchorAlgorithm(
            size=n_topics,
            max_vocabulary=max_vocabulary,
            filter_words=filter_words,
            tokenizer=tokenizer,
            half_life=half_life,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
