"""The commands that write a model: `learn`, `demo`, `merge` and `resize`."""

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

from streamspec.cli import display, reading
from streamspec.cli.labelling import TableOptions
from streamspec.cli.settings import ModelSettings
from streamspec.cli.terminal import logging_at, say
from streamspec.core.registry import Scale, get_task
from streamspec.core.suggestion import Size
from streamspec.daemon.options import RunOptions
from streamspec.daemon.run import Daemon
from streamspec.errors import BadSource
from streamspec.pipeline.folder import STATE_FILES, Checkpoint, locked, peek_state
from streamspec.records.fields import fields_class
from streamspec.records.source import Source, find_shared_streams
from streamspec.storage.files import model_file
from streamspec.storage.history import has_checkpoint
from streamspec_connectors.files.resuming import find_shared_files
from streamspec_connectors.kafka.address import is_url


def learn(
    family: str, sources: Sequence[str | Source], values: dict[str, Any], title: str | None = None
) -> None:
    """Learn from the sources with the command line's values, and write any report or tables."""
    report, settings = values.pop("report"), ModelSettings.pop_from(values, family)
    scale = display.choose_scale(family, values.pop("elo", False))
    tables = TableOptions.pop_from(values)
    options = run_options = RunOptions.from_keywords(**values)
    if report:
        reading.check_report_path(report)
        if _time_is_only_for_report(settings, options):
            named = {k: v for k, v in options.named_fields.items() if k != "time_field"}
            run_options = replace(options, named_fields=named)
    names = [source for source in sources if isinstance(source, str)]
    if tables.are_wanted:
        _check_tables(family, names, options, tables)

    daemon = Daemon(family, settings.choose_model, sources, run_options, settings.device)
    _run(daemon, scale)
    if not daemon.checkpoint:
        return
    if report:
        _write_report(daemon.checkpoint, sources, options, run_options, report, title, tables.by)
    if tables.are_wanted:
        reading.label_learnt_files(daemon.checkpoint, names, options, tables)


def demo(values: dict[str, Any]) -> None:
    """Learn the topics of the State of the Union addresses."""
    from streamspec_connectors.demo import StateOfTheUnionSource

    source = StateOfTheUnionSource()
    say("Streaming the State of the Union, {} to {}, by paragraph.".format(*source.years))
    learn("topics", [source], values, source.name)


def merge(paths: Sequence[Path], state: Path, elo: bool = False) -> None:
    """Merge stored models into a new state folder, unless a record would count twice."""
    if len({model_file(path).resolve() for path in paths}) < max(len(paths), 2):
        raise ValueError("merge takes two or more different models")
    merged = Checkpoint.read(paths[0])
    scale = display.choose_scale(merged.model.family, elo)
    for path in paths[1:]:
        other = Checkpoint.read(path, "cpu")
        both = merged.positions, other.positions
        if stream := next(chain(find_shared_streams(*both), find_shared_files(*both)), None):
            raise ValueError(f"cannot merge {path}: the records of {stream} would count twice")
        if type(other.model) is not type(merged.model):
            raise ValueError(f"cannot merge {path}: it is {other.model}, not {merged.model}")
        merged.estimator.merge(other.estimator)
        merged.positions = other.positions | merged.positions
        merged.options = _merge_options(merged, other, path)
    with _new_state(state):
        merged.estimator.refresh()
        merged.write(state)
    display.print_model(merged.snapshot(), scale=scale)
    say(f"Merged {len(paths)} models into {state}.")


def resize(path: Path, k: Size, state: Path) -> None:
    """Solve a stored model for k components, into a new state folder."""
    checkpoint = Checkpoint.read(path)
    checkpoint.model = checkpoint.estimator.resized(k)
    with _new_state(state):
        checkpoint.write(state)
    display.print_model(checkpoint.snapshot())
    say(f"The model is in {state}.")


