"""Answer questions about a row. Snapshots and estimators both do so through a `Predictor`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import exp
from struct import Struct
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from river.utils import dataframe

from streamspec.core.batches import frame_to_rows, read_all
from streamspec.core.snapshot import round_shares
from streamspec.errors import BadRecord
from streamspec.experts import records
from streamspec.experts.answers import ExpertAnswer
from streamspec.experts.inputs import Imputation, InputEncoder
from streamspec.kernels import forecasts
from streamspec.kernels.calibration import DEVIATIONS, TAILS
from streamspec.kernels.forecasts import (
    LOG_PEAK,
    MEAN,
    N_FORECAST_ROWS,
    PROBABILITY,
    VARIANCE,
    Mixture,
)
from streamspec.sketches.encoding import Feature
from streamspec.storage.codec import stored
from streamspec.types import Floats

INTERVALS, SCORES = range(2)
"""The rows of a calibration."""


def no_calibration() -> Floats:
    """Return the calibration that leaves a forecast's tails as they are."""
    return np.zeros((2, len(TAILS)))


@stored("corrections")
@dataclass(frozen=True)
class Corrections:
    """What the latest rows add to a long-run mixture of k experts. See `kernels.drift`."""

    drift: Floats  # (k + 1, m); added to the experts' lines, and to that of least squares
    share_shifts: Floats  # (k,); added to the logits
    level_shift: float = 0.0  # the mean of the drift over the latest rows
    gaussian: Floats = field(default_factory=lambda: np.array([0.0, 1.0]))  # as in `Mixture`
    calibration: Floats = field(default_factory=no_calibration)
    drift_limits: Floats = field(default_factory=lambda: np.zeros(2))  # as in `Mixture`
    shares: Floats | None = None  # (k,); of the latest rows, if they are shifted
    uses_gate: bool = (
        False  # whether the experts predict, although least squares does in the long run
    )


class Forecast(NamedTuple):
    """The distribution of y at one x: a mixture of Gaussians, which is empty until it is ready."""

    components: Floats  # (N_FORECAST_ROWS, k + 1), as in `kernels.forecasts`
    calibration: Floats

    @property
    def means(self) -> Floats:
        """What each expert predicts."""
        return self.components[MEAN, :-1]

    @property
    def probabilities(self) -> Floats:
        """Each expert's probability before y is known."""
        probabilities: Floats = self.components[PROBABILITY, :-1]
        return probabilities / float(probabilities.sum())

    def responsibilities(self, y: float) -> Floats:
        """Return each expert's probability given y."""
        experts = self.components[:, :-1]
        logits = experts[LOG_PEAK] - (y - experts[MEAN]) ** 2 / experts[VARIANCE] / 2
        odds: Floats = np.exp(logits - logits.max(initial=-np.inf))
        return odds / float(odds.sum())

    def log_density(self, y: float) -> float:
        """Return the log density at y, or 0 if there are no experts."""
        return forecasts.log_density(self.components, float(y)) if len(self.means) else 0.0

    def interval(self, level: float) -> tuple[float, float]:
        """Return the central interval that has lately held this share of the targets."""
        if not 0 < level <= 1 - 1e-12:
            raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r:.40}")
        if not len(self.means):
            return -np.inf, np.inf
        observed = _observed_deviations(self.calibration[INTERVALS])
        tail = _map_tail(1 - level, DEVIATIONS, observed) / 2
        low, high = (forecasts.find_quantile(self.components, tail, side) for side in (-1.0, 1.0))
        return low, high

    def tail_probability(self, y: float) -> float:
        """Return the share of ordinary targets that would have a lower density than y."""
        if not len(self.means):
            return 1.0
        tail = forecasts.density_tail(self.components, float(y))
        return _map_tail(tail, _observed_deviations(self.calibration[SCORES]), DEVIATIONS)


