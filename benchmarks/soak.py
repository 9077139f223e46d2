"""Kill the daemon many times, and follow its memory over a long stream. It needs a broker.

Each family is killed as it reads files and as it reads Kafka, as one process and with two workers.
With workers the victim is either one of them or the run itself.
"""

import argparse
import json
import random
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import closing, contextmanager, suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from confluent_kafka import Producer
from kafka import KafkaAdminClient
from results import write_table
from streams import FAMILIES, Stream

from streamspec.pipeline.folder import Checkpoint
from streamspec.storage.files import MODEL_FILE

N_PARTS = 4  # files or partitions
BAD_RECORD, BAD_EVERY = "{not json", 500
PATIENCE_SECONDS = 300


class Files:
    """A folder of files that grow."""

    until_end = ()

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.name, self._folder = str(folder), folder

    def append(self, part: int, lines: list[str]) -> None:
        with (self._folder / f"{part}.jsonl").open("a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def close(self) -> None:
        pass


class Topic:
    """A new topic, which is deleted at the end."""

    until_end = ("--until-end",)

    def __init__(self, broker: str) -> None:
        self._broker, self._topic = broker, f"soak-{uuid.uuid4().hex}"
        self.name = f"kafka://{broker}/{self._topic}"
        layout = {"num_partitions": N_PARTS, "replication_factor": 1}
        with KafkaAdminClient(bootstrap_servers=broker) as admin:
            admin.create_topics({self._topic: layout}, wait_for_metadata=True)
        self._producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True})

    def append(self, part: int, lines: list[str]) -> None:
        for line in lines:
            self._producer.produce(self._topic, line, partition=part)
        self._producer.flush()

    def close(self) -> None:
        with KafkaAdminClient(bootstrap_servers=self._broker) as admin:
            admin.delete_topics([self._topic])


