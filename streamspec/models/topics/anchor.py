"""Topics from anchor words."""

import numpy as np

from streamspec.models.topics.base import TopicModel
from streamspec.models.topics.core import Estimate
from streamspec.models.topics.corpus import Corpus
from streamspec.models.topics.topics import Topics
from streamspec.sketches.extreme_points import ExtremePoints
from streamspec.solvers.anchors import select_anchors
from streamspec.solvers.device import Device, to_host
from streamspec.solvers.simplex import simplex_least_squares
from streamspec.types import Floats


class AnchorTopics(TopicModel):
    """Topics from a stream of documents, in one pass and bounded memory. The default model.

    It assumes that each topic has a word that the others hardly use. Random projections of the
    word co-occurrence sketch find those anchors, and every other word is a mix of them. After
    Arora et al., "A Practical Algorithm for Topic Modeling with Provable Guarantees".

    Parameters
    ----------
    n_topics
        The most topics to find. There are fewer while the data supports fewer.
    max_vocabulary
        The most words to keep. Frequent newcomers replace the rarest.
    filter_words
        In natural language, keep function words, numbers and debris from shaping the topics.
    tokenizer
        With one, the model also takes raw text, and so do its snapshots and saved files.
    half_life
        How fast the past fades: a number of records, a `timedelta` of event time, or None.
    refresh_every
        Records between solves. By default at doubling counts, and once a half-life.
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

    def _solve(self, corpus: Corpus, k: int, device: Device, rng: np.random.Generator) -> Estimate:
        rank, steps = corpus.n_corners(self._plan), 10 if self.polish else 40  # EM goes on
        rows, totals = corpus.pairs.rows(rank), corpus.pairs.totals
        counts, residuals = split_by_anchors(rows, totals, corpus.extremes, steps, device)
        return Estimate(Topics.heaviest(counts, k, totals), residuals)


def split_by_anchors(
    rows: Floats, totals: Floats, extremes: ExtremePoints, steps: int, device: Device
) -> tuple[Floats, dict[str, float]]:
    """Each word's count, shared among as many anchors as `rows` has columns; and the residuals."""
    selection = (rows[extremes.words], totals @ rows / totals.sum(), extremes.solid_angles)
    candidates, centre, solid_angles = (device.put(part.astype(rows.dtype)) for part in selection)
    anchors = select_anchors(candidates, centre, solid_angles, rows.shape[1])
    corners = device.namespace.take(candidates, anchors.value, axis=0)
    splits = simplex_least_squares(corners @ corners.T, device.put(rows) @ corners.T, steps)
    residuals = {"anchors": anchors.residual, "simplex": splits.residual}
    return to_host(splits.value) * totals[:, None], residuals
