"""The commands that write a model."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from time import perf_counter
from typing import Any

from streamspec.cli import display
from streamspec.cli.settings import Asked, tokenizer_of
from streamspec.cli.terminal import say
from streamspec.errors import BadSource
from streamspec.runner.fields import TextFields
from streamspec.runner.folder import Checkpoint, StateFolder
from streamspec.runner.run import Run
from streamspec.runner.source import Source
from streamspec.storage.files import model_file
from streamspec_connectors.files import same_file


def learn_topics(
    sources: Sequence[Source], asked: Asked, state: Path | None, checkpoint_every: int | None
) -> None:
    with StateFolder.locked(state) if state else nullcontext() as folder:
        stored = Checkpoint.read(folder.path, asked.device) if folder and folder.has_model else None
        old_fields = TextFields(**stored.options) if stored else None
        checkpoint = asked.resume(stored) if stored else asked.start()
        model, fields = checkpoint.model, TextFields(**checkpoint.options)
        tokenize = tokenizer_of(model)

        def learn(value: Any) -> str:
            words = tokenize(fields.document(value))
            model.learn_one(words, fields.timestamp(value))
            return "" if words else "there are no words in it"

        run, started = Run(checkpoint, learn, folder, checkpoint_every), perf_counter()
        try:
            with display.progress(sources, run.summary):
                run.consume(sources)
        except KeyboardInterrupt:
            say(f"Stopped. {model.n_seen:,} records are saved in {state}." if state else "Stopped.")
            raise
        if run.summary.rejected and not run.summary.learnt and fields != old_fields:
            raise BadSource(f"no usable record: {run.summary.first_rejection}")
        if folder:
            folder.write_rejected()
    display.topics(model.snapshot(), 10)
    display.summary(run.summary, perf_counter() - started, folder)


def merge(paths: Sequence[Path], state: Path) -> None:
    if len({model_file(path).resolve() for path in paths}) < max(len(paths), 2):
        raise ValueError("merge takes two or more different models")
    merged = Checkpoint.read(paths[0])
    for path in paths[1:]:
        other = Checkpoint.read(path, "cpu")
        for stream in sorted(merged.positions.keys() & other.positions.keys()):
            if same_file(merged.positions[stream], other.positions[stream]):
                raise ValueError(f"cannot merge {path}: the records of {stream} would count twice")
        if type(other.model) is not type(merged.model):
            raise ValueError(f"cannot merge {path}: it is {other.model}, not {merged.model}")
        merged.estimator.merge(other.estimator)
        merged.positions = other.positions | merged.positions
    with StateFolder.locked(state) as folder:
        if folder.has_model:
            raise ValueError(f"{state} already holds a model: name a new folder with --state")
        merged.estimator.refresh()
        folder.write(merged)
    display.topics(merged.model.snapshot(), 10)
    say(f"Merged {len(paths)} models into {state}.")
