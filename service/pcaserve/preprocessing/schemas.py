"""The stored description of a version's preprocessing."""

from typing import Literal

from pcaserve.schemas import Record

Normalization = Literal["input", "output", "both"]


class Preprocessing(Record):
    categories: dict[str, list[str]]
    """For each categorical feature, its categories in the order of their 0/1 indicator columns."""
    boolean: list[str]
    """Features that are read as 0 or 1."""
    log: list[str]
    """Features that are transformed by sign(x)·ln(1 + |x|)."""
    normalize: Normalization | None
    """Whether encoded rows (`input`), scores (`output`) or both are scaled to unit L2 norm."""
