"""What the scikit-learn estimators share: they hold a streaming model and its snapshot."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted


class StreamingEstimator(BaseEstimator):  # type: ignore[misc]
    """Learns with `model_`, and predicts with `snapshot_`."""

    model_: Any
    snapshot_: Any
    random_state: Any

    def refresh(self) -> Self:
        """Solve the model now, to take in the latest batches of `partial_fit`.

        It also takes in any change that has been made to `model_`, such as a merge.

        Returns
        -------
        self
            This estimator.
        """
        check_is_fitted(self)
        self.model_.refresh()
        return self._adopt(self.model_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "snapshot_")

    def _adopt(self, model: Any) -> Self:
        """Make a model's present state the one that predicts."""
        self.model_, self.snapshot_ = model, model.snapshot()
        return self

    def _finish_batch(self, model: Any) -> Self:
        """End a `partial_fit`. A solve is costly, so a ready model keeps to its own schedule."""
        if not model.snapshot().ready:
            model.refresh()
        return self._adopt(model)

    def _forget(self) -> None:
        """Drop what was fitted, so that a fit that fails leaves no mix of old and new."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _draw_seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(np.iinfo(np.int32).max))
