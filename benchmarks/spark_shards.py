"""On a local Spark: the quality of 16 shards, the bytes that a worker ships, and what a billion
documents would cost. Prints Markdown tables."""

import argparse
import math
import sys
import warnings
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from corpus import Corpus, read
from learners import topics_of
from pyspark.sql import functions
from threadpoolctl import threadpool_limits

from streamspec import AnchorTopics, Tokenizer
from streamspec_connectors.spark import fit
from streamspec_connectors.spark.parcel import Parcel
from streamspec_connectors.spark.reading import Reading
from streamspec_connectors.spark.tree import FAN_IN, Tree

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import sparks
from planted import bags

SHARDS, BILLION, CORES = 16, 10**9, 128
DOLLARS_A_CORE_HOUR = 0.05
"""An assumption, unlike the rates."""


def cpu_seconds() -> float:
    """Of this process, the JVM and the Python workers, with those that have ended."""
    me = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (me, *me.children(recursive=True)))


def perplexity(model: AnchorTopics, corpus: Corpus) -> float:
    return corpus.perplexity(topics_of(model.snapshot(), corpus.words))


def quality(spark, folder: Path) -> None:
    print(f"| Corpus | Order | One worker | {SHARDS} shards | Ratio |\n|---|---|--:|--:|--:|")
    for name in ("20newsgroups", "arxiv"):
        corpus = Corpus.of(read(folder, name), 0)
        by_subject = corpus.train[np.argsort(corpus.labels, kind="stable")]
        for order, counts in {"shuffled": corpus.train, "by subject": by_subject}.items():
            alone, merged = AnchorTopics(20), AnchorTopics(20)
            alone.learn_many(counts, words=corpus.words)
            alone.refresh()
            column = pa.array(bags(counts, corpus.words), pa.map_(pa.string(), pa.int32()))
            frame = sparks.in_stretches(spark, pa.table({"text": column}), SHARDS)
            assert frame.rdd.getNumPartitions() == SHARDS
            fit(merged, frame)
            one, many = perplexity(alone, corpus), perplexity(merged, corpus)
            print(f"| {name} | {order} | {one:.0f} | {many:.0f} | {many / one:.3f} |", flush=True)


def shipping(spark, texts: list[str], most: int) -> tuple[dict, float]:
    """One task learns the texts over and over. Gives the last parcel, and its CPU seconds."""
    table = pa.table({"number": range(len(texts)), "text": texts})
    known = functions.broadcast(sparks.in_stretches(spark, table, 1))
    model, mean = AnchorTopics(20, tokenizer=Tokenizer()), table["text"].nbytes / len(texts)
    print("\n| Documents | MB of text | MB shipped | CPU s |\n|--:|--:|--:|--:|")
    for n in (most // 300, most // 30, most // 10, most // 3, most):
        frame = (
            spark.range(0, n, 1, 1).selectExpr(f"id % {len(texts)} number").join(known, "number")
        )
        started = cpu_seconds()
        (row,) = Tree.of(model, Reading.of(model, frame.schema)).leaves(frame).collect()
        seconds, size = cpu_seconds() - started, len(row["sketch"]) + len(row["summary"])
        print(f"| {n:,} | {n * mean / 1e6:,.0f} | {size / 1e6:.1f} | {seconds:.1f} |", flush=True)
    return row.asDict(), seconds


def on_paper(packed: dict, n: int, sketching: float) -> None:
    started = cpu_seconds()
    first, *others = (Parcel.unpacked(packed) for _ in range(FAN_IN))
    for other in others:
        first.sketch.merge(other.sketch)
    first.packed(0)
    merging, started = cpu_seconds() - started, cpu_seconds()
    first.sketch.refresh()
    solving = cpu_seconds() - started

    levels = [math.ceil(BILLION / n)]
    while levels[-1] > 1:
        levels.append(math.ceil(levels[-1] / FAN_IN))
    waves = [math.ceil(tasks / CORES) for tasks in levels]
    steps = {
        f"Sketch {n:,} documents": (levels[0], sketching, waves[0]),
        f"Load {FAN_IN} sketches, merge, and save": (sum(levels[1:]), merging, sum(waves[1:])),
        "Solve": (1, solving, 1),
    }
    print(f"\n| Step | Times | CPU s each | Core hours | Minutes on {CORES} cores |")
    print("|---|--:|--:|--:|--:|")
    for step, (times, each, rounds) in steps.items():
        costs = f"{times * each / 3600:.2f} | {rounds * each / 60:.1f}"
        print(f"| {step} | {times:,} | {each:.1f} | {costs} |")
    hours = sum(each * rounds for _, each, rounds in steps.values()) / 3600
    print(
        f"\n{n / sketching:,.0f} documents a second a core. In all {hours * 60:.0f} minutes, "
        f"${hours * CORES * DOLLARS_A_CORE_HOUR:.2f} at ${DOLLARS_A_CORE_HOUR} a core hour, and "
        f"{sum(levels[:-1]) * len(packed['sketch']) / 1e9:.0f} GB of sketches over the network."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds 20newsgroups and arxiv as JSON Lines")
    parser.add_argument("--most", type=int, default=300_000, help="documents in the largest shard")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "PySpark does not yet fully")  # of pandas, which is not used
    with sparks.session("local[2]", {"spark.driver.memory": "2g"}) as spark:
        quality(spark, options.folder)
        texts = [record["text"] for record in read(options.folder, "arxiv")]
        packed, seconds = shipping(spark, texts, options.most)
    on_paper(packed, options.most, seconds)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
