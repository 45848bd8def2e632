"""Seeded property tests: all formats give the same table, and corrupt input raises only `PcaserveError`."""

import contextlib
import csv
import io
import json
import os
import random

import numpy as np
import pyarrow as pa
import pytest

from pcaserve.errors import PcaserveError
from pcaserve.limits import Limits
from pcaserve.operations.options import FitRequest
from pcaserve.operations.preview import preview_table
from pcaserve.tables import ARROW, CSV, JSON, NDJSON, NPY, PARQUET, TSV, XLSX, ExpectedColumns, open_table
from tests.tables.support import build_arrow, build_parquet, build_workbook, get_numeric_columns, read_input

ROUNDS = int(os.environ.get("PCASERVE_TEST_ROUNDS", "1"))
CHARACTERS = ['"', "\\", ",", ";", "\n", "[", "]", "{", "}", "é", "雪", " ", "'", "q"]
FRAGMENTS = [
    *(character.encode() for character in CHARACTERS),
    b"\r",
    b"\t",
    b"\0",
    b"\xff",
    b"null",
    b"1e999",
    b"-",
    b".",
    b"%",
    b":",
    b"\\ud800",
    b"true",
    b'"rows"',
]


def generate_columns(rng):
    row_count = rng.randint(1, 12)

    def generate_number():
        return rng.choice([rng.randint(-9_999, 9_999), float(f"{rng.gauss(0, 1) * 10 ** rng.randint(-20, 12):.14g}")])

    columns = {
        f"m{index}": [None if rng.random() < 0.1 else generate_number() for _ in range(row_count)]
        for index in range(rng.randint(0, 4))
    }
    columns["complete"] = [rng.randint(0, 99) + 0.5 for _ in range(row_count)]
    columns["name"] = ["w" + "".join(rng.choices(CHARACTERS, k=3)) + "w" for _ in range(row_count)]
    return dict(rng.sample(list(columns.items()), len(columns)))


def encode_csv(rows, delimiter, decimal="."):
    stream = io.StringIO()
    cells = ([str(cell).replace(".", decimal) if type(cell) is float else cell for cell in row] for row in rows)
    csv.writer(stream, delimiter=delimiter).writerows(cells)
    return stream.getvalue().encode()


def encode_in_every_format(columns):
    names, rows = list(columns), list(zip(*columns.values(), strict=True))
    objects = [dict(zip(names, row, strict=True)) for row in rows]
    return [
        (JSON, json.dumps({"columns": names, "rows": rows}).encode()),
        (JSON, json.dumps(objects, indent=1, ensure_ascii=False).encode()),
        (NDJSON, "\n".join(map(json.dumps, objects)).encode()),
        (CSV, encode_csv([names, *rows], ",")),
        (CSV, encode_csv([names, *rows], ";", ",")),
        (TSV, encode_csv([names, *rows], "\t")),
        (ARROW, build_arrow(pa.table(columns))),
        (ARROW, build_arrow(pa.table(columns), "lz4", pa.ipc.new_file)),
        (PARQUET, build_parquet(pa.table(columns), compression="zstd")),
        (XLSX, build_workbook(data=[names, *rows])),
    ]


@pytest.fixture(autouse=True, params=["whole", "chunks"])
def chunk_size(request):
    if request.param == "chunks":
        request.getfixturevalue("small_chunks")


def test_all_formats_give_the_same_table():
    for seed in range(40 * ROUNDS):
        columns = generate_columns(random.Random(seed))
        numbers = [(name, cells) for name, cells in columns.items() if name != "name"]
        for media_type, body in encode_in_every_format(columns):
            table = read_input(body, media_type)
            actual = (list(get_numeric_columns(table).items()), table.other_columns, table.read_text("name"))
            assert actual == (numbers, ("name",), columns["name"]), (seed, body)


def corrupt_bytes(body, rng, is_text):
    body = bytearray(body)
    for _ in range(rng.randint(1, 4)):
        offset = rng.randrange(len(body) + 1)
        if is_text:
            body[offset : offset + rng.choice([0, 1, 1, 9])] = rng.choice([b"", *FRAGMENTS])
        else:
            body[offset : offset + 1] = rng.choice([b"\0", b"\xff", b"\x7f", rng.randbytes(1)])
    return rng.choice([body, bytes(body)])


def test_corrupt_files_raise_only_pcaserve_errors():
    stream = io.BytesIO()
    np.save(stream, np.ones((2, 2)))
    for seed in range(6 * ROUNDS):
        rng = random.Random(seed)
        numeric_bodies = [
            (NPY, stream.getvalue()),
            (JSON, b'{"ids":["a",2],"rows":[[1,2],[3,4]]}'),
            (JSON, b'[{"e":[1,2]}]'),
            (CSV, b"T\n,a\n1,2\n\nn: 1\n"),
        ]
        for media_type, body in [*encode_in_every_format(generate_columns(rng)), *numeric_bodies] * 12:
            options = rng.choice([{}, {}, {"header": False}, {"header": 2}, {"decimal": ","}, {"delimiter": " "}])
            options |= rng.choice([{}, {}, {}, {"transpose": True}, {"footer": 3}, {"comment": "w"}])
            corrupt_body = corrupt_bytes(body, rng, media_type in (JSON, NDJSON, CSV, TSV))
            expected = rng.choice([None, ExpectedColumns(("complete",))])
            with contextlib.suppress(PcaserveError):
                preview_table(open_table(corrupt_body, media_type, Limits(2**24, 2**20)), FitRequest(**options))
            with contextlib.suppress(PcaserveError):
                table = read_input(corrupt_body, media_type, expected=expected, limits=Limits(2**24, 2**20), **options)
                assert table.columns is None or len(table.columns) == table.values.shape[1]
                assert all(error.detail for error in table.column_errors.values())
                for name in (*(table.columns or ())[:1], *table.other_columns):
                    assert len(table.read_text(name)) == len(table.values), corrupt_body
