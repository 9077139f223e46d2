"""Time whole runs with one process and with workers, from files and from Kafka."""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import read_documents
from results import write_table
from soak import N_PARTS, Files, Topic
from streams import Stream

N_DOCUMENTS, N_RECORDS, N_AT_ONCE = 600_000, 1_000_000, 50_000


def time_run(arguments: list[str], n_workers: int, n_cores: int) -> float:
    """Return the seconds of a run by the wall clock."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:n_cores]))
    command = ["taskset", "-c", cores, sys.executable, "-m", "streamspec", *arguments]
    with TemporaryDirectory() as state:
        started = time.perf_counter()
        options = ["--workers", str(n_workers), "--state", state]
        subprocess.run([*command, *options], check=True, capture_output=True)
        return time.perf_counter() - started


def compare(command: list[str], draw, n: int, broker: str | None, n_workers: int) -> list[str]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        source = stack.enter_context(closing(Topic(broker) if broker else Files(folder / "in")))
        for part in islice(cycle(range(N_PARTS)), n // N_AT_ONCE):
            source.append(part, draw(N_AT_ONCE))
        arguments = [*command, source.name, *source.until_end]
        *alone, shared = (
            time_run(arguments, *each) for each in ((1, 1), (1, n_workers), (n_workers, n_workers))
        )
    rates = [f"{n / seconds:,.0f} ({seconds / shared:.2f})" for seconds in alone]
    row = [command[1], "Kafka" if broker else "Files", *rates, f"{n / shared:,.0f}"]
    print(*row, file=sys.stderr, flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the data sets, at any depth")
    parser.add_argument("broker", help="HOST:PORT, as `tests/broker.sh start` prints it")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    abstracts = read_documents(options.folder, "arxiv")
    documents = cycle(json.dumps({"text": each["text"]}) for each in abstracts)

    def draw_documents(n: int) -> list[str]:
        return list(islice(documents, n))

    command = ["learn", "topics", "-k", "20"]
    cases = [(command, draw_documents, N_DOCUMENTS, broker) for broker in (None, options.broker)]
    for stream in map(Stream, ["rankings", "ratings", "experts"]):
        cases.append((stream.command, stream.draw, N_RECORDS, None))
    header = ["Family", "Source", "One process, one core", "One process, all cores", "Workers"]
    rows = [compare(*case, options.workers) for case in cases]
    write_table("workers", header, rows, n_labels=2)


if __name__ == "__main__":
    main()
