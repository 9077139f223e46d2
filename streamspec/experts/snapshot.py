"""The experts at one moment, in the user's own units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import narwhals.stable.v2 as nw
import numpy as np
from river.utils import dataframe

from streamspec.core.batches import read_all
from streamspec.core.snapshot import Snapshot
from streamspec.experts import questions, records
from streamspec.experts.answers import ExpertAnswer, ExpertDescription
from streamspec.experts.forecast import Forecast
from streamspec.experts.imputer import Imputer
from streamspec.storage.codec import stored
from streamspec.types import Floats, Mask, Token


@stored("expert_snapshot")
@dataclass(frozen=True, eq=False, repr=False)
class ExpertSnapshot(Snapshot):
    """Lines, their noise, and the gate that says which is likely at x.

    The rows of `lines`, `gate`, `variances` and `doubts`, and `common_line`, are linear functions
    of (1, each feature's value or 0, 1 for each feature that is absent).
    """

    family = "experts"

    tokens: tuple[Token, ...]
    rare: Mask
    lines: Floats
    gate: Floats
    variances: Floats
    uncertainty: Floats
    leanings: Floats
    """ids x features: the mean of each expert's rows, in standard deviations from that of all."""
    scarcity: Floats
    """How many times fewer rows each expert rests on than the common line does."""
    doubts: Floats
    """Rows whose values at x, squared, add up to the leverage of the common line there."""
    reach: float
    """At more leverage the gate has seen nothing like x, and the common line predicts."""
    common_line: Floats
    predicts_as_line: bool
    """Whether predictions come from least squares, since the mixture's are no better."""
    imputer: Imputer

    @cached_property
    def features(self) -> tuple[Token, ...]:
        """Numeric features by their names, and categories as "name=value"."""
        return tuple(map(records.label, self.tokens))

    @property
    def intercepts(self) -> Floats:
        return self.lines[:, 0]

    @property
    def coefficients(self) -> Floats:
        """ids x features."""
        return self.lines[:, 1 : 1 + len(self.tokens)]

    @property
    def intercept_errors(self) -> Floats:
        return self.uncertainty[:, 0]

    @property
    def standard_errors(self) -> Floats:
        """Of the coefficients."""
        return self.uncertainty[:, 1:]

    @property
    def noise(self) -> Floats:
        """The standard deviation of y around each line."""
        return np.sqrt(self.variances[:, 0])

    @property
    def is_gated(self) -> bool:
        """Whether the chance of each expert depends on x."""
        return bool(self.gate[:, 1:].any())

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        """The mean of y."""
        inputs, _ = self.inputs(*records.read_cells(x, self.codes))
        if self.predicts_as_line or self._leverage(inputs) > self.reach:
            return float(self.common_line @ inputs)
        logits = self.gate @ inputs
        odds = np.exp(logits - logits.max())
        return float(odds @ (self.lines @ inputs) / odds.sum())

    def predict_many(self, X: Any) -> Any:
        """A series for a data frame, and an array for an array or a list of dicts."""
        X = records.rows_of(X)
        values = np.array(read_all(X, None, lambda x, _: self.predict_one(x)), float)
        if isinstance(X, list):
            return values
        return dataframe.to_native_series(values, like=nw.from_native(X, eager_only=True), name="y")

    def predict_experts_one(self, x: Mapping[Any, Any]) -> dict[int, float]:
        """What each expert predicts, by id."""
        return self._by_id(self.forecast(x).means)

    def gate_one(self, x: Mapping[Any, Any]) -> dict[int, float]:
        """The chance of each expert before y is known."""
        return self._by_id(self.forecast(x).chances)

    def predict_interval_one(
        self, x: Mapping[Any, Any], level: float = 0.95
    ) -> tuple[float, float]:
        """y falls between the two with this chance, and below or above equally often."""
        return self.forecast(x).interval(level)

    def responsibilities_one(self, x: Mapping[Any, Any], y: float) -> dict[int, float]:
        """The chance that this sample follows each expert."""
        return self._by_id(self.forecast(x).responsibilities(records.read_number(y)))

    def log_density_one(self, x: Mapping[Any, Any], y: float) -> float:
        """Of y given x: the lower, the more of an anomaly. It is 0 until the model is ready."""
        return self.forecast(x).log_density(records.read_number(y))

    def forecast(self, x: Mapping[Any, Any]) -> Forecast:
        inputs, filled = self.inputs(*records.read_cells(x, self.codes))
        logits, variances = self.gate @ inputs, self.variances @ inputs
        variances += self.variances[:, 0] * self.scarcity * self._leverage(inputs)
        if filled:
            slopes = self.coefficients[:, filled[0]]
            variances += ((slopes @ filled[1]) * slopes).sum(axis=1).clip(0)
        logits -= logits.max(initial=-np.inf)
        return Forecast(logits - np.logaddexp.reduce(logits), self.lines @ inputs, variances)

    def labels(self) -> dict[int, str]:
        return questions.labels(self.shareable())

    def with_line(self, line: Floats, is_the_expert: bool) -> Self:
        """A quick `replace`, which keeps the caches."""
        new, line.flags.writeable = object.__new__(type(self)), False
        vars(new).update(vars(self), common_line=line)
        if is_the_expert and self.ready:
            vars(new)["lines"] = line[None]
        return new

    def shareable(self) -> Self:
        """Without the `rare` features, in the functions and in the labels of the past."""
        shared = self.drop_features(self.rare)
        if not self.ready:  # the line of a few rows would tell them
            functions: Any = {name: 0 * getattr(shared, name) for name in questions.FUNCTIONS}
            shared = replace(shared, **functions)
        return questions.redact_labels(shared)

    def drop_features(self, dropped: Mask) -> Self:
        """The same model for rows that do without these features."""
        if not dropped.any():
            return self
        kept, change = ~dropped, self._without(dropped)
        return replace(
            self,
            tokens=tuple(token for token, keep in zip(self.tokens, kept, strict=True) if keep),
            rare=self.rare[kept],
            uncertainty=self.uncertainty[:, np.r_[True, kept]],
            leanings=self.leanings[:, kept],
            imputer=self.imputer.of_only(kept),
            **{name: getattr(self, name) @ change for name in questions.FUNCTIONS},
        )

    def answer(self, x: Mapping[str, Any]) -> ExpertAnswer:
        return cast(ExpertAnswer, questions.answer(self, x))

    def describe(self, n: int = 10) -> ExpertDescription:
        """With every feature, since a part of a line would mislead."""
        return cast(ExpertDescription, {**super().describe(), **questions.description(self)})

    def portable(self) -> dict[str, Any]:
        return {**self.describe(), **questions.portable(self)}

    @cached_property
    def index(self) -> dict[Token, int]:
        return {token: i for i, token in enumerate(self.tokens)}

    @cached_property
    def columns(self) -> dict[Token, bool]:
        """The names that features come from, and whether each takes numbers."""
        tokens: Any = self.tokens
        return {token[0]: token[:1] in self.index for token in tokens}

    @cached_property
    def codes(self) -> tuple[Token, ...]:
        """The columns in which even a number is a category."""
        return records.code_columns(self.tokens)

    def locate(self, token: Any) -> int | None:
        """The place of a feature, however a category is spelt."""
        place = self.index.get(token)
        if place is None and token[0] in self.columns:
            return self._folded_index.get(records.fold_case(token))
        return place

    @cached_property
    def _folded_index(self) -> dict[Token, int]:
        """File format 2 may have several spellings. As in learning, the folded one wins."""
        places = reversed(self.index.items())
        return {records.fold_case(token): place for token, place in places} | self.index

    def inputs(self, tokens: Sequence[Token], values: Sequence[float]) -> tuple[Floats, Any]:
        """What the linear functions take, and what `Imputer.fill` says if it was needed."""
        n, index, filled = len(self.tokens), self.index, None
        inputs = [1.0] + [np.nan] * n + [0.0] * (n + 1)
        for token, value in zip(tokens, values, strict=True):
            if (place := index.get(token)) is None:
                place, value = self.locate(records.as_code(token, value)), 1
            inputs[1 + (2 * n if place is None else place)] = value
        vector = np.array(inputs[:-1], float)
        cells = vector[1 : 1 + n]
        if np.isnan(cells).any():
            filled = self.imputer.fill(cells)
            vector[1 + n :] = absent = np.isnan(cells)
            cells[absent] = 0
        return vector, filled

    def _without(self, dropped: Mask) -> Floats:
        """The matrix that takes the inputs of the other features to those of all."""
        n, imputer, is_dropped = len(self.tokens), self.imputer, dropped[self.imputer.features]
        change = np.eye(1 + 2 * n)
        change[1 + n + np.flatnonzero(dropped), 0] = 1
        # A column's coefficients sum to zero, and must again, or they would tell the hidden one.
        for column in np.unique(imputer.columns[is_dropped]):
            own = imputer.columns == column
            if len(others := 1 + imputer.features[own & ~is_dropped]):
                change[others, 0] = 1 / len(others)
                change[np.ix_(others, others)] -= 1 / len(others)
            elif imputer.means[own].max() > 0.5:  # nothing is left of it, so assume the usual
                usual = imputer.features[own][imputer.means[own].argmax()]
                change[1 + usual, 0] = len(self.tokens[usual]) > 1
        return change[:, np.r_[True, ~dropped, ~dropped]]

    def _leverage(self, inputs: Floats) -> float:
        doubts = self.doubts @ inputs
        return float(doubts @ doubts)

    def _by_id(self, values: Floats) -> dict[int, float]:
        return dict(zip(self.ids, values.tolist(), strict=True))
