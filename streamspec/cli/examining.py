"""The commands that put records to a model as a whole: `report` and `evaluate`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamspec.cli import display
from streamspec.cli.terminal import say
from streamspec.cli.using import opened
from streamspec.daemon.options import Options
from streamspec.errors import BadRecord, BadSource
from streamspec.evaluation.api import scores_for
from streamspec.pipeline.folder import Checkpoint
from streamspec.records.fields import Fields, label, timestamp
from streamspec.records.source import Record, Source
from streamspec.report import page
from streamspec.storage.reports import is_report

SHOWN = ("topics", "experts")
"""The families whose reports can show records."""


@dataclass
class Tally:
    """Reads records, and passes over the bad ones."""

    used: int = 0
    bad: int = 0
    first: str = ""

    def each(self, sources: Iterable[Source], use: Any) -> Iterator[Any]:
        for source in sources:
            before, complaint = self.used, ""
            for record in source.read({}):
                assert isinstance(record, Record)
                try:
                    if record.problem:
                        raise BadRecord(record.problem)
                    found = use(record)
                except BadRecord as error:
                    self.bad, complaint = self.bad + 1, complaint or f"{record.where}: {error}"
                else:
                    self.used += 1
                    yield found
            if self.used == before:
                raise BadSource(f"no usable record in {source.name}: {complaint or 'it is empty'}")
            self.first = self.first or complaint

    def tell(self) -> None:
        if self.bad:
            say(f"Left out {display.counted(self.bad, 'bad record')}. The first: {self.first}")


def evaluate(path: Path, names: Sequence[str], options: Options, as_json: bool) -> None:
    checkpoint, tally = Checkpoint.read(path, "cpu"), Tally()
    snapshot = checkpoint.snapshot()
    options.check_for(snapshot.family)
    scores = scores_for(snapshot)
    fields, sources = opened(path, snapshot, checkpoint.options, names, options)
    for _ in tally.each(sources, lambda record: scores.add(*_pair(record, fields, snapshot))):
        pass
    figures = scores.figures()
    if as_json:
        print(json.dumps(figures))
    else:
        display.figures(figures)
    tally.tell()
    for source in sources:
        if source.was_read_by(checkpoint.positions):
            say(f"The model has learnt {source.name}, so these scores flatter it.")


def check_page(path: Path) -> None:
    """Before any work, and so that a slip cannot overwrite data."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the report's name must end in .html, and {path} does not")
    if path.exists() and not is_report(path):
        raise ValueError(f"{path} exists and is no report of streamspec's: name another file")
    if not path.resolve().parent.is_dir():
        raise ValueError(f"there is no folder {path.parent} for the report")


def report(
    checkpoint: Checkpoint,
    home: Path | None,
    names: Sequence[Any],
    options: Options,
    output: Path,
    title: str | None,
) -> Tally:
    """`home` is where the model lives, which is no source."""
    snapshot, tally = checkpoint.snapshot(), Tally()
    options.check_for(snapshot.family)
    if names and snapshot.family not in SHOWN:
        raise ValueError(f"a report of {snapshot.family} shows no records: leave the files out")
    fields, sources = opened(home, snapshot, checkpoint.options, names, options)
    time_field = options.time_field or checkpoint.options.get("time")
    undated = Tally()

    def example(record: Record) -> page.Example:
        is_text = snapshot.family == "topics"
        x, y = (fields.question(record.value), None) if is_text else _pair(record, fields, snapshot)
        time = record.time
        try:
            time = timestamp(record, time_field) if time_field else time
        except BadRecord as error:
            undated.bad, undated.first = (
                undated.bad + 1,
                undated.first or f"{record.where}: {error}",
            )
        return page.Example(x, y, time, label(record.value).get("id", Path(record.where).name))

    def examples() -> Iterator[page.Example]:
        yield from tally.each(sources, example)
        if options.time_field and undated.bad == tally.used > 0:
            raise BadSource(f"no record has a usable time: {undated.first}")

    target = options.target or checkpoint.options.get("target")
    page.write(snapshot, output, examples(), title, target=target)
    if undated.bad:
        say(f"No date for {display.counted(undated.bad, 'record')}. The first: {undated.first}")
    say(f"The report is in {output}." + " It quotes records." * (tally.used > 0))
    return tally


def _pair(record: Record, fields: Fields, snapshot: Any) -> tuple[Any, Any]:
    arguments, question, *_ = fields.sample(record, snapshot)
    return (question, arguments[2]) if snapshot.family == "ratings" else arguments[:2]
