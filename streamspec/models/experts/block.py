"""Rows that wait to be folded into the sketches."""

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamspec.models.tokens import Numbering
from streamspec.sketches.counts import stretches
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Token

RECURRING, MOST_FAMILIAR = 3, 4096


class Entries(NamedTuple):
    vocabulary: Vocabulary
    rows: Integers
    tokens: Integers
    values: Floats
    targets: Floats

    def raw(self, features: tuple[Token, ...]) -> Floats:
        """A cell for each of these features, NaN where it is absent, and then the target."""
        index = {feature: i for i, feature in enumerate(features)}
        columns = np.array([index.get(token, -1) for token in self.vocabulary.tokens], np.intp)
        raw = np.full((len(self.targets), len(features) + 1), np.nan)
        raw[self.rows, columns[self.tokens]] = self.values  # the others land under the target
        raw[:, -1] = self.targets
        return raw


@stored("row_block")
@dataclass
class Block:
    layouts: Any = ()  # the distinct tuples of tokens, of which most tables have few
    laid_out: "array[int]" = field(default_factory=lambda: array("i"))  # each row's
    values: "array[float]" = field(default_factory=lambda: array("d"))
    targets: "array[float]" = field(default_factory=lambda: array("d"))
    familiar: Any = ()  # the latest tokens to have recurred within an earlier block

    def __post_init__(self) -> None:
        self.layouts, self.familiar = Numbering(self.layouts), dict.fromkeys(self.familiar)
        self._news = [self._unfamiliar(tokens) for tokens in self.layouts]
        self._sightings = Counter(token for each in self.laid_out for token in self._news[each])

    def __deepcopy__(self, memo: Any) -> "Block":
        return Block(self.layouts, self.laid_out[:], self.values[:], self.targets[:], self.familiar)

    def append(self, tokens: tuple[Token, ...], values: list[float], target: float) -> bool:
        """Says whether a new feature has now recurred, so that it should not wait to be learnt."""
        self.values.fromlist(values)
        self.laid_out.append(layout := self.layouts[tokens])
        self.targets.append(target)
        if layout == len(self._news):
            self._news.append(self._unfamiliar(tokens))
        if not (news := self._news[layout]):
            return False
        self._sightings.update(news)
        return any(self._sightings[token] == RECURRING for token in news)

    def successor(self) -> "Block":
        news = sorted((token for token, n in self._sightings.items() if n >= RECURRING), key=repr)
        return Block(familiar=[*self.familiar, *news][-MOST_FAMILIAR:])

    def since(self, row: int, value: int) -> Iterator[tuple[Any, "array[float]", float]]:
        """The rows from this one, whose values begin at that place."""
        for layout, target in zip(self.laid_out[row:], self.targets[row:], strict=True):
            tokens = self.layouts.names[layout]
            yield tokens, self.values[value : (value := value + len(tokens))], target

    def entries(self, weights: Floats) -> Entries:
        numbers, laid_out = Numbering(), np.array(self.laid_out)
        named = np.array([numbers[token] for each in self.layouts for token in each], np.intp)
        sizes = np.array([len(each) for each in self.layouts], np.intp)
        tokens = named[stretches((np.cumsum(sizes) - sizes)[laid_out], sizes[laid_out])]
        rows = np.repeat(np.arange(len(laid_out)), sizes[laid_out])
        frequency, support = (np.bincount(tokens, w, len(numbers)) for w in (weights[rows], None))
        vocabulary = Vocabulary(tuple(numbers), frequency * 1.0, support * 1.0, len(numbers))
        return Entries(vocabulary, rows, tokens, np.array(self.values), np.array(self.targets))

    def _unfamiliar(self, tokens: tuple[Token, ...]) -> list[Token]:
        return [token for token in tokens if token not in self.familiar]
