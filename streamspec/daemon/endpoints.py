"""Open the sources and sinks that a user has named."""

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from streamspec.core.options import flag, options_of
from streamspec.daemon.destinations import check_not_reserved, is_prediction_file, name_destinations
from streamspec.daemon.options import RunOptions
from streamspec.pipeline.folder import STATE_FILES, Checkpoint
from streamspec.pipeline.sink import AppendedFile, BatchSink
from streamspec.records.fields import Fields, columns_of, fields_class
from streamspec.records.source import Source
from streamspec_connectors.files.reader import StructureOptions
from streamspec_connectors.files.resuming import KnownFiles
from streamspec_connectors.files.source import FileSource
from streamspec_connectors.iterables import IterableSource
from streamspec_connectors.kafka.address import Address, is_url
from streamspec_connectors.kafka.selection import ALL_PARTITIONS, PartitionSelection

if TYPE_CHECKING:
    from streamspec_connectors.kafka.client import Connector

OUTPUT_OPTIONS = ("announce", "predictions", "dead_letters")
MAX_OUTAGE_SECONDS = 120
"""How long a run that has an end waits for a broker. A daemon waits for ever."""
MAX_OUTAGE_SECONDS_WHEN_STOPPING = 5


def file_source(name: str | os.PathLike[str], options: RunOptions, family: str) -> FileSource:
    """Return the source for a file, a folder, or "-"."""
    names_a_field = bool(options.given_fields(family).keys() - {"time"})
    return FileSource(
        os.fspath(name),
        format=options.format,
        encoding=options.encoding,
        state=options.state,
        has_fields=names_a_field or not fields_class(family).takes_plain_text,
        export=options.export,
        vocabulary=options.vocabulary or None,
        decimal=options.decimal,
        date_order=options.date_order,
        structure=StructureOptions(
            options.columns or (), options.separator, options.sheet, options.records
        ),
    )


