"""A real Spark on two cores and on loopback, for the tests and the benchmark."""

import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

SETTINGS = {
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.session.timeZone": "Asia/Tokyo",  # so that a time read as local would show
}
QUICK_START = {"spark.driver.extraJavaOptions": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1"}


def kafka_jars():
    """List the jars of Spark's Kafka source, without the libraries that Spark has already."""
    import pyspark

    command = [Path(__file__).parent / "broker.sh", "connector", pyspark.__version__]
    folder = Path(subprocess.check_output(command, text=True).splitlines()[-1])
    return [jar for pattern in ("*kafka*", "commons-pool2*") for jar in folder.glob(pattern)]


def partitioned_frame(spark, table, partitions):
    """Split an Arrow table into consecutive partitions. Their number holds until the next call."""
    spark.conf.set("spark.sql.leafNodeDefaultParallelism", partitions)
    return spark.createDataFrame(table)


@contextmanager
def session(master, settings):
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with SparkSession.builder.master(master).config(map=SETTINGS | settings).getOrCreate() as spark:
        yield spark
