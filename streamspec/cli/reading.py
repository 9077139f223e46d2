"""`suggest`, and the commands that put records to a model: `predict`, `evaluate` and `report`."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from streamspec.cli import display
from streamspec.cli.breakdown import GroupReader, check_family
from streamspec.cli.labelling import TableOptions, label_tables
from streamspec.cli.terminal import count_of, say
from streamspec.core.options import flag
from streamspec.core.registry import get_task
from streamspec.core.snapshot import Snapshot
from streamspec.daemon.endpoints import file_source
from streamspec.daemon.options import RunOptions
from streamspec.daemon.run import choose_field_options
from streamspec.errors import BadRecord, BadSource
from streamspec.evaluation.api import scorer_for
from streamspec.pipeline.folder import Checkpoint, peek_state
from streamspec.records.fields import Fields, columns_of, fields_of, label, lookup, timestamp
from streamspec.records.scanning import RecordScan, check_ready
from streamspec.records.source import Record, Source
from streamspec.storage.reports import is_report
from streamspec_connectors.files.source import FileSource
from streamspec_connectors.kafka.address import is_url

BATCH_RECORDS = 256


def suggest(path: Path, as_json: bool) -> None:
    """Print the number of components that a stored state supports."""
    suggestion = Checkpoint.read(path, "cpu").estimator.suggest_k()
    if as_json:
        print(json.dumps(asdict(suggestion)))
    else:
        display.print_suggestion(suggestion)


def predict(
    path: Path, names: Sequence[str], options: RunOptions, long_run: bool, tables: TableOptions
) -> None:
    """Answer for each record, even a bad one, so that input and output line up."""
    options = replace(options, state=path)
    tables.check_paths(names, options)
    checkpoint = Checkpoint.read(path, "cpu")
    snapshot = _choose_snapshot(checkpoint, long_run)
    options.check_for(snapshot.family)
    check_family(snapshot.family, tables.by)
    check_ready(snapshot)
    fields = _choose_fields(checkpoint, options)
    # A question may do without a field that the model learnt from, but not one named just now.
    required = {} if fields.takes_plain_text else options.named_fields

    def read_question(record: Record) -> Any:
        for option, field in required.items():
            lookup(record.value, field, flag(option))
        return fields.question_for(record.value, snapshot)

    def open_all() -> list[FileSource]:
        return _open_questions(names, options, fields, snapshot, tables.by)

    if tables.are_wanted:
        if _has_drift(snapshot) and any(s.was_read_by(checkpoint.positions) for s in open_all()):
            snapshot = _leave_drift_out(snapshot)
        scan = label_tables(snapshot, open_all(), read_question, tables)
    else:
        scan = _print_answers(snapshot, open_all(), read_question)
    _tell_of_bad_records(scan, "No prediction for", "bad record")
    display.tell_of_drift(snapshot)


def label_learnt_files(
    checkpoint: Checkpoint, names: Sequence[str], options: RunOptions, tables: TableOptions
) -> None:
    """Label the files that a model has just learnt."""
    snapshot = checkpoint.snapshot()
    check_ready(snapshot)
    if _has_drift(snapshot):
        snapshot = _leave_drift_out(snapshot)
    fields = _choose_fields(checkpoint, options)
    sources = _open_questions(names, options, fields, snapshot, tables.by)
    scan = label_tables(
        snapshot, sources, lambda record: fields.question_for(record.value, snapshot), tables
    )
    _tell_of_bad_records(scan, "No prediction for", "bad record")


def check_column(family: str, names: Sequence[str], options: RunOptions, by: str) -> None:
    """Refuse a --by that names no column of these files."""
    stored = checkpoint.options if (checkpoint := peek_state(options.state)) else {}
    fields = fields_of(family, choose_field_options(family, options, stored))
    sources = [file_source(name, options, family) for name in names]
    for source in sources:
        source.columns = [*columns_of(fields), by]
    GroupReader(by).check_ahead(sources)


def evaluate(
    path: Path, names: Sequence[str], options: RunOptions, as_json: bool, long_run: bool
) -> None:
    """Print a model's scores on the records of some files."""
    checkpoint, scan = Checkpoint.read(path, "cpu"), RecordScan()
    snapshot = _choose_snapshot(checkpoint, long_run)
    options.check_for(snapshot.family)
    scorer, fields = scorer_for(snapshot), _choose_fields(checkpoint, options)
    sources = _open_files(names, replace(options, state=path), fields, snapshot)
    for _ in scan.read_good(sources, lambda each: scorer.add(*fields.read_pair(each, snapshot))):
        pass
    if as_json:
        print(json.dumps(scorer.scores()))
    else:
        display.print_scores(scorer.scores())
    _tell_of_bad_records(scan, "Left out", "bad record")
    display.tell_of_drift(snapshot)
    for source in sources:
        if source.was_read_by(checkpoint.positions):
            say(f"The model has learnt {source.name}, so these scores flatter it.")