@dataclass
class Predictor:
    """A mixture, with all that it takes to read a row and word the answer.

    `ExpertPredictions` documents the methods.
    """

    encoder: InputEncoder
    ids: tuple[int, ...]
    mixture: Mixture
    slopes: Floats  # (k, n_features); they turn the uncertainty of an imputation into noise
    calibration: Floats
    target: str
    n_seen: int
    trend_limits: tuple[tuple[int, float, float], ...]  # an input, and the range it is clipped to

    def __post_init__(self) -> None:
        self._handle = forecasts.bind(self.mixture)
        self._forecast_shape = N_FORECAST_ROWS, len(self.ids) + 1
        n_inputs = 1 + 2 * len(self.encoder.features)
        self.latest: tuple[records.RowCells, Floats] = ((), [np.nan]), np.empty(0)  # last predicted
        self._row_shape = 1, n_inputs + len(self.ids) + 1
        self._pack: Any = Struct(f"{n_inputs}d{8 * len(self.ids)}xd").pack_into

    def encode(
        self, features: tuple[Feature, ...], values: Sequence[float], y: float = 0.0
    ) -> Floats:
        """Return one row of inputs, what imputation adds to each expert's variance, and y."""
        arrange, is_enough = self.encoder.find_layout(features)
        if is_enough:
            row: Floats = np.empty(self._row_shape)
            self._pack(row, 0, *arrange([*values, 0.0, 1.0]), y)  # faster than `np.array`
        else:
            inputs, imputation = self.encoder.encode(features, values)
            noise = self._imputation_noise(imputation) if imputation else np.zeros(len(self.ids))
            row = np.concatenate([inputs, noise, [y]])[None]
        for i, low, high in self.trend_limits:
            row[0, i] = row[0, i] and min(max(row[0, i], low), high)  # a missing one stays 0
        return row

    def encode_many(self, cells: Floats, targets: Floats) -> Floats:
        """Do as `encode` for (n_rows, n_features) cells, which are NaN where they are missing."""
        noise = np.zeros((len(cells), len(self.ids)))
        for rows, imputation in self.encoder.impute_many(cells):
            noise[rows] = self._imputation_noise(imputation)
        for i, low, high in self.trend_limits:
            cells[:, i - 1] = cells[:, i - 1].clip(low, high)
        is_missing = np.isnan(cells)
        values = np.where(is_missing, 0, cells)
        return np.column_stack([np.ones(len(cells)), values, is_missing, noise, targets])

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        """Return the mean of y."""
        cells = records.read_cells(x, self.encoder.categorical_columns)
        row = self.encode(*cells)
        self.latest = cells, row
        return self._predict(self._handle, row, np.empty(self._forecast_shape), 0.0)

    def predict_many(self, X: Any) -> Any:
        """Return the mean of y for each row of a batch."""
        values = np.array(
            read_all(self.list_rows(X), None, lambda x, _: self.predict_one(x)), float
        )
        if isinstance(X, list | np.ndarray):
            return values
        return dataframe.to_native_series(values, like=nw.from_native(X, eager_only=True), name="y")

    def list_rows(self, X: Any) -> Any:
        """List a batch's rows. A table of other columns is refused, or all would get the mean."""
        rows, features = frame_to_rows(records.array_to_rows(X)), self.encoder.is_numeric.keys()
        is_table = nw.dependencies.is_into_dataframe(X) or getattr(X, "ndim", 1) == 2
        if is_table and rows and features and features.isdisjoint(rows[0]):
            raise BadRecord(
                f"the table has none of the features {', '.join(map(repr, features)):.200}: "
                "pass a data frame with those columns"
            )
        return rows

    def forecast(self, x: Mapping[Any, Any]) -> Forecast:
        """Return the distribution of y."""
        return self._run(x)[1]

    def predict_experts_one(self, x: Mapping[Any, Any]) -> dict[int, float]:
        """Return each expert's prediction, by id."""
        return self._by_id(self.forecast(x).means)

    def gate_one(self, x: Mapping[Any, Any]) -> dict[int, float]:
        """Return each expert's probability given x, by id."""
        return self._by_id(self.forecast(x).probabilities)

    def predict_interval_one(self, x: Mapping[Any, Any], level: float) -> tuple[float, float]:
        """Return a central interval for y."""
        return self.forecast(x).interval(level)

    def responsibilities_one(self, x: Mapping[Any, Any], y: float) -> dict[int, float]:
        """Return each expert's probability given y, by id."""
        return self._by_id(self.forecast(x).responsibilities(records.read_number(y)))

    def log_density_one(self, x: Mapping[Any, Any], y: float) -> float:
        """Return the log density of y given x."""
        return self.forecast(x).log_density(records.read_number(y))

    def score_one(self, x: Mapping[Any, Any], y: float) -> float:
        """Return the share of ordinary rows that would look less strange."""
        return self._score(self.forecast(x), records.read_number(y))

    def read_question(self, x: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return a record's "x", and any "y" and "level", whichever of its two forms it has."""
        return self.encoder.read_question(**x, own_target=self.target) if "cells" in x else x

    def answer(self, x: Mapping[str, Any]) -> ExpertAnswer:
        """Predict for a record, as JSON data. See `ExpertSnapshot.answer`."""
        question = self.read_question(x)
        row, y = question.get("x", {}), question.get("y")
        prediction, forecast = self._run(row)
        if not self.ids:
            return {"prediction": prediction, "expert": None, "shares": {}}
        y = None if y is None else records.read_number(y)
        prior = forecast.probabilities
        posterior = prior if y is None else forecast.responsibilities(y)
        answer: ExpertAnswer = {
            "prediction": prediction,
            "interval": list(forecast.interval(question.get("level") or 0.95)),
            "expert": self.ids[np.argmax(posterior)],
            "experts": self._by_id(forecast.means),
            "shares": round_shares(self.ids, prior.tolist()),
        }
        if y is not None:
            answer["responsibilities"] = round_shares(self.ids, posterior.tolist())
            answer["log_density"] = round(forecast.log_density(y), 4)
            answer["score"] = round(self._score(forecast, y), 6)
        # These are listed so that a misspelt field does not pass unnoticed.
        missing, unknown = self.encoder.find_missing_and_unknown(row)
        if missing:
            answer["missing"] = missing
        if unknown:
            answer["unknown"] = unknown
        return answer

    @cached_property
    def _predict(self) -> Callable[..., float]:
        return forecasts.specialize_predict(self._handle)

    def _run(self, x: Mapping[Any, Any]) -> tuple[float, Forecast]:
        row = self.encode(*records.read_cells(x, self.encoder.categorical_columns))
        # Small errors on recent rows do not show that a missing value is imputed any better.
        is_imputed = bool(self.ids and row[0, -2] > 0)
        calibration = self.calibration.clip(0) if is_imputed else self.calibration
        components = np.empty(self._forecast_shape)
        prediction = self._predict(self._handle, row, components, float(is_imputed))
        return prediction, Forecast(components, calibration)

    def _score(self, forecast: Forecast, y: float) -> float:
        # Of n rows, none can be known to be rarer than one in n + 1.
        return (1 - forecast.tail_probability(y)) * self.n_seen / (self.n_seen + 1)

    def _imputation_noise(self, imputation: Imputation) -> Floats:
        slopes = self.slopes[:, imputation.features]
        noise: Floats = ((slopes @ imputation.covariance) * slopes).sum(axis=1).clip(1e-300)
        return noise

    def _by_id(self, values: Floats) -> dict[int, float]:
        return dict(zip(self.ids, values.tolist(), strict=True))


def list_tails(calibration: Floats) -> dict[str, list[float]]:
    """Return shares of the rows, and the forecast's tail probabilities that so many fell below."""
    intervals, scores = np.exp(-(_observed_deviations(calibration) ** 2) / 2).tolist()
    return {"shares": TAILS.tolist(), "intervals": intervals, "scores": scores}


def _observed_deviations(stretches: Floats) -> Floats:
    return np.maximum.accumulate(DEVIATIONS * np.exp(stretches), axis=-1)


def _map_tail(tail: float, sources: Floats, targets: Floats) -> float:
    """Map a tail probability linearly between knots, on the scale of `to_deviations`."""
    deviations = forecasts.to_deviations(tail)
    mapped = deviations * float(np.interp(deviations, sources, targets / sources))
    if sources[0] < deviations < sources[-1]:
        mapped = float(np.interp(deviations, sources, targets))
    return max(exp(-(mapped**2) / 2), forecasts.MIN_TAIL)
