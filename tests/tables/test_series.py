import io
import json

import numpy as np
import pyarrow as pa
import pytest

from pcaserve.errors import Invalid
from pcaserve.tables import (
    ARROW,
    CSV,
    JSON,
    XLSX,
    OutputTable,
    Table,
    read_booleans,
    read_categories,
    read_series,
    write_table,
)
from tests.tables.support import build_arrow, build_workbook, read_input

COLUMNS = {"key": [7, 8, None], "code": ["007", "b", "007"], "flag": [True, None, False], "level": [1.0, 2.5, 1.0]}
ROWS = list(zip(*COLUMNS.values(), strict=True))
TYPED_BODIES = {
    JSON: json.dumps({"columns": list(COLUMNS), "rows": ROWS}),
    ARROW: build_arrow(pa.table(COLUMNS)),
    XLSX: build_workbook(data=[list(COLUMNS), *ROWS]),
}
BODIES = TYPED_BODIES | {CSV: "key,code,flag,level\n7,007,TRUE,1.0\n8, b,NA,2.50\n,007,False,1\n"}


@pytest.mark.parametrize("media_type", TYPED_BODIES)
def test_passthrough_columns_keep_their_types(media_type):
    table = read_input(BODIES[media_type], media_type)
    output = OutputTable(np.ones((3, 1)), ("PC1",), passthrough=[read_series(table, name) for name in COLUMNS])
    result = pa.ipc.open_stream(io.BytesIO(b"".join(write_table(output, ARROW)))).read_all()
    assert result.to_pydict() == COLUMNS | {"PC1": [1, 1, 1]}
    assert (result["key"].type, result["flag"].type) == (pa.int64(), pa.bool_())


@pytest.mark.parametrize("media_type", BODIES)
def test_categories_and_booleans_agree_across_formats(media_type):
    table = read_input(BODIES[media_type], media_type)
    results = {name: read_categories(table, name) for name in COLUMNS}
    assert {name: (codes.tolist(), categories) for name, (codes, categories) in results.items()} == {
        "key": ([0, 1, -1], ["7", "8"]),
        "code": ([0, 1, 0], ["007", "b"]),
        "flag": ([0, -1, 1], ["true", "false"]),
        "level": ([0, 1, 0], ["1", "2.5"]),
    }
    np.testing.assert_array_equal(read_booleans(table, "flag"), [1, np.nan, 0])
    with pytest.raises(Invalid, match="column 'code'"):
        read_booleans(table, "code")


def test_categories_are_read_from_a_matrix():
    assert read_categories(Table(np.array([[1, 2.0], [1, 3]])), "x1")[1] == ["2", "3"]


@pytest.mark.parametrize("media_type", [ARROW, CSV])
@pytest.mark.parametrize("row_count", [0, 2])
def test_vector_column_round_trips(media_type, row_count):
    values = np.array([[0.1, -2], [1 / 3, 4]])[:row_count]
    body = b"".join(write_table(OutputTable(values, ("PC1", "PC2"), vector_column="embedding"), media_type))
    table = read_input(body, media_type)
    assert table.values.tolist() == values.tolist()
    assert table.columns[0].startswith("embedding") if row_count else b"embedding" in body


def test_text_columns_replace_their_values():
    output = OutputTable(np.array([[1, 0.5], [np.nan, 2]]), ("color", "size"), text_columns={"color": ["blue", None]})
    assert b"".join(write_table(output, CSV)) == b"color,size\nblue,0.5\n,2.0\n"


def test_pandas_split_index_becomes_ids():
    table = read_input('{"columns": [0, 1], "index": [["p", 1], ["q", 2]], "data": [[1, 2], [3, 4]]}', JSON)
    assert (table.ids, table.is_positional) == (["p/1", "q/2"], True)


@pytest.mark.parametrize("labels", [["b", None, " a", "a"], ["b", "NA", "a", "a"]])
def test_long_string_column_gives_the_same_categories_as_a_short_one(labels):
    table = read_input(build_arrow(pa.table({"x": labels * 2_000})), ARROW)
    codes, categories = read_categories(table, "x")
    assert (codes.tolist(), categories) == ([0, -1, 1, 1] * 2_000, ["b", "a"])
    assert table.summaries["x"][:3] == ("text", 0, 6_000)
