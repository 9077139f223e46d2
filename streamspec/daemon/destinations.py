"""Open the files, topics and webhooks that --events names."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from streamspec.pipeline.delivery import ClosableSink, SinkOpener
from streamspec.pipeline.sink import AppendedFile
from streamspec_connectors.kafka.address import SCHEME, Address, is_url

if TYPE_CHECKING:
    from streamspec_connectors.kafka.client import Connector

MAX_KAFKA_OUTAGE_SECONDS = 30
"""After this the attempt counts as a failure, and the sender connects again."""


def name_destinations(
    given: Sequence[str],
    source_topics: Sequence[Address],
    reserved: Sequence[Path],
    get_connector: Callable[[], "Connector"],
) -> dict[str, SinkOpener]:
    """Check each destination, and name it by its kind and its place among those: "webhook 1".

    Such a name holds no secret, and a corrected URL gets what waited for the mistyped one. A file
    may not be any of the `reserved` paths, or lie inside one.
    """
    openers: dict[str, SinkOpener] = {}
    counts: Counter[str] = Counter()
    for text in dict.fromkeys(given):
        opener: SinkOpener
        if text.lower().startswith(("http://", "https://")):
            from streamspec_connectors.webhook import WebhookSink  # other runs need no HTTP

            kind, opener = "webhook", partial(WebhookSink, text)
        elif text.startswith(SCHEME):
            address = Address.parse(text)
            if any(address.topic == source.topic for source in source_topics):
                raise ValueError("--events names a topic that is being read")
            kind, opener = "topic", partial(_open_topic, address, get_connector)
        elif is_url(text) or text == "-":  # the text is not quoted, since it may hold a secret
            raise ValueError(f"--events takes a file, {SCHEME}HOST:PORT/TOPIC or an http(s) URL")
        else:
            check_not_reserved("--events", text, reserved)
            kind, opener = "file", partial(AppendedFile, Path(text))
        counts[kind] += 1
        openers[f"{kind} {counts[kind]}"] = opener
    return openers


def is_prediction_file(target: str) -> bool:
    """Say whether --predictions names a file, and not a topic.

    >>> [is_prediction_file(x) for x in ("out.jsonl", "/dev/stdout", "tickets.out", "kafka://a/b")]
    [True, True, False, False]
    """
    is_path = target.endswith((".jsonl", ".ndjson")) or "/" in target or os.sep in target
    return is_path and not is_url(target)


def check_not_reserved(option: str, name: str, reserved: Sequence[Path]) -> None:
    """Refuse an output file that is one of these paths, or lies inside one."""
    if any(Path(name).resolve().is_relative_to(path.resolve()) for path in reserved):
        raise ValueError(f"{option} cannot write to {name}, which the run reads or owns")


def _open_topic(address: Address, get_connector: Callable[[], "Connector"]) -> ClosableSink:
    connector = get_connector()  # first, since its error says if the extra is missing
    from streamspec_connectors.kafka.sink import KafkaSink

    return KafkaSink(address, connector, lambda: MAX_KAFKA_OUTAGE_SECONDS)
