"""The river estimator for mixtures of linear regressions. Its method is in `algorithm`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from threading import RLock
from typing import Any, TypeAlias

from river import base

from streamspec.core.batches import read_all
from streamspec.core.clock import HalfLife, Time, seconds
from streamspec.core.estimator import Estimator
from streamspec.core.events import DEFAULT_FALSE_ALARM_RATE, MAX_FALSE_ALARM_RATE, Event
from streamspec.core.settings import check_choice, check_integer, check_rate, check_size
from streamspec.core.suggestion import Size
from streamspec.core.tokens import MAX_TOKEN_LENGTH
from streamspec.errors import BadRecord
from streamspec.experts import dates, records
from streamspec.experts.algorithm import MAX_EXPERTS, ExpertAlgorithm
from streamspec.experts.answers import ExpertAnswer
from streamspec.experts.buffer import RegressionBuffer
from streamspec.experts.forecast import Predictor
from streamspec.experts.live import ExpertAnswerer, LiveExperts
from streamspec.experts.predicting import ExpertPredictions, T
from streamspec.experts.snapshot import ExpertSnapshot
from streamspec.experts.state import ExpertState
from streamspec.experts.tables import RegressionTable, read_table
from streamspec.sketches.encoding import Feature
from streamspec.solvers.convex import cvxpy
from streamspec.types import Token

METHODS = ("centred", "nuclear")
SOLVERS = ("admm", "cvxpy")
MAX_FEATURES = 1000

_LOCK = RLock()  # several threads may ask one estimator for predictions

CheckedRow: TypeAlias = tuple[tuple[Feature, ...], list[float], float]
"""A row's features, their values, and its target."""


