"""The address of a topic, written kafka://HOST:PORT/TOPIC."""

import re
from typing import NamedTuple

SCHEME = "kafka://"
_SERVER = r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::\d{1,5})?"
_TOPIC = r"[\w.-]{1,249}"
_URL = re.compile(rf"{SCHEME}({_SERVER}(?:,{_SERVER})*)/({_TOPIC})/?", re.ASCII)


def is_url(source: object) -> bool:
    """Tell whether a source is a URL of any scheme.

    A URL with a mistyped scheme must not be reported as a missing file, which would print any
    password in it.
    """
    return isinstance(source, str) and "://" in source


class Address(NamedTuple):
    """A topic, and the comma-separated bootstrap servers of its cluster."""

    servers: str
    topic: str

    @classmethod
    def parse(cls, text: str, beside: "Address | None" = None) -> "Address":
        """Parse a URL, or the name of a topic on the same cluster as `beside`.

        >>> Address.parse("out", Address.parse("kafka://a:9092,b:9092/in"))
        Address(servers='a:9092,b:9092', topic='out')
        """
        if match := _URL.fullmatch(text):
            return cls(match[1], match[2])
        if beside and re.fullmatch(_TOPIC, text, re.ASCII):
            return cls(beside.servers, text)
        # The message does not quote the text, which may hold a password.
        raise ValueError(
            f"a Kafka topic is written {SCHEME}HOST:PORT/TOPIC, with no user, password or options; "
            "those go in --kafka-config"
        )

    def __str__(self) -> str:
        return f"{SCHEME}{self.servers}/{self.topic}"
