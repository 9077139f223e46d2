"""The records that a report shows beside the model."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from streamspec.errors import BadRecord

T = TypeVar("T")


class Example(NamedTuple):
    x: Any
    """For topics a text, a dict of counts or a list of tokens; for experts a dict of features."""
    y: float | None = None
    time: float | None = None
    """Seconds since 1970."""
    name: Any = None
    """The record's id or position."""


@dataclass
class Examples:
    """One pass over examples, in which a bad one is counted and skipped."""

    given: Iterable[Example] = ()
    n_read: int = 0
    n_bad: int = 0
    first_problem: str = ""

    def read(self, check: Callable[[Example], T]) -> Iterator[tuple[Example, T]]:
        for example in self.given:
            self.n_read += 1
            try:
                checked = check(example)
            except BadRecord as error:
                self.n_bad, self.first_problem = self.n_bad + 1, self.first_problem or str(error)
            else:
                yield example, checked
