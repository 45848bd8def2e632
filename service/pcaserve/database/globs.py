"""Glob patterns as SQL conditions."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, false, or_, true

_GLOB_TO_LIKE = str.maketrans({"*": "%", "?": "_", "_": "/_", "%": "/%", "/": "//"})


def match_globs(column: ColumnElement[str], globs: Sequence[str] | None) -> ColumnElement[bool]:
    """Return the condition that `column` matches one of `globs`, with wildcards `*` and `?`. None matches all."""
    if globs is None:
        return true()
    return or_(false(), *(column.like(glob.translate(_GLOB_TO_LIKE), escape="/") for glob in globs))
