"""The commands about the number of components: `suggest` and `resize`."""

import json
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path

from rich.table import Table

from streamspec.cli import display, learning
from streamspec.cli.terminal import say
from streamspec.core.suggestion import Size, Suggestion
from streamspec.pipeline.folder import Checkpoint

FURTHER = 10
"""Rows of evidence that are shown past the suggested k."""


def suggest(path: Path, as_json: bool) -> None:
    suggestion = Checkpoint.read(path, "cpu").estimator.suggest_k()
    if as_json:
        print(json.dumps(asdict(suggestion)))
        return
    display.show(_evidence(suggestion))
    if suggestion.noise is not None:
        print(f"Sampling noise alone gives eigenvalues up to about {suggestion.noise:.3g}.")
    print(f"Of up to {suggestion.most}, the state suggests {suggestion}.")


def resize(path: Path, k: Size, state: Path) -> None:
    checkpoint = Checkpoint.read(path)
    checkpoint.model = checkpoint.estimator.resized(k)
    with learning.new_state(state):
        checkpoint.write(state)
    display.model(checkpoint.snapshot())
    say(f"The model is in {state}.")


def _evidence(suggestion: Suggestion) -> Table:
    """Every k up to a little past the suggested one, and then those that were tried."""
    scores = suggestion.scores
    last = max(scores, default=0)
    columns = {
        "eigenvalue": [f"{value:.3g}" for value in suggestion.spectrum],
        "solid angle": [f"{angle:.1%}" for angle in suggestion.solid_angles],
        "held-out gain": [f"{scores[k]:.4f}" if k in scores else "" for k in range(1, last + 1)],
    }
    columns = {name: cells for name, cells in columns.items() if cells}
    table = Table(box=None, pad_edge=False)
    for name in ("k", *columns, ""):
        table.add_column(name, justify="right")
    for k, cells in enumerate(zip_longest(*columns.values(), fillvalue=""), 1):
        if k <= suggestion.k + FURTHER or k in scores:
            table.add_row(str(k), *cells, "<" * (k == suggestion.k))
    return table
