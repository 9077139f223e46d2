"""Raw text to word counts."""

import html
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, compress, count
from typing import Any

import numpy as np
import regex
from scipy.sparse import csr_array

from streamspec.kernels.text import ENCODED_LENGTH, ENCODED_SYMBOLS, LONGEST_WORD, SYMBOLS
from streamspec.storage.codec import stored
from streamspec.text.pieces import count_own_pieces, count_pieces
from streamspec.text.shapes import is_term
from streamspec.types import Sparse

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
_SYMBOL = re.compile(f"[{re.escape(SYMBOLS)}]")
_MAX_CACHED_LENGTH = 100
_MIN_COMPILED_LENGTH = 400  # a shorter text is split sooner than the kernel's arrays are made

# Chinese and Japanese have no spaces: runs of each script are tokens, and hiragana is grammar.
_UNSPACED = r"\p{Han}\p{Katakana}\p{Hiragana}ー"
_SPACED = rf"[\w--[{_UNSPACED}]]"
_RUN = rf"{_SPACED}+(?:-{_SPACED}+)*"
_IDEOGRAPHS = r"[\p{Han}--[的了是在这那我你他她们]]+|[\p{Katakana}ー]+"
_TOKEN = regex.compile(f"{_RUN}|{_IDEOGRAPHS}", regex.V1)
# A slower pattern, for the few chunks that may hold a term.
_MAY_HOLD_TERM = re.compile(r"\W[0-9]++[a-z]|\+\+|[a-z]#|\.net", re.IGNORECASE | re.ASCII)
_TOKEN_OR_TERM = regex.compile(
    rf"""
      (?i: (?<!\.|{_SPACED}) | (?<=\b(?:asp|ado|vb)) ) \.[Nn][Ee][Tt] (?!{_SPACED})
    | [A-Za-z]\# (?!\#|{_SPACED})
    | [A-Za-z]++ \+\+ (?![+A-Za-z])
    | (?:\p{{Sc}}|(?<=[0-9])[.,:]) (?=[0-9]) {_RUN}  # the end of $5m or 2.5kg, which is no term
    | {_RUN} | {_IDEOGRAPHS}
    """,
    regex.V1 | regex.VERBOSE,
)
_HAN = regex.compile(r"\p{Han}")
_RUN_OR_MARK = regex.compile(rf"{_RUN}|\S", regex.V1)
_ASCII_RUN_OR_MARK = re.compile(r"\w++(?:-\w++)*+|\S", re.ASCII)  # the same, and far quicker
BREAK = "."
"""Stands for anything between two words that keeps them from being a phrase."""
_SYLLABLE = regex.compile(r"[\p{Han}가-힣]")


