"""Turn a row into the inputs of a snapshot's linear functions, and impute what it lacks."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from streamspec.core.batches import is_gap
from streamspec.errors import BadRecord, excerpt
from streamspec.experts import dates, records
from streamspec.sketches.encoding import Feature
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Mask, Token

IMPUTATION_RIDGE = 1e-6
MAX_CACHED_NUMBERS = 1 << 19


class Imputation(NamedTuple):
    """The features that were imputed in a row, and their conditional covariance."""

    features: Integers
    covariance: Floats


@stored("imputer")
@dataclass(frozen=True)
class Imputer:
    """Imputes missing features by their conditional mean, as if all were jointly Gaussian.

    The names of the fields are keys of the export.
    """

    features: Integers  # (m,); the positions of the features that it covers
    columns: Integers  # (m,); equal for the categories of one column, which are missing together
    means: Floats  # (m,)
    deviations: Floats  # (m,)
    correlation: Floats  # (m, m)

    def find_missing(self, cells: Floats) -> Mask:
        """Say of each row, and each covered feature, whether all of its column's cells are NaN."""
        in_same_column = self.columns[:, None] == np.unique(self.columns)
        is_given = ~np.isnan(cells[:, self.features]) * 1.0 @ in_same_column > 0
        missing: Mask = ~is_given[:, in_same_column.argmax(axis=1)]
        return missing

    def fill(self, cells: Floats, rows: Integers, missing: Mask) -> Imputation:
        """Fill in, in place, some rows of (n_rows, n_features) cells that lack the same columns."""
        scores = (np.nan_to_num(cells[np.ix_(rows, self.features)]) - self.means) / self.deviations
        of_known, of_missing = self.correlation[~missing], self.correlation[missing]
        ridge = IMPUTATION_RIDGE * np.eye(len(of_known))
        slopes = np.linalg.solve(of_known[:, ~missing] + ridge, of_known[:, missing])
        deviations, features = self.deviations[missing], self.features[missing]
        imputed = self.means[missing] + deviations * (scores[:, ~missing] @ slopes)
        cells[np.ix_(rows, features)] = imputed
        unexplained = of_missing[:, missing] - slopes.T @ of_known[:, missing]
        return Imputation(features, unexplained * np.outer(deviations, deviations))

    def keep_features(self, kept: Mask) -> "Imputer":
        """Restrict the Gaussian to some of the snapshot's features, and renumber them."""
        stays = kept[self.features]
        return Imputer(
            features=(np.cumsum(kept) - 1)[self.features[stays]],
            columns=self.columns[stays],
            means=self.means[stays],
            deviations=self.deviations[stays],
            correlation=self.correlation[np.ix_(stays, stays)],
        )


class Layout(NamedTuple):
    """How to encode the rows that have one tuple of features."""

    arrange: Callable[[list[float]], Sequence[float]]  # takes the values, 0 and 1 to the inputs
    is_enough: bool  # whether that is all, and nothing has to be imputed or read as a category


