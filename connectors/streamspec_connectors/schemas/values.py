"""Convert the types of Avro and Protobuf to what a JSON record would hold."""

import re
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def format_time(microseconds: int, is_utc: bool = True) -> str | None:
    """Write a time since 1970 in ISO 8601. Outside the years 1 to 9999 it stands for "never".

    >>> format_time(1_500_000), format_time(2**63 - 1)
    ('1970-01-01T00:00:01.500000+00:00', None)
    """
    try:
        return ((_UTC_EPOCH if is_utc else _EPOCH) + timedelta(0, 0, microseconds)).isoformat()
    except OverflowError:
        return None


def read_decimal(unscaled: bytes, scale: int) -> int | float:
    r"""Read a big-endian integer times 10 to the power -`scale`. A whole id stays exact.

    >>> read_decimal(b"\xff\x6a", 2), read_decimal(b"\x07", 0)
    (-1.5, 7)
    """
    digits = str(int.from_bytes(unscaled, signed=True))  # which refuses thousands of them
    return float(f"{digits}e{-scale}") if scale else int(digits)


def read_bytes(raw: bytes) -> str:
    r"""Return bytes as text if they are text in UTF-8, and otherwise in hexadecimal.

    >>> read_bytes(b"ann"), read_bytes(b"\0\0\0\x2a")
    ('ann', '0x0000002a')
    """
    if not _CONTROL_BYTE.search(raw):
        try:
            return raw.decode()
        except UnicodeDecodeError:
            pass
    return f"0x{raw.hex()}"
