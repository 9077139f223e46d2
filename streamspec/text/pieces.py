"""Split many texts at once, and count their pieces without making a string of each use.

A chunk is a run of text between ASCII spaces. `_split` knows the tokenizer's rules for the usual
chunk, whose pieces are its tokens. An odd chunk is one piece, left for the tokenizer to split: it
is not ASCII, or may hold an address, an entity or a term such as C++. A run like 5G is odd too.
"""

import secrets
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, get_index_dtype

from streamspec.kernels.compiling import kernel
from streamspec.text.shapes import ENCODED_LENGTH, ENCODED_SYMBOLS, LONGEST_WORD, SYMBOLS
from streamspec.types import Integers, Mask, Sparse

_SPACE, _LETTER, _WORDLIKE, _SYMBOL, _FOREIGN, _DIGIT = 1, 2, 4, 8, 16, 32
_KINDS = np.array(
    [
        _SPACE * c.isspace()
        | _LETTER * c.isalpha()
        | _WORDLIKE * (c.isalnum() or c == "_")
        | _DIGIT * c.isdigit()
        | _SYMBOL * (c in SYMBOLS)
        for c in map(chr, range(128))
    ]
    + [_FOREIGN] * 128,
    np.uint8,
)
_BLANK, _HYPHEN, _AT, _SHARP, _PLUS, _DOT, _COMMA, _COLON, _DOLLAR = b" -@#+.,:$"
_NET = int.from_bytes(b".net")
_SLASHES, _WEB, _QUOT, _AMP = map(int.from_bytes, (b"//", b"ww.", b"t;", b"p;"))
_CASELESS = 0x202020

# The columns of a table of pieces. A piece of up to 8 bytes is its own code, and needs no spelling
# out to be recognised. In `seen` a piece ends where the next starts.
_START, _CODE, _ODD, _END = range(4)
_ENTRY = _END  # the latest one that the piece has in the matrix
# Random, so that no text can be written to crowd the hash table. No result depends on it.
_MULTIPLIER = secrets.randbits(63) | 1


class Pieces(NamedTuple):
    spellings: list[str]
    sizes: Integers  # in bytes
    is_odd: Mask
    counts: Sparse
    """(texts, pieces)"""


