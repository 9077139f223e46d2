"""Compare the CPU time from raw text to topics with scikit-learn's, on one core of Linux."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import text_sklearn
from harness import parse_data_folder, read_documents
from results import write_table
from threadpoolctl import threadpool_limits

import streamspec

K, N_RUNS = 20, 2


def top_words(texts: list[str], k: int) -> object:
    model = streamspec.AnchorTopics(k, tokenizer=streamspec.Tokenizer())
    model.learn_many(texts)
    model.refresh()
    return model.snapshot().top_words(10)


def run_python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def cpu_seconds(work: Callable[[], object]) -> float:
    """Time a call, with the processes that it starts."""
    started = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - started


def compare(label: str, *contenders: Callable[[], object]) -> list[str]:
    turns = [[cpu_seconds(work) for work in contenders] for _ in range(N_RUNS)]
    return [label, *(f"{min(seconds):.2f}" for seconds in zip(*turns, strict=True))]


def main() -> None:
    texts = [each["text"] for each in read_documents(parse_data_folder(__doc__), "20newsgroups")]
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    in_python = compare(
        "In Python, from a list",
        partial(top_words, texts, K),
        partial(text_sklearn.top_words, texts, K),
    )
    with TemporaryDirectory() as folder:
        file = Path(folder, "texts.jsonl")
        file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        as_process = compare(
            "A whole process, from a file",
            partial(run_python, "-m", "streamspec", "learn", "topics", file, "-k", K),
            partial(run_python, text_sklearn.__file__, file, K),
        )
    write_table("raw-text", ["CPU s", "streamspec", "scikit-learn"], [in_python, as_process])


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
