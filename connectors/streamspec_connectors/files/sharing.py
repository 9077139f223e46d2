"""Divide a run's files among its workers."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from typing_extensions import override

from streamspec.records.source import Mark, Record, Source
from streamspec_connectors.files.resuming import FileTally, KnownFiles
from streamspec_connectors.files.source import FileSource, file_size

SourceFile: TypeAlias = tuple[FileSource, Path | None]


class FileShare(Source):
    """The files of one worker. It leaves to the run what must wait until all are read."""

    def __init__(self, name: str, files: Sequence[SourceFile]) -> None:
        self.name, self._files = name, files
        self.tally = FileTally(set(), [])
        self._n_bytes = sum(file_size(path) for _, path in files)

    @override
    def read(self, positions: Mapping[str, Any]) -> Iterator[Record | Mark]:
        known = KnownFiles(positions)
        self.tally = known.tally
        for source, path in self._files:
            yield from source.read_file(path, known)
            self.skipped = known.n_skipped

    @override
    def progress(self) -> float | None:
        sources = {source for source, _ in self._files}
        n_read = sum(source.bytes_read() for source in sources)
        return min(n_read / self._n_bytes, 1.0) if self._n_bytes else None


def share_files(sources: Sequence[FileSource], n_workers: int) -> list[FileShare]:
    """Make at most so many shares of about equal size, each of which keeps the files' order.

    A worker knows only its own files, so all that may be copies of each other go to one.
    """
    files = [(source, path) for source in sources for path in source.paths]
    groups: dict[object, list[int]] = defaultdict(list)
    for number, (source, path) in enumerate(files):
        groups[source.name_content(path) or number].append(number)
    shares: list[list[int]] = [[] for _ in range(min(n_workers, len(groups)))]
    sizes = [0] * len(shares)
    size_of = {key: sum(file_size(files[n][1]) + 1 for n in groups[key]) for key in groups}
    for key in sorted(groups, key=lambda key: -size_of[key]):
        smallest = sizes.index(min(sizes))
        shares[smallest] += groups[key]
        sizes[smallest] += size_of[key]
    others = f" and {len(sources) - 1} more" if len(sources) > 1 else ""
    return [FileShare(sources[0].name + others, [files[n] for n in sorted(s)]) for s in shares]
