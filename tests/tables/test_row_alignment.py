"""Scoring returns one row for each input row, whatever its id and however many of its cells are empty."""

import io

import numpy as np
import pyarrow as pa
import pytest

from pcaserve.errors import Invalid, TooLarge
from pcaserve.tables import ARROW, CSV, JSON, XLSX, ExpectedColumns, OutputTable, write_table
from pcaserve.tables.formats.arrow_writer import build_arrow_table
from tests.harness import make_csv_body
from tests.tables.support import build_arrow, build_workbook, read_input

SCORING = ExpectedColumns(("a", "b"), ("id",))


@pytest.mark.usefixtures("csv_parser")
@pytest.mark.parametrize("row_id", ["Total", "sum", "(none)", "Lot: 7", "Bank of New York", "#12"])
@pytest.mark.parametrize("cells", ["1,2", ",", "?,"])
@pytest.mark.parametrize("other_ids", [("p", "q", "r"), ("7", "8", "9")])
@pytest.mark.parametrize("index", [0, 3])
def test_scoring_keeps_a_row_with_any_id(row_id, cells, other_ids, index):
    lines = [f"{other_id},3,4.5" for other_id in other_ids]
    lines.insert(index, f"{row_id},{cells}")
    table = read_input("\n".join(["id,a,b", *lines, ""]), expected=SCORING)
    assert table.read_text("id") == [line.partition(",")[0] for line in lines]


@pytest.mark.usefixtures("csv_parser")
@pytest.mark.parametrize(
    ("body", "media_type"),
    [
        ("a,b\n,\n1,2\n,\n3,4\n,\n", CSV),
        ("a\tb\r\n\t\r\n1\t2\r\n\r\n\t\r\n3\t4\r\n\r\nSource: survey\r\n", CSV),
        (build_workbook(data=[["a", "b"], [], [1, 2], [], [3, 4]]), XLSX),
    ],
    ids=["comma", "tab", "xlsx"],
)
def test_empty_row_is_missing_values_in_scoring_and_skipped_in_training(body, media_type):
    missing_row = [np.nan, np.nan]
    np.testing.assert_array_equal(
        read_input(body, media_type, expected=SCORING).values, [missing_row, [1, 2], missing_row, [3, 4]]
    )
    assert read_input(body, media_type, expected=ExpectedColumns(("a", "b"), is_training=True)).values.tolist() == [
        [1, 2],
        [3, 4],
    ]


@pytest.mark.usefixtures("csv_parser")
def test_blank_line_is_a_row_in_a_table_of_one_column():
    np.testing.assert_array_equal(
        read_input('a\n1\n\n""\n2\n', expected=ExpectedColumns(("a",))).values.T, [[1, np.nan, np.nan, 2]]
    )


def test_transform_output_aligns_with_the_csv(server):
    name = server.fit(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])["model"]
    url, body = f"/v1/models/{name}/transform?id_column=id", make_csv_body("id,a,b\np,1,2\n,,\nq,3,4\nTotal,4,6\n")
    assert server.http.post(f"{url}&missing=impute", **body).json()["ids"] == ["p", None, "q", "Total"]
    problem = server.http.post(url, **body).json()
    assert (problem["code"], problem["row"], problem["line"]) == ("missing_value", 1, 3)


@pytest.mark.parametrize(
    ("body", "media_type"),
    [
        (f"id,a\np,1\n{'x' * 1_025},2\n", CSV),
        (f",a\np,1\n{'x' * 1_025},2\n", CSV),
        (f'{{"ids": ["p", "{"x" * 1_025}"], "rows": [[1], [2]]}}', JSON),
        (build_arrow(pa.table({"id": ["p", "x" * 1_025], "a": [1, 2]})), ARROW),
    ],
    ids=["column", "index", "json", "arrow"],
)
def test_id_length_is_limited(body, media_type):
    with pytest.raises(TooLarge) as error_info:
        read_input(body, media_type).read_text("id")
    assert (error_info.value.code, error_info.value.fields["row"]) == ("id_too_long", 1)


def test_ids_can_be_written_in_their_input_type():
    table = read_input(build_arrow(pa.table({"id": [2**53 + 1, None], "a": [1, 2]})), ARROW)
    output = OutputTable(np.ones((2, 1)), ("PC1",), ids=table.read_text("id"), id_column="id")
    assert build_arrow_table(output, preserve_id_type=True)["id"].to_pylist() == [2**53 + 1, None]


def test_nan_is_written_as_null():
    output = OutputTable(np.array([[np.nan, 0]]), ("score", "flag"), ("flag",), {"error": np.array([np.nan])})
    assert b"".join(write_table(output, CSV)) == b"score,flag,error\n,false,\n"
    arrow_table = pa.ipc.open_stream(io.BytesIO(b"".join(write_table(output, ARROW)))).read_all()
    assert arrow_table.to_pylist() == [{"score": None, "flag": False, "error": None}]


@pytest.mark.parametrize(
    "body",
    [
        "a,b\n1,2\n3.5,-4e2\n",
        '"a","b"\r\n1,2\r\n\r\n,\r\n3,4',
        "id,b,a\n007,1,2\nTotal,3,4\n",
        ",a,b,b\n0,1,2,3\n",
        "a,b\n1,2\n1],[2,3\n5,6\n",
        "a,b\n1,2\n3,?\n05,6\n",
        "a,b\n1,2\n3,4\n\nSource: survey\n",
    ],
    ids=range(7),
)
def test_csv_fast_path_equals_the_general_detection(body):
    def summarize_table(**options):
        try:
            table = read_input(body, expected=SCORING, **options)
        except Invalid as error:
            return error.detail
        return str(table.values), table.columns, table.ids, [error.detail for error in table.column_errors.values()]

    assert summarize_table() == summarize_table(delimiter=",")
