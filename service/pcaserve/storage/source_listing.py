"""Expansion of a source (a file, a directory or a glob) to its files."""

import glob
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from pcaserve.errors import Invalid, Misconfigured
from pcaserve.storage.base import DirectoryEntries, FileInfo
from pcaserve.storage.data_roots import DataRoots
from pcaserve.storage.lakehouse_detection import MARKER_NAMES, is_delta_table
from pcaserve.storage.source_file import SourceFile, get_store
lazy from pcaserve.storage.delta_log import read_delta_log

# The segments of a glob that remain to be matched.
Patterns = tuple[str, ...]

_WILDCARD = re.compile(r"[*?\[]")
# Hidden files, markers such as _SUCCESS, checksums and documentation. `_day=1` is a partition.
_NON_DATA_NAME = re.compile(
    r"\..*|_[^=]*|(readme|licen[cs]e)(\..*)?|.*(\.md|\.crc|\$folder\$)|thumbs\.db|desktop\.ini", re.I
)
_ALL_DESCENDANTS = ("**", "*")


def list_source(roots: DataRoots, source: str) -> list[SourceFile]:
    """Return the files of `source` in natural path order. A file with several symlinks is returned once."""
    walker = _GlobWalker(roots, _list_directory, reads_delta_logs=True)
    matches = walker.find_matches(*_rebase_source_on_table_root(roots, *split_source(roots, source)))
    files: dict[str, SourceFile] = {}
    for file in sorted(matches, key=_get_natural_sort_key):
        files.setdefault(file.path, file)
    if not files:
        raise _build_not_found_error(source)
    return list(files.values())


def require_outside_source(roots: DataRoots, source: str, destination: str, follow_links: bool) -> None:
    """Raise `destination_in_source` if `source` would match `destination` once that exists.

    Without `follow_links`, no directory is listed, so only the direct path to the destination is considered.
    """
    path = roots.resolve_path(destination)

    def list_entries_with_destination(directory: str) -> DirectoryEntries:
        entries = _list_directory(directory) if follow_links and get_store(directory).get_file_info(directory) else []
        if path.startswith(prefix := f"{directory.rstrip('/')}/"):
            name = re.split("(?<=[^/])/", path.removeprefix(prefix))[0]
            entries.append((name, FileInfo(is_directory=prefix + name != path)))
        return entries

    matches = _GlobWalker(roots, list_entries_with_destination).find_matches(*split_source(roots, source))
    if any(file.path == path for file in matches):
        raise Invalid(
            "destination_in_source",
            f"The destination {destination!r} matches the source {source!r}, so the job would overwrite its input, "
            "or the next run would read this output.",
            hint="Choose a destination that the source does not match.",
            option="destination",
        )


def split_source(roots: DataRoots, source: str) -> tuple[SourceFile, Patterns]:
    """Return the file or directory before the first wildcard of `source`, and the remaining patterns."""
    location = roots.make_absolute_path(source)
    segments = location.split("/")
    literal_count = next((index for index, segment in enumerate(segments) if _WILDCARD.search(segment)), len(segments))
    patterns = tuple(filter(None, segments[literal_count:]))
    if ".." in patterns:
        raise Invalid("invalid_path", f"The source {source!r} must not contain '..' after a wildcard.")
    # A literal match takes precedence, for names such as `sales [2024].csv`.
    if base := find_file(roots, location):
        return base, ()
    if patterns and (base := find_file(roots, "/".join(segments[:literal_count]) or "/")):
        return base, patterns
    raise _build_not_found_error(source)


def find_file(roots: DataRoots, location: str) -> SourceFile | None:
    """Return the file or directory at `location`, or None if it does not exist."""
    path = roots.resolve_path(location)
    file_info = get_store(path).get_file_info(path)
    return file_info and SourceFile(location, path, file_info)


@dataclass(frozen=True)
class _GlobWalker:
    roots: DataRoots
    list_directory: Callable[[str], DirectoryEntries]
    reads_delta_logs: bool = False
    visited_states: set[tuple[str, Patterns]] = field(default_factory=set)  # symlinks can form a cycle

    def find_matches(self, base: SourceFile, patterns: Patterns) -> Iterator[SourceFile]:
        """Yield the files under `base` that match `patterns`. A matching directory is expanded recursively."""
        if not base.info.is_directory:
            if not patterns:
                yield base
            return
        patterns = patterns if set(patterns) - {"**"} else _ALL_DESCENDANTS
        if (base.path, patterns) in self.visited_states:
            return
        self.visited_states.add((base.path, patterns))
        entries = self.list_directory(base.path)
        if self.reads_delta_logs and any(name in MARKER_NAMES for name, _ in entries) and is_delta_table(base.path):
            yield from self._find_delta_matches(base.path, patterns)
            return
        pattern, remaining_patterns = patterns[0], patterns[1:]
        if pattern == "**":
            yield from self.find_matches(base, remaining_patterns)
        for name, file_info in entries:
            segment = name.lstrip("/")
            if segment != pattern and (_NON_DATA_NAME.fullmatch(segment) or not fnmatchcase(segment, pattern)):
                continue
            location = f"{base.name.rstrip('/')}/{name}"
            child = self._get_file(location, file_info)
            yield from self.find_matches(child, patterns if pattern == "**" else remaining_patterns)

    def _find_delta_matches(self, table_path: str, patterns: Patterns) -> Iterator[SourceFile]:
        """Yield the table's live files that match `patterns`."""
        try:
            live_files = read_delta_log(self.roots, table_path)
        except ModuleNotFoundError:
            message = f"{table_path} is a Delta Lake table, which requires the extra pcaserve[delta]."
            raise Misconfigured("delta_not_installed", message) from None
        for location, entry in live_files:
            path = PurePosixPath(location.removeprefix(f"{table_path}/"))
            if any(candidate.full_match("/".join(patterns)) for candidate in (path, *path.parents)):
                yield replace(self._get_file(location), delta_entry=entry)

    def _get_file(self, location: str, file_info: FileInfo | None = None) -> SourceFile:
        if file_info:
            return SourceFile(location, self.roots.resolve_path(location), file_info)
        if file := find_file(self.roots, location):
            return file
        raise _build_not_found_error(location)


def _rebase_source_on_table_root(roots: DataRoots, base: SourceFile, patterns: Patterns) -> tuple[SourceFile, Patterns]:
    """Return `base` and `patterns` relative to the root of the Delta table that contains `base`, if there is one."""
    directory, segments = base.path, patterns
    while base.info.is_directory:
        directory, _, name = directory.rpartition("/")
        if not directory or not roots.contains_path(directory):
            break
        segments = (glob.escape(name), *segments) if name else segments
        if is_delta_table(directory):
            return SourceFile(directory, directory, base.info), segments
    return base, patterns


def _list_directory(path: str) -> DirectoryEntries:
    return get_store(path).list_directory(path)


def _get_natural_sort_key(file: SourceFile) -> list[list[tuple[str, int]]]:
    """Return a key that sorts part-2 before part-10, and keeps the order of a Delta table's files."""
    path = file.delta_entry.table_path if file.delta_entry else file.name
    return [[(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", name)] for name in path.split("/")]


def _build_not_found_error(source: str) -> Invalid:
    return Invalid("source_not_found", f"The source {source!r} matches no file on the server.")
