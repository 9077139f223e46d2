"""Open the sources and sinks that a user has named."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from typing import TYPE_CHECKING, Any

from streamspec.daemon.options import Options, flag
from streamspec.pipeline.folder import Checkpoint
from streamspec.pipeline.sink import Sink
from streamspec.records.reading import columns_of, fields_of
from streamspec.records.source import Source
from streamspec_connectors.files.reader import Structure
from streamspec_connectors.files.resuming import KnownFiles
from streamspec_connectors.files.source import FileSource
from streamspec_connectors.iterables import IterableSource
from streamspec_connectors.kafka.address import Address, is_url
from streamspec_connectors.kafka.selection import EVERY, Selection

if TYPE_CHECKING:
    from streamspec_connectors.kafka.client import Connector

FOR_KAFKA = ("values", "partitions", "group", "skip_lost")
FOR_FILES = ("decimal", "date_order", "vocabulary", "columns", "separator", "sheet", "records")
OUTPUTS = ("announce", "predictions", "dead_letters")
LONGEST_OUTAGE, GRACE = 120, 5
"""Seconds that a run with an end, and one that is being stopped, wait for a broker."""


def file_source(name: str | os.PathLike[str], options: Options, family: str) -> FileSource:
    return FileSource(
        os.fspath(name),
        options.format,
        options.encoding,
        options.state,
        options.needs_fields(family),
        options.export,
        os.fspath(options.vocabulary) if options.vocabulary else None,
        options.decimal,
        options.date_order,
        Structure(options.columns or (), options.separator, options.sheet, options.records),
    )


class Endpoints:
    """Checks the names at once. kafka-python is imported only if a topic is among them."""

    def __init__(self, sources: Sequence[Any], options: Options, family: str) -> None:
        self._options, self._family = options, family
        self._sources = [self._understood(source) for source in sources]
        self.topics = [source for source in self._sources if isinstance(source, Address)]
        self._files = [source for source in self._sources if isinstance(source, FileSource)]
        self.all_are_topics = len(self.topics) == len(sources)
        self._longest_outage = math.inf if self.topics and not options.until_end else LONGEST_OUTAGE
        beside = self.topics[-1] if self.topics else None
        names = {name: getattr(options, name) for name in OUTPUTS}
        self._outputs = {name: Address.parse(url, beside) for name, url in names.items() if url}
        self._check()

    def sources(self, checkpoint: Checkpoint, values: str, stack: ExitStack) -> list[Source]:
        """The checkpoint's options come to say which partitions are read."""
        stored, known = checkpoint.options, KnownFiles(checkpoint.positions)
        if self.topics:
            stored["partitions"] = self._options.partitions or stored.get("partitions", EVERY)
        fields = fields_of(self._family, self._options.reading(self._family, stored))
        for source in self._files:
            source.known = known
            source.columns = columns_of(fields)
        opened = (
            self._open(source, stored["partitions"], values)
            if isinstance(source, Address)
            else source
            for source in self._sources
        )
        return [stack.enter_context(closing(source)) for source in opened]

    def sink(self, name: str, is_stopping: Callable[[], bool], stack: ExitStack) -> Sink | None:
        if name not in self._outputs:
            return None
        connector = self._connector
        from streamspec_connectors.kafka.sink import KafkaSink

        def patience() -> float:
            return GRACE if is_stopping() else self._longest_outage

        return stack.enter_context(closing(KafkaSink(self._outputs[name], connector, patience)))

    @cached_property
    def _connector(self) -> "Connector":
        from streamspec_connectors.kafka.client import Connector  # says if the extra is missing

        return Connector(self._options.kafka_config)

    def _open(self, address: Address, partitions: str, values: str) -> Source:
        connector, options = self._connector, self._options
        from streamspec_connectors.kafka.source import KafkaSource

        return KafkaSource(
            address,
            connector,
            Selection.parse(partitions),
            as_json=values == "json",
            until_end=options.until_end,
            longest_outage=self._longest_outage,
            group=options.group,
            skip_lost=options.skip_lost,
        )

    def _understood(self, source: Any) -> Source | Address:
        if is_url(source):
            return Address.parse(source)
        if isinstance(source, str | os.PathLike):
            return file_source(source, self._options, self._family)
        return source if isinstance(source, Source) else IterableSource(source)

    def _check(self) -> None:
        options, topics = self._options, self.topics
        if not self._sources:
            raise ValueError("there is no source to learn from")
        if not options.until_end and any(isinstance(s, Address) for s in self._sources[:-1]):
            raise ValueError(
                "without --until-end a topic has no end, so it must be the last source"
            )
        for name in FOR_KAFKA:
            if getattr(options, name) and not topics:
                raise ValueError(f"{flag(name)} is for a kafka:// source")
        for name in FOR_FILES:
            if getattr(options, name) and not self._files:
                raise ValueError(f"{flag(name)} is for files")
        if self.all_are_topics and (options.format or options.encoding != Options.encoding):
            raise ValueError("--format and --encoding are for files; Kafka has --values, in UTF-8")
        for name, address in self._outputs.items():
            if any(address.topic == source.topic for source in topics):  # a host has many names
                raise ValueError(f"{flag(name)} names a topic that is being read")
