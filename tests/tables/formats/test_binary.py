import datetime
import decimal
import io
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy import sparse

from pcaserve.errors import Invalid, PcaserveError, Unreadable
from pcaserve.tables import ARROW, NPY, PARQUET, SPARSE, XLSX, read_polars_frame
from tests.tables.support import (
    build_arrow,
    build_parquet,
    build_workbook,
    build_workbook_from_xml,
    capture_error,
    get_numeric_columns,
    read_input,
)

WRITERS = {
    "stream": lambda table: read_input(build_arrow(table), ARROW),
    "file": lambda table: read_input(build_arrow(table, "zstd", pa.ipc.new_file), ARROW),
    "snappy": lambda table: read_input(build_parquet(table), PARQUET),
    "zstd": lambda table: read_input(build_parquet(table, compression="zstd", data_page_version="2.0"), PARQUET),
}


@pytest.fixture(params=WRITERS)
def round_trip(request):
    return WRITERS[request.param]


def encode_npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4", "<f2", "<i8", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_npy_accepts_any_numeric_dtype_and_order(dtype, order):
    assert read_input(encode_npy(np.array([[1, 2, 3], [4, 5, 6]], dtype, order=order)), NPY).values.tolist() == [
        [1, 2, 3],
        [4, 5, 6],
    ]


def test_npy_is_not_copied():
    body = encode_npy(np.ones((3, 2), np.float32))
    assert np.shares_memory(read_input(body, NPY).values, np.frombuffer(body, np.uint8))


@pytest.mark.parametrize(
    "array", [np.ones(3), np.ones((1, 1, 1)), np.array([[None]]), np.array([["a"]]), np.ones((1, 1), complex)]
)
def test_npy_that_is_not_a_numeric_matrix_is_rejected(array):
    assert capture_error(encode_npy(array), NPY).code in ("not_a_table", "not_numeric")