class InputEncoder:
    """Turns rows into a snapshot's inputs: (1, each feature's value or 0, missing indicators)."""

    def __init__(
        self, features: tuple[Feature, ...], imputer: Imputer, trends: Collection[Token]
    ) -> None:
        self.features, self.imputer = features, imputer
        self.index = {feature: i for i, feature in enumerate(features)}
        sources = {feature[0]: dates.split_name(feature[0]) for feature in features}
        self.date_columns = tuple(sources[name][0] for name in sources if name in trends)
        self._sources = {
            name: column if column in self.date_columns else name
            for name, (column, _) in sources.items()
        }
        self.is_numeric = {column: (column,) in self.index for column in self._sources.values()}
        self.categorical_columns = records.find_categorical_columns(features)
        # File format 2 may have several spellings of a category. As in learning, the folded wins.
        folded = {records.fold_case(feature): i for feature, i in reversed(self.index.items())}
        self._folded_index = folded | self.index
        self._imputed_columns = dict(
            zip(imputer.features.tolist(), imputer.columns.tolist(), strict=True)
        )
        self._n_imputed_columns = len(set(self._imputed_columns.values()))
        self._layouts: dict[tuple[Feature, ...], Layout] = {}
        self._gaps: dict[tuple[Feature, ...], tuple[list[Token], list[Token]]] = {}
        self._latest: tuple[tuple[Feature, ...], Layout] = (), self._lay_out(())

    def locate(self, feature: Feature) -> int | None:
        """Return a feature's position, however its category is spelt, or None if it is unknown."""
        position = self.index.get(feature)
        if position is None and feature[0] in self._sources:
            return self._folded_index.get(records.fold_case(feature))
        return position

    def find_layout(self, features: tuple[Feature, ...]) -> Layout:
        """Return the layout of a row's features. Most rows have the very tuple of the last one."""
        latest = self._latest
        if latest[0] is not features:
            latest = features, self._layouts.get(features) or self._lay_out(features)
            self._latest = latest
        return latest[1]

    def encode(
        self, features: Sequence[Feature], values: Sequence[float]
    ) -> tuple[Floats, Imputation | None]:
        """Return a row's (1 + 2 n_features,) inputs, and what was imputed, if anything."""
        features, values, n = list(features), list(values), len(self.features)
        for i in filter(lambda i: self._is_category(features[i]), range(len(features))):
            features[i], values[i] = records.as_category(features[i], values[i]), 1
        layout = self.find_layout(tuple(features))
        inputs = np.array(layout.arrange([*values, 0.0, 1.0]), float)
        if layout.is_enough:
            return inputs, None
        cells = np.where(inputs[1 + n :], np.nan, inputs[1 : 1 + n])[None]
        ((_, imputation),) = self.impute_many(cells)
        inputs[1:] = np.append(np.nan_to_num(cells), np.isnan(cells))
        return inputs, imputation

    def select_cells(self, features: tuple[Feature, ...], cells: Floats) -> Floats:
        """Take this encoder's features from cells that have others. NaN is a missing cell."""
        if features == self.features:
            return cells[:, : len(features)].copy()
        selected = np.full((len(cells), len(self.features)), np.nan)
        for source, position in enumerate(map(self.locate, features)):
            if position is not None:
                selected[:, position] = cells[:, source]
        return selected

    def impute_many(self, cells: Floats) -> Iterator[tuple[Integers, Imputation]]:
        """Fill in (n_rows, n_features) cells, and yield each group of rows that lacked the same."""
        if not (self._n_imputed_columns and np.isnan(cells).any()):
            return
        missing = self.imputer.find_missing(cells)
        groups: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(missing.any(axis=1)).tolist():
            groups.setdefault(missing[row].tobytes(), []).append(row)
        for rows in map(np.array, groups.values()):
            yield rows, self.imputer.fill(cells, rows, missing[rows[0]])

    def find_missing_and_unknown(
        self, features: tuple[Feature, ...], values: Sequence[float]
    ) -> tuple[list[Token], list[Token]]:
        """Name the columns that a row lacks, and its categories that the model lacks.

        Rows that have the same features may share the lists.
        """
        if known := self._gaps.get(features):
            return known
        cells = zip(features, values, strict=True)
        given = [f if f in self.index else records.as_category(f, value) for f, value in cells]
        names = {self._sources.get(feature[0]) for feature in given}
        missing = [name for name in self.is_numeric if name not in names]
        unknown = [f for f in given if f[0] in self._sources and self.locate(f) is None]
        gaps = missing, list(map(records.format_feature, unknown))
        if features in self._layouts and not any(map(self._is_category, features)):
            self._gaps[features] = gaps  # since the values made no difference
        return gaps

    def read_question(
        self, cells: Mapping[str, tuple[Any, Any]], target: str, own_target: str = ""
    ) -> dict[str, Any]:
        """Sort a record's fields into "x", "y" and "level".

        Each cell comes both as it was written and as it was parsed, since only the model knows
        whether "07" is a number or a category. The target may also have the model's name for it.
        """
        x, others = {}, dict(cells)
        for name, is_numeric in self.is_numeric.items():
            written, parsed = others.pop(str(name), (None, None))
            if name in self.date_columns:
                if not (is_gap(parsed) or dates.read_date(parsed)):
                    raise BadRecord(f"{name!r:.40} must be a date, not {excerpt(written)}")
            elif isinstance(written, str) and self.locate((name, written)) is not None:
                parsed = written
            elif is_numeric and isinstance(parsed, str) and self.locate((name, parsed)) is None:
                raise BadRecord(f"{name!r:.40} must be a number, not {excerpt(written)}")
            x[name] = parsed
        if x and len(others) == len(cells):
            raise BadRecord(f"it has none of the features {', '.join(map(repr, x)):.200}")
        _, y = others.get(target, others.get(own_target, (None, None)))
        _, level = others.get("interval_level", (None, None))
        if level is not None and not 0 < records.read_number(level, "interval_level") <= 0.999999:
            raise BadRecord(f"interval_level is between 0 and 1, such as 0.95, not {level!r:.40}")
        return {"x": x, "y": None if is_gap(y) else y, "level": level}

    def matrix_without(self, dropped: Mask) -> Floats:
        """Return the matrix that takes the inputs of the other features to those of all."""
        n, imputer = len(self.features), self.imputer
        matrix = np.eye(1 + 2 * n)
        matrix[1 + n + np.flatnonzero(dropped), 0] = 1  # a dropped feature is always missing
        is_dropped = dropped[imputer.features]
        for column in np.unique(imputer.columns[is_dropped]):
            in_column = imputer.columns == column
            others = 1 + imputer.features[in_column & ~is_dropped]
            if len(others):
                # A column's coefficients sum to zero. They must again, or they would reveal the
                # one that was dropped.
                matrix[others, 0] = 1 / len(others)
                matrix[np.ix_(others, others)] -= 1 / len(others)
            elif imputer.means[in_column].max() > 0.5:
                # Nothing is left of the column, so assume its usual category.
                usual = imputer.features[in_column][imputer.means[in_column].argmax()]
                matrix[1 + usual, 0] = len(self.features[usual]) > 1
        return matrix[:, np.r_[True, ~dropped, ~dropped]]

    def _is_category(self, feature: Feature) -> bool:
        """Say whether a number has come in a column of which the model has only categories."""
        return len(feature) == 1 and feature[0] in self._sources and feature not in self.index

    def _lay_out(self, features: tuple[Feature, ...]) -> Layout:
        n, zero, one = len(self.features), -2, -1
        sources, given = [one] + [zero] * n + [one] * n, set()
        for i, position in enumerate(map(self.locate, features)):
            if position is not None:
                sources[1 + position], sources[1 + n + position] = i, zero
                given.add(self._imputed_columns.get(position))
        is_complete = len(given - {None}) == self._n_imputed_columns
        if len(self._layouts) * (len(sources) + 100) > MAX_CACHED_NUMBERS:
            self._layouts.clear()
            self._gaps.clear()
        layout = self._layouts[features] = Layout(
            itemgetter(*sources) if n else itemgetter(slice(one, None)),
            is_complete and not any(map(self._is_category, features)),
        )
        return layout
