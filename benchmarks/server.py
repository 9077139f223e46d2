"""Measure how many requests `streamspec serve` answers for each CPU second of its processes."""

import csv
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import Any
from urllib.request import urlopen

import psutil
from harness import find_file, format_rate, parse_data_folder, read_documents
from results import write_table
from xopen import xopen

import streamspec

N_CLIENTS, BATCH_SIZE, N_QUESTIONS = 8, 100, 1000
SECONDS, WARM_UP_SECONDS = 4, 0.5
HEADERS = {"Content-Type": "application/json"}

Case = tuple[str, Any, list[dict[str, Any]]]  # a label, a model, and questions for it


def read_rows(folder: Path, name: str) -> list[dict[str, str]]:
    with xopen(find_file(folder, f"{name}*.csv*"), encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


def make_cases(folder: Path) -> Iterator[Case]:
    texts = [record["text"][:1000] for record in read_documents(folder, "arxiv")[:5000]]
    model: Any = streamspec.AnchorTopics(20, tokenizer=streamspec.Tokenizer())
    model.learn_many(texts)
    yield "Topics", model, [{"text": text} for text in texts]

    rows = read_rows(folder, "llmfao")
    model = streamspec.MixedRankings()
    pairs = [{"left": row["left"], "right": row["right"]} for row in rows]
    for pair, row in zip(pairs, rows, strict=True):
        outcome = {"left": 1, "right": 0}.get(row["winner"], 0.5)
        model.learn_one(pair | {"user": row["worker"]}, outcome)
    yield "Votes", model, pairs

    rows = read_rows(folder, "jester5k")[:50_000]
    ratings = [{"item": row["item"], "rating": float(row["rating"])} for row in rows]
    model = streamspec.RatingRanker()
    for row, rating in zip(rows, ratings, strict=True):
        model.learn_one(row["user"], rating["item"], rating["rating"])
    yield "Ratings", model, [{"ratings": ratings[i : i + 5], "top": 10} for i in range(N_QUESTIONS)]

    rows = read_rows(folder, "insurance")
    features = [
        {name: float(row[name]) for name in ("age", "bmi", "children")}
        | {name: row[name] for name in ("sex", "smoker", "region")}
        for row in rows
    ]
    model = streamspec.SpectralExperts()
    for x, row in zip(features, rows, strict=True):
        model.learn_one(x, float(row["charges"]))
    yield "Experts", model, features


def read_metrics(address: str) -> str:
    with urlopen(f"http://{address}/metrics") as reply:
        return str(reply.read().decode())


@contextmanager
def serving(path: Path, n_workers: int) -> Iterator[tuple[str, psutil.Process]]:
    """Yield the address of a server and its first process, once all the workers are running."""
    command = [sys.executable, "-m", "streamspec", "serve", str(path), "--listen", "0"]
    command += ["--workers", str(n_workers)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"listening at http://([\d.:]+)", line) for line in server.stderr)
            address = next(filter(None, found))[1]
            while f"streamspec_workers {n_workers}.0" not in read_metrics(address):
                sleep(0.1)
            yield address, psutil.Process(server.pid)
        finally:
            server.terminate()


def send(address: str, route: str, bodies: list[bytes], seconds: float) -> int:
    """Have each client send one request after another on its own connection, and count them."""
    end = perf_counter() + seconds

    def run_client(first: int) -> int:
        with closing(HTTPConnection(address)) as connection:
            for n_sent, body in enumerate(islice(cycle(bodies), first, None), 1):
                connection.request("POST", route, body, HEADERS)
                reply = connection.getresponse()
                text = reply.read()
                if reply.status != 200:
                    raise SystemExit(text.decode())
                if perf_counter() > end:
                    return n_sent
        return 0

    with ThreadPoolExecutor(N_CLIENTS) as pool:
        return sum(pool.map(run_client, range(N_CLIENTS)))


def measure(
    address: str, parent: psutil.Process, route: str, bodies: list[Any]
) -> tuple[int, float]:
    """Return a number of requests, and the CPU seconds that the server spent on them."""

    def read_cpu_seconds() -> float:
        processes = [parent, *parent.children(recursive=True)]
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    encoded = [json.dumps(body).encode() for body in bodies]
    send(address, route, encoded, WARM_UP_SECONDS)
    before = read_cpu_seconds()
    return send(address, route, encoded, SECONDS), read_cpu_seconds() - before


def main() -> None:
    rows = []
    for label, model, questions in make_cases(parse_data_folder(__doc__)):
        starts = range(0, N_QUESTIONS, BATCH_SIZE)
        batches = [{"records": questions[start : start + BATCH_SIZE]} for start in starts]
        single, batched = [], []
        with TemporaryDirectory() as folder:
            model.refresh()
            model.snapshot().save(path := Path(folder, "snapshot.safetensors"))
            for n_workers in (1, 2):
                with serving(path, n_workers) as server:
                    n_requests, seconds = measure(*server, "/predict", questions[:N_QUESTIONS])
                    single.append(format_rate(n_requests, seconds))
                    n_requests, seconds = measure(*server, "/predict/batch", batches)
                    batched.append(format_rate(n_requests * BATCH_SIZE, seconds))
        rows.append([label, *single, *batched])
    header = ["Model", "Single", "Single, 2 workers", "In batches", "In batches, 2 workers"]
    write_table("server", header, rows)


if __name__ == "__main__":
    main()
