import gzip
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from pcaserve.errors import TooLarge, Unreadable, UnsupportedType
from pcaserve.limits import MAX_COLUMNS, Limits
from pcaserve.tables import ARROW, CSV, JSON, NDJSON, NPY, PARQUET, XLSX, decompress_body
from tests.tables.support import (
    build_arrow,
    build_npy_header,
    build_parquet,
    build_workbook,
    build_workbook_from_xml,
    capture_error,
    read_input,
)

SMALL_LIMITS = Limits(max_body_bytes=2**20)
WIDE_ROW = "0," * MAX_COLUMNS + "0"


def test_gzip_is_decompressed_up_to_the_limit():
    assert decompress_body(gzip.compress(b"ab") + gzip.compress(b"c"), "GZIP", Limits(max_body_bytes=3)) == b"abc"
    assert decompress_body(b"ab", None, SMALL_LIMITS) == b"ab"
    with pytest.raises(UnsupportedType):
        decompress_body(b"ab", "br", SMALL_LIMITS)
    with pytest.raises(Unreadable):
        decompress_body(gzip.compress(b"abc" * 100)[:-9], "gzip", SMALL_LIMITS)
    assert "Content-Encoding" in capture_error(gzip.compress(b"a\n1\n"), error_class=Unreadable).detail


def test_gzip_bomb_is_rejected_before_allocation():
    compressed_body = gzip.compress(bytes(2**20)) * 4_000
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            decompress_body(compressed_body, "gzip", SMALL_LIMITS)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


TWO_BY_TWO = pa.table({"a": [1, 3], "b": [2, 4]})
FOUR_CELLS = {
    CSV: "a,b\n1,2\n3,4\n",
    JSON: "[[1,2],[3,4]]",
    NDJSON: '{"a":1}\n{"b":2}',
    NPY: build_npy_header((2, 2)) + bytes(32),
    ARROW: build_arrow(TWO_BY_TWO),
    PARQUET: build_parquet(TWO_BY_TWO),
    XLSX: build_workbook(data=[["a", "b"], [1, 2], [3, 4]]),
}


@pytest.mark.parametrize("media_type", FOUR_CELLS)
def test_cells_are_limited_in_every_format(media_type):
    assert read_input(FOUR_CELLS[media_type], media_type, limits=Limits(max_cells=4)).values.size == 4
    assert (
        capture_error(FOUR_CELLS[media_type], media_type, TooLarge, limits=Limits(max_cells=3)).code == "too_many_cells"
    )


