"""A thread for an estimator's folds and refreshes, for those who feed it themselves."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from streamspec.core.estimator import Estimator


@contextmanager
def in_background(model: Estimator[Any, Any]) -> Iterator[None]:
    """Within this block, learning leaves its folds and automatic refreshes to another thread.

    The model ends the same to the last bit. Until a step is done, predictions come from the model
    before it. `refresh`, `save`, `merge` and the end of the block wait for the thread.

    >>> import streamspec
    >>> model = streamspec.AnchorTopics(2)
    >>> with streamspec.in_background(model):
    ...     for document in [{"rocket": 2, "orbit": 1}, {"goal": 1, "team": 2}] * 200:
    ...         model.learn_one(document)
    >>> model.snapshot().reason
    'the data supports 2 of 2 topics'
    """
    if not isinstance(model, Estimator):
        raise TypeError(
            f"pass the streamspec estimator itself, not a {type(model).__name__}; "
            "the pipeline around it can then be used as usual"
        )
    with ThreadPoolExecutor(1, "streamspec-solver") as worker, model.solving_with(worker.submit):
        try:
            yield
        finally:
            model.settle()
