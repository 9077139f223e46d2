"""The daemon's rate and memory on 1 KB documents, from a file and from Kafka. Prints Markdown."""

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

from corpus import read
from kafka import KafkaAdminClient, KafkaProducer
from prometheus_client.parser import text_string_to_metric_families

SIZE, PARTS, TURNS = 1000, 5, 50


def documents(folder: Path, name: str, n: int) -> list[bytes]:
    """The long enough ones, cut to size, over and over."""
    texts = (record["text"] for record in read(folder, name))
    values = [json.dumps({"text": text[:SIZE]}).encode() for text in texts if len(text) >= SIZE]
    return list(islice(cycle(values), n))


class Daemon:
    """A run that is frozen between its turns, so that all the runs meet the same machine."""

    def __init__(self, arguments: list[str]) -> None:
        command = [sys.executable, "-m", "streamspec", "learn", "topics", "-k", "20"]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([*command, "--listen", "0", *arguments], **pipes)
        url = re.search(r"http://\S+", line := self.process.stderr.readline())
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


def race(runs: dict[str, list[str]], n: int, folder: str) -> None:
    with ExitStack() as stack:
        daemons = {}
        for i, (label, arguments) in enumerate(runs.items()):
            daemons[label] = Daemon([*arguments, "--state", f"{folder}/{i}"])
            stack.callback(stack.enter_context(daemons[label].process).kill)
        for turn in range(1, TURNS + 1):
            for daemon in daemons.values():
                daemon.advance(n * turn // TURNS)
    print("| Source | Records/s | Per CPU s | In checkpoints | Peak MB in each fifth |")
    print("|---|--:|--:|--:|--:|")
    for label, daemon in daemons.items():
        if daemon.learnt < 0.9 * n:
            raise SystemExit(f"it ended early: {label}")
        report(label, daemon.samples, n)


def report(label: str, samples: list[dict[str, float]], n: int) -> None:
    last, peaks = samples[-1], [0.0] * PARTS
    for sample in samples:
        part = min(int(sample["streamspec_records_total"] * PARTS / n), PARTS - 1)
        peaks[part] = max(peaks[part], sample["process_resident_memory_bytes"] / 2**20)
    learnt = last["streamspec_records_total"]
    cells = (
        label,
        f"{learnt / last['seconds']:,.0f}",
        f"{learnt / last['process_cpu_seconds_total']:,.0f}",
        f"{last['streamspec_checkpoint_seconds_sum'] / last['seconds']:.1%}",
        ", ".join(f"{peak:.0f}" for peak in peaks),
    )
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds JSON Lines files with a text field")
    parser.add_argument("name", help="how the file's name starts")
    parser.add_argument("broker", help="HOST:PORT, as `tests/broker.sh start` prints it")
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--partitions", type=int, default=3)
    options = parser.parse_args()
    n, broker = options.records, options.broker
    values = documents(options.folder, options.name, n)
    topics = topic, predictions = [f"benchmark-{uuid.uuid4().hex}" for _ in range(2)]
    layout = {"num_partitions": options.partitions, "replication_factor": 1}
    with KafkaAdminClient(bootstrap_servers=broker) as admin, TemporaryDirectory() as folder:
        admin.create_topics(dict.fromkeys(topics, layout), wait_for_metadata=True)
        try:
            with closing(KafkaProducer(bootstrap_servers=broker, linger_ms=20)) as producer:
                for i, value in enumerate(values):
                    producer.send(topic, value, partition=i % options.partitions)
                    if i % 10_000 == 0:
                        producer.flush()
            with Path(folder, "documents.jsonl").open("wb") as file:
                file.writelines(value + b"\n" for value in values)
            url = f"kafka://{broker}/{topic}"
            outputs = ["--export", f"{folder}/export", "--predictions", predictions]
            runs = {"File": [file.name], "Kafka": [url], "Kafka, with outputs": [url, *outputs]}
            race(runs, n, folder)
        finally:
            admin.delete_topics(topics)


if __name__ == "__main__":
    main()
