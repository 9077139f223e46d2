"""PrefLib's files of orders: .soc, .soi, .toc and .toi.

After Mattei and Walsh, "PrefLib: A Library for Preferences".
"""

import re
from collections.abc import Iterator
from itertools import repeat
from typing import Any

from streamspec.errors import BadRecord
from streamspec_connectors.formats import Piece, text_lines

SUFFIXES = (".soc", ".soi", ".toc", ".toi")
MOST_VOTERS = 1_000_000
"""On one line."""
_NAME = re.compile(r"#\s*ALTERNATIVE\sNAME\s(\d+):(.*)")
_VOTERS = re.compile(r"#\s*NUMBER VOTERS:\s*(\d{1,18})")
_TIER = r"(?:\d+|\{\d+(?:,\d+)*+\})"
_ORDER = re.compile(rf"(\d{{1,18}}):({_TIER}(?:,{_TIER})*+)")


def orders(lines: Iterator[str]) -> Iterator[Piece]:
    """A record `{"ranking": [...]}` for each voter, with the items under their names."""
    names: dict[str, str] = {}
    taken, promised, found, last = set[str](), 0, 0, 0
    for piece in text_lines(lines):
        line, last = piece.raw.strip(), piece.line
        if piece.problem:
            yield piece
        elif match := _NAME.fullmatch(line):
            name = match[2].strip() or match[1]
            names[match[1]] = f"{name} ({match[1]})" if name in taken else name
            taken.add(name)
        elif match := _VOTERS.fullmatch(line):
            promised = int(match[1])
        elif not line.startswith("#"):
            try:
                voters, ranking = _order(line, names)
            except BadRecord as error:
                yield piece._replace(problem=str(error))
            else:
                found += voters
                yield from repeat(piece._replace(value={"ranking": ranking}), voters)
    if found < promised:
        yield Piece(last, "", problem=f"the header has {promised:,} voters, and the file {found:,}")


def _order(line: str, names: dict[str, str]) -> tuple[int, list[Any]]:
    if not (match := _ORDER.fullmatch(re.sub(r"\s*([:,{}])\s*", r"\1", line))):
        raise BadRecord("not a PrefLib order in the layout of 2022, such as 12: 3,{1,4},2")
    if int(match[1]) > MOST_VOTERS:
        raise BadRecord(f"more than {MOST_VOTERS:,} voters on one line")
    tiers = [tier.strip("{}").split(",") for tier in re.findall(_TIER, match[2])]
    if len({n for tier in tiers for n in tier}) < sum(map(len, tiers)):
        raise BadRecord("it names an alternative twice")
    try:
        return int(match[1]), [[names[n] if names else n for n in tier] for tier in tiers]
    except KeyError as error:
        raise BadRecord(f"the header names no alternative {error}") from None
