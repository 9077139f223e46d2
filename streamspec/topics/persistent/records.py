"""Check lists of tokens before they can change anything."""

from collections.abc import Sequence
from typing import Any

from streamspec.core.batches import as_list, is_gap
from streamspec.core.tokens import LONGEST_TOKEN, as_token
from streamspec.errors import BadRecord
from streamspec.topics.records import documents_in
from streamspec.types import Token

MOST_WORDS = 300
MOST_TOKENS = 1_000_000


def read_one(x: Any) -> Sequence[Token]:
    """A list, tuple or array of tokens; or a text, which is split at white space.

    A missing document is empty.
    """
    tokens = x.split() if isinstance(x, str) else [] if is_gap(x) else as_list(x)
    if tokens is None:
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
    if (documents := documents_in(X) or as_list(X)) is None:
        raise BadRecord(f"a batch is a list, array or series of documents, not {type(X).__name__}")
    return documents


def too_many(evidence: str) -> str:
    return (
        f"PersistentTopics takes at most {MOST_WORDS} different tokens, and {evidence}: "
        "keep only the commonest, or use AnchorTopics"
    )
