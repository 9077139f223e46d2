"""Rows that wait to be folded into the sketches."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamspec.models.tokens import Numbering
from streamspec.sketches.counts import stretches
from streamspec.sketches.vocabulary import Vocabulary
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Token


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

    def __post_init__(self) -> None:
        self.layouts = Numbering(self.layouts)

    def __deepcopy__(self, memo: Any) -> "Block":
        return Block(self.layouts, self.laid_out[:], self.values[:], self.targets[:])

    def append(self, tokens: tuple[Token, ...], values: list[float], target: float) -> None:
        self.values.fromlist(values)
        self.laid_out.append(self.layouts[tokens])
        self.targets.append(target)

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