OVER_LIMIT = {
    "csv columns": (CSV, lambda: f"{WIDE_ROW}\n", "too_many_columns"),
    "json columns": (JSON, lambda: f"[[{WIDE_ROW}]]", "too_many_columns"),
    "oversized row": (JSON, lambda: f"[[{'0,' * 5_000_000}0]]", "too_many_columns"),
    "lines columns": (NDJSON, lambda: f"[{WIDE_ROW}]", "too_many_columns"),
    "oversized list": (JSON, lambda: f'[{{"e": [{WIDE_ROW}]}}]', "too_many_columns"),
    "parquet columns": (
        PARQUET,
        lambda: build_parquet(
            pa.table([pa.nulls(0)] * (MAX_COLUMNS + 1), ["a"] * (MAX_COLUMNS + 1)), store_schema=False
        ),
        "too_many_columns",
    ),
    "a key for each row": (
        JSON,
        lambda: "[" + ",".join(f'{{"c{row}":1}}' for row in range(15_000)) + "]",
        "too_many_cells",
    ),
    "npy columns": (NPY, lambda: build_npy_header((0, 10**6)), "too_many_columns"),
    "npy header": (NPY, lambda: build_npy_header((10**15, 52)), "too_many_cells"),
    "csv name": (CSV, lambda: "n" * 1_025 + "\n1\n", "name_too_long"),
    "json name": (JSON, lambda: f'[{{"{"n" * 1_025}": 1}}]', "name_too_long"),
    "open brackets": (JSON, lambda: "[" * 10**6, "json_too_deep"),
    "deep cell": (JSON, lambda: "[[1," + "[" * 20 + "]" * 22, "json_too_deep"),
    "deep option": (JSON, lambda: '{"rows":[[1]],"tags":' + "[" * 20 + "]" * 20 + "}", "json_too_deep"),
    "deep line": (NDJSON, lambda: '{"a":' * 5_000, "json_too_deep"),
    "null rows": (
        ARROW,
        lambda: build_arrow(pa.table({"a": pa.Array.from_buffers(pa.null(), 2**30, [None])})),
        "too_many_cells",
    ),
    "distant row": (
        XLSX,
        lambda: build_workbook_from_xml('<row r="999999999"><c r="A999999999"><v>1</v></c></row>'),
        "too_many_cells",
    ),
    "distant cells": (
        XLSX,
        lambda: build_workbook_from_xml(
            "".join(f'<row r="{row}"><c r="XFD{row}"><v>1</v></c></row>' for row in range(1, 2_000))
        ),
        "too_many_cells",
    ),
    "oversized sheet row": (
        XLSX,
        lambda: build_workbook_from_xml(
            "<row>" + "".join(f"<c><v>{index}</v></c>" for index in range(2 * MAX_COLUMNS)) + "</row>"
        ),
        "too_many_columns",
    ),
    "padded sheet": (XLSX, lambda: build_workbook_from_xml(" " * 2**23), "inflated_too_large"),
}


@pytest.mark.parametrize("case", OVER_LIMIT)
def test_input_over_a_limit_is_rejected_with_its_code(case):
    media_type, build_body, code = OVER_LIMIT[case]
    assert capture_error(build_body(), media_type, TooLarge).code == code


def build_repeated_text():
    return pa.table({"a": pa.DictionaryArray.from_arrays(np.zeros(50_000, np.int32), ["x" * 100_000])})


BOMBS = {
    "arrow zeros": (ARROW, lambda: build_arrow(pa.table({"a": np.zeros(2**18)}), "zstd")),
    "arrow file zeros": (ARROW, lambda: build_arrow(pa.table({"a": np.zeros(2**18)}), "lz4", pa.ipc.new_file)),
    "arrow text": (ARROW, lambda: build_arrow(build_repeated_text())),
    "parquet zeros": (PARQUET, lambda: build_parquet(pa.table({"a": np.zeros(2**18)}))),
    "parquet cell": (PARQUET, lambda: build_parquet(pa.table({"a": ["x" * 2**21]}), compression="zstd")),
    "parquet text": (PARQUET, lambda: build_parquet(build_repeated_text(), store_schema=False)),
    "parquet prefixes": (
        PARQUET,
        lambda: build_parquet(
            pa.table({"a": ["x" * 10_000] * 500}),
            use_dictionary=False,
            column_encoding="DELTA_BYTE_ARRAY",
            write_batch_size=500,
        ),
    ),
    "xlsx": (XLSX, lambda: build_workbook_from_xml(" " * 2**21)),
}


@pytest.mark.parametrize("case", BOMBS)
def test_decompression_bomb_is_rejected(case):
    media_type, build_body = BOMBS[case]
    body = build_body()
    assert len(body) < SMALL_LIMITS.max_body_bytes
    assert capture_error(body, media_type, TooLarge, limits=SMALL_LIMITS).code == "inflated_too_large"


def test_npy_shorter_than_its_header_declares_is_rejected():
    assert "declares" in capture_error(build_npy_header((1_000, 52)) + bytes(8), NPY, Unreadable).detail


def test_xml_entities_are_not_expanded():
    cell = '<row r="1"><c r="A1" t="inlineStr"><is><t>&a;</t></is></c></row>'
    capture_error(build_workbook_from_xml(cell, '<!DOCTYPE w [<!ENTITY a "aaaa">]>'), XLSX, Unreadable)
