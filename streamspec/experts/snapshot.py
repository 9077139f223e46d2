"""The experts at one point in the stream, in the user's own units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from streamspec.core.snapshot import Snapshot
from streamspec.experts import records, summary, tabulating
from streamspec.experts.answers import ExpertAnswer, ExpertDescription
from streamspec.experts.equations import Equation, make_redactor
from streamspec.experts.forecast import Corrections, Forecast, Predictor, list_tails
from streamspec.experts.inputs import Imputer, InputEncoder
from streamspec.experts.predicting import ExpertPredictions, T
from streamspec.experts.profile import FeatureProfile
from streamspec.experts.rules import Rule, keep_rules
from streamspec.kernels.forecasts import Mixture
from streamspec.sketches.encoding import Feature
from streamspec.storage.codec import stored
from streamspec.types import Floats, Mask, Token


@stored(
    "expert_snapshot",
    feature_shifts="leanings",
    leverage_scales="scarcity",
    leverage_factors="doubts",
    max_leverage="reach",
)
@dataclass(frozen=True, eq=False, repr=False)
class ExpertSnapshot(ExpertPredictions, Snapshot):
    """A mixture of linear experts, with the gate that says which is likely at x.

    It is immutable, and predicts by itself, as its estimator did. Its predictions follow any
    recent drift, while the coefficients, equations and rules are the long-run ones.

    Attributes
    ----------
    ids : tuple of int
        The experts, in the order of the arrays' rows. There are none until the model is ready.
    weights : (n_experts,) array
        Each expert's share of the rows.
    target : str
        The name of what is predicted.
    predicts_as_line : bool
        Whether the long-run prediction is least squares, because the mixture's mean is no better.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.SpectralExperts(n_experts=1)
    >>> model.learn_many([{"km": km} for km in range(20)], [3 + 2 * km for km in range(20)])
    >>> snapshot = model.snapshot()
    >>> snapshot.features, snapshot.coefficients.round(2).tolist()
    (('km',), [[2.0]])
    """

    family = "experts"

    # With k experts and n features, a row's inputs are m = 1 + 2n numbers. See `InputEncoder`.
    tokens: tuple[Feature, ...]
    rare: Mask  # (n,); the features that are not shared
    lines: Floats  # (k, m); each expert's mean, as a linear function of the inputs
    gate: Floats  # (k, m); its logit
    variances: Floats  # (k, m); its noise variance
    uncertainty: Floats  # (k, 1 + n); the standard errors of its intercept and coefficients
    feature_shifts: (
        Floats  # (k, n); each feature's mean in its rows, as a standard score among all rows
    )
    leverage_scales: Floats  # (k,); how many times fewer rows it rests on than the common line
    leverage_factors: Floats  # (D, m); a row's leverage is ‖leverage_factors @ inputs‖²
    max_leverage: float  # above this the gate has seen nothing like x, and the line predicts
    common_line: Floats  # (m,); the least-squares line
    predicts_as_line: bool
    imputer: Imputer
    target: str = "y"
    profile: FeatureProfile | None = None  # None in file formats up to 5
    expert_rules: tuple[Rule | None, ...] = ()  # one for each expert, or none if none were sought
    corrections: Corrections | None = None
    trend_limits: tuple[tuple[Token, float, float], ...] = ()  # a date's trend is clipped to these

    @cached_property
    def features(self) -> tuple[Token, ...]:
        """The numeric features by their names, and the categories as "name=value"."""
        return tuple(map(records.format_feature, self.tokens))

    @property
    def intercepts(self) -> Floats:
        """Each expert's intercept, (n_experts,)."""
        return self.lines[:, 0]

    @property
    def coefficients(self) -> Floats:
        """Each expert's slopes, (n_experts, n_features)."""
        return self.lines[:, 1 : 1 + len(self.tokens)]

    @property
    def intercept_errors(self) -> Floats:
        """The standard errors of the intercepts, (n_experts,)."""
        return self.uncertainty[:, 0]

    @property
    def standard_errors(self) -> Floats:
        """The standard errors of the coefficients, (n_experts, n_features)."""
        return self.uncertainty[:, 1:]

    @property
    def noise(self) -> Floats:
        """The standard deviation of y around each expert's line, (n_experts,)."""
        return np.sqrt(self.variances[:, 0])

    @property
    def is_gated(self) -> bool:
        """Whether the experts' probabilities depend on x."""
        return bool(self.gate[:, 1:].any())

    @property
    def drift(self) -> Floats:
        """What is added at present to each expert's line, and last to that of least squares."""
        return self._corrections.drift

    @property
    def drift_limits(self) -> tuple[float, float]:
        """The range of the recent residuals. A row's drift fades if it would lie beyond that."""
        low, high = self._corrections.drift_limits.tolist()
        return low, high

    @property
    def is_drifting(self) -> bool:
        """Whether the latest rows have departed from the long-run lines."""
        return bool(self.drift.any())

    @property
    def level_shift(self) -> float:
        """By how much the drift has raised the predictions of the latest rows, on average."""
        return self._corrections.level_shift

    @property
    def share_shifts(self) -> Floats:
        """What is added at present to each expert's logit, (n_experts,)."""
        return self._corrections.share_shifts

    @property
    def recent_weights(self) -> Floats:
        """Each expert's share at present, (n_experts,). On a steady stream this is `weights`."""
        shares = self._corrections.shares
        return self.weights if shares is None else shares

    def without_drift(self) -> Self:
        """Return the long-run model, for rows that do not come after the latest ones."""
        if not (self.is_drifting or self.share_shifts.any() or self._corrections.uses_gate):
            return self
        return replace(self, corrections=None)  # the calibration was that of the corrected model

    def forecast(self, x: Mapping[Any, Any]) -> Forecast:
        """Return the distribution of y for a row.

        Each expert's variance is its noise, plus the uncertainty of its line and of any imputation.
        """
        return self._predictor.forecast(x)

    def equations(self) -> dict[int, Equation]:
        """Return each expert's long-run line by id, in a form that a person can evaluate."""
        return summary.write_equations(self)

    def rules(self) -> dict[int, Rule]:
        """Return by id when each expert applies. One that no short rule tells apart is left out."""
        return summary.get_rules(self)

    def labels(self) -> dict[int, str]:
        """Return each expert's equation in the shareable features, or a few words if it is long."""
        return summary.label_experts(self.drop_features(self.rare))

    def shareable(self) -> Self:
        """Return the model without its rare features, which also leave the labels of the past."""
        shared = self.drop_features(self.rare)
        if not self.ready:  # the line of a few rows would reveal them
            shared = shared._map_linear_functions(lambda functions: 0 * functions)
        redact = make_redactor(shared.target, shared.tokens)
        history = replace(shared.history, labels=tuple(map(redact, shared.history.labels)))
        events = tuple(replace(event, label=redact(event.label)) for event in shared.events)
        return replace(shared, history=history, events=events)

    def drop_features(self, dropped: Mask) -> Self:
        """Return the same model for rows that do without these features."""
        if not dropped.any():
            return self
        kept = ~dropped
        tokens = tuple(compress(self.tokens, kept))
        matrix = self.encoder.matrix_without(dropped)
        mapped = self._map_linear_functions(lambda functions: functions @ matrix)
        imputer = self.imputer.keep_features(kept)
        profile = self.profile.keep_features(kept) if self.profile else None
        return replace(
            mapped,
            lines=profile.centre_lines(mapped.lines, imputer) if profile else mapped.lines,
            tokens=tokens,
            rare=self.rare[kept],
            uncertainty=self.uncertainty[:, np.r_[True, kept]],
            feature_shifts=self.feature_shifts[:, kept],
            imputer=imputer,
            profile=profile,
            trend_limits=tuple(each for each in self.trend_limits if each[:1] in tokens),
            expert_rules=keep_rules(self.expert_rules, tokens),
        )

    def to_mixture(self) -> Mixture:
        """Lay the model out in new arrays, as the kernels take it."""
        k, corrections = len(self.ids), self._corrections
        lines = [self.lines, self.common_line, corrections.drift]
        columns = np.vstack([*lines, self.gate, self.variances, self.leverage_factors])
        # A row's further inputs are what imputation adds to each expert's variance.
        functions = np.vstack([columns.T, np.eye(k, len(columns), 3 * k + 2)])
        functions = np.ascontiguousarray(functions)
        return Mixture(
            functions,
            np.flatnonzero(functions.any(axis=1)),
            np.log(self.weights),
            self.variances[:, 0] * self.leverage_scales,
            corrections.share_shifts.copy(),
            corrections.drift_limits.copy(),
            corrections.gaussian.copy(),
            float(self.max_leverage),
            bool(self.predicts_as_line and not corrections.uses_gate),
        )

    def to_predictor(self, mixture: Mixture) -> Predictor:
        """Return what answers questions with these arrays."""
        calibration, index = self._corrections.calibration, self.encoder.index
        return Predictor(
            self.encoder,
            self.ids,
            mixture,
            self.coefficients,
            calibration,
            self.target,
            self.n_seen,
            tuple((1 + index[name,], low, high) for name, low, high in self.trend_limits),
        )

    def answer(self, x: Mapping[str, Any]) -> ExpertAnswer:
        """Predict for a record, as JSON data.

        The record has the row as "x", and may have its target "y" and an interval's "level". Or
        else it has the arguments of `InputEncoder.read_question`.
        """
        return self._predictor.answer(x)

    def answer_many(self, questions: Sequence[Any]) -> list[ExpertAnswer]:
        """Do `answer` for each of many records."""
        return self._predictor.answer_many(questions)

    def tabulate(self, questions: Sequence[Any]) -> dict[str, list[Any]]:
        """Return each row's prediction, interval and expert, and how strange any target is."""
        rules = {i: str(rule) for i, rule in self.rules().items()}
        return tabulating.tabulate(self._predictor, questions, self.labels(), rules)

    def describe(self, n: int = 10) -> ExpertDescription:
        """Summarise the experts. `n` is ignored, since a part of a line would mislead."""
        return summary.describe_experts(self)

    def portable(self) -> dict[str, Any]:
        """Return the summary, and all that a program without streamspec needs to predict."""
        corrections = self._corrections
        drift = corrections.drift.copy()
        lines = np.vstack([self.lines, self.common_line]) + drift
        if corrections.share_shifts.any():
            shifted = self.weights * np.exp(corrections.share_shifts)
            for functions in (lines, drift):
                functions[-1] += (shifted / shifted.sum() - self.weights) @ functions[:-1]
        gate = self.gate.copy()
        gate[:, 0] += corrections.share_shifts
        # An export rounds arrays but not lists, and a feature near 1e9 needs every digit.
        return {
            **self.describe(),
            "family": self.family,
            "predicts_as_line": self._predictor.mixture.predicts_as_line,
            "ids": self.ids,
            "tokens": self.tokens,
            "lines": lines[:-1].tolist(),
            "gate": gate.tolist(),
            "variances": self.variances.tolist(),
            "doubts": self.leverage_factors.tolist(),
            "common_line": lines[-1].tolist(),
            "scarcity": self.leverage_scales.tolist(),
            "reach": self.max_leverage,
            "drift": drift.tolist(),
            "drift_limits": corrections.drift_limits.tolist(),
            "trend_limits": self.trend_limits,
            "gaussian": corrections.gaussian.tolist(),
            "tails": list_tails(corrections.calibration),
            "imputer": {name: array.tolist() for name, array in vars(self.imputer).items()},
        }

    @cached_property
    def encoder(self) -> InputEncoder:
        """The map from a row's cells to the inputs of the linear functions."""
        return InputEncoder(self.tokens, self.imputer, [name for name, *_ in self.trend_limits])

    @property
    def columns(self) -> dict[Token, bool]:
        """The columns that features come from, and whether each takes numbers."""
        return self.encoder.is_numeric

    @property
    def date_columns(self) -> tuple[Token, ...]:
        """The columns that hold dates."""
        return self.encoder.date_columns

    @cached_property
    def _corrections(self) -> Corrections:
        k = len(self.ids)
        return self.corrections or Corrections(
            np.zeros((k + 1, len(self.common_line))), np.zeros(k)
        )

    @cached_property
    def _predictor(self) -> Predictor:
        return self.to_predictor(self.to_mixture())

    def _ask(self, method: Callable[..., T], *arguments: Any) -> T:
        return method(self._predictor, *arguments)

    def _map_linear_functions(self, transform: Callable[[Floats], Floats]) -> Self:
        """Transform every array whose rows are linear functions of the inputs."""
        return replace(
            self,
            lines=transform(self.lines),
            gate=transform(self.gate),
            variances=transform(self.variances),
            leverage_factors=transform(self.leverage_factors),
            common_line=transform(self.common_line),
            corrections=self.corrections and replace(self.corrections, drift=transform(self.drift)),
        )
