import json

import numpy as np
import pytest

from pcaserve.errors import Unreadable
from pcaserve.limits import Limits
from pcaserve.tables import JSON, NDJSON, ExpectedColumns, open_table
from tests.tables.support import capture_error, get_numeric_columns, read_input


@pytest.fixture(autouse=True, params=["small", "whole", "chunks"])
def json_parser(request, monkeypatch):
    if request.param == "whole":
        monkeypatch.setattr("pcaserve.tables.formats.json.envelope._SMALL_BODY_BYTES", 0)
        monkeypatch.setattr("pcaserve.tables.formats.json.reader._CACHE_BYTES", 1)
        monkeypatch.setattr("pcaserve.tables.formats.json.object_rows._MIN_BYTES", 0)
    if request.param == "chunks":
        request.getfixturevalue("small_chunks")


@pytest.mark.parametrize(
    "body",
    [
        '{"columns": ["a", "b"], "rows": [[1, 2], [3, null]]}',
        '{"rows": [[1, 2.0], [3, NaN]], "columns": ["a", "b"]}',
        '\ufeff {"rows": [{"a": 1, "b": 2}, {"b": null, "a": 3}]}',
        '[{"a": 1, "b": 2}, {"a": 3}]',
        '{"columns": ["a", "b"], "index": [0, 1], "data": [[1, 2], [3, null]]}',
        '{"dataframe_split": {"columns": ["a", "b"], "data": [[1, 2], [3, null]]}}',
        '{"dataframe_records": [{"a": 1, "b": 2}, {"a": 3, "b": null}]}',
        '{"instances": [{"a": 1, "b": 2}, {"a": 3}]}',
        '[{"a": "1", "b": " 2.0"}, {"a": "3", "b": "NA"}]',
    ],
)
def test_every_layout_gives_the_same_table(body):
    table = read_input(body, JSON)
    assert get_numeric_columns(table) == {"a": [1, 3], "b": [2, None]}


@pytest.mark.parametrize("body", ['{"rows": ROWS}}', '{"rows": ROWS', "ROWS}", "ROWS]", '{"rows": ROWS, ROWS}'])
def test_invalid_envelope_around_valid_rows_is_rejected(body):
    with pytest.raises(Unreadable):
        read_input(body.replace("ROWS", '[{"a": 1, "b": 2}]'), JSON)


@pytest.mark.parametrize(
    "body",
    [
        '{"note": "[[9]]", "rows": [[1], [2]]}',
        '{"rows": [[1],[2]], "note": "[[9]]"}',
        '{"other": [[9]], "rows": [ [1], [2] ]}',
        '{"rows": [[1],[2]], "other": {"rows": [[9]]}}',
    ],
)
def test_other_arrays_are_not_read_as_rows(body):
    assert read_input(body, JSON).values.tolist() == [[1], [2]]


def test_members_after_object_rows_are_read():
    assert read_input('{"rows": [{"a": 1, "b": 2}], "ids": ["x"]}', JSON).ids == ["x"]


def test_transform_response_is_a_valid_table():
    response = {"model": "m", "version": 2, "ids": ["007"], "columns": ["T [K]"], "rows": [[1.5]]}
    table = read_input(json.dumps(response), JSON)
    assert (get_numeric_columns(table), table.ids) == ({"T [K]": [1.5]}, ["007"])
    assert open_table(json.dumps(response).encode(), JSON, Limits()).options == {"model": "m", "version": 2}


def test_array_rows_without_names_are_positional():
    table = read_input("[[1, 2], [3, 4]]", JSON)
    assert (table.columns, table.values.tolist(), table.read_text("x1")) == (None, [[1, 2], [3, 4]], ["2", "4"])
    assert read_input('{"columns": ["a"], "rows": []}', JSON).values.shape == (0, 1)


@pytest.mark.parametrize("cell", ["true", '"x"', "[2]", "{}"])
def test_non_numeric_cell_reports_row_and_column(cell):
    table = read_input(f"[[1, 2], [3, {cell}]]", JSON)
    assert table.column_errors["x1"].fields == {"row": 1, "column": "x1"}
    assert read_input(f'[{{"a": 1, "b": 2}}, {{"a": {cell}, "b": 3}}]', JSON).column_errors["a"].fields["row"] == 1


@pytest.mark.parametrize("cell", ["1e999", "Infinity", "9" * 400])
def test_overflowing_number_is_read_as_infinity(cell):
    assert read_input(f"[[1, {cell}]]", JSON).values.tolist() == [[1, np.inf]]


@pytest.mark.parametrize(
    "body",
    [
        "[[1,2,3],[4]]",
        "[[1,2],[3],[4,5,6]]",
        "[[[1],[2]]]",
        "[[1,2],3]",
        "[1,2]",
        '[[1],{"a":1}]',
        '{"columns":["a"],"rows":[[1,2]]}',
        '{"columns":"a","rows":[[1]]}',
        '{"columns":["a"],"rows":[{"b":1}]}',
        '{"rows":{"a":1}}',
        '{"values":[[1]]}',
        '{"rows":[[1]],"ids":["a","b"]}',
        "5",
    ],
)
def test_json_that_is_not_a_table_is_rejected(body):
    assert capture_error(body, JSON).detail


@pytest.mark.parametrize("body", ["[[1,2],\n[3,4],]", '{"rows":[[1]],\nx}', "[[1]]\n[[2]]", "\nnonsense"])
def test_syntax_error_reports_its_line(body):
    assert capture_error(body, JSON, Unreadable).fields == {"line": 2}


@pytest.mark.parametrize("text_columns", [(), ("id",)])
@pytest.mark.parametrize("ids", [["9007199254740993", "123456789012345678901234567890", "1.50"], ["7", "8", "9"]])
def test_numeric_ids_keep_every_digit(ids, text_columns):
    rows = ",".join(f'{{"id": {cell}, "a": 1}}' for cell in ids)
    assert read_input(f"[{rows}]", JSON, expected=ExpectedColumns(text_columns=text_columns)).read_text("id") == ids
    assert read_input(f'{{"ids": [{",".join(ids)}], "rows": [[1], [2], [3]]}}', JSON).ids == ids


def test_list_cells_expand_and_must_have_equal_lengths():
    rows = [{"id": "p", "e": [1, 2]}, {"id": "q", "e": [3, 4]}, {"id": "r", "e": None}]
    assert get_numeric_columns(read_input(json.dumps(rows), JSON)) == {"e_0": [1, 3, None], "e_1": [2, 4, None]}
    rows[2]["e"] = [5]
    assert read_input(json.dumps(rows), JSON).column_errors["e_0"].fields["row"] == 2


def test_duplicate_name_is_a_column_error():
    assert read_input('{"columns": ["a", "a", "b"], "rows": [[1, 2, 3]]}', JSON).column_errors.keys() == {"a"}


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_json_lines_accepts_any_line_ending(line_ending):
    table = read_input(line_ending.join(['{"a": 1, "b": 2}', "", '{"a": 3, "b": "x"}', ""]), NDJSON)
    assert table.values[:, 0].tolist() == [1, 3]
    assert table.column_errors["b"].fields == {"row": 1, "line": 3, "column": "b"}


@pytest.mark.parametrize("body", ['[\n{"a": 1}\n]', "[1\n2]", "[1], [2]"])
def test_json_lines_requires_one_row_per_line(body):
    assert "application/json" in capture_error(body, NDJSON, Unreadable).detail
