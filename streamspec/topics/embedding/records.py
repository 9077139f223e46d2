"""Check texts and their vectors, and hold them until they are flushed."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse

from streamspec.core.batches import as_list, is_gap, read_each
from streamspec.errors import BadRecord, excerpt
from streamspec.solvers.directions import to_unit_length
from streamspec.storage.codec import stored
from streamspec.topics.buffer import DocumentBuffer
from streamspec.topics.embedding.encoder import load_encoder
from streamspec.topics.records import find_documents
from streamspec.types import Floats

MAX_DIMENSIONS = 4096

Encoder: TypeAlias = str | Callable[[list[str]], Any] | None


class EmbeddedText(str):
    """A text that carries its vector, through all the code that knows only of texts."""

    vector: Any

    @classmethod
    def of(cls, text: Any, vector: Any) -> Self:
        """Attach a vector, which has yet to be checked. A missing value, such as NaN, is none."""
        embedded = cls(read_text(text))
        embedded.vector = None if is_gap(vector) else vector
        return embedded


def read_text(x: Any) -> str:
    """Check a text. A missing one is empty."""
    if not (isinstance(x, str) or is_gap(x)):
        raise BadRecord(f"a document of EmbeddingTopics is a text, not {type(x).__name__}")
    return x if isinstance(x, str) else ""


def attach_one(x: Any, embedding: Any) -> Any:
    """Give a text its vector, if there is one."""
    return x if embedding is None else EmbeddedText.of(x, embedding)


def attach_many(X: Any, embeddings: Any) -> list[str]:
    """List a batch's texts, each with its row of the embeddings if there are any."""
    documents = find_documents(X)
    if documents is None:
        raise BadRecord(f"a batch is a list, array or series of texts, not {type(X).__name__}")
    texts = read_each(read_text, documents)
    if embeddings is None:
        return texts
    vectors = _list_rows(embeddings)
    if len(vectors) != len(texts):
        raise BadRecord(f"embeddings needs a row for each of the {len(texts):,} texts")
    return list(map(EmbeddedText.of, texts, vectors))


def attach_for(snapshot: Any, X: Any, embeddings: Any) -> Any:
    """Return a batch for any family's snapshot, with the embeddings if there are any."""
    if embeddings is None:
        return X
    if not getattr(snapshot, "embeds", False):
        raise ValueError("embeddings are for EmbeddingTopics: leave them out")
    return attach_many(X, embeddings)


def embed(texts: list[str], encoder: Encoder, dimension: int) -> Floats:
    """Check the texts' own vectors, and encode the others. A `dimension` of 0 allows any.

    Return (n, d) float16 rows of unit length. A blank text needs no vector, and then has zeros.
    """
    vectors = [getattr(text, "vector", None) for text in texts]
    lacking = [i for i, text in enumerate(texts) if vectors[i] is None and text.strip()]
    if lacking:
        for i, vector in zip(lacking, _encode([texts[i] for i in lacking], encoder), strict=True):
            vectors[i] = vector

    def check(vector: Any) -> Floats | None:
        nonlocal dimension
        checked = None if vector is None else _read_vector(vector, dimension)
        dimension = dimension if checked is None else len(checked)
        return checked

    rows = read_each(check, vectors) if len(vectors) != 1 else [check(vectors[0])]
    matrix = np.array([np.zeros(dimension) if row is None else row for row in rows])
    matrix = matrix.reshape(len(texts), dimension)
    matrix /= np.abs(matrix).max(axis=1, keepdims=True, initial=1e-300)  # or squares may overflow
    return to_unit_length(matrix).astype(np.float16)


@stored("embedding_buffer")
@dataclass(init=False)
class EmbeddingBuffer(DocumentBuffer):
    """A buffer of word counts, with a vector for each document."""

    dimension: int = field(init=False)  # of the stream's vectors, or 0 before the first
    bits: "array[int]" = field(init=False)  # the float16 vectors, end to end

    def __init__(self, dimension: int = 0, bits: Iterable[int] = (), **counts: Any) -> None:
        super().__init__(**counts)
        self.dimension, self.bits = dimension, array("H", bits)

    def __deepcopy__(self, memo: object) -> "EmbeddingBuffer":
        _, (cls, parts) = self.__reduce__()
        copied: EmbeddingBuffer = cls(**parts)
        return copied

    def extend(self, table: Any, start: int, end: int) -> None:
        """Add some rows of a pair: a checked table of counts, and its vectors."""
        counts, vectors = table
        super().extend(counts, start, end)
        self.add_vectors(vectors[start:end])

    def add_vectors(self, vectors: Floats) -> None:
        """Add the (n, d) vectors of the documents that were just appended."""
        if not self.dimension and vectors.size:  # the documents before them were blank
            self.dimension = vectors.shape[1]
            self.bits.frombytes(bytes(2 * self.dimension * (len(self.starts) - 1 - len(vectors))))
        self.bits.frombytes(vectors.tobytes())

    def to_vectors(self) -> Floats:
        """Return a copy of the vectors, (n, d) float16."""
        return np.array(self.bits).view(np.float16).reshape(len(self.starts) - 1, self.dimension)


def _encode(texts: list[str], encoder: Encoder) -> Any:
    if encoder is None:
        raise BadRecord(
            "this text has no embedding, and the model no encoder: give it either "
            "(in Python by name, as embedding=, embeddings= or encoder=)"
        )
    vectors = _list_rows((encoder if callable(encoder) else load_encoder(encoder))(texts))
    if len(vectors) != len(texts):
        raise ValueError("an encoder must take a list of texts, and return a vector for each")
    return vectors


def _list_rows(vectors: Any) -> Any:
    """Return the rows of a frame, series, matrix, tensor or list. Anything else has none."""
    if nw.dependencies.is_into_dataframe(vectors):
        return nw.from_native(vectors, eager_only=True).to_numpy()
    if nw.dependencies.is_into_series(vectors):
        return as_list(vectors)
    if issparse(vectors):
        raise BadRecord("embeddings are dense, unlike this sparse matrix: use its toarray()")
    if hasattr(vectors, "__array__"):
        return np.atleast_1d(vectors)
    return vectors if isinstance(vectors, Sequence) else ()


def _read_vector(vector: Any, dimension: int) -> Floats:
    """Check a sequence of numbers, or text that spells one, such as "[0.1, -0.3]" in a CSV cell."""
    try:
        if isinstance(vector, str):
            vector = vector.strip().strip("[]{}()").replace(",", " ").split()
        checked: Floats = np.asarray(vector, float)
    except (TypeError, ValueError, OverflowError):
        raise BadRecord(f"an embedding is a list of numbers, not {excerpt(vector)}") from None
    if checked.ndim != 1 or not 2 <= len(checked) <= MAX_DIMENSIONS:
        raise BadRecord(
            f"an embedding has 2 to {MAX_DIMENSIONS:,} numbers, not the shape {checked.shape}"
        )
    if dimension and len(checked) != dimension:
        raise BadRecord(f"the embeddings have {dimension} numbers, and this has {len(checked)}")
    if not np.isfinite(checked).all():
        raise BadRecord("an embedding must not hold NaN or infinity")
    return checked
