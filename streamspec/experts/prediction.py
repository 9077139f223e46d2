"""What a snapshot predicts with: a row's inputs, imputed if need be, and the distribution of y."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import erfc
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

from streamspec.core.batches import is_gap
from streamspec.errors import BadRecord, excerpt
from streamspec.experts import dates, records
from streamspec.sketches.encoding import Feature
from streamspec.storage.codec import stored
from streamspec.types import Floats, Integers, Mask, Token

IMPUTATION_RIDGE = 1e-6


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

    def fill(self, cells: Floats) -> Imputation | None:
        """Fill in, in place, the columns of a row whose cells are all NaN."""
        covered = cells[self.features]
        missing = np.bincount(self.columns, ~np.isnan(covered))[self.columns] == 0
        if not missing.any():
            return None
        scores = (np.nan_to_num(covered) - self.means) / self.deviations
        of_known, of_missing = self.correlation[~missing], self.correlation[missing]
        ridge = IMPUTATION_RIDGE * np.eye(len(of_known))
        slopes = np.linalg.solve(of_known[:, ~missing] + ridge, of_known[:, missing]).T
        deviations, features = self.deviations[missing], self.features[missing]
        cells[features] = self.means[missing] + deviations * (slopes @ scores[~missing])
        unexplained = of_missing[:, missing] - slopes @ of_known[:, missing]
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


class InputEncoder:
    """Turns rows into a snapshot's inputs: (1, each feature's value or 0, missing indicators)."""

    def __init__(self, features: tuple[Feature, ...], imputer: Imputer) -> None:
        self.features, self.imputer = features, imputer
        self.index = {feature: i for i, feature in enumerate(features)}
        sources = {feature[0]: dates.split_name(feature[0]) for feature in features}
        self.date_columns = tuple(column for column, part in sources.values() if part == "year")
        self._sources = {
            name: column if column in self.date_columns else name
            for name, (column, _) in sources.items()
        }
        self.is_numeric = {column: (column,) in self.index for column in self._sources.values()}
        self.categorical_columns = records.find_categorical_columns(features)
        # File format 2 may have several spellings of a category. As in learning, the folded wins.
        folded = {records.fold_case(feature): i for feature, i in reversed(self.index.items())}
        self._folded_index = folded | self.index

    def locate(self, feature: Feature) -> int | None:
        """Return a feature's position, however its category is spelt, or None if it is unknown."""
        position = self.index.get(feature)
        if position is None and feature[0] in self._sources:
            return self._folded_index.get(records.fold_case(feature))
        return position

    def encode(
        self, features: Sequence[Feature], values: Sequence[float]
    ) -> tuple[Floats, Imputation | None]:
        """Return a row's (1 + 2 n_features,) inputs, and what was imputed, if anything."""
        n, index = len(self.features), self.index
        entries = [1.0] + [np.nan] * n + [0.0] * n
        for feature, value in zip(features, values, strict=True):
            position = index.get(feature)
            if position is None:
                position, value = self.locate(records.as_category(feature, value)), 1
                if position is None:
                    continue
            entries[1 + position] = value
        inputs = np.array(entries, float)
        cells = inputs[1 : 1 + n]
        if not np.isnan(cells).any():
            return inputs, None
        imputation = self.imputer.fill(cells)
        inputs[1 + n :] = is_missing = np.isnan(cells)
        cells[is_missing] = 0
        return inputs, imputation

    def find_missing_and_unknown(self, x: Mapping[Any, Any]) -> tuple[list[Token], list[Token]]:
        """Name the columns that a row lacks, and its categories that the model lacks."""
        cells = zip(*records.read_cells(x, self.categorical_columns), strict=True)
        given = [f if f in self.index else records.as_category(f, value) for f, value in cells]
        names = {self._sources.get(feature[0]) for feature in given}
        missing = [name for name in self.is_numeric if name not in names]
        unknown = [f for f in given if f[0] in self._sources and self.locate(f) is None]
        return missing, list(map(records.format_feature, unknown))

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


class Forecast(NamedTuple):
    """The distribution of y at one x: a mixture of k Gaussians, with k = 0 until it is ready."""

    log_probabilities: Floats
    means: Floats
    variances: Floats

    @property
    def probabilities(self) -> Floats:
        """Each expert's probability before y is known."""
        return np.exp(self.log_probabilities)

    def interval(self, level: float) -> tuple[float, float]:
        """Return the central interval that has this probability."""
        if not 0 < level <= 1 - 1e-12:
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r:.40}")
        if not len(self.means):
            return -np.inf, np.inf
        return self._quantile((1 - level) / 2), self._quantile((1 + level) / 2)

    def responsibilities(self, y: float) -> Floats:
        """Return each expert's probability given y."""
        log_joint = self._log_joint(y)
        joint: Floats = np.exp(log_joint - log_joint.max(initial=-np.inf))
        return joint / float(joint.sum())

    def log_density(self, y: float) -> float:
        """Return the log density at y, or 0 if there are no experts."""
        return float(np.logaddexp.reduce(self._log_joint(y))) if len(self.means) else 0.0

    def _log_joint(self, y: float) -> Floats:
        squares = (y - self.means) ** 2 / self.variances
        log_normals = -(squares + np.log(2 * np.pi * self.variances)) / 2
        log_joint: Floats = self.log_probabilities + log_normals
        return log_joint

    def _quantile(self, probability: float) -> float:
        widths = np.sqrt(2 * self.variances)
        experts = np.array([self.probabilities, self.means, widths]).T.tolist()

        def cdf_excess(y: float) -> float:
            cdf = float(sum(p * erfc((mean - y) / width) for p, mean, width in experts)) / 2
            return cdf - probability

        margins = 30 * widths + np.abs(self.means) * 1e-12
        low, high = (self.means - margins).min(), (self.means + margins).max()
        return float(brentq(cdf_excess, low, high, xtol=1e-9 * widths.min(), disp=False))
