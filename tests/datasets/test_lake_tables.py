"""Delta Lake tables, compared with the `deltalake` package's own reader, and the rejected table formats."""

import base64
import json
import struct
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake

from pcaserve.errors import Forbidden, Invalid, Unreadable, UnsupportedType
from tests.jobs.support import make_arrow_table, make_correlated_rows, open_source, read_source_values, write_parquet

ROW_COUNT = 6_000
VALUES = make_correlated_rows(ROW_COUNT, 3)
TABLE = (
    make_arrow_table(VALUES)
    .append_column("key", pa.array(np.arange(ROW_COUNT)))
    .append_column("day", pa.array(np.arange(ROW_COUNT) // 500))
)


def assert_equals_delta_reader(path, source=None, predicate=None):
    expected = pa.table(DeltaTable(path).scan(predicate=predicate).read_all()).sort_by("key").to_pandas()
    block_source = open_source(source or path, root=path.parent)
    assert block_source.first_block.columns == tuple(expected.columns)
    values = read_source_values(block_source)
    np.testing.assert_array_equal(values[values[:, 3].argsort()], expected.to_numpy(float))
    return values


def update_add_action(path, /, **changes):
    """Commit a change to the `add` action of a table with one file."""
    lines = (path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    (add,) = (action["add"] for action in map(json.loads, lines) if "add" in action)
    actions = [{"remove": {"path": add["path"], "dataChange": True}}, {"add": add | changes}]
    (path / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, actions)))


def encode_deletion_vector(rows):
    """Encode up to 4,096 rows below 65,536 as an inline Roaring bitmap. `deltalake` reads these but writes none."""
    bitmap = struct.pack(f"<IIHHI{len(rows)}H", 12_346, 1, 0, len(rows) - 1, 16, *rows)
    payload = struct.pack("<IQI", 1_681_511_377, 1, 0) + bitmap
    text = base64.z85encode(payload + bytes(-len(payload) % 4)).decode()
    return {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(payload), "cardinality": len(rows)}


def test_deleted_and_updated_rows_are_not_read(tmp_path):
    write_deltalake(tmp_path, TABLE, partition_by=["day"])
    DeltaTable(tmp_path).delete("key % 7 = 0 OR day = 3")
    DeltaTable(tmp_path).create_checkpoint()
    DeltaTable(tmp_path).update({"c0": "0.0"}, predicate="key < 10")
    values = assert_equals_delta_reader(tmp_path)
    assert len(values) == sum(key % 7 > 0 and key // 500 != 3 for key in range(ROW_COUNT))
    assert (np.diff(values[:, 4]) >= 0).all()


@pytest.mark.parametrize(
    ("source", "predicate"),
    [("table/day=2", "day = 2"), ("table/day=1?/*.parquet", "day >= 10"), ("**/*.parquet", None), ("", None)],
)
def test_glob_or_partition_selects_among_live_files(tmp_path, source, predicate):
    write_deltalake(tmp_path / "table", TABLE, partition_by=["day"])
    DeltaTable(tmp_path / "table").delete("key % 2 = 0")
    assert_equals_delta_reader(tmp_path / "table", tmp_path / source, predicate)


def test_added_column_is_missing_in_older_files(tmp_path):
    write_deltalake(tmp_path, TABLE[:100])
    write_deltalake(
        tmp_path, TABLE[100:200].append_column("new", [VALUES[:100, 0]]), mode="append", schema_mode="merge"
    )
    assert np.isnan(assert_equals_delta_reader(tmp_path)[:, 5]).sum() == 100


def test_partition_values_with_special_characters_become_columns(tmp_path):
    sites = ["a b", "x/%20", None, "北京"]
    write_deltalake(tmp_path, TABLE[:4].append_column("site", [sites]), partition_by=["site"])
    pairs = open_source(tmp_path).reduce_blocks(
        lambda block, _: {block.values[0, 3]: block.read_text("site")[0]}, dict.__or__
    )
    assert pairs == dict(enumerate(sites))


@pytest.mark.parametrize("mapping", ["none", "name", "id"])
def test_deletion_vector_and_column_mapping_are_applied(tmp_path, mapping):
    configuration = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": mapping}
    write_deltalake(
        tmp_path, TABLE, configuration=configuration, writer_properties=WriterProperties(max_row_group_size=701)
    )
    deleted_rows = [*range(1_500), *range(1_503, 5_000, 3)]
    update_add_action(tmp_path, deletionVector=encode_deletion_vector(deleted_rows))
    np.testing.assert_array_equal(assert_equals_delta_reader(tmp_path)[:, :3], np.delete(VALUES, deleted_rows, axis=0))


@pytest.mark.parametrize("reference", ["data file", "deletion vector"])
def test_log_cannot_refer_to_files_outside_roots(tmp_path, reference):
    table, outside_path = tmp_path / "root/table", tmp_path / "outside.parquet"
    write_parquet(outside_path, VALUES)
    write_deltalake(table, TABLE, configuration={"delta.enableDeletionVectors": "true"})
    vector = encode_deletion_vector([1]) | {"storageType": "p", "pathOrInlineDv": outside_path.as_uri(), "offset": 1}
    update_add_action(
        table, **({"path": outside_path.as_uri()} if reference == "data file" else {"deletionVector": vector})
    )
    with pytest.raises(Forbidden, match="outside PCASERVE_DATA_ROOTS"):
        open_source(table)


def test_missing_data_file_and_corrupt_log_are_reported(tmp_path):
    write_deltalake(tmp_path, TABLE, partition_by=["day"])
    next(tmp_path.glob("day=3/*")).unlink()
    with pytest.raises(Invalid, match="day=3"):
        open_source(tmp_path)
    (tmp_path / "_delta_log" / f"{0:020}.json").write_text("{")
    with pytest.raises(Unreadable, match="Delta Lake table"):
        open_source(tmp_path)


@pytest.mark.parametrize("source", ["table", "table/data", "table/data/*.parquet", "**/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "format_name"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
def test_other_table_formats_are_rejected_by_name(tmp_path, source, marker, format_name):
    write_parquet(tmp_path / "table/data/0.parquet", VALUES[:10])
    (tmp_path / "table" / marker).parent.mkdir()
    (tmp_path / "table" / marker).touch()
    with pytest.raises(UnsupportedType, match=format_name):
        open_source(tmp_path / source, root=tmp_path)


def test_ordinary_directory_named_metadata_is_read(tmp_path):
    write_parquet(tmp_path / "metadata/0.parquet", VALUES[:10])
    (tmp_path / "metadata/metadata").symlink_to(tmp_path)
    assert open_source(tmp_path).row_count == 10


def test_unknown_reader_feature_is_rejected(tmp_path):
    write_deltalake(tmp_path, TABLE)
    protocol = {
        "minReaderVersion": 3,
        "minWriterVersion": 7,
        "readerFeatures": ["future"],
        "writerFeatures": ["future"],
    }
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text(json.dumps({"protocol": protocol}))
    with pytest.raises(Unreadable, match="future"):
        open_source(tmp_path)


WRITE_ICEBERG_TABLE = """
import sys, pyarrow
from pyiceberg.catalog.memory import InMemoryCatalog
catalog, rows = InMemoryCatalog("test", warehouse=sys.argv[1]), pyarrow.table({"a": [1.0, 2.0]})
catalog.create_namespace("plant")
catalog.create_table("plant.pumps", rows.schema).append(rows)
"""


@pytest.mark.interop
def test_table_written_by_pyiceberg_is_rejected_by_name(tmp_path):
    command = ["uv", "run", "--no-project", "--python", "3.14", "--with", "pyiceberg[pyarrow,sql-sqlite]", "python"]
    subprocess.run([*command, "-c", WRITE_ICEBERG_TABLE, tmp_path.as_uri()], check=True)
    with pytest.raises(UnsupportedType, match="pumps is an Apache Iceberg table"):
        open_source(tmp_path / "**/*.parquet", root=tmp_path)
