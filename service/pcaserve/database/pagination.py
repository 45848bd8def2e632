"""Keyset pagination: the cursor contains the last key, so concurrent inserts do not shift the pages."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Column, Connection, Integer, Select

from pcaserve.database.schema.base import AnyRow
from pcaserve.errors import Invalid


class PageRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    limit: Annotated[int, Field(ge=1, le=1_000)] = 100
    """The maximum number of items on a page."""
    cursor: str | None = None
    """The `next` field of the previous page."""
    order: Literal["asc", "desc"] = "asc"
    """`desc` reverses the order."""


class Page[Item](BaseModel):
    items: list[Item]
    next: str | None = Field(description="The `cursor` of the next page, or null on the last page.")


def fetch_page(
    connection: Connection, query: Select[*tuple[Any, ...]], key: Column[Any], page_request: PageRequest
) -> tuple[Sequence[AnyRow], str | None]:
    """Return one page of rows and the next cursor. `key` must be a unique column of `query`."""
    is_ascending, cursor, limit = page_request.order == "asc", page_request.cursor, page_request.limit
    if cursor is not None:
        is_numeric = isinstance(key.type, Integer)
        if not re.fullmatch("after-" + ("[0-9]{1,9}" if is_numeric else "[a-z0-9_.-]{1,64}"), cursor):
            raise Invalid("invalid_cursor", f"cursor={cursor[:80]!r} is not the `next` of a page of this listing.")
        last_key = cursor.removeprefix("after-")
        bound = int(last_key) if is_numeric else last_key
        query = query.where(key > bound if is_ascending else key < bound)
    rows = connection.execute(query.order_by(key if is_ascending else key.desc()).limit(limit + 1)).all()
    return rows[:limit], f"after-{rows[-2]._mapping[key]}" if len(rows) > limit else None
