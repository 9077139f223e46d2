"""Learn a whole DataFrame."""

from typing import Any

from pyspark.sql import DataFrame

from streamspec.core.estimator import Estimator
from streamspec.core.settings import check_integer
from streamspec.errors import BadSource
from streamspec_connectors.spark.reading import Reading
from streamspec_connectors.spark.summary import Summary
from streamspec_connectors.spark.tree import Tree


def fit(
    model: Estimator[Any, Any, Any], frame: DataFrame, *, shards: int | None = None, **options: Any
) -> Summary:
    """Add a frame's rows to what `model` has learnt, and refresh it. A failure leaves it as it was.

    The options name columns as those of `streamspec.learn` do: `field`, `time_field`, `user`,
    `target` and so on. `values` reads the column `value` as "json" or "text", `words` names the
    places of a vector, and `shards` is the most sketches to make.
    """
    check_frame(frame, shards, streaming=False)
    reading = Reading.of(model, frame.schema, **options)
    root = Tree.of(model, reading).root(frame, shards)
    if not root.summary.useful:
        raise BadSource(f"no usable row in the frame: {root.summary.complaint()}")
    root.summary.warn()
    model.merge(root.sketch)
    model.refresh()
    return root.summary


def check_frame(frame: Any, shards: int | None, streaming: bool) -> None:
    if not isinstance(frame, DataFrame):
        raise TypeError(f"this takes a Spark DataFrame, not {type(frame)}")
    if frame.isStreaming != streaming:
        raise TypeError("fit takes a frame that has an end, and follow one from readStream")
    if shards is not None:
        check_integer("shards", shards, 1)
