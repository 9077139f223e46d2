"""The commands that write a model."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import chain
from pathlib import Path
from time import perf_counter
from typing import Any

from streamspec.cli import display
from streamspec.cli.settings import Asked
from streamspec.cli.terminal import logging_at, say
from streamspec.daemon.options import Options
from streamspec.daemon.wiring import Daemon
from streamspec.errors import BadSource
from streamspec.pipeline.folder import OWN_FILES, Checkpoint, locked
from streamspec.records.rows import contradiction
from streamspec.records.source import Source, overlaps
from streamspec.storage.files import MODEL_FILE, model_file
from streamspec_connectors.files.resuming import shared_files
from streamspec_connectors.kafka.address import is_url


def learn(
    sources: Sequence[Any],
    asked: Asked,
    options: Options,
    report: Path | None = None,
    title: str | None = None,
) -> None:
    """A daemon keeps a log, and being stopped is its normal end. Other runs show their progress."""
    dating = options.time_field
    if report:
        from streamspec.cli import examining  # other runs need not load the report

        examining.check_page(report)
        if dating and asked.family == "topics" and not _is_in_event_time(asked, options):
            options = replace(options, time_field=None)  # it only dates the report
    daemon = Daemon(asked.family, asked.estimator, sources, options, asked.device)
    started = perf_counter()
    is_daemon = is_url(sources[-1]) and not options.until_end
    is_watched = is_daemon or options.listen is not None
    try:
        with (
            logging_at(logging.INFO if is_watched else logging.WARNING),
            display.progress(daemon.sources, daemon.summary, not is_watched),
        ):
            daemon.run()
    except KeyboardInterrupt:
        saved = f" {daemon.summary.saved:,} records are saved in {options.state}."
        say("Stopped." + (saved if daemon.summary.checkpoints.last_at else ""))
        if not is_daemon:
            raise
    else:
        display.model(daemon.model.snapshot())
        display.summary(daemon.summary, perf_counter() - started, options)
    if report and daemon.checkpoint:
        again = list(filter(_can_be_read_again, sources)) * (asked.family in examining.SHOWN)
        write = partial(
            examining.report, daemon.checkpoint, options.state, again, output=report, title=title
        )
        try:
            write(replace(options, time_field=dating))
        except BadSource as error:
            if dating == options.time_field:
                raise
            say(f"The report goes by position and not by date: {error}")  # the run is not lost
            write(options)
        if not again and asked.family in examining.SHOWN:
            say("It shows no records, which cannot be read again. Give `report` a file of them.")


@contextmanager
def new_state(state: Path) -> Iterator[None]:
    with locked(state, *OWN_FILES):
        if (state / MODEL_FILE).exists():
            raise ValueError(f"{state} already holds a model: name a new folder with --state")
        yield


def merge(paths: Sequence[Path], state: Path) -> None:
    if len({model_file(path).resolve() for path in paths}) < max(len(paths), 2):
        raise ValueError("merge takes two or more different models")
    merged = Checkpoint.read(paths[0])
    for path in paths[1:]:
        other = Checkpoint.read(path, "cpu")
        both = merged.positions, other.positions
        for stream in chain(overlaps(*both), shared_files(*both)):
            raise ValueError(f"cannot merge {path}: the records of {stream} would count twice")
        if type(other.model) is not type(merged.model):
            raise ValueError(f"cannot merge {path}: it is {other.model}, not {merged.model}")
        merged.estimator.merge(other.estimator)
        merged.positions = other.positions | merged.positions
        merged.options = _joined(merged.options, other.options, path)
    with new_state(state):
        merged.estimator.refresh()
        merged.write(state)
    display.model(merged.model.snapshot())
    say(f"Merged {len(paths)} models into {state}.")


def _is_in_event_time(asked: Asked, options: Options) -> bool:
    half_life = asked.model.get("half_life")
    if half_life is None and options.state and (options.state / MODEL_FILE).exists():
        half_life = Checkpoint.read(options.state, "cpu").model.half_life
    return isinstance(half_life, timedelta)


def _can_be_read_again(source: Any) -> bool:
    if isinstance(source, Source):
        return True
    return (
        source != "-" and not is_url(source) and (Path(source).is_file() or Path(source).is_dir())
    )


def _joined(mine: dict[str, Any], theirs: dict[str, Any], path: Path) -> dict[str, Any]:
    """The first model's fields, and the Kafka topics and partitions of both."""
    joined = dict(mine)
    if "target" in mine and "target" in theirs and (differences := contradiction(theirs, mine)):
        raise ValueError(f"cannot merge {path}: there, {differences}")
    if "partitions" in theirs:
        shares = (options["partitions"] for options in (mine, theirs) if "partitions" in options)
        joined["partitions"] = ",".join(dict.fromkeys(shares))
    if "proven" in theirs:
        if "proven" in mine and mine["values"] != theirs["values"]:
            raise ValueError(f"cannot merge {path}: values is {theirs['values']} there")
        joined |= {"values": theirs["values"], "proven": theirs["proven"] | mine.get("proven", {})}
    return joined
