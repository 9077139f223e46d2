"""PrefLib's files of orders: .soc, .soi, .toc and .toi.

After Mattei and Walsh, "PrefLib: A Library for Preferences".
"""

import re
from collections.abc import Iterator
from itertools import repeat
from typing import Any

from streamspec.errors import BadRecord, BadSource
from streamspec_connectors.files.formats import Piece, check_claim, text_lines

SUFFIXES = (".soc", ".soi", ".toc", ".toi")
MOST_VOTERS = 1_000_000
"""On one line."""
MOST_VOTERS_IN_FILE, MOST_ALTERNATIVES = 100_000_000, 1_000_000
MOST_COMPLETED = 1000
"""The most alternatives for which a ballot is completed: a ranking can hold no more."""
_NAME = re.compile(r"#\s*ALTERNATIVE\sNAME\s(\d+):(.*)")
_VOTERS = re.compile(r"#\s*NUMBER VOTERS:\s*(\d+)")
_ALTERNATIVES = re.compile(r"#\s*NUMBER ALTERNATIVES:\s*(\d+)")
_TIER = r"(?:\d+|\{\d+(?:,\d+)*+\})"
_ORDER = re.compile(rf"(\d{{1,18}}):({_TIER}(?:,{_TIER})*+)")


def orders(lines: Iterator[str]) -> Iterator[Piece]:
    """A record `{"ranking": [...]}` for each voter, with the items under their names."""
    names: dict[str, str] = {}
    taken, promised, found, last, n_alternatives = set[str](), 0, 0, 0, 0
    for piece in text_lines(lines):
        line, last = piece.raw.strip(), piece.line
        if piece.problem:
            yield piece
        elif match := _NAME.fullmatch(line):
            name = match[2].strip() or match[1]
            names[match[1]] = f"{name} ({match[1]})" if name in taken else name
            taken.add(name)
        elif match := _VOTERS.fullmatch(line):
            check_claim(promised := int(match[1]), "voters", MOST_VOTERS_IN_FILE)
        elif match := _ALTERNATIVES.fullmatch(line):
            check_claim(n_alternatives := int(match[1]), "alternatives", MOST_ALTERNATIVES)
        elif not line.startswith("#"):
            try:
                voters, ranking = _order(line, names)
            except BadRecord as error:
                yield piece._replace(problem=str(error))
            else:
                found += voters
                if found > MOST_VOTERS_IN_FILE:
                    raise BadSource(f"it has more than {MOST_VOTERS_IN_FILE:,} voters: split it")
                if len(ranking) == 1:
                    ranking = _complete(ranking[0], names, n_alternatives)
                yield from repeat(piece._replace(value={"ranking": ranking}), voters)
    if found < promised:
        yield Piece(last, "", problem=f"the header has {promised:,} voters, and the file {found:,}")


def _complete(chosen: list[str], names: dict[str, str], n_alternatives: int) -> list[list[str]]:
    """A ballot with one tier compares nothing, unless it is put above all the other items."""
    if (len(names) or n_alternatives) > MOST_COMPLETED:
        return [chosen]
    everyone = names.values() or map(str, range(1, n_alternatives + 1))
    others = [item for item in everyone if item not in chosen]
    return [chosen, others] if others else [chosen]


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