class Endpoints:
    """A run's sources and sinks, which are checked at once and opened later.

    kafka-python is imported only if a Kafka topic is among them.
    """

    def __init__(self, sources: Sequence[Any], options: RunOptions, family: str) -> None:
        if options.partitions is not None:
            PartitionSelection.parse(options.partitions)
        self._options = options
        self._share = (0, 1)  # of each topic's partitions
        self._sources = [_interpret(source, options, family) for source in sources]
        self._topics = [source for source in self._sources if isinstance(source, Address)]
        self._files = [source for source in self._sources if isinstance(source, FileSource)]
        self.all_are_topics = len(self._topics) == len(sources)
        is_endless = bool(self._topics) and not options.until_end
        self._max_outage_seconds = math.inf if is_endless else MAX_OUTAGE_SECONDS
        default_cluster = self._topics[-1] if self._topics else None
        is_file = is_prediction_file(options.predictions or "")
        if options.predictions and not (is_file or default_cluster or is_url(options.predictions)):
            raise ValueError("--predictions takes FILE.jsonl, or kafka://HOST:PORT/TOPIC")
        self._output_files = {"predictions": options.predictions} if is_file else {}
        self._outputs = {
            name: Address.parse(getattr(options, name), default_cluster)
            for name in OUTPUT_OPTIONS
            if getattr(options, name) and name not in self._output_files
        }
        self._check()
        reserved = [Path(each) for each in sources if isinstance(each, str | os.PathLike)]
        reserved += [options.state / name for name in STATE_FILES] if options.state else []
        if is_file and options.predictions:
            check_not_reserved("--predictions", options.predictions, reserved)
        self.event_destinations = name_destinations(
            options.events or (), self._topics, reserved, lambda: self._connector
        )

    def open_sources(
        self, checkpoint: Checkpoint, fields: Fields, values: str, stack: ExitStack
    ) -> list[Source]:
        """Open the sources, and note in the checkpoint's options which partitions are read."""
        stored, known_files = checkpoint.options, KnownFiles(checkpoint.positions)
        if self._topics:
            stored["partitions"] = self._options.partitions or stored.get(
                "partitions", ALL_PARTITIONS
            )
        for file in self._files:
            file.known, file.columns = known_files, columns_of(fields)
        opened = []
        for source in self._sources:
            if isinstance(source, Address):
                source = self._open_topic(source, stored["partitions"], fields, values)
            opened.append(stack.enter_context(closing(source)))
        return opened

    def open_sink(
        self, option: str, is_stopping: Callable[[], bool], stack: ExitStack
    ) -> BatchSink | None:
        """Open the topic or file that one of `OUTPUT_OPTIONS` names, if it was given."""
        if name := self._output_files.get(option):
            return stack.enter_context(closing(AppendedFile(Path(name))))
        if option not in self._outputs:
            return None
        connector = self._connector
        from streamspec_connectors.kafka.sink import KafkaSink

        def max_outage_seconds() -> float:
            return MAX_OUTAGE_SECONDS_WHEN_STOPPING if is_stopping() else self._max_outage_seconds

        sink = KafkaSink(self._outputs[option], connector, max_outage_seconds)
        return stack.enter_context(closing(sink))

    def with_only(self, source: Source | Address) -> Self:
        """Return endpoints that can be pickled for a worker, which reads only this source."""
        other = copy(self)
        for name, attribute in vars(Endpoints).items():
            if isinstance(attribute, cached_property):  # a connection, which no copy can share
                vars(other).pop(name, None)
        other._options = replace(self._options, stop=None, group=None)  # the run commits
        other._sources, other._files, other.event_destinations = [source], [], {}
        return other

    def share_topic(self, index: int, n_workers: int) -> list[Self]:
        """Return each worker's endpoints for the source at this index, if it is a topic."""
        source, shares = self._sources[index], []
        for number in range(n_workers if isinstance(source, Address) else 0):
            shares.append(self.with_only(source))
            shares[-1]._share = number, n_workers
        return shares

    @cached_property
    def _connector(self) -> "Connector":
        """Read this before any other Kafka import, since its error says if the extra is missing."""
        from streamspec_connectors.kafka.client import Connector

        return Connector(self._options.kafka_config)

    def _open_topic(self, address: Address, partitions: str, fields: Fields, values: str) -> Source:
        connector, options = self._connector, self._options
        from streamspec_connectors.kafka.messages import MessageDecoder
        from streamspec_connectors.kafka.source import KafkaSource

        registry = connector.open_registry(options.schema_registry)
        return KafkaSource(
            address,
            connector,
            PartitionSelection.parse(partitions),
            MessageDecoder(values, fields, registry, options.skip_lost),
            start=options.start,
            replay=options.replay,
            until_end=options.until_end,
            max_outage_seconds=self._max_outage_seconds,
            group=options.group,
            skip_lost=options.skip_lost,
            share=self._share,
        )

    def _check(self) -> None:
        options = self._options
        if not self._sources:
            raise ValueError("there is no source to learn from")
        if not options.until_end and any(isinstance(s, Address) for s in self._sources[:-1]):
            raise ValueError(
                "without --until-end a topic has no end, so it must be the last source"
            )
        for name, option in options_of(RunOptions).items():
            if option.source == "kafka" and getattr(options, name) and not self._topics:
                raise ValueError(f"{option.flag} is for a kafka:// source")
            if option.source == "files" and getattr(options, name) and not self._files:
                raise ValueError(f"{option.flag} is for files")
        if self.all_are_topics and (options.format or options.encoding != RunOptions.encoding):
            raise ValueError("--format and --encoding are for files; Kafka has --values, in UTF-8")
        for name, address in self._outputs.items():
            # Only the topics are compared, since one host has many names.
            if any(address.topic == source.topic for source in self._topics):
                raise ValueError(f"{flag(name)} names a topic that is being read")


def _interpret(source: Any, options: RunOptions, family: str) -> Source | Address:
    if is_url(source):
        return Address.parse(source)
    if isinstance(source, str | os.PathLike):
        return file_source(source, options, family)
    return source if isinstance(source, Source) else IterableSource(source)
