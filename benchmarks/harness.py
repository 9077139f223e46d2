"""What the benchmarks share: finding their data, and measuring CPU time."""

import argparse
import json
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any, TypeVar
from unittest.mock import patch

from xopen import xopen

T = TypeVar("T")


def parse_data_folder(description: str | None) -> Path:
    """Parse the command line of a script whose only argument is the folder of data sets."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="holds the data sets, at any depth")
    return parser.parse_args().folder


def find_file(folder: Path, pattern: str) -> Path:
    paths = sorted(folder.rglob(pattern))
    if not paths:
        raise SystemExit(f"there is no file {pattern} under {folder}")
    return paths[0]


def read_documents(folder: Path, name: str) -> list[dict[str, Any]]:
    """Read the JSON Lines file whose name starts with `name`."""
    with xopen(find_file(folder, f"{name}*.jsonl*"), encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def timed(work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """Return the result of a call, and the CPU seconds that it took."""
    started = process_time()
    result = work(*arguments)
    return result, process_time() - started


def timed_with_steps(work: Callable[..., Any], *arguments: Any) -> tuple[float, float]:
    """Return the CPU seconds of a call, and those of the flushes and refreshes within it."""
    from streamspec.core.engine import Engine  # here, so that a peer's process does not import it

    in_steps = []

    def timing(step: Callable[..., Any]) -> Callable[..., Any]:
        def timed_step(*given: Any, **options: Any) -> Any:
            result, seconds = timed(partial(step, *given, **options))
            in_steps.append(seconds)
            return result

        return timed_step

    with patch.multiple(Engine, flush=timing(Engine.flush), refresh=timing(Engine.refresh)):
        return timed(work, *arguments)[1], sum(in_steps)


def fastest(runs: Iterable[tuple[T, float]]) -> tuple[T, float]:
    """Pick the fastest of some timed runs, which leaves out compiling and most noise."""
    return min(runs, key=lambda run: run[1])


def learn_stream(model: T, stream: Iterable[tuple[Any, ...]]) -> T:
    """Pass each tuple to `learn_one`, and then refresh the model if it is one of streamspec's."""
    for record in stream:
        model.learn_one(*record)
    if hasattr(model, "refresh"):
        model.refresh()
    return model


def format_rate(n_records: int, seconds: float) -> str:
    """Format the records per second to two significant digits."""
    rounded = float(f"{n_records / seconds:.2g}")
    return f"{rounded:,.0f}"