@stored("tokenizer")
@dataclass(frozen=True)
class Tokenizer:
    """Counts the words of a text, without markup, addresses, numbers and encoded data.

    Terms such as C++ and 5G are words. Function words and codes stay too: the topic models set
    them aside where the stream is prose.

    Parameters
    ----------
    lowercase : bool, default True
        Whether to ignore letter case.
    min_length : int, default 2
        Shorter words are dropped. A Chinese character or a Korean syllable counts as two letters.
    stop_words : collection of str, optional
        Further words to drop, whatever their letter case.

    Examples
    --------
    >>> Tokenizer(stop_words=("re",))("Re: <b>Orbit</b> 42, see https://example.org/orbit")
    {'orbit': 1, 'see': 1}
    """

    lowercase: bool = True
    min_length: int = 2
    stop_words: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.stop_words, str):
            raise TypeError("stop_words takes a collection of words, not one string")
        words = {_lower(unicodedata.normalize("NFKC", word)) for word in self.stop_words}
        object.__setattr__(self, "stop_words", tuple(sorted(words)))

    def __call__(self, text: str) -> dict[str, int]:
        """Count the words of one text."""
        text = self._clean(text)
        counts: dict[str, int] = {}
        unsplit = [(text, 1)]
        if len(text) >= _MIN_COMPILED_LENGTH:
            counts, unusual = count_own_pieces(text, self.min_length)
            unsplit = [(piece, counts.pop(piece)) for piece in unusual]
        for piece, n_uses in unsplit:
            for token in _all_tokens(piece):
                if len(token) >= self.min_length or _length(token) >= self.min_length:
                    counts[token] = counts.get(token, 0) + n_uses
        for token in self.stop_words_in(counts):
            del counts[token]
        return counts

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cache, so that using a tokenizer does not change a model's pickle."""
        return {name: value for name, value in vars(self).items() if name != "_dropped"}

    def count_many(self, texts: Iterable[str]) -> tuple[list[str], Sparse]:
        """Count the words of many texts, far more quickly than one by one.

        Parameters
        ----------
        texts : iterable of str
            The documents.

        Returns
        -------
        tokens : list of str
            The distinct words.
        counts : (texts, tokens) sparse array
            How often each text uses each word.

        Examples
        --------
        >>> tokens, counts = Tokenizer().count_many(["Orbit, orbit", "a «low» orbit"])
        >>> tokens, counts.toarray().tolist()
        (['orbit', 'low'], [[2, 0], [1, 1]])
        """
        tokens, sizes, is_irregular, counts = count_pieces(map(self._clean, texts))
        n, irregular = len(tokens), np.flatnonzero(is_irregular)
        found = [_all_tokens(tokens[i]) for i in irregular.tolist()]
        # A plain piece is its own token. Only those from irregular ones need a slow dict.
        numbers = dict.fromkeys(chain.from_iterable(found), -1)
        is_known = np.fromiter(map(numbers.__contains__, tokens), bool, n) & ~is_irregular
        numbers.update((tokens[i], i) for i in np.flatnonzero(is_known).tolist())
        new = [token for token, number in numbers.items() if number < 0]
        numbers.update(zip(new, count(n)))
        tokens += new
        kept = np.append(sizes, np.fromiter(map(_length, new), int)) >= self.min_length
        kept[irregular] = False
        if self._dropped:
            kept &= ~np.fromiter(map(self._dropped.__contains__, map(_lower, tokens)), bool)
        plain, more = np.flatnonzero(~is_irregular), map(numbers.get, chain.from_iterable(found))
        sources = np.append(plain, irregular.repeat(list(map(len, found)))).astype(np.int32)
        targets = np.append(plain, np.fromiter(more, int)).astype(np.int32)
        uses = csr_array((np.ones_like(sources), (sources, targets)), (n, len(tokens)))
        return list(compress(tokens, kept.tolist())), counts @ uses[:, kept]

    def split(self, text: str) -> list[str]:
        """List a text's words in order, with "." for each mark, number, address or stop word.

        >>> Tokenizer(stop_words=("re",)).split("Re: Low orbit, 42 km")
        ['.', '.', 'low', 'orbit', '.', '.', 'km']
        """
        text, dropped = self._clean(text), self._dropped
        if "@" in text or "://" in text or "ww." in text.lower():
            text = _ADDRESS.sub(BREAK, text)
        pattern = _ASCII_RUN_OR_MARK if text.isascii() else _RUN_OR_MARK
        least = max(self.min_length, 2)  # a lone character is a mark, or of an unspaced script
        words = [w if len(w) >= least and w[0].isalpha() else BREAK for w in pattern.findall(text)]
        return [BREAK if _lower(w) in dropped else w for w in words] if dropped else words

    def stop_words_in(self, tokens: Iterable[str]) -> list[str]:
        """Select the tokens that are among the `stop_words`.

        >>> Tokenizer(stop_words=("re",)).stop_words_in(["Re", "orbit"])
        ['Re']
        """
        return [t for t in tokens if _lower(t) in self._dropped] if self._dropped else []

    def _clean(self, text: str) -> str:
        if "&" in text:
            text = html.unescape(_ENDLESS_ENTITY.sub(" ", text))
        if not text.isascii():
            text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
        if "<" in text:
            text = _MARKUP.sub(" ", text)
        return _lower(text) if self.lowercase else text

    @cached_property
    def _dropped(self) -> frozenset[str]:
        return frozenset(self.stop_words)


def _lower(text: str) -> str:
    """Lower the case, without the second dot that `str.lower` gives the Turkish İ."""
    return text.lower() if text.isascii() else text.lower().replace("i\u0307", "i")


def _length(token: str) -> int:
    """Count a token's letters. A lone Chinese character or Korean syllable counts as two."""
    return 2 if len(token) == 1 and not token.isascii() and _SYLLABLE.match(token) else len(token)


def _all_tokens(text: str) -> list[str]:
    tokens = []
    for chunk in text.split():
        if chunk.isalpha() and chunk.isascii() and len(chunk) <= LONGEST_WORD:
            tokens.append(chunk)
        else:
            tokens += _tokens(chunk) if len(chunk) > _MAX_CACHED_LENGTH else _cached_tokens(chunk)
    return tokens


def _tokens(chunk: str) -> list[str]:
    """Split a run of text that has no space in it. `kernels/text.py` repeats the ASCII rules."""
    is_long = len(chunk) >= ENCODED_LENGTH
    if is_long and chunk.isascii() and len(_SYMBOL.findall(chunk)) >= ENCODED_SYMBOLS:
        return []
    if "@" in chunk or "://" in chunk or "ww." in chunk.lower():
        chunk = _ADDRESS.sub(" ", chunk)
    elif not is_long and (run := chunk.strip('",:!?()').rstrip(".")).isalnum() and run.isascii():
        return [run] if run[0].isalpha() or is_term(run) else []  # the usual case, made quick
    tokens, pattern = [], _TOKEN_OR_TERM if _MAY_HOLD_TERM.search(chunk) else _TOKEN
    for token in pattern.findall(_ENTITY.sub(" ", chunk)):
        if len(token) > 2 and not token.isascii() and _HAN.match(token):
            tokens += [token[i : i + 2] for i in range(len(token) - 1)]  # most words have two
        elif len(token) <= LONGEST_WORD and (token[0].isalpha() or is_term(token)):
            tokens.append(token)
    return tokens


_cached_tokens = lru_cache(maxsize=1 << 16)(_tokens)
