"""Irregular cells and rows that come after the sample from which the layout is detected."""

import numpy as np
import orjson
import pytest

from pcaserve.errors import Unreadable
from pcaserve.limits import Limits
from pcaserve.tables import JSON, NDJSON, ExpectedColumns, ReadOptions
from pcaserve.tables.context import ReadContext
from pcaserve.tables.formats.csv.layout import detect_csv_layout
from pcaserve.tables.formats.csv.reader import read_csv_rows
from tests.tables.support import capture_error, read_input

ROW_COUNT, IRREGULAR_ROW = 20_000, 18_000


@pytest.fixture(autouse=True)
def small_csv_chunks(monkeypatch):
    monkeypatch.setattr("pcaserve.tables.formats.csv.reader._CHUNK_BYTES", 50_000)


def build_csv(irregular_line, regular_line="1,2,3", header="a,b,c"):
    lines = [regular_line] * ROW_COUNT
    lines[IRREGULAR_ROW] = irregular_line
    return "\n".join([header, *lines, ""])


@pytest.mark.parametrize(
    ("body", "cell"),
    [
        (build_csv("1,2.5,3"), 2.5),
        (build_csv("1;2,5;3", "1;2;3", "a;b;c"), 2.5),
        (build_csv("1;2.5;3", "1;2;3", "a;b;c"), 2.5),
        (build_csv("1,2.5,3", "1,,3"), 2.5),
        (build_csv("1, 2.5 ,3"), 2.5),
        (build_csv("\n,,\n1,2.5,3"), 2.5),
        (build_csv('"p\nq",2.5,3', '"p,q",2,'), 2.5),
        (build_csv("1,NA,3"), np.nan),
    ],
    ids=range(8),
)
def test_irregular_cell_after_the_sample_is_parsed(body, cell):
    table = read_input(body)
    assert len(table.values) == ROW_COUNT
    assert "b" not in table.column_errors
    np.testing.assert_equal(table.values[IRREGULAR_ROW, table.columns.index("b")], cell)


@pytest.mark.parametrize(
    "body", [build_csv("1,text,3"), build_csv("1;1.234;3", "1;2,5;3", "a;b;c"), build_csv('1,"2,5",3')], ids=range(3)
)
def test_invalid_cell_after_sample_reports_line_number(body):
    assert read_input(body).column_errors["b"].fields == {
        "row": IRREGULAR_ROW,
        "line": IRREGULAR_ROW + 2,
        "column": "b",
    }


@pytest.mark.parametrize("irregular_line", ["1,2", "1,2,3,4", '"1,1",2'])
def test_ragged_row_after_sample_reports_line_number(irregular_line):
    assert capture_error(build_csv(irregular_line)).fields == {"row": IRREGULAR_ROW, "line": IRREGULAR_ROW + 2}


def test_column_type_is_inferred_from_all_cells():
    table = read_input("a,b\n" + "x,1\n" * 300 + "2,y\n" * ROW_COUNT, header=True)
    assert (table.columns, table.other_columns) == (("a",), ("b",))


def test_read_text_reparses_a_numeric_column():
    assert read_input(build_csv("\n007,2,3")).read_text("a")[IRREGULAR_ROW - 1 : IRREGULAR_ROW + 1] == ["1", "007"]


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_numeric_csv_of_several_slices_is_read_exactly(numbers, line_ending):
    lines = [",".join(map(repr, row)) for row in numbers[:600].tolist()]
    table = read_input(line_ending.join(lines), header=False)
    np.testing.assert_array_equal(table.values, numbers[:600])
    assert (table.read_text("x39")[-1], table.get_line(599)) == (lines[-1].rpartition(",")[2], 600)


def test_detected_layout_applies_to_later_chunks():
    context = ReadContext(ReadOptions(), ExpectedColumns(), Limits())
    layout = detect_csv_layout(b"Title\na;b\n1,5;2\n", None, context)
    chunk = b"1,234;4\n5;x\n7;8\n"
    table = read_csv_rows(chunk, 0, len(chunk), 1_000, layout, context)
    assert table.values[:, 0].tolist() == [1.234, 5, 7]
    assert table.column_errors["b"].fields["line"] == 1_001


@pytest.fixture(scope="module")
def numbers():
    return np.random.default_rng(0).normal(size=(8_000, 40))


def test_json_of_several_chunks_is_read(numbers):
    rows, ids = numbers.tolist(), [f"],[{row}" for row in range(len(numbers))]
    table = read_input(orjson.dumps({"ids": ids, "rows": rows, "alpha": 0.1}), JSON)
    np.testing.assert_array_equal(table.values, numbers)
    assert table.ids == ids
    rows[7_000][3] = "x"
    assert read_input(orjson.dumps(rows), JSON).column_errors["x3"].fields == {"row": 7_000, "column": "x3"}
    rows[7_001].pop()
    assert capture_error(orjson.dumps(rows), JSON).fields == {"row": 7_001}


def test_object_keys_can_change_in_a_later_chunk(numbers):
    rows = [dict(zip("abcdefgh", row, strict=False)) for row in numbers.tolist()]
    rows[7_000] = {"z": 5, "b": 1}
    lines = b"\n".join(map(orjson.dumps, rows))
    for table in (read_input(orjson.dumps(rows), JSON), read_input(lines, NDJSON)):
        np.testing.assert_array_equal(table.values[:7_000, :8], numbers[:7_000, :8])
        np.testing.assert_array_equal(table.values[7_000], [np.nan, 1, *[np.nan] * 6, 5])
        assert np.isnan(table.values[:, 8]).sum() == len(rows) - 1
    assert capture_error(lines.replace(b'"z":5', b'"z":'), NDJSON, Unreadable).fields == {"line": 7_001}
