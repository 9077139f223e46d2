"""A mixture of linear regressions as a scikit-learn regressor."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from scipy.sparse import issparse
from sklearn.base import RegressorMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from streamspec.core.batches import read_each
from streamspec.core.clock import HalfLife
from streamspec.core.events import DEFAULT_FALSE_ALARM_RATE
from streamspec.core.suggestion import Size
from streamspec.errors import BadRecord
from streamspec.experts.estimator import MAX_FEATURES, SpectralExperts
from streamspec.experts.records import read_column_names
from streamspec.sklearn.base import StreamingEstimator
from streamspec.types import Floats


class ExpertRegressor(RegressorMixin, StreamingEstimator):  # type: ignore[misc]
    """Finds the linear laws that a table mixes, and predicts by them.

    X is a data frame or an array. It needs no scaling or encoding, and may have text categories,
    dates and gaps. The columns of an array are named "x0", "x1" and so on.

    Parameters
    ----------
    n_experts : int or "auto", default 3
        The most experts to find. There are fewer while the data supports fewer.
    categorical : iterable of str or int, optional
        The names or positions of the columns that hold categories, although they look like
        numbers or identifiers.
    follow_drift : bool, default False
        Whether the rows are in time order, and predictions should follow the latest ones. With
        False and no `half_life`, `fit` shuffles the rows, so that a sorted table does no harm.
    half_life : float or timedelta, optional
        How fast the past fades, in rows or in event time. By default it does not.
    settings : dict, optional
        Further arguments of `SpectralExperts`, such as `max_features`.
    random_state : int, RandomState or None, default 0
        An integer is the `seed` of `SpectralExperts`.

    Attributes
    ----------
    model_ : SpectralExperts
        The streamspec estimator, for `save`, `write_report` and the like.
    snapshot_ : ExpertSnapshot
        The snapshot that predicts. It has the rules, equations and coefficients.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray of str
        Their names, if they came in a data frame.

    Examples
    --------
    >>> from streamspec.sklearn import ExpertRegressor
    >>> X, y = [[km] for km in range(50)], [3 + 2 * km for km in range(50)]
    >>> experts = ExpertRegressor().fit(X, y)
    >>> experts.predict([[10], [20]]).round(1).tolist()
    [23.0, 43.0]
    >>> list(experts.snapshot_.labels().values())
    ['y = 3 + 2 × x0']
    """

    def __init__(
        self,
        n_experts: Size = 3,
        *,
        categorical: Iterable[str | int] | None = None,
        follow_drift: bool = False,
        half_life: HalfLife = None,
        settings: Mapping[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_experts = n_experts
        self.categorical = categorical
        self.follow_drift = follow_drift
        self.half_life = half_life
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: Any, y: Any, t: Any = None) -> Self:
        """Learn a new model from a table, and solve it.

        Parameters
        ----------
        X : data frame or array of shape (rows, columns)
            The features.
        y : array of shape (rows,)
            The targets.
        t : time or sequence of times, optional
            The rows' times, which a `half_life` in time needs.

        Returns
        -------
        self
            This estimator.
        """
        self._forget()
        rows, targets = self._read_rows(X, reset=True), _read_targets(X, y)
        model = self._create_model(y)
        if self.follow_drift or self.half_life is not None:
            model.learn_many(rows, targets.tolist(), t)
        else:  # even without drift, the intervals are calibrated on the latest rows
            _learn_shuffled(model, rows, targets)
        model.refresh()
        return self._adopt(model)

    def partial_fit(self, X: Any, y: Any, t: Any = None) -> Self:
        """Learn further rows in order. The model is solved at growing intervals, and by `refresh`.

        Parameters
        ----------
        X : data frame or array of shape (rows, columns)
            The features, in the same columns as before.
        y : array of shape (rows,)
            The targets.
        t : time or sequence of times, optional
            The rows' times, which a `half_life` in time needs.

        Returns
        -------
        self
            This estimator.
        """
        is_first = not self.__sklearn_is_fitted__()
        rows, targets = self._read_rows(X, reset=is_first), _read_targets(X, y)
        model = self._create_model(y) if is_first else self.model_
        model.learn_many(rows, targets.tolist(), t)
        return self._finish_batch(model)

    def predict(self, X: Any) -> Floats:
        """Predict the mean of each row's target.

        Parameters
        ----------
        X : data frame or array of shape (rows, columns)
            The features, in the same columns as for `fit`.

        Returns
        -------
        ndarray of shape (rows,)
            The predictions.
        """
        check_is_fitted(self)
        predictions: Floats = self.snapshot_.predict_many(self._read_rows(X))
        return predictions

    def predict_interval(self, X: Any, level: float = 0.95) -> Floats:
        """Give a central prediction interval for each row's target.

        Parameters
        ----------
        X : data frame or array of shape (rows, columns)
            The features, in the same columns as for `fit`.
        level : float, default 0.95
            The probability that the target falls in the interval.

        Returns
        -------
        ndarray of shape (rows, 2)
            The lower and upper ends, which are infinite while the model has no experts.
        """
        check_is_fitted(self)
        predict = partial(self.snapshot_.predict_interval_one, level=level)
        return np.array(read_each(predict, self._read_rows(X)))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = True
        return tags

    def _create_model(self, y: Any) -> SpectralExperts:
        name = getattr(y, "name", None)
        settings: dict[str, Any] = {
            "target": name if isinstance(name, str) else None,
            "false_alarm_rate": DEFAULT_FALSE_ALARM_RATE if self.follow_drift else 0,
            **(self.settings or {}),
        }
        return SpectralExperts(
            self.n_experts,
            categorical=self._name_categorical_columns(),
            follow_drift=self.follow_drift,
            half_life=self.half_life,
            seed=self._draw_seed(),
            **settings,
        )

    def _name_categorical_columns(self) -> list[str]:
        names = self._name_columns()
        name_of: dict[Any, str] = dict(enumerate(names)) | {name: name for name in names}
        given = () if self.categorical is None else read_column_names(self.categorical)
        if unknown := [column for column in given if column not in name_of]:
            raise ValueError(f"categorical takes names or positions of X's columns, not {unknown}")
        return [name_of[column] for column in given]

    def _name_columns(self) -> list[str]:
        if hasattr(self, "feature_names_in_"):
            return list(self.feature_names_in_)
        return [f"x{i}" for i in range(self.n_features_in_)]

    def _read_rows(self, X: Any, reset: bool = False) -> list[dict[str, Any]]:
        """Check a table's shape and column names, and list its rows."""
        cells: Iterable[Any]
        if nw.dependencies.is_into_dataframe(X):  # one array would lose the columns' types
            validate_data(self, X, reset=reset, skip_check_array=True)
            check_array(np.broadcast_to(0, X.shape))  # refuses an empty one
            cells = nw.from_native(X, eager_only=True).iter_rows()
        else:
            X = validate_data(
                self, X, reset=reset, dtype=None, accept_sparse="csr", ensure_all_finite="allow-nan"
            )
            if issparse(X):
                if X.shape[1] > MAX_FEATURES:
                    raise ValueError(
                        f"X has {X.shape[1]:,} columns, and experts take at most {MAX_FEATURES:,}: "
                        "pass categories as text, without one-hot encoding"
                    )
                X = X.toarray()
            # As a list, dates in nanoseconds would be integers.
            cells = X if X.dtype.kind == "M" else X.tolist()
        names = self._name_columns()
        return [dict(zip(names, row, strict=True)) for row in cells]


def _read_targets(X: Any, y: Any) -> Floats:
    column = column_or_1d(y, warn=True)
    targets: Floats = check_array(column, ensure_2d=False, dtype=np.float64, input_name="y")
    check_consistent_length(X, targets)
    return targets


def _learn_shuffled(model: SpectralExperts, rows: list[dict[str, Any]], targets: Floats) -> None:
    """Learn the rows in a random order. An error gives the row's place in the table."""
    for i in np.random.default_rng(model.seed).permutation(len(rows)).tolist():
        try:
            model.learn_one(rows[i], targets[i].item())
        except BadRecord as error:
            raise BadRecord(f"row {i}: {error}") from None
