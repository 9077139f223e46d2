"""Topics and experts as scikit-learn estimators. This package needs the `sklearn` extra."""

from importlib.util import find_spec

if not find_spec("sklearn"):
    raise ImportError('this needs scikit-learn: pip install "streamspec[sklearn]"')

from streamspec.sklearn.experts import ExpertRegressor
from streamspec.sklearn.topics import TopicTransformer

__all__ = ["ExpertRegressor", "TopicTransformer"]
