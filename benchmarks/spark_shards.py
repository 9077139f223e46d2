"""On a local Spark, measure the quality of merged shards and the size of a worker's sketch."""

import sys
import warnings
from pathlib import Path

import psutil
import pyarrow as pa
from corpus import Corpus
from harness import parse_data_folder, read_documents
from learners import to_bags, topics_of
from pyspark.sql import functions
from results import write_table
from threadpoolctl import threadpool_limits

from streamspec import AnchorTopics, Tokenizer
from streamspec_connectors.spark import fit
from streamspec_connectors.spark.reading import FrameOptions
from streamspec_connectors.spark.tree import MergeTree

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import sparks

N_SHARDS = 16
SHARD_SIZES = (1000, 10_000, 100_000, 300_000)


def cpu_seconds() -> float:
    """Add up the CPU time of this process, the JVM and the Python workers, past and present."""
    me = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (me, *me.children(recursive=True)))


def perplexity(model: AnchorTopics, corpus: Corpus) -> float:
    return corpus.perplexity(topics_of(model.snapshot(), corpus.words))


def measure_quality(spark, corpus: Corpus) -> None:
    rows = []
    for order, counts in {"Shuffled": corpus.train, "By subject": corpus.sort_by_label()}.items():
        alone, merged = AnchorTopics(20), AnchorTopics(20)
        alone.learn_many(counts, words=corpus.words)
        alone.refresh()
        column = pa.array(to_bags(counts, corpus.words), pa.map_(pa.string(), pa.int32()))
        frame = sparks.partitioned_frame(spark, pa.table({"text": column}), N_SHARDS)
        assert frame.rdd.getNumPartitions() == N_SHARDS
        fit(merged, frame)
        rows.append([order, *(f"{perplexity(model, corpus):.0f}" for model in (alone, merged))])
    write_table("spark-shards", ["Order", "One worker", f"{N_SHARDS} shards"], rows)


def measure_sketch_size(spark, texts: list[str]) -> None:
    """Let one task sketch the texts, repeated up to each size."""
    table = pa.table({"number": range(len(texts)), "text": texts})
    known = functions.broadcast(sparks.partitioned_frame(spark, table, 1))
    model, mean = AnchorTopics(20, tokenizer=Tokenizer()), table["text"].nbytes / len(texts)
    rows = []
    for n in SHARD_SIZES:
        frame = (
            spark.range(0, n, 1, 1).selectExpr(f"id % {len(texts)} number").join(known, "number")
        )
        started = cpu_seconds()
        tree = MergeTree.for_model(model, FrameOptions.of(model, frame.schema))
        (row,) = tree.sketch_partitions(frame).collect()
        seconds, size = cpu_seconds() - started, len(row["sketch"]) + len(row["summary"])
        rows.append([f"{n:,}", f"{n * mean / 1e6:,.0f}", f"{size / 1e6:.1f}", f"{seconds:.1f}"])
    write_table("spark-sketch", ["Documents", "MB of text", "MB sent", "CPU s"], rows, n_labels=0)


def main() -> None:
    folder = parse_data_folder(__doc__)
    warnings.filterwarnings("ignore", "PySpark does not yet fully")  # of pandas, which is not used
    with sparks.session("local[2]", {"spark.driver.memory": "2g"}) as spark:
        measure_quality(spark, Corpus.from_records(read_documents(folder, "20newsgroups")))
        measure_sketch_size(spark, [record["text"] for record in read_documents(folder, "arxiv")])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
