"""Learn from Spark: sketch each partition, merge the sketches in a tree, and solve once."""

from importlib.util import find_spec

if not (find_spec("pyspark") and find_spec("pyarrow")):
    raise ImportError('this needs Spark and Arrow: pip install "streamspec[spark]"')

from streamspec_connectors.spark.api import fit, follow
from streamspec_connectors.spark.summary import SparkSummary

__all__ = ["SparkSummary", "fit", "follow"]
