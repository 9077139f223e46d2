"""Measure the daemon's throughput and memory on 1 KB documents, and what predictions cost."""

import argparse
import json
import re
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import urlopen

from harness import read_documents
from kafka import KafkaAdminClient, KafkaProducer
from prometheus_client.parser import text_string_to_metric_families
from results import write_table
from soak import N_PARTS, Files, Topic
from streams import N_GROUPS, Stream

import streamspec

N_RECORDS, N_CHARACTERS, N_PARTITIONS, N_TURNS = 80_000, 1000, 3, 20
N_PREDICTED = {
    "Texts": 30_000,
    "Counts": 15_000,
    "Votes": 80_000,
    "Ratings": 80_000,
    "Experts": 40_000,
}
N_TO_WARM_UP = 1500


def make_values(folder: Path) -> list[bytes]:
    """Cut the abstracts to one length, and repeat them until there are enough."""
    texts = (record["text"] for record in read_documents(folder, "arxiv"))
    cut = (text[:N_CHARACTERS] for text in texts if len(text) >= N_CHARACTERS)
    return list(islice(cycle(json.dumps({"text": text}).encode() for text in cut), N_RECORDS))


class Daemon:
    """A run that is paused between its turns, so that all the runs see the same machine load."""

    def __init__(self, arguments: list[str]) -> None:
        command = [sys.executable, "-m", "streamspec", "learn", "topics", "-k", "20"]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([*command, "--listen", "0", *arguments], **pipes)
        line = self.process.stderr.readline()
        url = re.search(r"http://\S+", line)
        if not url:
            raise SystemExit(line)
        self.process.send_signal(signal.SIGSTOP)
        self.url, self.seconds, self.samples = url[0], 0.0, []

    @property
    def learnt(self) -> float:
        return self.samples[-1]["streamspec_records_total"] if self.samples else 0

    def advance(self, n: int) -> None:
        """Run until it has learnt n records or has ended, and keep its metrics."""
        started = time.perf_counter() - self.seconds
        self.process.send_signal(signal.SIGCONT)
        with suppress(OSError):
            while self.learnt < n:
                time.sleep(0.25)
                page = urlopen(f"{self.url}/metrics").read().decode()
                self.seconds = time.perf_counter() - started
                families = text_string_to_metric_families(page)
                values = {s.name: s.value for family in families for s in family.samples}
                self.samples.append(values | {"seconds": self.seconds})
        self.process.send_signal(signal.SIGSTOP)