def count_pieces(texts: Iterable[str]) -> Pieces:
    """
    >>> pieces = count_pieces(["to-do: to-do, 42", "«café»"])
    >>> pieces.spellings, pieces.is_odd.tolist(), pieces.counts.toarray().tolist()
    (['to-do', '«café»'], [False, True], [[2, 0], [0, 1]])
    """
    joined, ends = bytearray(), [0]
    for text in texts:
        joined += text.encode("utf-8", "surrogatepass")
        joined.append(_BLANK)
        ends.append(len(joined))
    data, bounds = np.frombuffer(joined, np.uint8), np.array(ends)
    # These have room for the worst case, but pages that are never written take no memory.
    spans = np.empty((np.diff(bounds).max(initial=0) // 2 + 1, 4), np.int64)
    counts, columns = (np.empty(len(data) // 2 + 1, np.int32) for _ in range(2))
    starts, spelt = np.zeros_like(bounds), np.empty_like(data)
    n, room = -1, 1 << len(data).bit_length() * 2 // 3  # vocabularies grow at about this power
    while n < 0:
        room *= 4
        slots, seen = np.full(2 * room, -1, np.int32), np.zeros((room + 1, 4), np.int64)
        table = slots, seen, spelt, _MULTIPLIER
        n = _tally(data, bounds, spans, table, (counts, columns, starts))
    spellings = spelt[: seen[n, _START]].tobytes().decode("utf-8", "surrogatepass").split(" ")
    starts = starts.astype(get_index_dtype(maxval=starts[-1]))
    matrix = csr_array((counts[: starts[-1]], columns[: starts[-1]], starts), (len(ends) - 1, n))
    return Pieces(spellings[:n], np.diff(seen[: n + 1, _START]) - 1, seen[:n, _ODD] > 0, matrix)


@kernel
def _tally(
    data: Integers,
    bounds: Integers,
    spans: Integers,
    table: tuple[Integers, Integers, Integers, int],
    matrix: tuple[Integers, Integers, Integers],
) -> int:
    """Fill a CSR matrix. Returns the number of distinct pieces, or -1 if they do not fit.

    Each has a hashed slot that names its row of `seen`, and its bytes and a blank in `spelt`.
    """
    slots, seen, spelt, multiplier = table
    counts, columns, starts = matrix
    n = entries = 0
    for row in range(len(bounds) - 1):
        text = data[bounds[row] : bounds[row + 1]]
        for span in range(_split(text, spans)):
            start, code = spans[span, _START], spans[span, _CODE]
            size = spans[span, _END] - start
            for i in range(size - 8):
                code = (code ^ code >> 32) * multiplier + text[start + i]
            slot = code * multiplier >> 32 & len(slots) - 1
            while slots[slot] >= 0:
                piece = slots[slot]
                place = seen[piece, _START]
                if seen[piece, _CODE] == code and seen[piece + 1, _START] == place + size + 1:
                    same = 0 if size > 8 else size
                    while same < size and spelt[place + same] == text[start + same]:
                        same += 1
                    if same == size:
                        break
                slot = slot + 1 & len(slots) - 1
            if slots[slot] < 0:
                if n == len(seen) - 1:
                    return -1
                place = seen[n, _START]
                for i in range(size):
                    spelt[place + i] = text[start + i]
                spelt[place + size], seen[n + 1, _START] = _BLANK, place + size + 1
                seen[n, _CODE], seen[n, _ODD], seen[n, _ENTRY] = code, spans[span, _ODD], -1
                slots[slot], n = n, n + 1
            piece = slots[slot]
            # Without a branch, since nothing predicts whether the text has had this piece.
            is_first, counts[entries] = seen[piece, _ENTRY] < starts[row], 0
            entry = seen[piece, _ENTRY] = max(seen[piece, _ENTRY], is_first * entries)
            columns[entry], counts[entry], entries = piece, counts[entry] + 1, entries + is_first
        starts[row + 1] = entries
    return n


@kernel
def _split(text: Integers, spans: Integers) -> int:
    """Write a row for each piece of a text that ends in a blank, and return how many.

    The code that it writes is the piece's last 8 bytes.
    """
    n = start = 0
    while start < len(text):
        end, tail = start, 0
        while _KINDS[text[end]] & _LETTER:
            end, tail = end + 1, tail << 8 | text[end]
        letters, kinds, symbols, is_suspect = end - start, 0, 0, False
        while not _KINDS[text[end]] & _SPACE:
            kind, tail = _KINDS[text[end]], tail << 8 | text[end]
            three, two = tail & 0xFFFFFF | _CASELESS, (tail | _CASELESS) & 0xFFFF
            is_suspect |= (text[end] == _AT) | (three == _WEB) | (two == _SLASHES)
            is_suspect |= (two == _QUOT) | (two == _AMP)
            end, kinds, symbols = end + 1, kinds | kind, symbols + (kind & _SYMBOL > 0)
        is_encoded = end - start >= ENCODED_LENGTH and symbols >= ENCODED_SYMBOLS
        is_odd = kinds & _FOREIGN > 0 or (is_suspect and not is_encoded)
        if letters < end - start and not (is_odd or is_encoded):
            is_odd = _has_symbol_term(text, start, end)
        if is_odd or 0 < letters == end - start <= LONGEST_WORD:
            spans[n, _START], spans[n, _END], spans[n, _CODE] = start, end, tail
            spans[n, _ODD], n = is_odd, n + 1
        elif not is_encoded:
            while start < end:
                stop, tail = start, 0
                while _KINDS[text[stop]] & _WORDLIKE or (
                    stop > start and text[stop] == _HYPHEN and _KINDS[text[stop + 1]] & _WORDLIKE
                ):
                    stop, tail = stop + 1, tail << 8 | text[stop]
                is_odd = _KINDS[text[start]] & _DIGIT > 0 and _may_be_term(text, start)
                if (is_odd or _KINDS[text[start]] & _LETTER) and stop - start <= LONGEST_WORD:
                    spans[n, _START], spans[n, _END], spans[n, _CODE] = start, stop, tail
                    spans[n, _ODD], n = is_odd, n + 1
                start = stop + 1
        start = end + 1
    return n


@kernel
def _has_symbol_term(text: Integers, start: int, end: int) -> bool:
    """Whether a chunk has ".net", or "++" or "#" after a letter."""
    tail = 0
    for i in range(start, end):
        is_suffix = text[i] == _SHARP or text[i] == text[i + 1] == _PLUS
        if is_suffix and _KINDS[tail & 0xFF] & _LETTER:
            return True
        tail = tail << 8 | text[i]
        if tail & 0xFFFFFFFF | _CASELESS == _NET:
            return True
    return False


@kernel
def _may_be_term(text: Integers, start: int) -> bool:
    """Whether the digits at `start` have a letter after them, and do not end $5m or 2.5kg."""
    end = start
    while _KINDS[text[end]] & _DIGIT:
        end += 1
    before = text[start - 1]  # before the first byte comes the last, which is a blank
    is_fraction = before in (_DOT, _COMMA, _COLON) and _KINDS[text[start - 2]] & _DIGIT > 0
    return _KINDS[text[end]] & _LETTER > 0 and not (is_fraction or before == _DOLLAR)
