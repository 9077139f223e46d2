"""Hand a topic model to pyLDAvis, which streamspec itself does not import."""

from itertools import compress
from typing import Any

import numpy as np

from streamspec.core.estimator import AnyEstimator
from streamspec.core.tokens import format_token
from streamspec.records.scanning import check_ready, snapshot_of
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats

N_TOKENS = 1_000_000
"""A snapshot has shares and no counts, so the bars show frequencies in this many words."""
MIN_PROBABILITY = 1e-12
"""pyLDAvis takes logarithms, so no probability may be 0."""


def ldavis_arguments(model_or_snapshot: AnyEstimator | TopicSnapshot) -> dict[str, Any]:
    """Return the arguments with which `pyLDAvis.prepare` draws a topic model.

    They need no documents, and have no function words or rare words. pyLDAvis numbers the topics
    from 1, the heaviest first, which is the order of `snapshot.to_frames()["topics"]`.

    Parameters
    ----------
    model_or_snapshot : Estimator or TopicSnapshot
        A topic model.

    Returns
    -------
    dict
        The arguments, by name.

    Raises
    ------
    TypeError
        If the model is not a topic model.
    ValueError
        If it has fewer than two topics, or no word that may be shown.

    Examples
    --------
    >>> import streamspec
    >>> from streamspec.ldavis import ldavis_arguments
    >>> model = streamspec.AnchorTopics(2)
    >>> model.learn_many([{"goal" if n % 2 else "orbit": 2 + n} for n in range(100)])
    >>> sorted(ldavis_arguments(model)["vocab"])
    ['goal', 'orbit']
    """
    snapshot = snapshot_of(model_or_snapshot)
    if not isinstance(snapshot, TopicSnapshot):
        raise TypeError(f"pyLDAvis draws topics, and not a model of {snapshot.family}")
    check_ready(snapshot)
    if len(snapshot.ids) < 2:
        raise ValueError("pyLDAvis needs two topics, and this model has one: use write_report")
    is_shown = ~(snapshot.background | snapshot.rare)
    if not is_shown.any():
        raise ValueError("every word is a function word or rare: learn more documents first")
    order = np.argsort(-snapshot.weights, kind="stable")
    weights = snapshot.weights[order].astype(float).clip(MIN_PROBABILITY)
    topic_word = snapshot.topic_word[order][:, is_shown].astype(float).clip(MIN_PROBABILITY)
    topic_word /= topic_word.sum(axis=1, keepdims=True)
    # pyLDAvis writes the words into a script unescaped, where "</script>" would end it.
    words = [format_token(word).replace("<", "＜") for word in compress(snapshot.words, is_shown)]
    return {
        "topic_term_dists": topic_word,
        # The documents only give the topics' sizes, so one stands for the whole stream.
        "doc_topic_dists": weights[None] / weights.sum(),
        "doc_lengths": [N_TOKENS],
        "vocab": words,
        "term_frequency": N_TOKENS * weights @ topic_word,
        "sort_topics": False,
        "mds": _map_topics,
    }


def _map_topics(topic_word: Any) -> Floats:
    """Place the topics in the plane, by classical scaling of their Hellinger distances.

    The default of pyLDAvis may give complex numbers, which it then fails to write.
    """
    roots = np.sqrt(np.asarray(topic_word) / 2)
    roots -= roots.mean(axis=0)
    values, vectors = np.linalg.eigh(roots @ roots.T)
    points: Floats = (vectors * np.sqrt(values.clip(0)))[:, :-3:-1]
    return points