def report(
    path: Path,
    names: Sequence[str],
    options: RunOptions,
    output: Path,
    title: str | None,
    by: str | None,
) -> None:
    """Write the report of a stored model."""
    check_report_path(output)
    checkpoint = Checkpoint.read(path, "cpu")
    check_family(checkpoint.model.family, by)
    if by and not names:
        raise ValueError("--by needs the records: name their files after the model")
    scan = write_report(checkpoint, names, replace(options, state=path), output, title, by)
    _tell_of_bad_records(scan, "Left out", "bad record")


def check_report_path(path: Path) -> None:
    """Refuse a report's path before any work is done, and before a slip can overwrite data."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the report's name must end in .html, and {path} does not")
    if path.exists() and not is_report(path):
        raise ValueError(f"{path} exists and is no report of streamspec's: name another file")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"there is no folder {path.parent} for the report")


def write_report(
    checkpoint: Checkpoint,
    given: Sequence[str | Source],
    options: RunOptions,
    output: Path,
    title: str | None,
    by: str | None = None,
) -> RecordScan:
    """Write a report that shows the records of these sources, and return their counts."""
    from streamspec.report import page  # a run without a report need not load it
    from streamspec.report.content import Example

    snapshot = checkpoint.snapshot()
    options.check_for(snapshot.family)
    if given and not get_task(snapshot.family).report.shows_records:
        raise ValueError(f"a report of {snapshot.family} shows no records: leave the files out")
    fields = _choose_fields(checkpoint, options)
    sources = [
        each if isinstance(each, Source) else _open_files([each], options, fields, snapshot, by)[0]
        for each in given
    ]
    scan, dates = RecordScan(), RecordScan()
    groups = GroupReader(by) if by else None
    counts = {
        where: count
        for event, positions in checkpoint.located_events()
        for where, count in zip(positions, event.examples, strict=False)
    }

    def read_example(record: Record) -> Example:
        x, y = fields.read_example(record, snapshot)
        time = record.time
        if fields.time:
            found = dates.apply(lambda each: timestamp(each, fields.time), record, record.where)
            time = time if isinstance(found, BadRecord) else found
        name = label(record.value).get("id", Path(record.where).name)
        return Example(
            x, y, time, name, counts.get(record.where), groups.read(record) if groups else None
        )

    def read_examples() -> Iterator[Example]:
        yield from scan.read_good(sources, read_example)
        if "time_field" in options.named_fields and dates.n_bad and not dates.n_good:
            raise BadSource(f"no record has a usable time: {dates.first_problem}")
        if groups:
            groups.check()

    page.write(snapshot, output, read_examples(), title, getattr(fields, "target", None), by)
    _tell_of_bad_records(dates, "No date for", "record")
    say(f"The report is in {output}." + (" It quotes records." if scan.n_good else ""))
    return scan


def _choose_snapshot(checkpoint: Checkpoint, long_run: bool) -> Any:
    snapshot = checkpoint.snapshot()
    if long_run and not get_task(snapshot.family).follows_drift:
        raise ValueError(f"--long-run does not apply to a model of {snapshot.family}")
    return snapshot.without_drift() if long_run else snapshot


def _has_drift(snapshot: Any) -> bool:
    return get_task(snapshot.family).follows_drift and snapshot.without_drift() is not snapshot


def _leave_drift_out(snapshot: Any) -> Any:
    """Return the model for rows that were learnt. A correction suits only those that come next."""
    say("The table has the long-run predictions, since the model has learnt its rows.")
    return snapshot.without_drift()


def _choose_fields(checkpoint: Checkpoint, options: RunOptions) -> Fields:
    family = checkpoint.model.family
    return fields_of(family, choose_field_options(family, options, checkpoint.options))


def _open_files(
    names: Sequence[str],
    options: RunOptions,
    fields: Fields,
    snapshot: Snapshot,
    by: str | None = None,
) -> list[FileSource]:
    """Open files for questions. The model's own, which `options.state` locates, are left out."""
    if any(map(is_url, names)):
        raise ValueError("this reads files; for Kafka there is `streamspec learn --predictions`")
    sources = [file_source(name, options, snapshot.family) for name in names]
    for source in sources:
        source.columns = [*columns_of(fields, snapshot), *([by] if by else [])]
    return sources


def _open_questions(
    names: Sequence[str], options: RunOptions, fields: Fields, snapshot: Snapshot, by: str | None
) -> list[FileSource]:
    sources = _open_files(names, options, fields, snapshot, by)
    for source in sources:
        source.own_arrays = fields.own_arrays
    return sources


def _print_answers(
    snapshot: Snapshot, sources: Sequence[Source], read_question: Callable[[Record], Any]
) -> RecordScan:
    scan = RecordScan()
    for source in sources:
        is_pipe = source.progress() is None  # its writer may be waiting for each answer
        max_records = 1 if is_pipe else BATCH_RECORDS
        for record, result in scan.read_batches(
            source, read_question, snapshot.answer_many, max_records
        ):
            if isinstance(result, BadRecord):
                line = {"error": str(result)}
            else:
                line = {**label(record.value), **result}
            print(json.dumps({"position": record.where} | line), flush=is_pipe)
    return scan


def _tell_of_bad_records(scan: RecordScan, verb: str, noun: str) -> None:
    if scan.n_bad:
        say(f"{verb} {count_of(scan.n_bad, noun)}. The first: {scan.first_problem}")
