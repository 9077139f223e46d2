"""Raw text to word counts."""

import html
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain

import regex

from streamspec.storage.codec import stored
from streamspec.text.shapes import LONGEST_WORD

_MARKUP = re.compile(
    r"<(script|style)\b[^<>]*+>(?:[^<]++|<(?!/?\1))*+</\1>"
    r"|</?[a-z][a-z0-9]*+(?:\s++[\w:-]++=[^<>]*+)?\s*+/?>",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"(?:[a-z]{1,9}://|\bwww\.)[!-~]*|[\w.+-]{1,64}@\w[\w.-]*", re.IGNORECASE)
_ENDLESS_ENTITY = re.compile(r"&#\d{9,}")  # `html.unescape` would raise
# Soft hyphens, and piles of accents that would take quadratic time to normalise.
_INVISIBLE = regex.compile(r"[\p{M}\uff9e\uff9f]{31,}|\u00ad")
_ENTITY = re.compile(r"&?\b(?:quot|amp|nbsp|lt|gt);")  # left by text that was escaped twice
_SYMBOL = re.compile(r"[0-9@#$%^&*<>=+\\]")
_ENCODED_LENGTH = 30
_LONGEST_CACHED = 100

# Chinese and Japanese have no spaces: runs of each script are tokens, and hiragana is grammar.
_UNSPACED = r"\p{Han}\p{Katakana}\p{Hiragana}ー"
_SPACED = rf"[\w--[{_UNSPACED}]]"
_TOKEN = regex.compile(
    rf"{_SPACED}+(?:-{_SPACED}+)*|[\p{{Han}}--[的了是在这那我你他她们]]+|[\p{{Katakana}}ー]+",
    regex.V1,
)
_HAN = regex.compile(r"\p{Han}")


@stored("tokenizer")
@dataclass(frozen=True)
class Tokenizer:
    """Counts the words of a text, without markup, addresses, numbers and encoded data.

    Function words and codes stay: the topic models set them aside where the stream is prose.

    >>> Tokenizer(stop_words=("re",))("Re: <b>Orbit</b> 42, see https://example.org/orbit")
    {'orbit': 1, 'see': 1}
    """

    lowercase: bool = True
    min_length: int = 2
    stop_words: tuple[str, ...] = ()
    """Further words to drop, whatever their letter case."""

    def __post_init__(self) -> None:
        if isinstance(self.stop_words, str):
            raise TypeError("stop_words takes a collection of words, not one string")
        words = {unicodedata.normalize("NFKC", word).lower() for word in self.stop_words}
        object.__setattr__(self, "stop_words", tuple(sorted(words)))

    def __call__(self, text: str) -> dict[str, int]:
        text = html.unescape(_ENDLESS_ENTITY.sub(" ", text))
        if not text.isascii():
            text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
        text = _MARKUP.sub(" ", text)
        chunks = (text.lower() if self.lowercase else text).split()
        tokens = (_tokens(c) if len(c) > _LONGEST_CACHED else _cached_tokens(c) for c in chunks)
        dropped = self._dropped
        return {
            token: count
            for token, count in Counter(chain.from_iterable(tokens)).items()
            if len(token) >= self.min_length and not (dropped and token.lower() in dropped)
        }

    @cached_property
    def _dropped(self) -> frozenset[str]:
        return frozenset(self.stop_words)


def _tokens(chunk: str) -> list[str]:
    """The tokens of a run of text that has no space in it."""
    if chunk.isascii():
        if chunk.isalpha() and len(chunk) < _ENCODED_LENGTH:
            return [chunk]
        if len(chunk) >= _ENCODED_LENGTH and len(_SYMBOL.findall(chunk)) >= 3:
            return []
    if "@" in chunk or "://" in chunk or "ww." in chunk.lower():
        chunk = _ADDRESS.sub(" ", chunk)
    tokens = []
    for token in _TOKEN.findall(_ENTITY.sub(" ", chunk)):
        if len(token) > 2 and not token.isascii() and _HAN.match(token):
            tokens += [token[i : i + 2] for i in range(len(token) - 1)]  # most words have two
        elif token[0].isalpha() and len(token) <= LONGEST_WORD:
            tokens.append(token)
    return tokens


_cached_tokens = lru_cache(maxsize=1 << 16)(_tokens)
