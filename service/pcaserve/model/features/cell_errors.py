"""Errors for a numeric cell that a model cannot use."""

import math
from collections.abc import Sequence

from pcaserve.errors import Invalid, Remedy
from pcaserve.tables import Table

_MAX_FIT_MAGNITUDE = 1e100  # enforced by `pca.training`, which scoring code must not import


def build_cell_error(table: Table, row: int, column: str, value: float, remedies: Sequence[Remedy]) -> Invalid:
    """Build the error for a missing, infinite or out-of-range `value`. `remedies` apply to a missing value."""
    location = table.get_location(row, column)
    if math.isnan(value):
        return Invalid("missing_value", "The value is missing.", remedies=remedies, **location)
    if math.isinf(value):
        return Invalid("not_finite", "The value is infinite.", hint="Correct it, or leave the cell empty.", **location)
    message = (
        f"The value {value:g} is out of range: the maximum magnitude is {_MAX_FIT_MAGNITUDE:g} in a fit, and in "
        "scoring the result must not overflow."
    )
    return Invalid("value_too_large", message, **location)
