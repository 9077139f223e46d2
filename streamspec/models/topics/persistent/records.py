"""Check lists of tokens before they can change anything."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from streamspec.errors import BadRecord
from streamspec.models.tokens import LONGEST_TOKEN, as_token
from streamspec.types import Token

MOST_WORDS = 300
MOST_TOKENS = 1_000_000


def read_one(x: Any) -> Sequence[Token]:
    """A list, tuple or array of tokens; or a text, which is split at white space."""
    tokens = x.split() if isinstance(x, str) else _listed(x)
    if not isinstance(tokens, list | tuple):
        raise BadRecord(f"a document is a list of tokens in order, not {type(x).__name__}")
    if len(tokens) > MOST_TOKENS:
        raise BadRecord(f"a document may have {MOST_TOKENS:,} tokens, not {len(tokens):,}")
    return tokens if set(map(type, tokens)) <= {str, int} else list(map(as_token, tokens))


def learnable(x: Any) -> Sequence[Token]:
    words = set(tokens := read_one(x))
    if len(words) > MOST_WORDS:
        raise BadRecord(too_many(f"this document has {len(words):,}"))
    if max(map(len, map(str, words)), default=0) > LONGEST_TOKEN:
        raise BadRecord(f"a token may have {LONGEST_TOKEN:,} characters")
    return tokens


def documents_of(X: Any) -> list[Any]:
    if not isinstance(X := _listed(X), list | tuple):
        raise BadRecord(f"a batch is a list, array or series of documents, not {type(X).__name__}")
    return list(X)


def _listed(x: Any) -> Any:
    if not isinstance(x, list) and nw.dependencies.is_into_series(x):
        return nw.from_native(x, series_only=True).to_list()
    return x.tolist() if isinstance(x, np.ndarray) else x


def too_many(evidence: str) -> str:
    return (
        f"PersistentTopics takes at most {MOST_WORDS} different tokens, and {evidence}: "
        "keep only the commonest, or use AnchorTopics"
    )
