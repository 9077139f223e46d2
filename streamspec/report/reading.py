"""Put a report's documents to a topic model, a batch at a time."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.nmf import records as nmf_records
from streamspec.topics.persistent import records as persistent_records
from streamspec.topics.records import DocumentTable
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats, Integers


class Reading(NamedTuple):
    """What is found in one document."""

    topic: int | None
    mix: Floats  # (topics,): each one's share, or zeros if it has no main topic
    word_rows: Integers  # its content words, as positions in the vocabulary that the page shows
    counts: Floats  # of those words


class DocumentReader:
    """Finds documents' topics with `model`, and their words in the vocabulary of `shown`.

    The words help to choose quotations. They decide no topic, since a model may use embeddings.
    """

    def __init__(self, model: TopicSnapshot, shown: TopicSnapshot) -> None:
        self._model, self._tokenizer = model, model.tokenizer or Tokenizer()
        self._rows = {
            word: row for row, word in enumerate(shown.words) if not shown.background[row]
        }

    def check(self, x: Any) -> None:
        """Raise `BadRecord` if the model refuses this document."""
        self._model.answer(self._as_document(x))

    def read_many(self, batch: list[Any]) -> list[Reading]:
        """Read each document, or raise `BadRecord` if any is bad."""
        predictions = self._predict(list(map(self._as_document, batch)))
        pairs = zip(predictions, self._find_words(batch), strict=True)
        return [Reading(*prediction, *words) for prediction, words in pairs]

    def count_tokens(self, batch: list[Any]) -> DocumentTable:
        """Count all the tokens of documents that have been read, known or not."""
        if self._model.ordered:
            batch = [Counter(persistent_records.read_one(x)) for x in batch]
        missing = getattr(self._model, "missing", None)
        return nmf_records.read_many(batch, None, self._tokenizer, missing)

    def _as_document(self, x: Any) -> Any:
        """Leave x as it is, unless it is a text and the model takes only counts."""
        takes_text = self._model.tokenizer or self._model.ordered or self._model.embeds
        return self._tokenizer(x) if isinstance(x, str) and not takes_text else x

    def _predict(self, documents: list[Any]) -> Iterable[tuple[int | None, Floats]]:
        if self._model.embeds:  # the two calls below would run the encoder twice
            return map(self._predict_one, documents)
        found, amounts = self._model.tabulate(documents), self._model.transform_many(documents)
        # NMF's amounts are not shares, and their sum would leave out any hidden topics.
        main_shares = np.nan_to_num(np.array(found["topic_share"], float))
        mixes = amounts * (main_shares / (amounts.max(axis=1) + 1e-300))[:, None]
        return zip(found["topic"], mixes, strict=True)

    def _predict_one(self, x: Any) -> tuple[int | None, Floats]:
        answer = self._model.answer(x)
        return answer["topic"], np.array([answer["shares"].get(i, 0.0) for i in self._model.ids])

    def _find_words(self, batch: list[Any]) -> Iterator[tuple[Integers, Floats]]:
        tokens, counts, *_ = self.count_tokens(batch)
        rows = np.fromiter(map(self._rows.get, tokens, repeat(-1)), int)[counts.indices]
        is_known = (rows >= 0) & (counts.data > 0)
        for start, end in pairwise(counts.indptr.tolist()):
            kept = is_known[start:end]
            yield rows[start:end][kept], counts.data[start:end][kept].astype(float)
