"""`streamspec learn`, as a function."""

from typing import Any

from streamspec.core.estimator import Estimator
from streamspec.daemon.options import Options
from streamspec.daemon.wiring import Daemon
from streamspec.pipeline.summary import Summary


def learn(model: Estimator[Any, Any, Any], *sources: Any, **options: Any) -> Summary:
    """Feed `model` from each source in turn, with checkpoints, exports and dead letters.

    A source is a path, a `kafka://HOST:PORT/TOPIC` URL, or an iterable of records. The options
    are those of `streamspec learn`, with underscores, and `stop`, a `threading.Event` that ends
    the run. If `state` holds a model of the same settings, `model` goes on from it.

    >>> import streamspec
    >>> model = streamspec.AnchorTopics(2, tokenizer=streamspec.Tokenizer())
    >>> summary = streamspec.learn(model, ["The shuttle reached orbit", {"text": 7}])
    >>> summary.learnt, summary.first_rejection
    (1, "item 2: the field 'text' holds 7, not text")
    """
    if not isinstance(model, Estimator):
        raise TypeError(
            f"a {type(model).__name__} cannot be checkpointed: pass a streamspec estimator, "
            "with tokenizer=streamspec.Tokenizer() if it is to read text"
        )

    def prepare(stored: Estimator[Any, Any, Any] | None) -> Estimator[Any, Any, Any]:
        if stored is not None:
            if model.n_seen not in (0, stored.n_seen):
                raise ValueError(
                    f"this model has learnt {model.n_seen:,} records and the stored one "
                    f"{stored.n_seen:,}: pass a new estimator to go on from the stored one"
                )
            model._resume(stored)
        return model

    daemon = Daemon(model.family, prepare, sources, Options(**options), model.device)
    daemon.run()
    return daemon.summary
