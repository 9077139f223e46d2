"""Split UTF-8 texts into pieces and count them, without making a string of each occurrence.

A chunk is a run of bytes between ASCII spaces. The tokenizer's rules for an ordinary chunk are
repeated here, so its pieces are its tokens. A chunk that is not ASCII, or that may hold an address,
an HTML entity or a term such as C++, is one *irregular* piece, which the tokenizer must split
itself. So is a run such as 5G.
"""

import numpy as np

from streamspec.kernels.compiling import kernel, subroutine
from streamspec.types import Integers

LONGEST_WORD = 40
SYMBOLS = "0123456789@#$%^&*<>=+\\"
ENCODED_LENGTH, ENCODED_SYMBOLS = 30, 3
"""ASCII text this long without a space, and with this many symbols, is encoded data."""

START, CODE, IRREGULAR, END = range(4)
"""The columns of a table of pieces. The code of a piece of up to 8 bytes is those bytes."""
_LAST_ENTRY = END  # replaces END among distinct pieces, where each ends at the start of the next

_SPACE, _LETTER, _WORDLIKE, _SYMBOL, _NON_ASCII, _DIGIT = 1, 2, 4, 8, 16, 32
_BLANK, _HYPHEN, _AT, _SHARP, _PLUS, _DOT, _COMMA, _COLON, _DOLLAR = b" -@#+.,:$"
# The last bytes of ".net", "http://", "www.", "&quot;" or "&lt;", and "&amp;".
_NET, _SLASHES, _WEB, _QUOT, _AMP = map(int.from_bytes, (b".net", b"//", b"ww.", b"t;", b"p;"))
_LOWER_CASE = 0x202020  # the bit that makes a letter lower case, for three bytes


def _classify(character: str) -> int:
    if not character.isascii():
        return _NON_ASCII
    tests = {
        _SPACE: character.isspace(),
        _LETTER: character.isalpha(),
        _WORDLIKE: character.isalnum() or character == "_",
        _DIGIT: character.isdigit(),
        _SYMBOL: character in SYMBOLS,
    }
    return sum(flag for flag, holds in tests.items() if holds)


_FLAGS = np.array([_classify(chr(byte)) for byte in range(256)], np.uint8)


@kernel
def tally_pieces(
    data: Integers,
    bounds: Integers,
    spans: Integers,
    table: tuple[Integers, Integers, Integers, int],
    matrix: tuple[Integers, Integers, Integers],
) -> int:
    """Count the pieces of each text, and return how many are distinct, or -1 if they do not fit.

    Text i is `data[bounds[i] : bounds[i + 1]]` and ends in a blank. `spans` is scratch space, with
    4 columns and a row for each piece of the longest text. `matrix` has the counts, columns and
    starts of the CSR matrix that is written, (n_texts, n_pieces).

    `table` is a hash table with linear probing, which is filled. It has the slots, a power of two
    of them, each 0 or one more than the number of a piece; the distinct pieces,
    (capacity + 1, 4), zeroed; their spellings, each followed by a blank; and the multiplier of the
    hash function.
    """
    slots, pieces, spellings, multiplier = table
    counts, columns, starts = matrix
    n_pieces = n_entries = 0
    for row in range(len(bounds) - 1):
        text = data[bounds[row] : bounds[row + 1]]
        for span in range(_split(text, spans)):
            start, code = spans[span, START], spans[span, CODE]
            size = spans[span, END] - start
            for i in range(size - 8):
                code = (code ^ code >> 32) * multiplier + text[start + i]

            # Probe until the slot is empty or holds this piece.
            slot = (code * multiplier >> 32) & (len(slots) - 1)
            while slots[slot]:
                piece = slots[slot] - 1
                offset = pieces[piece, START]
                if pieces[piece, CODE] == code and pieces[piece + 1, START] == offset + size + 1:
                    n_equal = 0 if size > 8 else size
                    while n_equal < size and spellings[offset + n_equal] == text[start + n_equal]:
                        n_equal += 1
                    if n_equal == size:
                        break
                slot = (slot + 1) & (len(slots) - 1)

            if not slots[slot]:
                if n_pieces == len(pieces) - 1:
                    return -1
                offset = pieces[n_pieces, START]
                for i in range(size):
                    spellings[offset + i] = text[start + i]
                spellings[offset + size] = _BLANK
                pieces[n_pieces + 1, START] = offset + size + 1
                pieces[n_pieces, CODE] = code
                pieces[n_pieces, IRREGULAR] = spans[span, IRREGULAR]
                pieces[n_pieces, _LAST_ENTRY] = -1
                n_pieces += 1
                slots[slot] = n_pieces

            # This has no branch, since nothing predicts whether the text has had the piece before.
            piece = slots[slot] - 1
            is_first = pieces[piece, _LAST_ENTRY] < starts[row]
            counts[n_entries] = 0
            entry = max(pieces[piece, _LAST_ENTRY], is_first * n_entries)
            pieces[piece, _LAST_ENTRY] = entry
            columns[entry] = piece
            counts[entry] += 1
            n_entries += is_first
        starts[row + 1] = n_entries
    return n_pieces


