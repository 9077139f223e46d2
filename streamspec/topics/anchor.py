"""Topics from anchor words.

Row w of the normalised co-occurrence matrix is P(word | w). If each topic has an anchor word that
no other topic uses, every row is a convex combination of the anchors' rows, with the weights
P(topic | w). So the anchors are the corners of a simplex, and the weights follow by least squares.
"""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from array_api_compat import array_namespace

from streamspec.core.clock import HalfLife
from streamspec.core.events import DEFAULT_FALSE_ALARM_RATE
from streamspec.core.suggestion import Size
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.sketches.third_moment import ThirdMoment
from streamspec.solvers.anchors import select_anchors
from streamspec.solvers.device import device_of, put_like, take
from streamspec.solvers.simplex import simplex_least_squares
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.algorithm import DEFAULT_VOCABULARY, TopicEstimate, TopicState
from streamspec.topics.bag_of_words import BagOfWordsAlgorithm
from streamspec.topics.document_sketch import DocumentSketch
from streamspec.topics.estimator import BagOfWordsEstimator
from streamspec.topics.parameters import Topics
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Array, Floats

SIMPLEX_STEPS, SIMPLEX_STEPS_BEFORE_EM = 40, 5

AnchorState: TypeAlias = TopicState[DocumentSketch[ThirdMoment]]


def split_by_anchors(
    rows: Array, totals: Floats, extremes: ExtremePoints, steps: int
) -> tuple[Array, dict[str, float]]:
    """Select up to r anchors among the (V, r) rows, and split each word's total count among them.

    The result is the counts, (V, anchors), and the solvers' residuals.
    """
    candidates, centre = take(rows, extremes.words), put_like(totals / totals.sum(), rows) @ rows
    anchors = select_anchors(
        candidates, centre, put_like(extremes.solid_angles, rows), rows.shape[1]
    )
    corners = array_namespace(rows).take(candidates, anchors.value, axis=0)
    splits = simplex_least_squares(corners @ corners.T, rows @ corners.T, steps)
    residuals = {"anchors": anchors.residual, "simplex": splits.residual}
    return splits.value * device_of(rows).put(totals[:, None]), residuals


def find_anchor_topics(
    corpus: DocumentSketch[Any], k: int, steps: int = SIMPLEX_STEPS_BEFORE_EM
) -> tuple[Topics, dict[str, float]]:
    """Find up to k anchors, and return their topics, the heaviest first, and the residuals."""
    rows, totals = corpus.pairs.rows(corpus.count_anchors(k)), corpus.pairs.totals
    counts, residuals = split_by_anchors(rows, totals, corpus.extremes, steps)
    return Topics.from_heaviest(counts, k, totals), residuals


@dataclass(frozen=True, kw_only=True)
class AnchorAlgorithm(BagOfWordsAlgorithm[AnchorState]):
    """The algorithm of `AnchorTopics`."""

    def initial_state(self) -> AnchorState:
        """Return the state before any document."""
        return TopicState(DocumentSketch(triples=ThirdMoment()))

    def solve(
        self, state: AnchorState, k: int, rng: np.random.Generator
    ) -> TopicEstimate[AnchorState]:
        """Find up to k topics from the second moment."""
        steps = SIMPLEX_STEPS_BEFORE_EM if self.polish else SIMPLEX_STEPS
        topics, residuals = find_anchor_topics(state.corpus, k, steps)
        return TopicEstimate(replace(state, topics=topics), residuals)

    def solve_for_trial(self, corpus: DocumentSketch[Any]) -> Topics:
        """Solve as usual."""
        return find_anchor_topics(corpus, self.k)[0]


class AnchorTopics(BagOfWordsEstimator[AnchorState, TopicSnapshot]):
    """Topics from a stream of documents, in one pass and bounded memory. The default model.

    It assumes that each topic has a word that the others hardly use. Random projections of the
    word co-occurrence sketch find those anchors, and every other word is a mix of them. Where the
    stream has more subjects than `n_topics`, as real text does, the polish starts from the same
    sketch's rotated eigenvectors, which depend less on the seed.

    Parameters
    ----------
    n_topics : int or "auto", default 20
        The most topics to find, up to 1,000. There are fewer while the data supports fewer. With
        "auto", each refresh takes the number that `suggest_k` gives, up to 50.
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
        step at each flush.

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
    Arora et al., "A Practical Algorithm for Topic Modeling with Provable Guarantees".

    Ding, Ishwar and Saligrama, "A Topic Modeling Approach to Ranking".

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
        sample_size: int | None = None,
        half_life: HalfLife = None,
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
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
            sample_size=sample_size,
            half_life=half_life,
            false_alarm_rate=false_alarm_rate,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)
        self.n_topics = n_topics