class SpectralExperts(
    ExpertPredictions, Estimator[ExpertState, RegressionBuffer, ExpertSnapshot], base.Regressor
):
    """A regressor that finds the linear laws which a stream of (x, y) mixes.

    Each law is an expert, with its own noise. A softmax gate gives the experts' probabilities from
    x, where the features tell them apart. Where they do not, it predicts by least squares. When
    the stream drifts, its predictions and intervals follow within tens of rows.

    A feature is a number, a date, text that spells either, or other text for a category. It may be
    absent, None or NaN. A date gives a trend, and its hour, weekday and month where they pay.
    Identifiers, such as e-mail addresses and keys, and constant text are left out.

    Parameters
    ----------
    n_experts : int or "auto", default 3
        The most experts to find, up to 64; "auto" allows 8. There are fewer while the data
        supports fewer.
    method : {"centred", "nuclear"}, default "centred"
        How the moments are regressed. "centred" uses least squares, and scales to hundreds of
        features. "nuclear" penalises nuclear norms as in [1]_, in at most 14 directions.
    solver : {"admm", "cvxpy"}, default "admm"
        For "nuclear". "cvxpy" is far slower, and needs the `convex` extra.
    max_features : int, default 256
        The most features to keep, up to 1,000, counting each category. Frequent newcomers replace
        the rarest, and a row that has more is refused.
    categorical : iterable of names, optional
        The columns that hold categories, although they look like numbers or identifiers.
    target : str, optional
        The target's name, for equations and events. By default it is that of the series that
        `learn_many` is given, or else "y".
    half_life : float or timedelta, optional
        How fast the past fades, in records or in event time. By default it does not.
    moment : name, optional
        The feature that holds a row's time, if no `t` is given. river's `progressive_val_score`
        does not pass its own `moment` on, so give both the same name.
    refresh_every : int, optional
        Records between refreshes. By default they come at doubling counts, and once a half-life.
    follow_drift : bool, default True
        Whether predictions follow the latest rows, once those have clearly departed from the
        long-run lines or shares. Turn it off for a table that is sorted, and not in time order.
    false_alarm_rate : float, default 5e-5
        The most events of a shift that a steady stream may raise for each row. 0 turns them off.
    polish : bool, default True
        Whether EM improves on the moment estimate and adds a gate [2]_, at each refresh and online
        between them [3]_. With False the experts' lines and probabilities come from the moments
        alone, change only at a refresh, and are adopted without a validation test. There is no
        gate, so `predict_one` is nearly always least squares. The sample of raw rows, which has
        room for 6,000 to 24,000, is still kept and saved. It standardises the features, picks
        among the moment estimates, and gives the noise, `weights` and standard errors.
    device : {"auto", "cpu", "cuda"}, default "auto"
        Where the moments are solved.
    seed : int or None, default 0
        The same seed, records and refreshes give the same model. None draws a seed.

    Attributes
    ----------
    n_seen : int
        The number of rows that have been learnt.
    events : tuple of Event
        The latest shifts of the target's level and of the experts' shares, and changes among them.

    References
    ----------
    .. [1] Chaganty and Liang, "Spectral Experts for Estimating Mixtures of Linear Regressions".
    .. [2] Jacobs, Jordan, Nowlan and Hinton, "Adaptive Mixtures of Local Experts".
    .. [3] Cappé and Moulines, "On-line Expectation-Maximization Algorithm for Latent Data Models".

    Examples
    --------
    >>> import random, streamspec
    >>> model, rng = streamspec.SpectralExperts(n_experts=3), random.Random(0)
    >>> for _ in range(1000):
    ...     km = rng.uniform(1, 20)
    ...     fare = rng.choice([3 + 2 * km, 10 + 4 * km]) + rng.gauss(0, 0.2)
    ...     model.learn_one({"km": km}, fare)
    >>> model.refresh().reason
    'the data supports 2 of 3 experts'
    >>> sorted(model.snapshot().coefficients.round(1).tolist())
    [[2.0], [4.0]]
    >>> sorted(round(fare) for fare in model.predict_experts_one({"km": 10}).values())
    [23, 50]
    """

    family = "experts"
    _size_setting = "n_experts"

    def __init__(
        self,
        n_experts: Size = 3,
        method: str = "centred",
        *,
        solver: str = "admm",
        max_features: int = 256,
        categorical: Iterable[Token] | None = None,
        target: str | None = None,
        half_life: HalfLife = None,
        moment: "Token | None" = None,
        refresh_every: int | None = None,
        follow_drift: bool = True,
        false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE,
        polish: bool = True,
        device: str = "auto",
        seed: int | None = 0,
    ) -> None:
        _check_settings(n_experts, method, solver, max_features)
        check_rate("false_alarm_rate", false_alarm_rate, MAX_FALSE_ALARM_RATE)
        if not isinstance(target, str | None):
            raise ValueError(f"target must be the target's name, not {target!r:.40}")
        columns = () if categorical is None else records.read_column_names(categorical)
        self.n_experts = n_experts
        self.method = method
        self.solver = solver
        self.max_features = max_features
        self.categorical = columns or None
        self.target = target
        self.moment = moment
        self.follow_drift = follow_drift
        self.false_alarm_rate = false_alarm_rate
        algorithm = ExpertAlgorithm(
            size=n_experts,
            method=method,
            solver=solver,
            max_features=int(max_features),
            categorical_columns=columns,
            half_life=half_life,
            target=(target or "")[:MAX_TOKEN_LENGTH],
            follow_drift=bool(follow_drift),
            false_alarm_rate=false_alarm_rate,
            polish=polish,
            device=device,
        )
        super().__init__(algorithm, refresh_every, seed)

    def learn_one(self, x: Mapping[Any, Any], y: Any, t: Time | None = None) -> None:
        """Learn a row.

        Parameters
        ----------
        x : dict
            The features, by name.
        y : float or str
            The target, or text that spells it.
        t : datetime or float, optional
            The row's time, which is needed if `half_life` is a timedelta. By default it is the
            feature that `moment` names.

        Raises
        ------
        BadRecord
            If the row is not valid. The model is then unchanged.
        """
        row, is_dated = self._read(x, y), self._learner.is_dated
        self._learn(row, seconds(self._find_time(x) if t is None else t) if is_dated else None)

    def learn_many(self, X: Any, y: Any, t: Any = None) -> None:
        """Learn a batch of rows, with the same result as `learn_one` for each.

        Parameters
        ----------
        X : data frame, array or list of dicts
            The rows. The columns of a plain array are named 0, 1 and so on.
        y : sequence of float
            Their targets.
        t : time or sequence of times, optional
            One time for all the rows, or one for each.

        Raises
        ------
        BadRecord
            If any row is not valid. No row is then learnt.
        """
        learner, table = self._learner, self._read_table(X, y)
        X = X if table else records.array_to_rows(X)
        rows = [] if table else read_all(X, y, self._read)
        if t is None and learner.is_dated:
            t = read_all(records.array_to_rows(X), None, lambda x, _: self._find_time(x))
        timestamps, name = self._timestamps(t, len(X)), getattr(y, "name", None)
        if name and isinstance(name, str):
            self._name_target(name)
        if table:
            learner.extend(
                table,
                timestamps,
                lambda start: learner.buffer.count_rows_to_fill(table, start, learner.n_seen),
            )
        else:
            for row, timestamp in zip(rows, timestamps, strict=True):
                self._learn(row, timestamp)

    def snapshot(self) -> ExpertSnapshot:
        """Return the current model.

        Returns
        -------
        ExpertSnapshot
            An immutable model that predicts by itself. Later learning does not touch it.
        """
        with _LOCK:
            return self._follow().take_snapshot(self._learner)

    @property
    def events(self) -> tuple[Event, ...]:
        """The latest 500 alerts and changes among the experts, up to the latest row."""
        with _LOCK:
            return self._follow().list_events(self._learner)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_live"}

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        for method in METHODS:
            yield {"n_experts": 2, "method": method}

    def _answer(self, x: Any) -> ExpertAnswer:
        return self._ask(Predictor.answer, x)

    def _new_answerer(self, is_prequential: bool) -> ExpertAnswerer:
        return ExpertAnswerer(self._learner, is_prequential)

    def _ask(self, method: Callable[..., T], *arguments: Any) -> T:
        with _LOCK:
            return method(self._follow().predictor, *arguments)

    @property
    def _columns(self) -> list[Token]:
        """The columns that features come from, or will once their text is not constant."""
        features = self._state.full_sketch.encoder.features
        return list(dict.fromkeys(dates.split_name(feature[0])[0] for feature in features))

    def _name_target(self, name: str) -> None:
        """Note what the source calls the target. The setting `target` comes first."""
        self._learner.buffer.target = name[:MAX_TOKEN_LENGTH]

    def _find_time(self, x: Mapping[Any, Any]) -> Any:
        """Return the cell that `moment` names, if there is one."""
        cell = None if self.moment is None else x.get(self.moment)
        return dates.read_date(cell) or cell

    def _declare(self, named: Iterable[Token], categorical: Iterable[Token]) -> None:
        """Note the columns that the user has asked for, and those of them that hold categories."""
        self._learner.buffer.declare_columns(named, categorical)

    def _follow(self) -> LiveExperts:
        """Return the model as of the latest row. The caller must hold `_LOCK`."""
        # The cache is put back only at the end, so an interrupt cannot leave it half updated.
        live: LiveExperts | None = vars(self).pop("_live", None)
        learner = self._learner
        if live is None or live.state is not learner.runner.engine.state:
            live = LiveExperts(learner.engine)
        live.catch_up(learner)
        vars(self)["_live"] = live
        return live

    @property
    def _categorical_columns(self) -> tuple[Token, ...]:
        learner = self._learner
        return learner.buffer.categorical_columns + learner.runner.engine.state.categorical_columns

    def _read_table(self, X: Any, y: Any) -> RegressionTable | None:
        """Check a batch by its columns, or return None if it must be read by rows."""
        try:
            table = read_table(X, y, self._categorical_columns)
        except BadRecord:
            return None
        return table if max(map(len, table.layouts)) <= self.max_features else None

    def _read(self, x: Any, y: Any) -> CheckedRow:
        features, values = records.read_cells(x, self._categorical_columns)
        if len(features) > self.max_features:
            raise BadRecord(f"{len(features):,} features, but max_features is {self.max_features}")
        return features, values, records.read_number(y)

    def _learn(self, row: CheckedRow, timestamp: float | None) -> None:
        learner = self._learner
        has_new_token = learner.buffer.append(*row)
        learner.count(
            timestamp, has_new_token or learner.buffer.count_room(learner.n_seen + 1) <= 0
        )


def _check_settings(n_experts: Size, method: str, solver: str, max_features: int) -> None:
    check_size("n_experts", n_experts, MAX_EXPERTS)
    check_integer("max_features", max_features, 1, MAX_FEATURES)
    check_choice("method", method, METHODS)
    check_choice("solver", solver, SOLVERS)
    if solver == "cvxpy":
        if method != "nuclear":
            raise ValueError("solver='cvxpy' is for method='nuclear'")
        cvxpy()  # a missing extra is an error now, not at the first refresh
