"""An immutable factorisation, which embeds and completes new rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, repeat
from typing import Any, Self

import numpy as np
import scipy

from streamspec.storage.codec import stored
from streamspec.topics.answers import TopicAnswer
from streamspec.topics.nmf import records
from streamspec.topics.predictor import Assessment, Bag
from streamspec.topics.records import DocumentTable
from streamspec.topics.snapshot import TopicSnapshot
from streamspec.types import Floats, Integers, Token


@stored("nmf_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class NmfSnapshot(TopicSnapshot):
    """The snapshot of an `OnlineNMF`. A row is approximately its embedding times `topic_word`.

    `transform_one` and `transform_many` give embeddings, which are amounts and not shares.

    Attributes
    ----------
    missing : {None, "nan", "absent"}
        What counts as a gap.
    l1, l2 : ndarray of shape (components,)
        The penalties on an embedding, in its units.
    mean : ndarray of shape (components,)
        The mean of the stream's embeddings.
    covariance : ndarray of shape (components, components)
        Their covariance.
    noise : ndarray of shape (features,)
        The variance of each feature that the components leave unexplained.
    """

    missing: str | None
    l1: Floats
    l2: Floats
    mean: Floats
    covariance: Floats
    noise: Floats

    def complete_one(self, x: Mapping[Token, Any]) -> dict[Token, Any]:
        """Fill in the gaps of a row.

        Parameters
        ----------
        x : dict
            A row. None and NaN are gaps, and under `missing="absent"` so is each absent feature.

        Returns
        -------
        dict
            A copy with a value in the gap of each known feature, if the model is ready.

        Raises
        ------
        BadRecord
            If a value is negative or not a number.
        """
        if self.uncurated:
            return self.uncurated.complete_one(x)
        tokens, values = records.read_one(x, None, self.missing or "nan")
        if not self.ready:
            return dict(x)
        columns = self._find_columns(tokens)
        if self.missing == "absent":
            gaps = np.setdiff1d(np.arange(len(self.words)), columns)
        else:
            gaps = columns[np.isnan(values) & (columns >= 0)]
        filled = self._embedder.embed(columns, values) @ self.topic_word[:, gaps]
        return dict(x) | dict(zip((self.words[gap] for gap in gaps), filled.tolist(), strict=True))

    def portable(self) -> dict[str, Any]:
        """Return the description, and all that a program without streamspec needs to predict."""
        names = ("missing", "l1", "l2", "mean", "covariance", "noise")
        return super().portable() | {"nmf": {name: getattr(self, name) for name in names}}

    def _without_rare_words(self) -> Self:
        """Leave out the rare features, and rescale to give the same completions."""
        if not self.rare.any():
            return super()._without_rare_words()
        scales = self.topic_word[:, ~self.rare].sum(axis=1, dtype=np.float64) + 1e-30
        return replace(
            super()._without_rare_words(),
            l1=self.l1 / scales,
            l2=self.l2 / scales**2,
            mean=self.mean * scales,
            covariance=self.covariance * np.outer(scales, scales),
            noise=self.noise[~self.rare],
        )

    def _read_one(self, x: Any) -> Bag:
        return self.passage_filter.strip_one(*records.read_one(x, self.tokenizer, self.missing))

    def _read_many(self, X: Any, words: Sequence[Token] | None) -> DocumentTable:
        return self._check_table(records.read_many(X, words, self.tokenizer, self.missing), words)

    def _infer(self, document: Bag) -> list[float]:
        if not self.ready:
            return []
        tokens, values = document
        embedding: list[float] = self._embedder.embed(self._find_columns(tokens), values).tolist()
        return embedding

    def _infer_many(self, table: DocumentTable) -> Floats:
        tokens, matrix, *_ = table
        embeddings = np.zeros((matrix.shape[0], len(self.ids)))
        if self.ready:
            columns = self._find_columns(tokens)
            for row, (start, end) in enumerate(pairwise(matrix.indptr)):
                indices, values = matrix.indices[start:end], matrix.data[start:end]
                embeddings[row] = self._embedder.embed(columns[indices], values)
        return embeddings

    def _list_answers(self, found: Assessment) -> list[TopicAnswer]:
        answers = super()._list_answers(found)
        for answer, amounts in zip(answers, self._pool(found.mixes).tolist(), strict=True):
            answer["embedding"] = dict(zip(self.ids, amounts, strict=True))
        return answers

    def _find_columns(self, tokens: Collection[Token]) -> Integers:
        return np.fromiter(map(self._column_of.get, tokens, repeat(-1)), np.intp, len(tokens))

    @cached_property
    def _column_of(self) -> dict[Token, int]:
        return {self.words[column]: column for column in np.flatnonzero(~self.background).tolist()}

    @cached_property
    def _embedder(self) -> "_Embedder":
        return _Embedder(self)


class _Embedder:
    """Embeds single rows exactly, by non-negative least squares."""

    def __init__(self, model: NmfSnapshot) -> None:
        self._is_absent_a_gap, self._l1 = model.missing == "absent", model.l1
        self._components = components = np.ascontiguousarray(model.topic_word.T, np.float64)
        self._gram_factors = _factorise(components.T @ components + np.diag(model.l2))
        self._scaled = components / model.noise[:, None]
        self._data_precision = self._scaled.T @ components
        self._prior_precision = np.linalg.inv(model.covariance)
        self._prior_term = self._prior_precision @ model.mean

    def embed(self, columns: Integers, values: Floats) -> Floats:
        """Return the posterior mode for a row with gaps, and the least loss for any other."""
        order = np.argsort(columns)[np.count_nonzero(columns < 0) :]
        columns, values = columns[order], values[order]
        gaps, filled = columns[np.isnan(values)], np.nan_to_num(values)
        if self._is_absent_a_gap and len(columns) < len(self._components):
            precision = self._scaled[columns].T @ self._components[columns]
        elif len(gaps):
            precision = self._data_precision - self._scaled[gaps].T @ self._components[gaps]
        else:
            return _minimise(self._gram_factors, filled @ self._components[columns] - self._l1)
        factors = _factorise(precision + self._prior_precision)
        return _minimise(factors, filled @ self._scaled[columns] + self._prior_term)


def _factorise(gram: Floats) -> tuple[Floats, Floats]:
    """Return R with RᵀR = `gram`, and R⁻ᵀ. A small ridge separates components that are alike."""
    scales = np.sqrt(np.abs(np.diag(gram))) + 1e-100
    values, vectors = np.linalg.eigh(gram / np.outer(scales, scales))
    roots = np.sqrt(np.maximum(values, 1e-12))[:, None]
    return roots * vectors.T * scales, vectors.T / roots / scales


def _minimise(factors: tuple[Floats, Floats], linear: Floats) -> Floats:
    """Find the u ≥ 0 that minimises ½ uᵀRᵀRu - linear·u."""
    root, inverse = factors
    found: Floats = scipy.optimize.nnls(root, inverse @ linear, maxiter=50 * len(linear))[0]
    return found
