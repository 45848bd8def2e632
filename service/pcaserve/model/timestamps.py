"""Timestamps, which are represented as integer microseconds since the epoch, in UTC."""

from datetime import UTC, datetime, timedelta
from math import nan

import numpy as np
from numpy.typing import NDArray
lazy import polars as pl

from pcaserve.errors import Invalid
from pcaserve.tables import Table, read_series

type Timestamps = NDArray[np.int64]

MICROSECONDS = 10**6  # per second
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MICROSECOND = timedelta(microseconds=1)
# The years 1685 to 2255, in which float64 holds every microsecond.
_MAX_TIMESTAMP = 2**53
# The magnitudes from which a number is epoch milliseconds, microseconds or nanoseconds. All three are in 1973.
_UNIT_BOUNDS = 1e11, 1e14, 1e17
_UNITS = np.array([1e6, 1e3, 1, 1e-3])


def to_datetime(timestamp: int) -> datetime:
    return _EPOCH + timestamp * _MICROSECOND


def from_datetime(moment: datetime) -> int:
    """Return the timestamp of `moment`, which is in UTC if it has no time zone."""
    return (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND


def format_time(moment: datetime) -> str:
    """Return the UTC time `moment` as ISO 8601 text with the suffix `Z`."""
    return moment.isoformat().replace("+00:00", "Z")


def read_timestamps(table: Table, column: str) -> Timestamps:
    """Read ISO 8601 text, native timestamps or epoch numbers. Each cell is interpreted independently of the others."""
    cells = read_series(table, column)
    if cells.dtype in (pl.Datetime, pl.Date):
        timestamps = cells.dt.epoch("us").cast(pl.Float64).to_numpy()
    elif cells.dtype.is_numeric():
        timestamps = _convert_numbers(cells.cast(pl.Float64).to_numpy())
    elif cells.dtype in (pl.String, pl.Categorical, pl.Enum):
        text = cells.cast(pl.String).str.strip_chars()
        timestamps = _convert_numbers(text.cast(pl.Float64, strict=False).to_numpy())
        is_text = np.isnan(timestamps)
        timestamps[is_text] = list(map(_parse_text, text.filter(is_text).str.strip_suffix(" UTC").to_list()))
    else:
        timestamps = np.full(len(cells), nan)
    if not (is_valid := np.abs(timestamps) < _MAX_TIMESTAMP).all():
        row = int(is_valid.argmin())
        cell = cells[row]
        raise Invalid(
            "bad_timestamp",
            "The timestamp is missing." if cell in (None, "") else f"{str(cell)[:60]!r} is not a timestamp.",
            hint="Use ISO 8601 text such as 2026-01-05T09:30:00Z, or epoch seconds or milliseconds.",
            **table.get_location(row, column),
        )
    return timestamps.astype(np.int64)


def _convert_numbers(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    timestamps = np.rint(numbers * _UNITS[np.searchsorted(_UNIT_BOUNDS, np.abs(numbers), side="right")])
    # 20260105 is a date in ISO 8601's basic format, and not a second in August 1970.
    for row in np.flatnonzero((numbers >= 19_000_101) & (numbers <= 21_001_231) & (numbers == np.floor(numbers))):
        timestamps[row] = np.nan_to_num(_parse_text(f"{numbers[row]:.0f}"), nan=timestamps[row])
    return timestamps


def _parse_text(text: str | None) -> float:
    try:
        return from_datetime(datetime.fromisoformat(text or ""))
    except ValueError:
        return nan