@subroutine
def _split(text: Integers, spans: Integers) -> int:
    """Write a row of `spans` for each piece of a text that ends in a blank, and return how many.

    The code that is written is the piece's last 8 bytes, which `tail` holds as the text is read.
    """
    n = start = 0
    while start < len(text):
        # Most chunks are letters alone, and never enter the second loop.
        end, tail = start, 0
        while _FLAGS[text[end]] & _LETTER:
            tail = tail << 8 | text[end]
            end += 1
        n_letters, flags, n_symbols, has_markup = end - start, 0, 0, False
        while not _FLAGS[text[end]] & _SPACE:
            flag, tail = _FLAGS[text[end]], tail << 8 | text[end]
            last_three, last_two = tail & 0xFFFFFF | _LOWER_CASE, (tail | _LOWER_CASE) & 0xFFFF
            has_markup |= (text[end] == _AT) | (last_three == _WEB) | (last_two == _SLASHES)
            has_markup |= (last_two == _QUOT) | (last_two == _AMP)
            flags |= flag
            n_symbols += flag & _SYMBOL > 0
            end += 1

        is_encoded = end - start >= ENCODED_LENGTH and n_symbols >= ENCODED_SYMBOLS
        is_irregular = flags & _NON_ASCII > 0 or (has_markup and not is_encoded)
        if n_letters < end - start and not (is_irregular or is_encoded):
            is_irregular = _has_symbol_term(text, start, end)
        if is_irregular or 0 < n_letters == end - start <= LONGEST_WORD:
            spans[n, START], spans[n, END] = start, end
            spans[n, CODE], spans[n, IRREGULAR] = tail, is_irregular
            n += 1
        elif not is_encoded:
            # Split the chunk at punctuation, but not at a hyphen inside a word.
            while start < end:
                stop, tail = start, 0
                while _FLAGS[text[stop]] & _WORDLIKE or (
                    stop > start and text[stop] == _HYPHEN and _FLAGS[text[stop + 1]] & _WORDLIKE
                ):
                    tail = tail << 8 | text[stop]
                    stop += 1
                is_irregular = _FLAGS[text[start]] & _DIGIT > 0 and _may_be_term(text, start)
                if (is_irregular or _FLAGS[text[start]] & _LETTER) and stop - start <= LONGEST_WORD:
                    spans[n, START], spans[n, END] = start, stop
                    spans[n, CODE], spans[n, IRREGULAR] = tail, is_irregular
                    n += 1
                start = stop + 1
        start = end + 1
    return n


@subroutine
def _has_symbol_term(text: Integers, start: int, end: int) -> bool:
    """Tell whether a chunk has ".net", or "++" or "#" after a letter."""
    tail = 0
    for i in range(start, end):
        is_suffix = text[i] == _SHARP or text[i] == text[i + 1] == _PLUS
        if is_suffix and _FLAGS[tail & 0xFF] & _LETTER:
            return True
        tail = tail << 8 | text[i]
        if tail & 0xFFFFFFFF | _LOWER_CASE == _NET:
            return True
    return False


@subroutine
def _may_be_term(text: Integers, start: int) -> bool:
    """Tell whether the digits at `start` have a letter after them, and do not end $5m or 2.5kg."""
    end = start
    while _FLAGS[text[end]] & _DIGIT:
        end += 1
    before = text[start - 1]  # before the first byte comes the last, which is a blank
    is_fraction = before in (_DOT, _COMMA, _COLON) and _FLAGS[text[start - 2]] & _DIGIT > 0
    return _FLAGS[text[end]] & _LETTER > 0 and not (is_fraction or before == _DOLLAR)
