"""Check lists of tokens before they can change anything."""

from collections.abc import Sequence
from typing import Any

from streamspec.core.batches import as_list, is_gap
from streamspec.core.tokens import MAX_TOKEN_LENGTH, as_token
from streamspec.errors import BadRecord
from streamspec.topics.records import find_documents
from streamspec.types import Token

MAX_WORDS = 300
MAX_DOCUMENT_TOKENS = 1_000_000


def read_one(x: Any) -> Sequence[Token]:
    """Check a list, tuple or array of tokens; or a text, which is split at white space.

    A missing document is empty.
    """
    if is_gap(x):
        return []
    tokens = x.split() if isinstance(x, str) else as_list(x)
    if tokens is None:
        raise BadRecord(f"a document is a list of tokens in order, not {type(x).__name__}")
    if len(tokens) > MAX_DOCUMENT_TOKENS:
        raise BadRecord(f"a document may have {MAX_DOCUMENT_TOKENS:,} tokens, not {len(tokens):,}")
    return tokens if set(map(type, tokens)) <= {str, int} else list(map(as_token, tokens))


def read_for_learning(x: Any) -> Sequence[Token]:
    """Check a document, and also that the vocabulary could hold its tokens."""
    tokens = read_one(x)
    words = set(tokens)
    if len(words) > MAX_WORDS:
        raise BadRecord(explain_too_many_words(f"this document has {len(words):,}"))
    if max(map(len, map(str, words)), default=0) > MAX_TOKEN_LENGTH:
        raise BadRecord(f"a token may have {MAX_TOKEN_LENGTH:,} characters")
    return tokens


def list_documents(X: Any) -> list[Any]:
    """List the unchecked documents of a batch."""
    documents = find_documents(X) or as_list(X)
    if documents is None:
        raise BadRecord(f"a batch is a list, array or series of documents, not {type(X).__name__}")
    return documents


def explain_too_many_words(evidence: str) -> str:
    """Return the message for too large a vocabulary."""
    return (
        f"PersistentTopics takes at most {MAX_WORDS} different tokens, and {evidence}: "
        "keep only the commonest, or use AnchorTopics"
    )
