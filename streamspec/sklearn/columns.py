"""Relate a model's topics and words to the numbered columns that scikit-learn passes around."""

from collections.abc import Mapping, Sequence
from itertools import compress

import numpy as np
from scipy.sparse import csr_array

from streamspec.core.tokens import as_token
from streamspec.topics.background import BackgroundWords
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Token, float32


def assign_columns(column_of: Mapping[int, int], ids: Sequence[int], n: int) -> dict[int, int]:
    """Give each of the ids one of n columns, and leave those that have one where they are.

    A later step of a pipeline has learnt what each column means. So a retired topic keeps its
    column, in case it returns, until a new topic finds no other.

    >>> assign_columns({4: 0, 5: 1}, [5, 6], 3), assign_columns({4: 0, 5: 1}, [5, 6], 2)
    ({4: 0, 5: 1, 6: 2}, {6: 0, 5: 1})
    """
    owners = {column: topic for topic, column in column_of.items()}
    free = [column for column in range(n) if owners.get(column) not in ids]
    free.sort(key=owners.__contains__)
    owners.update(zip(free, (topic for topic in ids if topic not in column_of), strict=False))
    return {topic: column for column, topic in owners.items()}


def name_top_words(
    snapshot: TopicSnapshot, name_of: Mapping[Token, Token], n: int
) -> dict[int, list[Token]]:
    """List the top words of a model that knows only their columns, without function words."""
    names = [as_token(name_of[word]) for word in snapshot.words]
    # The model's own rule for function words, with the whole stream as one document.
    stream = csr_array(float32(snapshot.n_seen * snapshot.weights @ snapshot.topic_word)[None])
    zeros, weight = np.zeros(len(names)), np.ones(1)
    background = BackgroundWords(zeros, zeros, zeros, zeros.astype(np.int8))
    mask = background.count(stream, weight).classify(stream, weight, names).mask
    hidden = set(compress(snapshot.words, mask))
    return {
        topic: [as_token(name_of[word]) for word in words if word not in hidden][:n]
        for topic, words in snapshot.top_words(n + len(hidden)).items()
    }
