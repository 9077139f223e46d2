"""Answer questions about a row. Snapshots and estimators both do so through a `Predictor`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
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
from streamspec.kernels import answers, forecasts
from streamspec.kernels.calibration import TAILS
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
from streamspec.types import Floats, Token

DEFAULT_LEVEL = 0.95


class EncodedQuestion(NamedTuple):
    """A record that has been checked."""

    row: Floats  # from `Predictor.encode`
    has_target: bool
    level: float  # of the interval
    gaps: tuple[list[Token], list[Token]]  # the missing columns, and the unknown categories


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

    # The next three also take the components of many rows, along a first axis.

    @property
    def means(self) -> Floats:
        """What each expert predicts."""
        return self.components[..., MEAN, :-1]

    @property
    def probabilities(self) -> Floats:
        """Each expert's probability before y is known."""
        return _normalize(self.components[..., PROBABILITY, :-1])

    def responsibilities(self, y: float | Floats) -> Floats:
        """Return each expert's probability given y."""
        peaks, variances = self.components[..., LOG_PEAK, :-1], self.components[..., VARIANCE, :-1]
        logits = peaks - (y - self.means) ** 2 / variances / 2
        return _normalize(np.exp(logits - logits.max(axis=-1, keepdims=True, initial=-np.inf)))

    def log_density(self, y: float) -> float:
        """Return the log density at y, or 0 if there are no experts."""
        return forecasts.log_density(self.components, float(y)) if len(self.means) else 0.0

    def interval(self, level: float) -> tuple[float, float]:
        """Return the central interval that has lately held this share of the targets."""
        _check_level(level)
        if not len(self.means):
            return -np.inf, np.inf
        return answers.find_interval(self.components, self.calibration, float(level))

    def tail_probability(self, y: float) -> float:
        """Return the share of ordinary targets that would have a lower density than y."""
        if not len(self.means):
            return 1.0
        return answers.find_tail(self.components, self.calibration, float(y))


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
        row = self.encode(*records.read_cells(x, self.encoder.categorical_columns))
        is_imputed = answers.is_imputed(row, len(self.ids))
        components = np.empty(self._forecast_shape)
        self._predict(self._handle, row, components, float(is_imputed))
        return Forecast(components, self.calibration.clip(0) if is_imputed else self.calibration)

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
        return float(_score(self.forecast(x).tail_probability(records.read_number(y)), self.n_seen))

    def read_question(self, x: Mapping[str, Any]) -> Mapping[str, Any]:
        """Return a record's "x", and any "y" and "level", whichever of its two forms it has."""
        return self.encoder.read_question(**x, own_target=self.target) if "cells" in x else x

    def answer(self, x: Mapping[str, Any]) -> ExpertAnswer:
        """Predict for a record, as JSON data. See `ExpertSnapshot.answer`."""
        return self.answer_many([x])[0]

    def answer_many(self, questions: Sequence[Mapping[str, Any]]) -> list[ExpertAnswer]:
        """Predict for each record."""
        encoded = list(map(self.encode_question, questions))
        if not encoded:
            return []
        rows, has_targets, levels, gaps = zip(*encoded, strict=True)
        return self.answer_rows(np.concatenate(rows), has_targets, np.array(levels), gaps)

    def encode_question(self, x: Mapping[str, Any]) -> EncodedQuestion:
        """Read a record, in either form."""
        question = self.read_question(x)
        cells = records.read_cells(question.get("x", {}), self.encoder.categorical_columns)
        y, level = question.get("y"), _check_level(question.get("level") or DEFAULT_LEVEL)
        row = self.encode(*cells, 0.0 if y is None else records.read_number(y))
        gaps = self.encoder.find_missing_and_unknown(*cells)
        return EncodedQuestion(row, y is not None, level, gaps)

    def answer_rows(
        self,
        rows: Floats,
        has_targets: Sequence[bool],
        levels: Floats,
        gaps: Sequence[tuple[list[Token], list[Token]]],
        assess_and_learn: Callable[..., None] | None = None,
    ) -> list[ExpertAnswer]:
        """Answer the columns of encoded questions, and perhaps learn a row after each."""
        n, ids = len(rows), self.ids
        components, numbers = np.empty((n, *self._forecast_shape)), np.zeros((n, answers.N_NUMBERS))
        assess = assess_and_learn or answers.assess_rows
        assess(self._handle, rows, levels, self.calibration, (components, numbers))
        predictions, lows, highs, log_densities, _ = numbers.T.tolist()
        if not ids:
            return [{"prediction": each, "expert": None, "shares": {}} for each in predictions]

        n_seen = self.n_seen + (np.arange(n) if assess_and_learn else 0)
        scores = _score(numbers[:, answers.TAIL], n_seen).round(6).tolist()
        forecast = Forecast(components, self.calibration)
        shares = round_shares(ids, forecast.probabilities)
        posteriors = round_shares(ids, forecast.responsibilities(rows[:, -1:]))
        means, found = iter(forecast.means.ravel().tolist()), []
        for i, (missing, unknown) in enumerate(gaps):
            answer: ExpertAnswer = {
                "prediction": predictions[i],
                "interval": [lows[i], highs[i]],
                "expert": next(iter(posteriors[i] if has_targets[i] else shares[i])),
                "experts": dict(zip(ids, means, strict=False)),  # it takes as many as there are ids
                "shares": shares[i],
            }
            if has_targets[i]:
                answer["responsibilities"] = posteriors[i]
                answer["log_density"] = round(log_densities[i], 4)
                answer["score"] = scores[i]
            # These are listed so that a misspelt field does not pass unnoticed.
            if missing:
                answer["missing"] = list(missing)
            if unknown:
                answer["unknown"] = list(unknown)
            found.append(answer)
        return found

    @cached_property
    def _predict(self) -> Callable[..., float]:
        return forecasts.specialize_predict(self._handle)

    def _imputation_noise(self, imputation: Imputation) -> Floats:
        slopes = self.slopes[:, imputation.features]
        noise: Floats = ((slopes @ imputation.covariance) * slopes).sum(axis=1).clip(1e-300)
        return noise

    def _by_id(self, values: Floats) -> dict[int, float]:
        return dict(zip(self.ids, values.tolist(), strict=True))


def list_tails(calibration: Floats) -> dict[str, list[float]]:
    """Return shares of the rows, and the forecast's tail probabilities that so many fell below."""
    observed = np.array([answers.observed_deviations(row) for row in calibration])
    intervals, scores = np.exp(-(observed**2) / 2).tolist()
    return {"shares": TAILS.tolist(), "intervals": intervals, "scores": scores}


def _check_level(level: float) -> float:
    if not 0 < level <= 1 - 1e-12:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r:.40}")
    return float(level)


def _normalize(odds: Floats) -> Floats:
    shares: Floats = odds / odds.sum(axis=-1, keepdims=True)
    return shares


def _score(tail_probability: Any, n_seen: Any) -> Any:
    # Of n rows, none can be known to be rarer than one in n + 1.
    return (1 - tail_probability) * n_seen / (n_seen + 1)
