"""Column names that differ only in letter case, Unicode form or spacing are one name."""

from collections import Counter
from collections.abc import Iterable
from unicodedata import normalize

from streamspec.core.tokens import normalize_name

MAX_KNOWN_NAMES = 10_000


def fold_name(name: str) -> str:
    r"""Return the form in which names are compared.

    >>> fold_name("Cafe\u0301\u00a0 \uff29\uff24\u200b") == "caf\u00e9 id"
    True
    """
    return normalize_name(normalize("NFKC", name)).casefold()


class Spellings:
    """Gives a record's names the spellings that are known.

    If it `learns`, the first spelling of any other name is known from then on.

    >>> Spellings(["age", "t"]).of(("AGE", "City", "t", "T"))
    ('age', 'City', 't', 'T')
    """

    def __init__(self, known: Iterable[str], learns: bool = False) -> None:
        self._learns = learns
        self._known: set[str] = set()
        self._by_folded_name: dict[str, str] = {}
        # The rows of a table all have the same names, so the last result is kept.
        self._last_names: tuple[str, ...] = ()
        self._last_spellings: tuple[str, ...] = ()
        self._add(known)

    def of(self, names: tuple[str, ...]) -> tuple[str, ...]:
        """Respell one record's names. Those that it has in two spellings stay as they are."""
        if names != self._last_names:
            n_spellings = Counter(map(fold_name, names))
            self._last_names = names
            self._last_spellings = tuple(
                name if n_spellings[fold_name(name)] > 1 else self._respell(name) for name in names
            )
            if self._learns and len(self._known) < MAX_KNOWN_NAMES:
                self._add(self._last_spellings)
        return self._last_spellings

    def _respell(self, name: str) -> str:
        return name if name in self._known else self._by_folded_name.get(fold_name(name), name)

    def _add(self, names: Iterable[str]) -> None:
        for name in names:
            self._known.add(name)
            self._by_folded_name.setdefault(fold_name(name), name)