def measure(runs: dict[str, list[str]], folder: str) -> None:
    with ExitStack() as stack:
        daemons = {}
        for i, (label, arguments) in enumerate(runs.items()):
            daemons[label] = Daemon([*arguments, "--state", f"{folder}/{i}"])
            stack.callback(stack.enter_context(daemons[label].process).kill)
        for turn in range(1, N_TURNS + 1):
            for daemon in daemons.values():
                daemon.advance(N_RECORDS * turn // N_TURNS)
    rows = [summarise(label, daemon) for label, daemon in daemons.items()]
    write_table("daemon", ["Source", "Records/s", "Per CPU s", "Peak MB"], rows)


def summarise(label: str, daemon: Daemon) -> list[str]:
    # A run on a file ends by itself, so its last records may come after the last sample.
    if daemon.learnt < 0.8 * N_RECORDS:
        raise SystemExit(f"this run ended early: {label}")
    last = daemon.samples[-1]
    peak = max(sample["process_resident_memory_bytes"] for sample in daemon.samples)
    return [
        label,
        f"{daemon.learnt / last['seconds']:,.0f}",
        f"{daemon.learnt / last['process_cpu_seconds_total']:,.0f}",
        f"{peak / 2**20:.0f}",
    ]


def list_families(values: list[bytes]) -> Iterator[tuple[str, Any, list[str]]]:
    """Yield each family's name, an empty model, and its records as JSON."""
    sizes, tokenizer = N_PREDICTED, streamspec.Tokenizer()
    lines = [value.decode() for value in values[: sizes["Texts"]]]
    yield "Texts", streamspec.AnchorTopics(20, tokenizer=tokenizer), lines
    counts = (tokenizer(json.loads(value)["text"]) for value in values[: sizes["Counts"]])
    yield "Counts", streamspec.AnchorTopics(20), list(map(json.dumps, counts))
    for name, family, model in (
        ("Votes", "rankings", streamspec.MixedRankings(N_GROUPS)),
        ("Ratings", "ratings", streamspec.RatingRanker(N_GROUPS)),
        ("Experts", "experts", streamspec.SpectralExperts(N_GROUPS, target="y")),
    ):
        yield name, model, Stream(family).draw(sizes[name])


def time_run(model: Any, source: Files | Topic, n: int, predictions: str | None) -> float:
    """Return the records per second of a whole run, by the wall clock."""
    options = {"until_end": bool(source.until_end), "predictions": predictions}
    with TemporaryDirectory() as state:
        started = time.perf_counter()
        summary = streamspec.learn(model.clone(), source.name, state=state, **options)
        seconds = time.perf_counter() - started
    if (summary.learnt, summary.rejected) != (n, 0):
        raise SystemExit(f"a run learnt {summary.learnt} of {n} records")
    return n / seconds


def measure_predictions(values: list[bytes], broker: str) -> None:
    rows = []
    for name, model, lines in list_families(values):
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory()))
            out = stack.enter_context(closing(Topic(broker))).name
            records = map(json.loads, lines[:N_TO_WARM_UP])
            streamspec.learn(model.clone(), records, predictions=out)  # to load the kernels
            for label, source in (("File", Files(folder / "in")), ("Kafka", Topic(broker))):
                stack.enter_context(closing(source))
                for part in range(N_PARTS):
                    start, stop = (n * len(lines) // N_PARTS for n in (part, part + 1))
                    source.append(part, lines[start:stop])
                targets = None, str(folder / f"{label}.jsonl"), out
                plain, *rates = (time_run(model, source, len(lines), each) for each in targets)
                shares = (f"{rate:,.0f} ({rate / plain:.0%})" for rate in rates)
                rows.append([name, label, f"{plain:,.0f}", *shares])
                print(*rows[-1], file=sys.stderr, flush=True)
    header = ["Records", "Source", "No predictions", "To a file", "To Kafka"]
    write_table("predictions", header, rows, n_labels=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the data sets, at any depth")
    parser.add_argument("broker", help="HOST:PORT, as `tests/broker.sh start` prints it")
    options = parser.parse_args()
    broker, values = options.broker, make_values(options.folder)
    topics = topic, predictions = [f"benchmark-{uuid.uuid4().hex}" for _ in range(2)]
    layout = {"num_partitions": N_PARTITIONS, "replication_factor": 1}
    with KafkaAdminClient(bootstrap_servers=broker) as admin, TemporaryDirectory() as folder:
        admin.create_topics(dict.fromkeys(topics, layout), wait_for_metadata=True)
        try:
            with closing(KafkaProducer(bootstrap_servers=broker, linger_ms=20)) as producer:
                for i, value in enumerate(values):
                    producer.send(topic, value, partition=i % N_PARTITIONS)
                    if i % 10_000 == 0:
                        producer.flush()
            with Path(folder, "documents.jsonl").open("wb") as file:
                file.writelines(value + b"\n" for value in values)
            url = f"kafka://{broker}/{topic}"
            outputs = ["--export", f"{folder}/export", "--predictions", predictions]
            runs = {"File": [file.name], "Kafka": [url], "Kafka, with outputs": [url, *outputs]}
            measure(runs, folder)
        finally:
            admin.delete_topics(topics)
    measure_predictions(values, broker)


if __name__ == "__main__":
    main()
