"""The public methods by which an estimator and its snapshots predict."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from streamspec.core.clock import Time
from streamspec.experts.forecast import Predictor

T = TypeVar("T")


class ExpertPredictions:
    """The predicting methods of `SpectralExperts` and of `ExpertSnapshot`.

    They all follow any recent drift. A snapshot answers as its estimator did when it was taken.

    Examples
    --------
    >>> import streamspec
    >>> model = streamspec.SpectralExperts()
    >>> for i in range(500):
    ...     model.learn_one({"km": i % 20}, 3 + 2 * (i % 20) + i % 3 - 1)
    >>> round(model.predict_one({"km": 10})), round(model.score_one({"km": 10}, 30), 2)
    (23, 1.0)
    """

    def predict_one(self, x: Mapping[Any, Any], t: Time | None = None) -> float:
        """Predict the target of a row.

        Parameters
        ----------
        x : dict
            The features, by name.
        t : datetime or float, optional
            Ignored. It lets a caller pass the same arguments as to `learn_one`.

        Returns
        -------
        float
            The mean of y: by the gated experts where they beat least squares, and else by that.
        """
        return self._ask(Predictor.predict_one, x)

    def predict_many(self, X: Any) -> Any:
        """Predict the target of each row of a batch.

        Parameters
        ----------
        X : data frame, array or list of dicts
            The rows.

        Returns
        -------
        series or array
            A series for a data frame, and otherwise an array.

        Raises
        ------
        BadRecord
            If a row is malformed, or a frame or an array has none of the model's features.
        """
        return self._ask(Predictor.predict_many, X)

    def predict_experts_one(self, x: Mapping[Any, Any]) -> dict[int, float]:
        """Predict the target of a row by each expert.

        Parameters
        ----------
        x : dict
            The features, by name.

        Returns
        -------
        dict
            The predictions, by id. It is empty until the model is ready.
        """
        return self._ask(Predictor.predict_experts_one, x)

    def gate_one(self, x: Mapping[Any, Any]) -> dict[int, float]:
        """Give the probability that a row follows each expert, before its target is known.

        Parameters
        ----------
        x : dict
            The features, by name.

        Returns
        -------
        dict
            The probabilities, by id. It is empty until the model is ready.
        """
        return self._ask(Predictor.gate_one, x)

    def predict_interval_one(
        self, x: Mapping[Any, Any], level: float = 0.95
    ) -> tuple[float, float]:
        """Give a central prediction interval for the target of a row, from the whole mixture.

        Parameters
        ----------
        x : dict
            The features, by name.
        level : float, default 0.95
            The probability that y falls in the interval.

        Returns
        -------
        low, high : float
            The ends, which are infinite until the model is ready.

        Raises
        ------
        ValueError
            If `level` is not between 0 and 1.
        """
        return self._ask(Predictor.predict_interval_one, x, level)

    def responsibilities_one(self, x: Mapping[Any, Any], y: float) -> dict[int, float]:
        """Give the probability that a row follows each expert, given its target.

        Parameters
        ----------
        x : dict
            The features, by name.
        y : float
            The target.

        Returns
        -------
        dict
            The probabilities, by id. It is empty until the model is ready.
        """
        return self._ask(Predictor.responsibilities_one, x, y)

    def log_density_one(self, x: Mapping[Any, Any], y: float) -> float:
        """Give the log density of a row's target. The lower it is, the more of an anomaly.

        Parameters
        ----------
        x : dict
            The features, by name.
        y : float
            The target.

        Returns
        -------
        float
            The logarithm of p(y | x), in the units of y. It is 0 until the model is ready.
        """
        return self._ask(Predictor.log_density_one, x, y)

    def score_one(self, x: Mapping[Any, Any], y: float) -> float:
        """Say how strange a row's target is, as river's anomaly detectors do.

        Parameters
        ----------
        x : dict
            The features, by name.
        y : float
            The target.

        Returns
        -------
        float
            The share of ordinary rows that would look less strange. So one in a hundred of them
            scores above 0.99. It is at most n / (n + 1) after n rows, and 0 until the model is
            ready.
        """
        return self._ask(Predictor.score_one, x, y)

    def _ask(self, method: Callable[..., T], *arguments: Any) -> T:
        """Call a method of the current predictor."""
        raise NotImplementedError
