"""Measure the daemon's throughput and memory on 1 KB documents, from a file and from Kafka."""

import argparse
import json
import re
import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, closing, suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from harness import read_documents
from kafka import KafkaAdminClient, KafkaProducer
from prometheus_client.parser import text_string_to_metric_families
from results import write_table

N_RECORDS, N_CHARACTERS, N_PARTITIONS, N_TURNS = 80_000, 1000, 3, 20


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


if __name__ == "__main__":
    main()
