"""Notice a key that would be ignored, so that no question gets the answer to another.

A request to the server may have only known keys. A row of a table may have any other columns, so
there a key is refused only if it looks like a slip for a known one.
"""

import re
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher, get_close_matches
from functools import lru_cache

from streamspec.errors import BadRecord

ID_KEY = "id"
"""Any question may have it, and its answer repeats it."""
MAX_KEY_LENGTH, MAX_KEYS_IN_MESSAGE = 40, 24
MIN_SLIP_SIMILARITY = 0.8
"""As `difflib` measures it. It takes "topp" for "top", but neither "tip" nor "topic"."""


def refuse_unknown_keys(keys: Iterable[object], known: Collection[str]) -> None:
    """Raise `BadRecord` for the first key that is not known, and suggest the nearest that is.

    >>> refuse_unknown_keys(["user", "exlude"], ["user", "exclude"])
    Traceback (most recent call last):
    streamspec.errors.BadRecord: unknown key 'exlude': did you mean 'exclude'?
    """
    for key in keys:
        if key not in known:
            nearest = _find_nearest(str(key), known)
            listed = ", ".join(list(known)[:MAX_KEYS_IN_MESSAGE]) or "no keys"
            advice = f"did you mean {nearest!r}?" if nearest else f"it takes {listed}"
            raise BadRecord(f"unknown key {str(key)[:MAX_KEY_LENGTH]!r}: {advice}")


@lru_cache(64)  # the rows of a table all have the same keys
def find_slips(keys: tuple[object, ...], known: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """Pair each key that looks like a slip with the known key that the record then lacks.

    >>> find_slips(("Usr", "notes", "topic", "tpo"), ("user", "votes", "top"))
    (('Usr', 'user'), ('tpo', 'top'))
    """
    unknown = [key for key in keys if isinstance(key, str) and key not in known]
    absent = [name for name in known if name not in keys]
    slips = ((key, [name for name in absent if _is_slip(key, name)]) for key in unknown)
    return tuple((key, _find_nearest(key, names) or names[0]) for key, names in slips if names)


def _find_nearest(key: str, names: Iterable[str]) -> str | None:
    by_letters = {_keep_letters(name): name for name in names}
    nearest = get_close_matches(_keep_letters(key), by_letters, 1)
    return by_letters[nearest[0]] if nearest else None


def _is_slip(key: str, meant: str) -> bool:
    """Allow for letter case, swapped letters, and one letter more, fewer or other.

    Another first letter seldom comes by accident, and often makes another word.
    """
    key, meant = _keep_letters(key), _keep_letters(meant)
    if key[:1] != meant[:1] or abs(len(key) - len(meant)) > 1:
        return False
    similarity = SequenceMatcher(None, key, meant).ratio()
    return similarity >= MIN_SLIP_SIMILARITY or sorted(key) == sorted(meant)


def _keep_letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key[:MAX_KEY_LENGTH].casefold())