def _run(daemon: Daemon, scale: Scale) -> None:
    """Run, and print the result. An endless run keeps a log, and being stopped is its usual end."""
    options, summary, started = daemon.options, daemon.summary, perf_counter()
    is_endless = is_url(daemon.given_sources[-1]) and not options.until_end
    keeps_log = is_endless or options.listen is not None
    try:
        with (
            logging_at(logging.INFO if keeps_log else logging.WARNING),
            display.progress_bar(
                daemon.sources, partial(display.describe_progress, summary), is_wanted=not keeps_log
            ),
        ):
            checkpoint = daemon.run()
    except KeyboardInterrupt:
        saved = f" {summary.saved:,} records are saved in {options.state}."
        say("Stopped." + (saved if summary.checkpoints.last_at else ""))
        if not is_endless:
            raise
    else:
        snapshot = checkpoint.snapshot()
        display.print_model(snapshot, scale=scale)
        can_replay = bool(options.state) and any(map(is_url, daemon.given_sources))
        display.print_summary(summary, perf_counter() - started, options, can_replay)
        display.tell_of_drift(snapshot)


def _check_tables(
    family: str, names: Sequence[str], options: RunOptions, tables: TableOptions
) -> None:
    """Refuse, before any learning, the tables that could not be made after it."""
    for name in names:
        if not _can_be_read_again(name) and (name == "-" or is_url(name) or Path(name).exists()):
            raise ValueError(
                f"{'--output' if tables.output else '--by'} reads the records again, which a pipe "
                "or a topic does not allow: save them in a file, or use `streamspec predict`"
            )
    tables.check_paths(names, options)
    if tables.by:
        reading.check_column(family, names, options, tables.by)


def _write_report(
    checkpoint: Checkpoint,
    sources: Sequence[str | Source],
    options: RunOptions,
    run_options: RunOptions,
    report: Path,
    title: str | None,
    by: str | None,
) -> None:
    """Write a run's report. Its own options may lack a --time-field that only the report reads."""
    shows_records = get_task(checkpoint.model.family).report.shows_records
    again = list(filter(_can_be_read_again, sources)) if shows_records else []
    try:
        reading.write_report(checkpoint, again, options, report, title, by)
    except BadSource as error:
        if run_options is options:
            raise
        say(f"The report goes by position and not by date: {error}")  # the run is not lost
        reading.write_report(checkpoint, again, run_options, report, title, by)
    if shows_records and not again:
        say("It shows no records, which cannot be read again. Give `report` a file of them.")


def _time_is_only_for_report(settings: ModelSettings, options: RunOptions) -> bool:
    """Say whether --time-field dates the report of a model that has no half-life in time."""
    dates_records = get_task(settings.family).report.dates_records
    if not dates_records or "time_field" not in options.named_fields:
        return False
    half_life = settings.estimator.get("half_life")
    if half_life is None and (stored := peek_state(options.state)):
        half_life = stored.estimator.half_life
    return not isinstance(half_life, timedelta)


def _can_be_read_again(source: str | Source) -> bool:
    if isinstance(source, Source):
        return True
    if source == "-" or is_url(source):
        return False
    return Path(source).is_file() or Path(source).is_dir()  # and not a named pipe


@contextmanager
def _new_state(state: Path) -> Iterator[None]:
    with locked(state, *STATE_FILES):
        if has_checkpoint(state):
            raise ValueError(f"{state} already holds a model: name a new folder with --state")
        yield


def _merge_options(first: Checkpoint, second: Checkpoint, path: Path) -> dict[str, Any]:
    """Return the first model's field options, with the Kafka topics and partitions of both."""
    mine, theirs = first.options, second.options
    if conflicts := fields_class(first.estimator.family).find_conflicts(theirs, mine):
        raise ValueError(f"cannot merge {path}: there, {conflicts}")
    merged = dict(mine)
    if "partitions" in theirs:
        selections = (each["partitions"] for each in (mine, theirs) if "partitions" in each)
        merged["partitions"] = ",".join(dict.fromkeys(selections))
    if "proven" in theirs:
        if "proven" in mine and mine["values"] != theirs["values"]:
            raise ValueError(f"cannot merge {path}: values is {theirs['values']} there")
        merged |= {"values": theirs["values"], "proven": theirs["proven"] | mine.get("proven", {})}
    return merged