def test_json_npy_and_small_csv_import_no_dataframe_library():
    script = f"""
import sys
from pcaserve.limits import Limits
from pcaserve.tables import *
for body, media_type in [(b'[{{"a": 1, "b": "x"}}]', JSON), ({encode_npy(np.ones((1, 1)))!r}, NPY), (b"a\\n1\\n", CSV)]:
    read_table(body, media_type, ReadOptions(), ExpectedColumns(), Limits())
print(sorted({{"polars", "pyarrow", "openpyxl", "pandas"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_arrow_types_are_converted(round_trip):
    columns = {
        "id": pa.array([9007199254740993, None]),
        "half": pa.array([0.5, 1.5], pa.float16()),
        "money": pa.array([decimal.Decimal("1.25"), None]),
        "numeric_text": ["1.5", "NA"],
        "nulls": pa.nulls(2),
        "kind": pa.array(["p", "q"]).dictionary_encode(),
        "flag": [True, False],
        "day": [datetime.date(2024, 1, 2), None],
        "time": pa.array([datetime.datetime(2024, 1, 2, 3, 4, tzinfo=datetime.UTC)] * 2),
        "nested": [{"a": 1}, None],
        "raw": [b"\x00\xff", b""],
    }
    table = round_trip(pa.table(columns))
    assert get_numeric_columns(table) == {
        "id": [9007199254740992, None],
        "half": [0.5, 1.5],
        "money": [1.25, None],
        "numeric_text": [1.5, None],
        "nulls": [None, None],
    }
    assert {name: table.read_text(name)[0] for name in ("id", *table.other_columns)} == {
        "id": "9007199254740993",
        "kind": "p",
        "flag": "true",
        "day": "2024-01-02",
        "time": "2024-01-02 03:04:00+00:00",
        "nested": '{"a": 1}',
        "raw": "00ff",
    }


@pytest.mark.parametrize("names", [["a", "b"], ["a", "a"], ["", "b"]])
def test_float64_stream_equals_the_same_table_in_the_file_format(names):
    source = pa.table([[0.5, None], [-2.0, 3.0]], names)
    actual, expected = WRITERS["stream"](source), WRITERS["file"](source)
    np.testing.assert_array_equal(actual.values, expected.values)
    assert (actual.columns, actual.ids) == (expected.columns, expected.ids)
    assert actual.column_errors.keys() == expected.column_errors.keys()


@pytest.mark.parametrize("list_type", [pa.list_(pa.float32()), pa.list_(pa.float32(), 2)])
def test_embeddings_expand_and_stay_float32(round_trip, list_type):
    table = round_trip(pa.table({"doc": ["p", "q"], "e": pa.array([[1, 2], [3, None]], list_type)}))
    assert (get_numeric_columns(table), table.values.dtype) == ({"e_0": [1, 3], "e_1": [2, None]}, np.float32)


def test_null_list_is_missing_and_short_list_is_an_error(round_trip):
    table = round_trip(pa.table({"e": [[1, 2], None, [3], [4, 5]], "a": [1, 2, 3, 4]}))
    np.testing.assert_array_equal(table.values[:, 1:], [[2, 1], [np.nan, 2], [np.nan, 3], [5, 4]])
    assert table.column_errors["e_0"].fields["row"] == 2


@pytest.mark.parametrize(
    ("index", "ids", "id_column"),
    [
        (pd.RangeIndex(2), None, None),
        (pd.RangeIndex(5, 7), ["5", "6"], None),
        (pd.Index([10, 3]), ["10", "3"], None),
        (pd.Index([1.5, 2.5], name="depth"), ["1.5", "2.5"], "depth"),
        (pd.MultiIndex.from_tuples([("p", 1), ("q", 2)]), ["p/1", "q/2"], None),
    ],
)
def test_pandas_index_becomes_ids(round_trip, index, ids, id_column):
    table = round_trip(pa.Table.from_pandas(pd.DataFrame({"a": [1, 2]}, index=index)))
    assert (table.columns, table.ids, table.id_column) == (("a",), ids, id_column)


def test_pandas_period_is_not_numeric(round_trip):
    frame = pd.DataFrame({"a": [1], "month": pd.period_range("2024-01", periods=1, freq="M")})
    assert round_trip(pa.Table.from_pandas(frame)).columns == ("a",)


def test_duplicate_names_and_empty_tables_are_read(round_trip):
    assert round_trip(pa.table([[1], [2], [3]], ["a", "a", "b"])).column_errors.keys() == {"a"}
    assert round_trip(pa.table({"a": [1.5], "b": ["x"]}).slice(0, 0)).values.shape[0] == 0


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY", "PLAIN"])
def test_parquet_strings_are_read_in_any_encoding(encoding):
    body = build_parquet(pa.table({"a": ["p", "pq"]}), use_dictionary=False, column_encoding={"a": encoding})
    assert read_input(body, PARQUET).read_text("a") == ["p", "pq"]


def test_unknown_parquet_codec_does_not_abort_the_process():
    body = build_parquet(pa.table({"a": [1.5]}), compression="none")
    path_and_codec = b"\x19\x18\x01a\x15\x00"
    assert body.count(path_and_codec) == 1
    capture_error(body.replace(path_and_codec, path_and_codec[:-1] + b"\x7f"), PARQUET, Unreadable)


def test_out_of_range_date_fails_only_as_an_id(round_trip):
    table = round_trip(pa.table({"a": [1], "time": pa.array([2**62], pa.timestamp("ms"))}))
    with pytest.raises(Invalid, match="out of range"):
        table.read_text("time")


def test_polars_column_names_are_not_treated_as_patterns():
    table = read_polars_frame(pl.DataFrame({"*": [1], "^a.*$": ["2"], "b": [3.5]}))
    assert get_numeric_columns(table) == {"*": [1], "^a.*$": [2], "b": [3.5]}


@pytest.mark.parametrize("media_type", [NPY, ARROW, PARQUET, XLSX])
def test_body_of_another_format_is_unreadable(media_type):
    capture_error("a,b\n1,2\n3,4\n5,6\n", media_type, Unreadable)


def test_sheet_preamble_margin_and_footer_are_skipped():
    day = datetime.date(2024, 1, 2)
    rows = [["Results"], [], [None, "day", "a", 2020], [None, day, 1, "2.5"], [None, day, 3, 4], [], ["Source: survey"]]
    table = read_input(build_workbook(data=rows, about=[["Nothing to count"]]), XLSX, header=3)
    assert (get_numeric_columns(table), table.skipped_lines) == ({"a": [1, 3], "2020": [2.5, 4]}, (1, 7))
    assert table.read_text("day") == ["2024-01-02"] * 2


def test_spreadsheet_error_is_an_invalid_cell():
    table = read_input(build_workbook(data=[["a", "b"], [1, 2], [3, "#DIV/0!"]]), XLSX)
    assert table.column_errors["b"].fields == {"row": 1, "line": 3, "column": "b"}


def test_several_numeric_sheets_require_sheet_option():
    body = build_workbook(north=[["a"], [1]], south=[["a"], [2]])
    assert "sheet=north, or sheet=south" in capture_error(body, XLSX).detail
    assert capture_error(body, XLSX, sheet="east").code == "unknown_sheet"
    assert get_numeric_columns(read_input(body, XLSX, sheet="south")) == {"a": [2]}


@pytest.mark.parametrize(
    ("array", "numbers"),
    [
        (pa.array([decimal.Decimal("1.25"), None], pa.decimal256(20, 2)), {"x": [1.25, None]}),
        (pa.array([decimal.Decimal("1.25"), None], pa.decimal256(60, 20)), {"x": [1.25, None]}),
        (pa.array([[1, 2], None], pa.list_view(pa.int32())), {"x_0": [1, None], "x_1": [2, None]}),
        (pa.array([[1, 2], [3, 4]], pa.large_list_view(pa.float64())), {"x_0": [1, 3], "x_1": [2, 4]}),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_decimal256_and_list_view_are_numeric(round_trip, array, numbers):
    assert get_numeric_columns(round_trip(pa.table({"x": array}))) == numbers


def test_timestamp_with_utc_offset_is_read_as_the_same_instant(round_trip):
    timestamp = datetime.datetime(2024, 1, 2, 3, 4, tzinfo=datetime.UTC)
    table = round_trip(pa.table({"a": [1], "time": pa.array([timestamp], pa.timestamp("us", "+05:30"))}))
    assert (table.columns, datetime.datetime.fromisoformat(table.read_text("time")[0])) == (("a",), timestamp)


def test_run_end_encoding_is_decoded_and_an_unsupported_type_is_not_numeric():
    union = pa.UnionArray.from_sparse(pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["p", "q"])])
    table = read_input(build_arrow(pa.table({"a": pc.run_end_encode(pa.array([7, 7])), "b": union})), ARROW)
    assert (get_numeric_columns(table), table.other_columns) == ({"a": [7, 7]}, ("b",))


def test_numbers_with_a_categorical_type_are_marked(round_trip):
    table = round_trip(pa.Table.from_pandas(pd.DataFrame({"a": [1, 2], "b": pd.Categorical([3, 4]), "c": ["5", "6"]})))
    assert [name for name, summary in table.summaries.items() if summary.type == "category"] == ["b"]


def test_strict_workbook_equals_the_transitional_one():
    rows = [["day", "a", "b"], [datetime.date(2024, 1, 2), 1.5, True], [None, -2, "p_x000D_"]]
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(build_workbook(data=rows))) as source, zipfile.ZipFile(stream, "w") as output:
        for name in source.namelist():
            xml = source.read(name).decode()
            for namespace in ("spreadsheetml/2006/main", "officeDocument/2006/relationships"):
                xml = xml.replace(
                    f"schemas.openxmlformats.org/{namespace}", f"purl.oclc.org/ooxml/{namespace.replace('2006/', '')}"
                )
            output.writestr(name, xml)
    table = read_input(stream.getvalue(), XLSX)
    assert get_numeric_columns(table) == {"a": [1.5, -2]}
    assert (table.read_text("day"), table.read_text("b")) == (["2024-01-02", None], ["true", "p\r"])


def test_inline_rich_text_iso_dates_and_cells_without_references_are_read():
    header = (
        '<c t="inlineStr"><is><r><t>si</t></r><r><t>ze</t></r><rPh><t>x</t></rPh></is></c><c t="str"><v>day</v></c>'
    )
    rows = f'<row>{header}</row><row><c><f>1+1</f><v>2</v></c><c t="d"><v>2024-01-02T00:00:00</v></c></row>'
    table = read_input(build_workbook_from_xml(rows), XLSX)
    assert (get_numeric_columns(table), table.read_text("day")) == ({"size": [2]}, ["2024-01-02"])


def encode_sparse(**arrays):
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "bsr", "dia"])
def test_sparse_matrix_is_read_as_csr(sparse_format):
    dense_matrix = np.array([[0, 2, 0], [3, 0, 4]])
    sparse.save_npz(stream := io.BytesIO(), sparse.csr_array(dense_matrix).asformat(sparse_format))
    table = read_input(stream.getvalue(), SPARSE)
    assert (table.sparse.format, table.sparse.dtype, table.values.shape) == ("csr", np.float64, (2, 0))
    np.testing.assert_array_equal(table.sparse.toarray(), dense_matrix)


@pytest.mark.parametrize(
    ("overrides", "code"),
    [
        ({"indices": [7]}, "bad_sparse"),
        ({"indptr": [0, 9, 0], "indices": np.array([], int), "data": []}, "bad_sparse"),
        ({"data": np.array([None])}, "bad_sparse"),
        ({"data": [1j]}, "not_a_table"),
        ({"shape": [2, 10**6]}, "too_many_columns"),
        ({"format": "coo", "row": [0], "col": [0], "shape": [10**12, 2]}, "too_many_cells"),
    ],
)
def test_invalid_sparse_matrix_is_rejected(overrides, code):
    arrays = {"format": "csr", "shape": [2, 2], "data": [1.0], "indices": [0], "indptr": [0, 1, 1]}
    assert capture_error(encode_sparse(**arrays | overrides), SPARSE, PcaserveError).code == code
