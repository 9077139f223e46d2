"""Topics and experts as scikit-learn estimators. This package needs the `sklearn` extra."""

from streamspec.sklearn.experts import ExpertRegressor
from streamspec.sklearn.topics import TopicTransformer

__all__ = ["ExpertRegressor", "TopicTransformer"]