def extend(source, stream: Stream, n: int) -> None:
    """Add about n records. Each part gets a bad one after each `BAD_EVERY` - 1 good ones."""
    for part in range(N_PARTS):
        lines = []
        for _ in range(-(-n // (N_PARTS * BAD_EVERY))):
            *good, last = stream.draw(BAD_EVERY - 1)
            lines += [*good, BAD_RECORD, last]
        source.append(part, lines)


def count_unaccounted(state: Path) -> int:
    """Compare a checkpoint's count of records with the good ones that its positions have passed."""
    checkpoint = Checkpoint.read(state, "cpu")
    ends = [each.get("offset", each.get("records")) for each in checkpoint.positions.values()]
    return abs(checkpoint.estimator.n_seen - sum(end - (end + 1) // BAD_EVERY for end in ends))


def saved_at(state: Path) -> int:
    with suppress(FileNotFoundError):
        return (state / MODEL_FILE).stat().st_mtime_ns
    return 0


def wait_until(condition) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("the run has hung")
        time.sleep(0.01)


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def running(arguments: list[str], log: Path):
    """Yield a run. In the end it is killed, and its workers must then end by themselves."""
    with log.open("w") as file:
        command = [sys.executable, "-m", "streamspec", *arguments]
        run = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=file)
    try:
        yield run
    finally:
        workers = list_workers(run)
        if run.poll() is None:
            run.kill()
        run.wait()
        wait_until(lambda: not any(map(is_alive, workers)))
    if run.returncode > 0:
        raise SystemExit(f"the run has failed:\n{log.read_text()}")


def list_workers(run: psutil.Popen) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return list(filter(is_alive, run.children()))
    return []


def kill_repeatedly(family, source, n_workers, n_kills, folder, seed=0) -> Counter:
    """Kill a run so many times as its source grows, and then let it read to the end."""
    stream, rng, state, counts = (
        Stream(family, seed),
        random.Random(seed),
        folder / "state",
        Counter(),
    )
    arguments = [*stream.command, source.name, "--state", str(state), "--workers", str(n_workers)]
    options = ["--export", str(folder / "export"), "--checkpoint-every", "400"]

    def wait_for_a_moment_to_kill(run):
        if rng.random() < 0.9:  # and otherwise it is still starting
            before = saved_at(state)
            wait_until(lambda: saved_at(state) != before or run.poll() is not None)
            time.sleep(rng.expovariate(10))
        else:
            time.sleep(rng.uniform(0.5, 2))

    while counts["run"] + counts["worker"] < n_kills:
        n_unread = stream.n_drawn - counts["saved"]
        # A long backlog is sketched by the workers, and a short one is passed on to the run.
        extend(source, stream, max(rng.choice([2000, 2000, 12_000]) - n_unread, 1))
        with running([*arguments, *options], folder / "log") as run:
            wait_for_a_moment_to_kill(run)
            workers = list_workers(run)
            if workers and counts["run"] + counts["worker"] + 1 < n_kills:
                with suppress(psutil.NoSuchProcess):
                    rng.choice(workers).kill()
                    counts["worker"] += 1
                if source.until_end:  # a daemon must have something new to save
                    extend(source, stream, 1)
                wait_for_a_moment_to_kill(run)
        counts["run"] += run.returncode < 0
        if saved_at(state):
            counts["errors"] += count_unaccounted(state)
            counts["saved"] = Checkpoint.read(state, "cpu").estimator.n_seen
    with running([*arguments, *source.until_end], folder / "log") as run:
        run.wait()
    counts["errors"] += stream.count_errors(Checkpoint.read(state, "cpu").estimator)
    counts["records"] = stream.n_drawn
    return counts


def measure_kills(broker: str, n_kills: int) -> None:
    rows, cases = [], list(product(["files", "Kafka"], [1, 2]))
    for family in FAMILIES:
        total = Counter()
        for seed, (kind, n_workers) in enumerate(cases):
            with TemporaryDirectory() as name:
                folder, share = Path(name), -(-n_kills // (len(FAMILIES) * len(cases)))
                with closing(Topic(broker) if kind == "Kafka" else Files(folder / "in")) as source:
                    counts = kill_repeatedly(family, source, n_workers, share, folder, seed)
            print(family, kind, n_workers, json.dumps(counts), file=sys.stderr, flush=True)
            total.update(counts)
        rows.append(
            [family, *(f"{total[key]:,}" for key in ("run", "worker", "records", "errors"))]
        )
    header = ["Family", "Kills of the run", "Kills of a worker", "Records", "Lost or doubled"]
    write_table("soak-kills", header, rows)


def follow_memory(family: str, topic: Topic, n_workers: int, n_records: int, folder: Path) -> list:
    """Return the peak memory of all a run's processes, for each fifth of a backlog."""
    stream, state = Stream(family), folder / "state"
    while stream.n_drawn < n_records:
        for part in range(N_PARTS):
            topic.append(part, stream.draw(min(n_records // N_PARTS, 50_000)))
    arguments = [*stream.command, topic.name, "--until-end", "--workers", str(n_workers)]
    arguments += ["--state", str(state), "--export", str(folder / "export")]
    samples = []
    with running(arguments, folder / "log") as run:
        while run.poll() is None:
            with suppress(psutil.NoSuchProcess):
                samples.append(sum(each.memory_info().rss for each in [run, *list_workers(run)]))
            time.sleep(0.2)
    peaks = [f"{fifth.max() / 2**20:,.0f}" for fifth in np.array_split(samples, 5)]
    errors = stream.count_errors(Checkpoint.read(state, "cpu").estimator)
    return [family, n_workers, f"{stream.n_drawn:,}", *peaks, errors]


def measure_memory(broker: str, n_records: int) -> None:
    rows = []
    for family, n_workers in zip(FAMILIES, [1, 2, 2, 2], strict=True):
        with TemporaryDirectory() as name, closing(Topic(broker)) as topic:
            rows.append(follow_memory(family, topic, n_workers, n_records, Path(name)))
        print(*rows[-1], file=sys.stderr, flush=True)
    fifths = [f"MB, to {20 * n}%" for n in range(1, 6)]
    header = ["Family", "Workers", "Records", *fifths, "Lost or doubled"]
    write_table("soak-memory", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("broker", help="HOST:PORT, as `tests/broker.sh start` prints it")
    parser.add_argument("--kills", type=int, default=500, help="in all; 0 leaves that part out")
    parser.add_argument("--records", type=int, default=10_000_000, help="for each family, or 0")
    options = parser.parse_args()
    if options.kills:
        measure_kills(options.broker, options.kills)
    if options.records:
        measure_memory(options.broker, options.records)


if __name__ == "__main__":
    main()
