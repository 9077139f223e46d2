"""Raw text to topics beside scikit-learn, and the gain from a second core, on Linux.

Prints Markdown tables.
"""

import argparse
import json
import operator
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import text_rival
from corpus import read
from threadpoolctl import threadpool_limits

import streamspec

CORES = sorted(os.sched_getaffinity(0))
Run = Callable[[], object]


def top_words(texts: list[str], k: int) -> object:
    model = streamspec.AnchorTopics(k, tokenizer=streamspec.Tokenizer())
    model.learn_many(texts)
    model.refresh()
    return model.snapshot().top_words(10)


def process(cores: list[int], *arguments: object) -> None:
    pin = partial(os.sched_setaffinity, 0, cores)
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, preexec_fn=pin, check=True, capture_output=True)


def learning(source: Path, k: int) -> tuple[object, ...]:
    return "-m", "streamspec", "learn", "topics", source, "-k", k


def at_once(runs: list[Run]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(operator.call, runs))


def cpu_seconds() -> float:
    """Of this process and its children."""
    return sum(os.times()[:4])


def race(label: str, n: int, rounds: int, clock: Callable[[], float], runs: list[Run]) -> None:
    """The two take turns. Each one's best leaves out compiling, and a shared machine's noise."""
    seconds = [float("inf")] * len(runs)
    for _ in range(rounds):
        for i, run in enumerate(runs):
            started = clock()
            run()
            seconds[i] = min(seconds[i], clock() - started)
    slow, fast = seconds
    figures = f"{n:,} | {slow:.2f} | {fast:.2f} | {n / fast:,.0f} | {slow / fast:.2f}"
    print(f"| {label} | {figures} |", flush=True)


def write(texts: list[str], path: Path) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps({"text": text}) + "\n" for text in texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds JSON Lines files with a text field")
    parser.add_argument("name", help="how the file's name starts")
    parser.add_argument("-k", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=10, help="of the texts, for two cores")
    parser.add_argument("--rounds", type=int, default=3, help="runs to take the best of")
    options = parser.parse_args()
    if len(CORES) < 2:
        raise SystemExit("this needs two cores")
    once = [record["text"] for record in read(options.folder, options.name)]
    k, rounds = options.k, options.rounds
    os.sched_setaffinity(0, CORES[:1])
    with TemporaryDirectory() as folder:
        file = Path(folder, "texts.jsonl")
        print(f"{sum(map(len, once)):,} characters in {len(once):,} documents, k = {k}\n")
        print("| CPU s, one core | Documents | scikit-learn | streamspec | Documents/s | Ratio |")
        print("|---|--:|--:|--:|--:|--:|")
        for texts in (once, once * 4):
            runs = [partial(learn, texts, k) for learn in (text_rival.top_words, top_words)]
            race("In Python, from a list", len(texts), rounds, cpu_seconds, runs)
            write(texts, file)
            rival = partial(process, CORES[:1], text_rival.__file__, file, k)
            ours = partial(process, CORES[:1], *learning(file, k))
            race("Whole process, from a file", len(texts), rounds, cpu_seconds, [rival, ours])
        print("\n| Wall s | Documents | One core | Two cores | Documents/s | Ratio |")
        print("|---|--:|--:|--:|--:|--:|")
        write(texts := once * options.repeats, file)
        runs = [partial(process, CORES[:n], *learning(file, k)) for n in (1, 2)]
        race("`learn topics`", len(texts), rounds, perf_counter, runs)
        # The most that any program could gain here: virtual cores often share one real core.
        alone = [partial(process, [core], *learning(file, k)) for core in CORES[:2]]
        runs = [lambda: [run() for run in alone], partial(at_once, alone)]
        race("Two separate runs", 2 * len(texts), 1, perf_counter, runs)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
