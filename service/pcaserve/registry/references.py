"""References to a version: `name`, `name@3`, `name@alias` or `name@latest`."""

import re
from functools import lru_cache
from typing import NamedTuple

from pcaserve.errors import Invalid

DEFAULT_ALIAS = "default"
LATEST = "latest"
NAME_PATTERN = "[a-z][a-z0-9_-]{0,62}"
NUMBER_PATTERN = "[1-9][0-9]{0,8}"


class Reference(NamedTuple):
    name: str
    selector: int | str = DEFAULT_ALIAS  # a version's number, an alias, or LATEST

    def __str__(self) -> str:
        return f"{self.name}@{self.selector}"


@lru_cache(maxsize=4_096)
def parse_reference(text: str) -> Reference:
    name, separator, selector = text.partition("@")
    parse_name(name)
    if not separator:
        return Reference(name)
    if re.fullmatch(NUMBER_PATTERN, selector):
        return Reference(name, int(selector))
    if not re.fullmatch(NAME_PATTERN, selector):
        message = f"The selector {selector[:80]!r} after @ must be a version number from 1, an alias, or latest."
        raise Invalid("invalid_name", message)
    return Reference(name, selector)


def parse_name(text: str, name_type: str = "model") -> str:
    if re.fullmatch(NAME_PATTERN, text):
        return text
    hint = " This endpoint takes the name without @." if "@" in text else ""
    rule = "a lowercase letter followed by up to 62 lowercase letters, digits, - or _"
    raise Invalid("invalid_name", f"{text[:80]!r} is not a valid {name_type} name: it must be {rule}.{hint}")
