"""Parse PrefLib's files of orders: .soc, .soi, .toc and .toi.

The format is that of Mattei and Walsh, "PrefLib: A Library for Preferences". Lines that start
with # are metadata. Any other is a number of voters and their order of the alternatives, with ties
in braces, such as `12: 3,{1,4},2`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import repeat

from streamspec.errors import BadRecord, BadSource
from streamspec_connectors.files.raw_records import RawRecord, check_declared_size, parse_lines

MAX_VOTERS_PER_LINE = 1_000_000
MAX_VOTERS = 100_000_000
MAX_ALTERNATIVES = 1_000_000
MAX_COMPLETED_ALTERNATIVES = 1000
"""With more alternatives than this an order is not completed, since a ranking can hold no more."""

_ALTERNATIVE_NAME = re.compile(r"#\s*ALTERNATIVE\sNAME\s(\d+):(.*)")
_NUMBER_VOTERS = re.compile(r"#\s*NUMBER VOTERS:\s*(\d+)")
_NUMBER_ALTERNATIVES = re.compile(r"#\s*NUMBER ALTERNATIVES:\s*(\d+)")
_TIER = r"(?:\d+|\{\d+(?:,\d+)*+\})"
_ORDER = re.compile(rf"(\d{{1,18}}):({_TIER}(?:,{_TIER})*+)")


@dataclass
class _Metadata:
    n_voters: int = 0
    n_alternatives: int = 0
    name_by_id: dict[str, str] = field(default_factory=dict)
    _names_in_use: set[str] = field(default_factory=set)

    def update(self, line: str) -> None:
        """Take what a line of metadata declares. A repeated name gets its id appended."""
        if match := _ALTERNATIVE_NAME.fullmatch(line):
            id, name = match[1], match[2].strip() or match[1]
            self.name_by_id[id] = f"{name} ({id})" if name in self._names_in_use else name
            self._names_in_use.add(name)
        elif match := _NUMBER_VOTERS.fullmatch(line):
            self.n_voters = int(match[1])
            check_declared_size(self.n_voters, "voters", MAX_VOTERS)
        elif match := _NUMBER_ALTERNATIVES.fullmatch(line):
            self.n_alternatives = int(match[1])
            check_declared_size(self.n_alternatives, "alternatives", MAX_ALTERNATIVES)


def parse_preflib(lines: Iterator[str]) -> Iterator[RawRecord]:
    """Yield `{"ranking": tiers}` for each voter, where a tier lists the names of tied items."""
    metadata, n_read, last_line = _Metadata(), 0, 0
    for record in parse_lines(lines):
        line, last_line = record.text.strip(), record.line
        if record.problem:
            yield record
            continue
        if line.startswith("#"):
            metadata.update(line)
            continue
        try:
            n_voters, tiers = _parse_order(line, metadata.name_by_id)
        except BadRecord as error:
            yield record._replace(problem=str(error))
            continue
        n_read += n_voters
        if n_read > MAX_VOTERS:
            raise BadSource(f"it has more than {MAX_VOTERS:,} voters: split it")
        if len(tiers) == 1:
            tiers = _rank_above_the_rest(tiers[0], metadata)
        yield from repeat(record._replace(value={"ranking": tiers}), n_voters)
    if n_read < metadata.n_voters:
        problem = f"the header has {metadata.n_voters:,} voters, and the file {n_read:,}"
        yield RawRecord(last_line, "", problem=problem)


def _parse_order(line: str, name_by_id: dict[str, str]) -> tuple[int, list[list[str]]]:
    """Return the number of voters, and their tiers from best to worst."""
    match = _ORDER.fullmatch(re.sub(r"\s*([:,{}])\s*", r"\1", line))
    if not match:
        raise BadRecord("not a PrefLib order in the layout of 2022, such as 12: 3,{1,4},2")
    n_voters = int(match[1])
    if n_voters > MAX_VOTERS_PER_LINE:
        raise BadRecord(f"more than {MAX_VOTERS_PER_LINE:,} voters on one line")
    tiers = [tier.strip("{}").split(",") for tier in re.findall(_TIER, match[2])]
    if len({id for tier in tiers for id in tier}) < sum(map(len, tiers)):
        raise BadRecord("it names an alternative twice")
    if not name_by_id:
        return n_voters, tiers
    try:
        return n_voters, [[name_by_id[id] for id in tier] for tier in tiers]
    except KeyError as error:
        raise BadRecord(f"the header names no alternative {error}") from None


def _rank_above_the_rest(chosen: list[str], metadata: _Metadata) -> list[list[str]]:
    """Complete an order of a single tier, which would otherwise compare nothing."""
    if (len(metadata.name_by_id) or metadata.n_alternatives) > MAX_COMPLETED_ALTERNATIVES:
        return [chosen]
    alternatives = metadata.name_by_id.values() or map(str, range(1, metadata.n_alternatives + 1))
    rest = [name for name in alternatives if name not in chosen]
    return [chosen, rest] if rest else [chosen]
