import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from pcaserve.errors import Invalid, NotAcceptable, UnsupportedType
from pcaserve.tables import (
    ARROW,
    CSV,
    JSON,
    NDJSON,
    NPY,
    PARQUET,
    RESPONSE_TYPES,
    OutputTable,
    ReadOptions,
    get_media_type,
    negotiate_response_type,
    write_json,
    write_table,
)
from tests.tables.support import capture_error, read_input

EDGE_VALUES = np.array([[0.1 + 0.2, -5e-324], [1.7976931348623157e308, -1 / 3]])


def serialize_output(output, media_type, dtype="float64"):
    return b"".join(write_table(output, media_type, dtype))


@pytest.mark.parametrize("media_type", RESPONSE_TYPES)
@pytest.mark.parametrize("values", [EDGE_VALUES, EDGE_VALUES.T, EDGE_VALUES[::-1], EDGE_VALUES[:0]])
def test_numbers_round_trip_exactly(media_type, values):
    body = serialize_output(OutputTable(values, ("a", "b")), media_type)
    np.testing.assert_array_equal(read_input(body, media_type).values, values)


def test_npy_is_written_with_no_copy():
    chunks = write_table(OutputTable(EDGE_VALUES, ("a", "b")), NPY, "float64")
    assert np.shares_memory(np.frombuffer(chunks[-1]), EDGE_VALUES)
    assert sum(map(len, chunks)) == len(b"".join(chunks))
    np.testing.assert_array_equal(np.load(io.BytesIO(b"".join(chunks))), EDGE_VALUES)


@pytest.mark.parametrize(
    ("media_type", "load_table"), [(ARROW, lambda body: pa.ipc.open_stream(body).read_all()), (PARQUET, pq.read_table)]
)
def test_ids_booleans_and_extra_columns_are_written(media_type, load_table):
    extra_columns = {"top": ["=a"], "imputed": np.array([False])}
    output = OutputTable(np.array([[0.5, 1.0]]), ("id", "flag"), ("flag",), extra_columns, ["007"])
    table = load_table(pa.BufferReader(serialize_output(output, media_type, "float32")))
    assert table.to_pylist() == [{"id_": "007", "id": 0.5, "flag": True, "top": "=a", "imputed": False}]
    assert table.schema.field("id").type == pa.float32()


def test_csv_text_is_escaped_against_formula_injection():
    formulas, safe_cells = ["=1+1", "+a", "-2+3", "@x", "\t=1", " =1", "\r=1"], ["-5", "007", 'a,"b"\n=c']
    cells = formulas + safe_cells
    output = OutputTable(
        np.full((len(cells), 1), -1.0), ("=name",), extra_columns={"top": cells}, ids=cells, id_column="@id"
    )
    header, *rows = csv.reader(io.StringIO(serialize_output(output, CSV).decode(), newline=""))
    assert header == ["'@id", "'=name", "top"]
    assert rows == [[cell, "-1.0", cell] for cell in ["'" + cell for cell in formulas] + safe_cells]


@pytest.mark.parametrize("media_type", [NPY, ARROW, PARQUET, CSV])
def test_float32_overflow_is_rejected(media_type):
    with pytest.raises(Invalid) as error_info:
        serialize_output(OutputTable(EDGE_VALUES, ("a", "b")), media_type, "float32")
    assert error_info.value.fields == {"row": 1, "column": "a"}


@pytest.mark.parametrize("row_count", [0, 3, 60_000])
def test_json_is_written_in_bounded_chunks(row_count):
    values = np.random.default_rng(0).normal(size=(3, row_count)).T
    fields = {
        "model": "m",
        "rows": values,
        "score": values[:, 0],
        "flag": values[:, 0] > 0,
        "ids": ["x"] * row_count,
        "limits": {"t2": np.float64(2)},
    }
    chunks = write_json(fields)
    assert json.loads(b"".join(chunks)) == {
        name: value.tolist() if type(value) is np.ndarray else value for name, value in fields.items()
    }
    assert max(map(len, chunks)) < 1.5 * 2**20
    assert (len(chunks) == 1) == (row_count < 10)


@pytest.mark.parametrize(
    ("accept", "expected_type"),
    [
        (None, JSON),
        ("*/*", JSON),
        ("text/html,application/xml;q=0.9,*/*;q=0.8", JSON),
        ("Text/CSV; charset=utf-8", CSV),
        ("text/*", CSV),
        ("*/*, text/csv", CSV),
        ("application/x-npy, application/json", NPY),
        ("application/json;q=0.5, application/vnd.apache.parquet", PARQUET),
        ("application/json;q=0, */*", CSV),
    ],
)
def test_accept_header_selects_the_response_type(accept, expected_type):
    assert negotiate_response_type(accept) == expected_type


@pytest.mark.parametrize("accept", ["text/html", NDJSON, "*/*;q=0"])
def test_accept_header_without_a_response_format_is_rejected(accept):
    with pytest.raises(NotAcceptable):
        negotiate_response_type(accept)


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded"])
def test_unknown_content_type_error_shows_a_curl_command(content_type):
    assert (
        "curl -H 'Content-Type: text/csv' --data-binary"
        in capture_error("a\n1\n", content_type, UnsupportedType).detail
    )


def test_media_type_is_derived_from_the_extension():
    assert [get_media_type(name) for name in ("a/b.CSV", "b.jsonl.gz")] == [CSV, NDJSON]
    with pytest.raises(UnsupportedType):
        get_media_type("b.doc")


def test_read_options_parse_query_strings():
    assert [repr(ReadOptions(header=text).header) for text in ("true", "False", "1")] == ["True", "False", "1"]
    assert ReadOptions(delimiter="tab", na_values="?") == ReadOptions(delimiter="\t", na_values=["?"])
    for invalid_options in ({"header": "0"}, {"header": 1.5}, {"delimiter": ";;"}, {"decimal": "x"}, {"heder": True}):
        with pytest.raises(ValidationError):
            ReadOptions(**invalid_options)
