"""Confinement of every job path to `PCASERVE_DATA_ROOTS`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from pcaserve.errors import Forbidden, Invalid

S3_SCHEME = "s3://"


def is_remote(path: str) -> bool:
    return path.startswith(S3_SCHEME)


class DataRoots:
    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = [canonicalize_path(root) for root in roots]

    def make_absolute_path(self, location: str) -> str:
        """Join a relative `location` to the first root, without resolving symlinks."""
        if not self._roots:
            hint = "Set PCASERVE_DATA_ROOTS to the directories or s3:// prefixes that jobs may access."
            raise Forbidden("no_data_roots", "This server has no data roots, so it cannot access files.", hint=hint)
        if "\0" in location:
            raise Invalid("invalid_path", f"The path {location[:200]!r} must not contain a NUL character.")
        if is_remote(location) or Path(location).is_absolute():
            return location
        if re.match(r"[A-Za-z][A-Za-z0-9+.-]*://", location):
            raise self._build_outside_roots_error(location)
        return f"{self._roots[0].rstrip('/')}/{location}"

    def resolve_path(self, location: str) -> str:
        """Return the canonical path of `location`, which need not exist, or raise if it is outside the roots."""
        path = canonicalize_path(self.make_absolute_path(location))
        # AWS treats these segments literally, but some S3-compatible servers resolve them.
        has_dot_segment = is_remote(path) and {".", ".."} & set(path.removeprefix(S3_SCHEME).split("/"))
        if has_dot_segment or not self.contains_path(path):
            raise self._build_outside_roots_error(location)
        return path

    def contains_path(self, path: str) -> bool:
        """Return whether the canonical `path` is a root or is under one."""
        return any(f"{path}/".startswith(f"{root.rstrip('/')}/") for root in self._roots)

    def _build_outside_roots_error(self, location: str) -> Forbidden:
        message = f"{location!r} is outside PCASERVE_DATA_ROOTS ({', '.join(self._roots)}) once symlinks are resolved."
        hint = "Move the data under a root, or add its directory to the setting."
        return Forbidden("outside_data_roots", message, hint=hint)


def canonicalize_path(path: str) -> str:
    return S3_SCHEME + path.removeprefix(S3_SCHEME).rstrip("/") if is_remote(path) else os.path.realpath(path)
