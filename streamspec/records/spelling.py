"""Column names that differ only in letter case, Unicode form or spacing are one name."""

from collections import Counter
from collections.abc import Iterable
from unicodedata import normalize

from streamspec.core.tokens import normalize_name

MOST_NAMES = 10_000


def folded(name: str) -> str:
    r"""
    >>> folded("Cafe\u0301\u00a0 \uff29\uff24\u200b") == "caf\u00e9 id"
    True
    """
    return normalize_name(normalize("NFKC", name)).casefold()


class Spellings:
    """
    >>> Spellings(["age", "t"]).of(("AGE", "City", "t", "T"))
    ('age', 'City', 't', 'T')
    """

    def __init__(self, known: Iterable[str], learns: bool = False) -> None:
        """If it `learns`, the first spelling of any other name is that name from then on."""
        self._exact, self._learns = set[str](), learns
        self._by_fold: dict[str, str] = {}
        self._last: tuple[tuple[str, ...], tuple[str, ...]] = (), ()
        self._add(known)

    def of(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Names that one record has in two cases are different, and stay as they are."""
        if names != self._last[0]:
            folds = Counter(map(folded, names))
            swap_number_and_digits = tuple(
                name
                if name in self._exact or folds[folded(name)] > 1
                else self._by_fold.get(folded(name), name)
                for name in names
            )
            self._last = names, swap_number_and_digits
            if self._learns and len(self._exact) < MOST_NAMES:
                self._add(swap_number_and_digits)
        return self._last[1]

    def _add(self, names: Iterable[str]) -> None:
        for name in names:
            self._exact.add(name)
            self._by_fold.setdefault(folded(name), name)
