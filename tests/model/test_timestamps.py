"""Timestamps in each form and format."""

import io
from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import orjson
import polars as pl
import pytest

from pcaserve.errors import Invalid
from pcaserve.limits import Limits
from pcaserve.model.timestamps import read_timestamps
from pcaserve.tables import CSV, JSON, PARQUET, ExpectedColumns, ReadOptions, read_table

MIDNIGHT = 1_767_571_200_000_000  # 2026-01-05T00:00:00Z
TEXT_FORMS = [
    "2026-01-05T00:00:00Z",
    "2026-01-05 00:00:00",
    "2026-01-05T05:30+05:30",
    "2026-01-04T19:00:00.000-0500",
    "2026-01-05 00:00:00 UTC",
    "2026-01-05",
    "20260105",
    "1767571200",
    "1767571200000",
]


def read_time_column(body, media_type):
    table = read_table(body, media_type, ReadOptions(), ExpectedColumns(("value",), ("time",)), Limits())
    return read_timestamps(table, "time").tolist()


def test_text_forms_can_be_mixed_in_csv_and_json():
    body = "time,value\n" + "".join(f"{text},1\n" for text in TEXT_FORMS)
    assert read_time_column(body.encode(), CSV) == [MIDNIGHT] * len(TEXT_FORMS)
    cells = [*TEXT_FORMS, 1_767_571_200, 1_767_571_200_000.0]
    body = orjson.dumps([{"time": cell, "value": 1} for cell in cells])
    assert read_time_column(body, JSON) == [MIDNIGHT] * len(cells)


@pytest.mark.parametrize(
    ("value", "offset"),
    [
        (datetime(2026, 1, 5, 9, 0, 0, 1, ZoneInfo("Asia/Tokyo")), 1),
        (datetime(2026, 1, 5, tzinfo=UTC).replace(tzinfo=None), 0),
        (date(2026, 1, 5), 0),
        (1_767_571_200.25, 250_000),
        (1_767_571_200_001, 1_000),
    ],
)
def test_native_types_are_read_in_utc(value, offset):
    file = io.BytesIO()
    pl.DataFrame({"time": [value], "value": [1.0]}).write_parquet(file)
    assert read_time_column(file.getvalue(), PARQUET) == [MIDNIGHT + offset]


@pytest.mark.parametrize("text", ["", "05/01/2026", "2026-13-01", "inf", "9999-01-01"])
def test_invalid_timestamp_is_rejected_with_its_line_number(text):
    with pytest.raises(Invalid) as exc_info:
        read_time_column(f"time,value\n2026-01-05,1\n{text},2\n".encode(), CSV)
    assert (exc_info.value.code, exc_info.value.fields["line"]) == ("bad_timestamp", 3)
